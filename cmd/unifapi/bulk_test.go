package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// letterJob writes a list of letters, and returns a bulk job on thingsAPI with its right output.
// Either way the job makes 18 calls.
func (s *shell) letterJob(all bool) (args []string, output string) {
	args, letters, format := []string{"/things/{name}"}, "abcdefghijklmnopqr", `"@"`
	if all {
		args, letters, format = []string{"/lists/{name}", "--all"}, "abcdef", `["@1","@2","@3","@4","@5","@6"]`
	}
	for _, letter := range letters {
		output += strings.ReplaceAll(`{"input":{"name":"@"},"data":`+format+"}\n", "@", string(letter))
	}
	s.write("list.txt", strings.Join(strings.Split(letters, ""), "\n"))
	return append(append([]string{"bulk"}, args...), "list.txt", "--out", "out.jsonl"), output
}

func TestBulkEscapesEachPlace(t *testing.T) {
	t.Parallel()
	const value = `a/b?c=d&e#f %41 "g" \ {n} é`
	s := newShell(t, unifapitest.Config{Handler: echoAPI})
	s.write("in.csv", "v,n,code\n\""+strings.ReplaceAll(value, `"`, `""`)+"\",12,007\n")
	sent := func(args ...string) echoed {
		return decodeLines[struct{ Data echoed }](t, s.run(0, append([]string{"bulk"}, append(args, "in.csv")...)...).stdout.String())[0].Data
	}
	wantEqual(t, sent("/a/{v}/b?n={n}", "q=<{v}>"),
		echoed{"GET", "/a/" + url.PathEscape(value) + "/b", "n=12&q=" + url.QueryEscape("<"+value+">"), ""})

	type body struct {
		Inside, Bare, Code string
		N                  int
	}
	got := sent("/a", "--data", `{"inside":"\"{v}","bare":{v},"n":{n},"code":{code}}`)
	wantEqual(t, decodeLines[body](t, got.Body)[0], body{`"` + value, value, "007", 12})
}

func TestBulkKeepsTheOrderAndBuysEqualRowsOnce(t *testing.T) {
	t.Parallel()
	const distinct = 1500 // more than the workers, so that equal rows are never under way together
	s := newShell(t, unifapitest.Config{Quota: 1e6, Batches: unifapitest.Batches{Reorder: true}})
	var names []string
	for i := range 2 * distinct {
		names = append(names, fmt.Sprint("user", i%distinct))
	}
	cmd := s.command("bulk", "/x/users/by/username/{username}")
	cmd.Stdin = strings.NewReader(strings.Join(names, "\n"))
	var inputs, results []string
	for _, line := range decodeLines[struct{ Input, Data struct{ Username string } }](t, s.start(cmd).wait(0).stdout.String()) {
		inputs, results = append(inputs, line.Input.Username), append(results, line.Data.Username)
	}
	wantEqual(t, fmt.Sprint(inputs), fmt.Sprint(names))
	wantEqual(t, fmt.Sprint(results), fmt.Sprint(names))
	if counts := s.api.Counts(); counts.Charged != distinct || counts.Served > distinct/2 {
		t.Errorf("the API saw %+v, want %d records in batches", counts, distinct)
	}
}

func TestBulkBuysOneSpellingOfAUsername(t *testing.T) {
	t.Parallel()
	const distinct = 1500 // more than the workers, so that the spellings are never in one batch
	s := newShell(t, unifapitest.Config{Quota: 1e6, Credits: 1000})
	names := slices.Concat(numbered("Shop", distinct), numbered("shop", distinct), numbered("SHOP", distinct))
	s.write("names.txt", strings.Join(names, "\n"))
	args := []string{"bulk", "/x/users/by/username/{username}", "names.txt", "--out", "out.jsonl"}
	wantText(t, s.run(0, append(args, "--dry-run")...).stdout.String(), "distinct calls: 1500\n")

	s.run(exit.Unfinished, args...)
	ids := map[string]bool{}
	for _, name := range names[:distinct] {
		info, _ := unifapi.Inspect("/x/users/by/username/"+name, nil, nil)
		ids[fmt.Sprintf("%x", info.Hash[:16])] = true
	}
	records := decodeLines[struct{ Call string }](t, s.read("out.jsonl.journal"))
	records = slices.DeleteFunc(records, func(r struct{ Call string }) bool { return r.Call == "" })
	if len(records) == 0 || slices.ContainsFunc(records, func(r struct{ Call string }) bool { return !ids[r.Call] }) {
		t.Errorf("the journal's %d records are not all named by the hash of a first spelling", len(records))
	}

	s.api.SetCredits(1e6)
	s.run(0, args...)
	lines := decodeLines[struct{ Input, Data struct{ Username string } }](t, s.read("out.jsonl"))
	wantEqual(t, len(lines), len(names))
	for i, line := range lines {
		if line.Input.Username != names[i] || !strings.EqualFold(line.Data.Username, names[i]) {
			t.Fatalf("the row of %s is %+v", names[i], line)
		}
	}
	wantEqual(t, s.api.Counts().Charged, distinct)

	s.write("names.txt", "Shop1\nshop1\n")
	wantText(t, s.run(0, "bulk", "/youtube/videos/{v}", "names.txt", "--dry-run").stdout.String(), "distinct calls: 2\n")
}

