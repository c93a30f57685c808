package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// newRecords returns a shell whose API answers a path with the JSON for its last part, or else 404.
func newRecords(t *testing.T, records map[string]string) *shell {
	handler := func(w http.ResponseWriter, r *http.Request) {
		if record, found := records[path.Base(r.URL.Path)]; found {
			unifapitest.Reply(w, r, json.RawMessage(record))
		} else {
			unifapitest.ReplyError(w, http.StatusNotFound, "not_found", "Gone.")
		}
	}
	return newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(handler)})
}

// things returns the arguments of a job that looks up each {key} of in.csv.
func things(out string, flags ...string) []string {
	return with([]string{"bulk", "/things/{key}", "in.csv", "--out", out}, flags...)
}

func (s *shell) wantCSV(name string, lines ...string) {
	s.t.Helper()
	wantEqual(s.t, s.read(name), "\uFEFF"+strings.Join(lines, "\n")+"\n")
}

// writeBook writes a workbook whose last sheet has that name and those rows.
func (s *shell) writeBook(name, sheet string, rows ...[]any) {
	s.t.Helper()
	book := excelize.NewFile()
	_, err := book.NewSheet(sheet)
	for i, row := range rows {
		err = errors.Join(err, book.SetSheetRow(sheet, fmt.Sprint("A", i+1), &row))
	}
	if err := errors.Join(err, book.SaveAs(filepath.Join(s.dir, name)), book.Close()); err != nil {
		s.t.Fatal(err)
	}
}

// readBook returns a workbook's rows, with spaces between the cells and quotes around those that are text.
// It fails the test for a formula.
func (s *shell) readBook(name string) (lines []string) {
	s.t.Helper()
	book, err := excelize.OpenFile(filepath.Join(s.dir, name))
	if err != nil {
		s.t.Fatal(err)
	}
	defer book.Close()
	rows, err := book.GetRows("Sheet1", excelize.Options{RawCellValue: true})
	for y, cells := range rows {
		for x, text := range cells {
			at, _ := excelize.CoordinatesToCellName(x+1, y+1)
			kind, kindErr := book.GetCellType("Sheet1", at)
			formula, formulaErr := book.GetCellFormula("Sheet1", at)
			err = errors.Join(err, kindErr, formulaErr)
			wantEqual(s.t, formula, "")
			if text == "" || kind != excelize.CellTypeUnset && kind != excelize.CellTypeNumber {
				cells[x] = strconv.Quote(text)
			}
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	if err != nil {
		s.t.Fatal(err)
	}
	return lines
}

func TestFromHandlesToProfilesToPostsInEachFormat(t *testing.T) {
	t.Parallel()
	const id = "1234567890123456789"
	api := http.NewServeMux()
	api.HandleFunc("/x/users/by/username/ada", func(w http.ResponseWriter, r *http.Request) {
		unifapitest.Reply(w, r, json.RawMessage(`{"id":"`+id+`","public_metrics":{"followers_count":7}}`))
	})
	api.HandleFunc("/x/users/"+id+"/tweets", func(w http.ResponseWriter, r *http.Request) {
		unifapitest.ReplyPage(w, r, posts("p", 250, 1))
	})
	for extension, column := range map[string]string{".xlsx": "id", ".csv": "id", ".jsonl": "data.id"} {
		profiles := "profiles" + extension
		s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: api})
		s.writeBook("leads.xlsx", "Sheet1", []any{"Name", "Handle"},
			[]any{"=Zoë", "https://x.com/ada?s=20"}, []any{"Ada", "Ada Lovelace"})
		s.buy(bill{1, 1}, "bulk", "/x/users/by/username/{handle}", "leads.xlsx", "--out", profiles).
			said("cannot be right (1) get an error and no call")
		s.buy(bill{2, 200}, "bulk", "/x/users/{"+column+"}/tweets", profiles, "--limit", "200", "--out", "posts.xlsx")

		lines := s.readBook("posts.xlsx")
		if len(lines) != 202 {
			t.Fatalf("%s gave %d lines, want the header, 200 posts and an error", profiles, len(lines))
		}
		wantText(t, lines[201], "empty_cell")
		if column == "id" {
			wantEqual(t, lines[0], `"Name" "Handle" "id" "public_metrics.followers_count" "error" `+
				`"data.id" "created_at" "data.error"`)
			wantEqual(t, lines[1], `"=Zoë" "https://x.com/ada?s=20" "`+id+`" 7 "" "p-250" "`+day(250)+`T12:00:00Z"`)
		}
		wantText(t, lines[200], `"p-51"`)
	}
}

