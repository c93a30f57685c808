package table

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

var (
	idColumn       = Column{Name: "id", ID: true}
	usernameColumn = Column{Name: "username", ID: true, Username: true}
	queryColumn    = Column{Name: "q"}
)

// readRows saves text as a file of that name, and reads it.
func readRows(t *testing.T, name, text string, options Options) (rows []Row, err error) {
	file := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	input, err := Read(t.Context(), file, options)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	err = input.Each(func(r Row) error {
		rows = append(rows, r)
		return nil
	})
	return rows, err
}

func wanting(columns ...Column) Options { return Options{Columns: columns} }

// wantValues checks the values of the wanted columns, as "a,b|c,d". A row with a flaw shows as its type.
func wantValues(t *testing.T, name, text string, options Options, want string) {
	t.Helper()
	rows, err := readRows(t, name, text, options)
	var values []string
	for _, r := range rows {
		if r.Flaw != nil {
			r.Values = []string{r.Flaw.Type}
		}
		values = append(values, strings.Join(r.Values, ","))
	}
	if got := strings.Join(values, "|"); err != nil || got != want {
		t.Errorf("%s, %.60q: got %q, %v; want %q", name, text, got, err, want)
	}
}

// wantRefusal checks that a file gets a usage error of a few lines, with each of some texts.
func wantRefusal(t *testing.T, name, text string, options Options, wants ...string) {
	t.Helper()
	const fewLines = 900
	rows, err := readRows(t, name, text, options)
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) || exit.Status(err) != exit.Usage ||
			len(err.Error()) > fewLines {
			t.Errorf("%s, %.60q: got %d rows, %.2000v; want %q", name, text, len(rows), err, want)
		}
	}
}

func TestInputAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"plain.csv":            "id,username\n1,ada\n2,bob\n",
		"mark and CRLF.csv":    "\uFEFFid,username\r\n1,ada\r\n2,bob",
		"lone CR.csv":          "id,username\r1,ada\r2,bob\r",
		"semicolons.csv":       "sep=;\nid;note;username\n1;a, b, c;ada\n2;;bob\n",
		"tabs.tsv":             "id\tnote\tusername\n1\t\tada\n2\t5\" nail\tbob\n",
		"title.csv":            "Leads, May\n,,\n\nid,username,\n1,ada,\n2,bob,\n,,\n\n",
		"case and spaces.csv":  " ID , UserName\n 1 ,\u00a0ada \n2, \"bob\"\n",
		"at signs.csv":         "id,username\n1,@ada\n2,'@bob\n",
		"kept as text.csv":     "id,username\n=\"1\",ada\n'2,bob\n",
		"pasted.csv":           "id,username\n1,\u202a@ada\u202c\n2,bob\u200e\n",
		"joined.csv":           "id,username\n1,ada\n\uFEFFid,username\n2,bob\n",
		"lines in a cell.csv":  "id,bio,username\n1,\"a\r\n\"\"b\"\"\",ada\n2,,bob\n",
		"damage elsewhere.csv": "id,username,bio\n1,ada,caf\uFFFD\n2,bob\n",
		"UTF-16.txt":           "\xff\xfe" + strings.Join(strings.Split("id\tusername\r\n1\tada\r\n2\tbob", ""), "\x00") + "\x00",
		"lines in a name.csv":  "id,username,\"Notes\r\n(long)\"\n1,ada,x\n2,bob,y\n",
		"open title.csv":       "\"Leads\nid,username\n1,ada\n2,bob\n",
		"inches.tsv":           "id\tusername\tsize, \"in\n1\tada\t5\"\n2\tbob\n",
		"name between.csv":     "id,\"\nNotes\n\",username\n1,x,ada\n2,y,bob\n",
		"commas in a name.csv": "id;username;Name, first, last, other\n1;ada;A\n2;bob;B\n",
		"joined apart.csv":     "id,username\n1,ada\n\nid,username\n2,bob\n",
		"space after at.csv":   "id,username\n1,@ ada\n2,bob\n",
		"piped":                "username,id\nada,1\nbob,2\n",
	} {
		wantValues(t, name, text, wanting(idColumn, usernameColumn), "1,ada|2,bob")
	}
}

func TestPlainLists(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"tea\n\n  Paris, France \n@home\n":       "tea|Paris, France|@home",
		"\"exact, phrase\"\ntea\nx,y\n":          "\"exact, phrase\"|tea|x,y",
		"a\nb\nc\nd\ne\nf, g\nh, i\n":            "a|b|c|d|e|f, g|h, i",
		"My topics\n\nq\ntea\n":                  "tea",
		"\"q\"\n\"tea\"\n":                       "tea",
		"q\n\"Paris, France\"\n\"exact phrase\"": "Paris, France|\"exact phrase\"",
	} {
		wantValues(t, "list.txt", text, wanting(queryColumn), want)
	}
}

func TestBadInputNamesTheLineAndTheCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text, want string }{
		{"a.csv", "\n,,\n", "it is empty"},
		{"a.csv", "Title\nname,city\nada,Oslo\n", `line 2: there is no column "id" among ["city" "name"]`},
		{"piped", "name,city\nada,Oslo\n", `line 1: there is no column "id"`},
		{"piped", "Title\nname,city\nada,Oslo\nbob,Rome\n", `line 2: there is no column "id"`},
		{"piped", "Leads\nof today\nfor us\nname,city\nada,Oslo\n", `line 4: there is no column "id"`},
		{"piped", "a\nb\nc\nd\ne\nf\ng\nname\tcity\nada\tOslo\n", `line 8: there is no column "id"`},
		{"a.csv", "id,n\n" + strings.Repeat("1,x\n", headerReach) + "n,id\ny,2\n", "line 23: it is a header with its"},
		{"a.csv", "id\n#N/A\n", "line 2: {id} is #N/A"},
		{"a.csv", "id,ID\n1,2\n", `line 1: two columns are named "id"`},
		{"a.csv", "id,city\n1,Oslo\n2,Z\xfcrich\n", "line 3: this is not Unicode"},
		{"a.csv", "id\nZ\uFFFDrich\n", "line 2: {id} is Z\uFFFDrich, in which a letter was lost"},
		{"a.csv", "id,bio\n1,\"a\nb\"\n1.23457E+18,\n", "line 4: {id} is 1.23457E+18, a number that a spreadsheet has rounded"},
		{"a.csv", "id;n\n1,23457E+18;1\n", "line 2: {id} is 1,23457E+18"},
		{"a.csv", "id\n1.23457E18\n", "line 2: {id} is 1.23457E18"},
		{"a.csv", "id\n\"1,234\"\n", "line 2: {id} is 1,234"},
		{"a.csv", "id\n101.0\n", "line 2: {id} is 101.0"},
		{"a.csv", "city,id\nParis, France,1\n", "line 2: it has 3 cells"},
		{"a.csv", "id,bio\n1,\"open\n2,x\n", "line 2: a quote is not closed"},
		{"a.csv", "id,size,bio\n1,5\" nail,\"open\n2,x,y\n", "line 2: a quote is not closed"},
		{"a.csv", "id\n1" + strings.Repeat(",", 16384), "line 2: there are over 16384 columns"},
		{"a.tsv", "id\tbio\n1\t\"open\n2\tnail of 5\"\n", "line 2: a quoted cell runs over lines that may be rows"},
		{"a.tsv", "id\n\"1\n2\"\n", "line 2: a quoted cell runs over lines that may be rows"},
		{"a.csv", "i\x00d\x00\n\x00", "line 1: this is not Unicode"},
		{"a.csv", strings.Repeat(strings.Repeat("long", 99)+",", 500) + "x\n", "and 496 more"},
		{"a.csv", "id\n" + strings.Repeat("1", maxRow+1), "line 2: the row is over 64 MiB"},
	} {
		wantRefusal(t, c.name, c.text, wanting(idColumn), c.want)
	}
}

func TestQuotesBetweenTabs(t *testing.T) {
	t.Parallel()
	for rows, want := range map[string]string{
		"\"Be bold\" is my motto\t1\ntea\t2\n":  `"Be bold" is my motto|tea`,
		"\"two\r\n\"\"lines\"\"\"\t1\ntea\t2\n": "two\r\n\"lines\"|tea",
		"\"open\t1\ntea\t2\n":                   `"open|tea`,
		"\"open\t1\n\"tea\" time\t2\n":          `"open|"tea" time`,
	} {
		wantValues(t, "a.tsv", "q\tn\n"+rows, wanting(queryColumn), want)
	}
}

// Such a file is read in several pieces, whose ends fall within quotes and between a CR and its LF.
func TestLinesAreCountedThroughALongFile(t *testing.T) {
	t.Parallel()
	text := "id,bio\r\n" + strings.Repeat("1,\"a\"\"\r\nbc\"\r\n2,c\r\n", 20_000) + "#REF!,\r\n"
	wantRefusal(t, "a.csv", text, wanting(idColumn), "line 60002: {id} is #REF!")
}