// numbered returns n values, each prefix and a number.
func numbered(prefix string, n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}

// With one call a window, each batch after the first has a second in which to fill.
func TestBulkBatchesOneKeywordARow(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	for _, flags := range [][]string{nil, {"--all"}} {
		s := newShell(t, unifapitest.Config{Quota: 1, Window: time.Second, Batches: unifapitest.Batches{Reorder: true}})
		keywords := numbered("tea ", 2100)
		s.write("list.txt", strings.Join(keywords, "\n"))
		args := []string{"bulk", "/seo/keywords/overview", "--data", `{"keywords":["{keyword}"]}`, "list.txt"}
		lines := slices.Collect(strings.Lines(s.run(0, append(args, flags...)...).stdout.String()))
		wantEqual(t, len(lines), len(keywords))
		for i, line := range lines {
			if strings.Count(line, `"keyword":`) != 2 || strings.Count(line, fmt.Sprintf(`"keyword":%q`, keywords[i])) != 2 {
				t.Fatalf("%v: the row of %s is %s", flags, keywords[i], line)
			}
		}
		if counts := s.api.Counts(); counts.Served > 10 || counts.Charged > len(keywords)+counts.Served*50 {
			t.Errorf("%v: the API saw %+v, want a few large batches", flags, counts)
		}
	}
}

func TestBulkHasWorkersForSeveralFullBatches(t *testing.T) {
	t.Parallel()
	const batches = 3
	var calls atomic.Int64
	allOpen := make(chan struct{})
	samples := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1e6})
	s := newShell(t, unifapitest.Config{})
	s.baseURL = proxiedServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1) {
		case 1: // its answer tells the quota
		case 1 + batches:
			close(allOpen)
		default:
			select {
			case <-allOpen:
			case <-time.After(proxyPatience):
				t.Errorf("%d batches were never under way together", batches)
			}
		}
		samples.ServeHTTP(w, r)
	})
	s.write("list.txt", strings.Join(numbered("site.example/", (1+batches)*1000), "\n"))
	s.run(0, "bulk", "/seo/backlinks/bulk-ranks", "--data", `{"targets":["{target}"]}`, "list.txt")
}

func TestAllOnAnArrayOfOne(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	output := s.run(0, "call", "/seo/keywords/overview", "--data", `{"keywords":["tea"]}`, "--all").stdout.String()
	wantEqual(t, fmt.Sprint(decodeLines[struct{ Keyword string }](t, output)), "[{tea}]")
	s.wantCalls(1)
}

func TestAPageCutByPerCallCreditsNamesTheFlag(t *testing.T) {
	t.Parallel()
	const cause = "the call cost all that --per-call-credits allows, so the page may be incomplete"
	// The size of LinkedIn's pages cannot be set, so --all cannot make them fit.
	posts := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.RawQuery = "limit=25"
		unifapitest.ReplyPage(w, r, numbered("Post ", 25))
	})
	for _, flags := range [][]string{nil, {"--all"}} {
		s := newShell(t, unifapitest.Config{Handler: posts})
		s.write("ids.txt", "101")
		flags = append(flags, "--max-credits", "1000")
		low := slices.Concat(flags, []string{"--per-call-credits", "5"})
		s.run(exit.Unfinished, append([]string{"call", "/linkedin/users/101/posts"}, low...)...).said(cause)

		job := []string{"bulk", "/linkedin/users/{id}/posts", "ids.txt"}
		stopped := s.run(exit.Unfinished, append(job, low...)...).said(cause).said("with a higher --per-call-credits")
		wantText(t, stopped.stdout.String(), `"type":"cut_short","message":"`+cause+`"`)
		wantEqual(t, strings.Count(s.run(0, append(job, flags...)...).stdout.String(), `"Post `), 25)
	}
}