func TestTheColumnsAndLinesOfATable(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		input, a, b string
		want        []string
	}{
		"input as it was": {"Z,KEY,A\n 007 , a ,@ada\n,c\n", `{"z1":1,"m":{"n":{"o":true}},"b":null}`, "", []string{
			"Z,KEY,A,z1,m.n.o,b,error", ` 007 , a ,'@ada,1,true,,`, ",c,,,,,404 not_found: Gone.",
		}},
		"columns from all rows": {"key\na\nb\n", `{"x":1}`, `{"y":2,"x":3}`, []string{
			"key,x,y,error", "a,1,,", "b,3,2,",
		}},
		"names that are taken": {"key,NAME,data.name\na,b,c\n", `{"name":1,"Key":2,"error":3}`, "", []string{
			"key,NAME,data.name,data.data.name,data.Key,data.error,error", "a,b,c,1,2,3,",
		}},
		"two values with one path": {"key\na\n", `{"x.y":1,"x":{"y":2}}`, "", []string{
			"key,x.y,data.x.y,error", "a,1,2,",
		}},
		"inner arrays": {"key\na\n", `{"tags":["x",{"y":1}],"none":[]}`, "", []string{
			"key,tags,none,error", `a,"[""x"",{""y"":1}]",[],`,
		}},
		"results": {"key\na\nb\n", `{"total":2,"results":[{"x":1},{"x":2}]}`, `{"total":0,"results":[]}`, []string{
			"key,x,total,error", "a,1,2,", "a,2,2,", "b,,0,",
		}},
		"arrays":    {"key\na\nb\n", `[{"x":1},{"x":2}]`, `[]`, []string{"key,x,error", "a,1,", "a,2,", "b,,"}},
		"no object": {"key\na\n", `"tea"`, "", []string{"key,data,error", "a,tea,"}},
		"guards": {"key\na\n", `{"=x":"=1+1","n":-5,"é":"@zoë"}`, "", []string{
			"key,'=x,n,é,error", "a,'=1+1,-5,'@zoë,",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newRecords(t, map[string]string{"a": c.a, "b": c.b})
			s.write("in.csv", c.input)
			s.run(0, things("out.CSV")...)
			s.wantCSV("out.CSV", c.want...)
		})
	}
}

func TestAnEmptyListingGetsALine(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{}, 0, "1", "2")
	s.run(0, "bulk", "/x/users/{id}/tweets", "ids.txt", "--all", "--out", "out.csv")
	s.wantCSV("out.csv", "id,error", "1,", "2,")
}

func TestSelectPicksColumnsAndChangesForNothing(t *testing.T) {
	t.Parallel()
	s := newRecords(t, map[string]string{"a": `{"key":1,"bio":"Hi","metrics":{"followers":7}}`, "b": `{"late":2}`})
	s.write("in.csv", "key\na\nb\n")
	s.buy(bill{2, 2}, things("out.csv", "--select", "fans=metrics.followers,bio")...)
	s.wantCSV("out.csv", "key,fans,bio,error", "a,7,Hi,", "b,,,")

	p := s.buy(bill{}, things("out.csv", "--select", "late,folowers,data.key")...)
	p.said(`no row has "folowers", so its column is empty; the nearest paths are ["metrics.followers"`)
	wantEqual(t, strings.Count(p.stderr.String(), "no row has"), 1)
	s.wantCSV("out.csv", "key,late,folowers,data.key,error", "a,,,1,", "b,2,,,")

	s.buy(bill{}, things("out.csv")...)
	s.wantCSV("out.csv", "key,data.key,bio,metrics.followers,late,error", "a,1,Hi,7,,", "b,,,,2,")
}

func TestAWorkbookHasTextForIDsAndNumbersForCounts(t *testing.T) {
	t.Parallel()
	s := newRecords(t, map[string]string{"12": `{"id":5,"user":{"pk":6},"videoId":7,"paid":8,"rate":-0.25,` +
		`"long":1234567890123456789,"digits":"9","text":"=1+1","at":"@zoë"}`})
	s.write("in.csv", "key,zip,n\n12,007,30\n")
	s.run(0, things("out.xlsx")...)
	wantEqual(t, s.readBook("out.xlsx")[1], `"12" "007" 30 "5" "6" "7" 8 -0.25 "1234567890123456789" "9" "=1+1" "@zoë"`)
	s.buy(bill{}, things("out.xlsx", "--select", "who=user.pk,paid")...)
	wantEqual(t, s.readBook("out.xlsx")[1], `"12" "007" 30 "6" 8`)
}

func TestWhatAWorkbookCannotHoldIsWrittenAgainForNothing(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a", excelize.TotalCellChars+1)
	for name, c := range map[string]struct {
		record      string
		status      int
		said, again string
		kept        string
	}{
		"long cell":    {`{"x":"` + long + `"}`, 0, "(1, from B2 on)", "out.csv", long},
		"control code": {`{"x":"a\u0007b"}`, 0, "(1, from B2 on)", "out.csv", "a\ab"},
		"columns": {
			`{"` + strings.Join(numbered("c", excelize.MaxColumns), `":1,"`) + `":1,"last":1}`,
			1, "over 16384 columns", "out.jsonl", `"last":1`,
		},
		"rows": {
			"[" + strings.Repeat("{},", excelize.TotalRows-1) + `{"x":"last"}]`,
			1, "over 1048576 lines", "out.csv", "a,last,",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "rows" {
				rig.Long(t)
			}
			t.Parallel()
			s := newRecords(t, map[string]string{"a": c.record})
			s.write("in.csv", "key\na\n")
			s.run(c.status, things("out.xlsx")...).said(c.said).said("--out " + c.again + " --journal out.xlsx.journal")
			wantEqual(t, s.read("out.xlsx") != "", c.status == 0)
			s.buy(bill{}, things(c.again, "--journal", "out.xlsx.journal")...)
			wantText(t, s.read(c.again), c.kept)
		})
	}
}

func TestFlagsAndPlaceholdersChooseWhatIsSent(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: echoAPI})
	s.writeBook("in.xlsx", "May", []any{"q"}, []any{"tea"})
	s.write("two.csv", "Sorted by:,q\nq,city\ntea,Oslo\n")
	s.write("none.csv", "tea\n")
	s.write("post.txt", "https://x.com/ada/status/123\n")
	for args, want := range map[string]echoed{
		"/a/{q} in.xlsx --sheet may":                    {"GET", "/a/tea", "", ""},
		"/a/{q} two.csv --header-line 2":                {"GET", "/a/tea", "", ""},
		"/a/{{q}} none.csv n={{q}} --header-line 0":     {"GET", "/a/tea", "n=tea", ""},
		`/a in.xlsx --sheet May --data {"q":"{{q}}"}`:   {"POST", "/a", "", `{"q":"tea"}`},
		`/a in.xlsx --sheet May --data {"a":{"q":{q}}}`: {"POST", "/a", "", `{"a":{"q":"tea"}}`},
		"/x/tweets/{id}/quotes post.txt":                {"GET", "/x/tweets/123/quotes", "", ""},
	} {
		output := s.run(0, strings.Fields("bulk "+args)...).stdout.String()
		wantEqual(t, decodeLines[struct{ Data echoed }](t, output)[0].Data, want)
		wantEqual(t, strings.Count(output, "\n"), 1)
	}
}

func TestBadArgumentsForATableCostNothing(t *testing.T) {
	t.Parallel()
	s := newRecords(t, nil)
	s.write("in.csv", "key\na\n")
	for _, c := range []struct {
		args []string
		want string
	}{
		{things("out.tsv"), "--out cannot be a .tsv file"},
		{things("out.XLS"), "--out cannot be a .xls file"},
		{things("out.jsonl", "--select", "a"), "--out must end in .xlsx or .csv"},
		{things("out.csv", "--select", "a="), "--select takes PATH or NAME=PATH"},
		{things("out.csv", "--header-line=-1"), "--header-line must be 0 or more"},
		{things("out.csv", "--sheet", "May"), "it is not a workbook"},
		{things("out.csv", "q=caf\xe9"), "is not UTF-8"},
		{[]string{"bulk", "X:/users/{key}", "in.csv"}, "MSYS_NO_PATHCONV=1"},
		{[]string{"bulk", "C:/Program Files/Git/things/{key}", "in.csv"}, "as Git Bash rewrites"},
		{[]string{"bulk", "'/things/{key}'", "in.csv"}, "use double quotes"},
		{[]string{"bulk", `"/things/{key}"`, "in.csv"}, "starts with a quote"},
	} {
		s.run(exit.Usage, c.args...).said(c.want)
	}
	s.wantCalls(0)
	s.wantFiles("in.csv")
}