func TestBulkBuysEachSample(t *testing.T) {
	t.Parallel()
	var samples atomic.Int64
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unifapitest.Reply(w, r, samples.Add(1))
	})})
	s.write("list.txt", "tea\ntea\ntea\n")
	distinct := map[int]bool{}
	for _, line := range decodeLines[struct{ Data int }](t, s.run(0, "bulk", "/geo/serp", "--data", `{"q":"{q}"}`, "list.txt").stdout.String()) {
		distinct[line.Data] = true
	}
	wantEqual(t, len(distinct), 3)
	s.wantCalls(3)
}

func TestBulkRepeatsOnlyFailuresThatMayPass(t *testing.T) {
	t.Parallel()
	var healthy atomic.Bool
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/things/absent":
			unifapitest.ReplyError(w, http.StatusNotFound, "not_found", "No such thing.")
		case r.URL.Path == "/things/flaky" && !healthy.Load():
			unifapitest.ReplyError(w, http.StatusInternalServerError, "internal_error", "Oops.")
		default:
			thingsAPI(w, r)
		}
	})})
	s.write("in.csv", "name,note\na,x\nabsent,\n,no name\nflaky,\n")
	args := []string{"bulk", "/things/{name}", "in.csv", "--out", "out.jsonl"}
	const settled = `{"input":{"name":"a","note":"x"},"data":"a"}
{"input":{"name":"absent","note":""},"error":{"status":404,"type":"not_found","message":"No such thing."}}
{"input":{"name":"","note":"no name"},"error":{"status":0,"type":"empty_cell","message":"{name} is empty"}}
{"input":{"name":"flaky","note":""},`
	s.run(exit.Unfinished, args...).said("line 4: {name} is empty").said("3 of 4 rows are done, 2 of them with an error")
	wantEqual(t, s.read("out.jsonl"), settled+`"error":{"status":500,"type":"internal_error","message":"Oops."}}`+"\n")

	healthy.Store(true)
	before := s.api.Counts().Served
	s.run(0, args...)
	wantEqual(t, s.read("out.jsonl"), settled+`"data":"flaky"}`+"\n")
	s.wantCalls(before + 1)
}

func TestBulkChecksTheWholeFileFirst(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	for cell, cause := range map[string]string{"1.23457E+18": "rounded", "caf\xe9": "not Unicode"} {
		s.write("in.csv", "id\n"+strings.Repeat("1\n", 5000)+cell)
		s.run(exit.Usage, "bulk", "/x/users/{id}", "in.csv", "--out", "out.jsonl").said("in.csv, line 5002").said(cause)
	}
	s.write("in.csv", "id\n1\n..")
	s.run(exit.Usage, "bulk", "/things/{id}", "in.csv").said("in.csv, line 3").said("not a valid path")
	const cutIDs = "id\n12\n1234567890123450000\n1534567890123460000\n"
	s.write("in.csv", cutIDs)
	s.run(exit.Usage, "bulk", "/x/users/{id}", "in.csv").said("line 3").said("has been rounded")
	s.write("in.csv", cutIDs+"1534567890123461234\n")
	s.run(0, "bulk", "/x/users/{id}", "in.csv", "--dry-run")
	s.run(exit.Usage, "bulk", "/x/users/1", "in.csv").said("no {column}")
	s.wantCalls(0)
	s.wantFiles("in.csv")
}

func (s *shell) wantFiles(want ...string) {
	s.t.Helper()
	files, _ := os.ReadDir(s.dir)
	var names []string
	for _, file := range files {
		names = append(names, file.Name())
	}
	wantEqual(s.t, fmt.Sprint(names), fmt.Sprint(want))
}

func TestBulkDryRun(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	var ids strings.Builder
	for i := range 7000 {
		fmt.Fprintln(&ids, 1+i%6001)
	}
	s.write("ids.txt", ids.String())
	wantEqual(t, s.run(0, "bulk", "/x/users/{id}", "ids.txt", "--out", "out.jsonl", "--dry-run").stdout.String(),
		"rows: 7000\ndistinct calls: 6001\ncost: at most 6001 credits ($6.001); about 61 calls and 1 minute, at 60 calls a minute\n")
	s.wantCalls(0)
	s.wantFiles("ids.txt")
}

func TestBulkNeverOverwritesUnasked(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI})
	args, output := s.letterJob(false)
	s.run(0, args...)
	s.wantFiles("list.txt", "out.jsonl", "out.jsonl.journal")
	s.write("out.jsonl", "edited")
	s.run(exit.Usage, args...).said("--overwrite")
	s.run(exit.Usage, "bulk", "/things/{name}", "list.txt", "--out", "list.txt", "--overwrite").said("is the input")
	s.wantCalls(18)

	s.api.SetCredits(0)
	s.run(exit.Unfinished, append(args, "--overwrite")...)
	wantEqual(t, s.read("out.jsonl"), "edited")
	s.api.SetCredits(100)
	s.run(0, append(args, "--overwrite")...)
	wantEqual(t, s.read("out.jsonl"), output)
}

func TestTwoRunsCannotWriteOneFile(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		thingsAPI(w, r)
	})})
	args, output := s.letterJob(false)
	first := s.start(s.command(args...))
	waitUntil(t, "a call", func() bool { return s.api.Counts().Served > 0 })
	s.run(exit.Usage, args...).said("another run")
	s.run(exit.Usage, "bulk", "/other/{name}", "list.txt", "--overwrite", "--out", filepath.Join(s.dir, "out.jsonl")).
		said("another run")
	close(release)
	first.wait(0)
	wantEqual(t, s.read("out.jsonl"), output)
	s.wantCalls(18)
}

func TestBulkGoesOnAfterCreditsRunOut(t *testing.T) {
	t.Parallel()
	for _, all := range []bool{false, true} {
		for cause, flags := range map[string][]string{"402": nil, "limit": {"--max-credits", "9", "--per-call-credits", "3"}} {
			t.Run(fmt.Sprintf("%s/all=%v", cause, all), func(t *testing.T) {
				s := newShell(t, unifapitest.Config{Handler: thingsAPI, Quota: 1000})
				credits := 9 // a page of 2 is known to be whole only if its cap had room for a third row
				if flags == nil {
					credits = 8
					s.api.SetCredits(credits)
				}
				args, output := s.letterJob(all)
				s.run(exit.Unfinished, append(args, flags...)...).said(cause).said("Run the same command")
				if charged := s.api.Counts().Charged; charged < credits-1 || charged > credits {
					t.Errorf("the first run spent %d of its %d credits", charged, credits)
				}
				for line := range strings.Lines(s.read("out.jsonl")) {
					if !strings.Contains(line, `"type":"unfinished"`) && !strings.Contains(line, `"type":"cut_short"`) {
						wantText(t, output, line)
					}
				}
				s.api.SetCredits(1000)
				s.run(0, args...)
				wantEqual(t, s.read("out.jsonl"), output)
				wantEqual(t, s.api.Counts().Charged, map[bool]int{false: 18, true: 36}[all])
			})
		}
	}
}

func TestBulkLosesNoRowOfAPageThatWasCutShort(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--max-credits", "3"}} {
		s := newShell(t, unifapitest.Config{Handler: thingsAPI})
		if flags == nil {
			s.api.SetCredits(3)
		}
		s.write("list.txt", "a")
		args := []string{"bulk", "/lists/{name}", "list.txt", "--all"}
		if output := s.run(exit.Unfinished, append(args, flags...)...).stdout.String(); flags == nil {
			wantText(t, output, `"data":["a1","a2","a3"],"error":{"status":200,"type":"cut_short"`)
		}
		s.api.SetCredits(100)
		wantEqual(t, s.run(0, args...).stdout.String(),
			`{"input":{"name":"a"},"data":["a1","a2","a3","a4","a5","a6"]}`+"\n")
	}
}

func TestBulkShowsWhatAStoppedJobPaidFor(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI, Credits: 2})
	s.write("list.txt", "a")
	wantText(t, s.run(exit.Unfinished, "bulk", "/lists/{name}", "list.txt", "--all").stdout.String(),
		`"data":["a1","a2"],"error":{"status":0,"type":"unfinished"`)
	s.api.SetCredits(100)
	wantText(t, s.run(exit.Unfinished, "bulk", "/lists/{name}", "list.txt", "--max-credits", "2").stdout.String(),
		`"data":["a1","a2"],"error":{"status":200,"type":"cut_short"`)

	cmd := s.command("bulk", "/lists/{name}", "list.txt", "--max-credits", "2")
	reader, writer, _ := os.Pipe()
	defer writer.Close()
	cmd.Stdout = writer
	reader.Close()
	s.start(cmd).wait(exit.Unfinished).said("Run the same command")
}

func TestBulkKeepsACutPageUntilItIsBoughtWhole(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	s := newShell(t, unifapitest.Config{Credits: 3, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failing.Load() {
			unifapitest.ReplyError(w, http.StatusServiceUnavailable, "upstream_unavailable", "Later.")
			return
		}
		thingsAPI(w, r)
	})})
	s.write("list.txt", "a")
	args := []string{"bulk", "/lists/{name}", "list.txt", "--all"}
	s.run(exit.Unfinished, args...)
	s.api.SetCredits(100)
	failing.Store(true)
	wantText(t, s.run(exit.Unfinished, args...).stdout.String(), `"data":["a1","a2","a3"],"error":{"status":503`)
	failing.Store(false)
	wantText(t, s.run(0, args...).stdout.String(), `"data":["a1","a2","a3","a4","a5","a6"]}`)
}

func TestBulkStopsAtACutPageWithCallsWaiting(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI})
	s.write("list.txt", "a\nb\nc\nd\ne\nf\n")
	output := s.run(exit.Unfinished, "bulk", "/lists/{name}", "list.txt", "--max-credits", "4").stdout.String()
	wantEqual(t, fmt.Sprint(strings.Count(output, "\n"), strings.Count(output, "cut_short")), "2 1")
}

func TestAllOnWhatIsNoListing(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: echoAPI, Quota: 1000})
	var ids strings.Builder
	for i := range 500 {
		fmt.Fprintln(&ids, 1+i)
	}
	s.write("ids.txt", ids.String())
	s.run(exit.Usage, "bulk", "/x/users/{id}", "ids.txt", "--all").said("--all is for listings")
	s.run(exit.Usage, "call", "/x/users/1", "--all").said("--all is for listings")
	s.wantCalls(0)

	s.run(exit.Failed, "call", "/things/1", "--all").said(`"Path":"/things/1"`)
	s.write("one.txt", "1")
	for range 2 {
		s.run(exit.Failed, "bulk", "/things/{id}", "one.txt", "--all").said("leave --all out")
	}
	output := s.run(exit.Failed, "bulk", "/things/{id}", "ids.txt", "--all").said("--all is for listings").stdout.String()
	const most = 64 + 10 // the calls under way, and the answers that it takes to stop the job
	if kept, served := strings.Count(output, `"Path":"/things/`), s.api.Counts().Served-2; kept != served || served > most {
		t.Errorf("%d answers were bought, and %d kept", served, kept)
	}
}

func TestBulkTriesAgainWhatTheAPIDidNotSettle(t *testing.T) {
	t.Parallel()
	for status, body := range map[int]string{200: `{"message":"maintenance"}`, 403: `{"error":{"type":"forbidden"}}`, 502: `{"error":{"type":"network_error"}}`} {
		s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		})})
		s.write("list.txt", "a")
		s.run(exit.Unfinished, "bulk", "/things/{name}", "list.txt").said("may be temporary")
	}
}

func TestBulkRefusesAnotherJobsJournal(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI, Credits: 5})
	args, _ := s.letterJob(false)
	s.run(exit.Unfinished, args...)
	journal, output, served := s.read("out.jsonl.journal"), s.read("out.jsonl"), s.api.Counts().Served

	s.run(exit.Usage, append(args, "lang=en")...).said("another template")
	s.run(exit.Usage, append(args, "--all", "--overwrite")...).said("another template")
	s.baseURL += "/v2"
	s.run(exit.Usage, args...).said("another base URL")
	s.baseURL = s.api.URL
	wantEqual(t, s.read("out.jsonl.journal"), journal)

	for text, cause := range map[string]string{`{"unifapi_journal":3}` + "\n": "later release", "Dear diary": "not a journal"} {
		s.write("out.jsonl.journal", text)
		s.run(exit.Usage, args...).said(cause)
		wantEqual(t, s.read("out.jsonl.journal"), text)
	}
	wantEqual(t, s.read("out.jsonl"), output)
	s.wantCalls(served)
}

// The pinned journal has a whole listing, one that failed for good, one that stopped after its
// first page, and a last line that was cut off. It must never be edited.
func TestBulkGoesOnFromAFormat1Journal(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI})
	pinned, err := os.ReadFile("testdata/format1.journal")
	if err != nil {
		t.Fatal(err)
	}
	// Records refer to each other by offset, so the first line must keep its length.
	const pinnedURL = `"http://127.0.0.1:18765"`
	s.write(
		"out.jsonl.journal",
		strings.Replace(string(pinned), pinnedURL, fmt.Sprintf("%-*q", len(pinnedURL), s.baseURL), 1),
	)
	s.write("list.txt", "a\nabsent\nb\nc\n")
	s.run(0, "bulk", "/lists/{name}", "list.txt", "--all", "--out", "out.jsonl")
	wantEqual(t, s.read("out.jsonl"), `{"input":{"name":"a"},"data":["a1","a2","a3","a4","a5","a6"]}
{"input":{"name":"absent"},"error":{"status":404,"type":"not_found","message":"No such list."}}
{"input":{"name":"b"},"data":["b1","b2","b3","b4","b5","b6"]}
{"input":{"name":"c"},"data":["c1","c2","c3","c4","c5","c6"]}
`)
	s.wantCalls(2 + 3)
}
