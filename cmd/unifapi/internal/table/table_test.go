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
)

// readValues returns the values of the columns in a file, as "a,b|c,d".
func readValues(t *testing.T, name, text string, columns ...Column) (string, error) {
	file := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	input, err := Read(file, Options{Columns: columns})
	if err != nil {
		return "", err
	}
	defer input.Close()
	var rows []string
	err = input.Each(func(r Row) error {
		rows = append(rows, strings.Join(r.Values, ","))
		return nil
	})
	return strings.Join(rows, "|"), err
}

func TestInputAsPeopleSaveIt(t *testing.T) {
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
		"title is a name.csv":  "Id,Username,\n,,\nnote,id,username\nx,1,ada\ny,2,bob\n",
		"lines in a name.csv":  "id,username,\"Notes\r\n(long)\"\n1,ada,x\n2,bob,y\n",
		"open title.csv":       "\"Leads\nid,username\n1,ada\n2,bob\n",
		"inches.tsv":           "id\tusername\tsize, \"in\n1\tada\t5\"\n2\tbob\n",
		"name between.csv":     "id,\"\nNotes\n\",username\n1,x,ada\n2,y,bob\n",
		"commas in a name.csv": "id;username;Name, first, last, other\n1;ada;A\n2;bob;B\n",
		"joined apart.csv":     "id,username\n1,ada\n\nid,username\n2,bob\n",
		"space after at.csv":   "id,username\n1,@ ada\n2,bob\n",
		"piped":                "username,id\nada,1\nbob,2\n",
	} {
		if got, err := readValues(t, name, text, idColumn, usernameColumn); err != nil || got != "1,ada|2,bob" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestPlainLists(t *testing.T) {
	for text, want := range map[string]string{
		"tea\n\n  Paris, France \n@home\n":       "tea|Paris, France|@home",
		"\"exact, phrase\"\ntea\nx,y\n":          "\"exact, phrase\"|tea|x,y",
		"q\ntea\nq, research\nmilk\n":            "tea|q, research|milk",
		"Q\n\nq\ntea\n":                          "tea",
		"a\nb\nc\nd\ne\nf, g\nh, i\n":            "a|b|c|d|e|f, g|h, i",
		"Q\nq,n\ntea,1\n":                        "tea",
		"Q\ntea\nq\n":                            "tea|q",
		"My topics\n\nq\ntea\n":                  "tea",
		"\"q\"\n\"tea\"\n":                       "tea",
		"q\n\"Paris, France\"\n\"exact phrase\"": "Paris, France|\"exact phrase\"",
	} {
		if got, err := readValues(t, "list.txt", text, Column{Name: "q"}); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadInputNamesTheLineAndTheCause(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a.csv", "\n,,\n", "it is empty"},
		{"a.csv", "Title\nname,city\nada,Oslo\n", `line 2: there is no column "id" among ["name" "city"]`},
		{"piped", "name,city\nada,Oslo\n", `line 1: there is no column "id"`},
		{"piped", "Title\nname,city\nada,Oslo\nbob,Rome\n", `line 2: there is no column "id"`},
		{"piped", "Leads\nof today\nfor us\nname,city\nada,Oslo\n", `line 4: there is no column "id"`},
		{"a.csv", "ID\nof today\n\nid\n1\n", "line 1: either this or line 4 could be the header"},
		{"a.csv", "id,,\n1,x,1\nid,y,2\n3,z,3\n", "line 1: either this or line 3 could be the header"},
		{"piped", "a\nb\nc\nd\ne\nf\ng\nname\tcity\nada\tOslo\n", `line 8: there is no column "id"`},
		{"a.csv", "id\n1\n2\n\nid,n\n3,x\n", "line 1: either this or line 5 could be the header"},
		{"a.csv", "ID,,\nExported:,today,\n,,\nn,id,m\n1,2,3\n", "line 1: either this or line 4 could be the header"},
		{"a.csv", "id,n\n1,x\nn,id\ny,2\n", "line 3: it is a header with its columns in another order"},
		{"a.csv", "Leads,,\nSorted by:,ID,\n,,\nid,name,n\n1,Ada,5\n", "line 2: either this or line 4 could be the header"},
		{"a.csv", "ID,admin,\nDate,today,\n,,\nn,id,m\n1,2,5\n", "line 1: either this or line 4 could be the header"},
		{"a.csv", "id\n#N/A\n", "line 2: {id} is #N/A"},
		{"piped", "Title\nid\n1\n", `line 2: "id" could be a header or a value`},
		{"a.csv", "id,ID\n1,2\n", `line 1: two columns are named "id"`},
		{"a.csv", "id,city\n1,Oslo\n2,Z\xfcrich\n", "line 3: this is not Unicode"},
		{"a.csv", "id\nZ\uFFFDrich\n", "line 2: {id} is \"Z\uFFFDrich\", in which a letter was lost"},
		{"a.csv", "id,bio\n1,\"a\nb\"\n1.23457E+18,\n", "line 4: {id} is 1.23457E+18, a number that a spreadsheet has rounded"},
		{"a.csv", "id;n\n1,23457E+18;1\n", "line 2: {id} is 1,23457E+18"},
		{"a.csv", "id\n1.23457E18\n", "line 2: {id} is 1.23457E18"},
		{"a.csv", "id\n\"1,234\"\n", "line 2: {id} is 1,234"},
		{"a.csv", "id\n101.0\n", "line 2: {id} is 101.0"},
		{"a.csv", "city,id\nParis, France,1\n", "line 2: it has 3 cells"},
		{"a.csv", "id,bio\n1,\"open\n2,x\n", "line 2: a quote is not closed"},
		{"a.csv", "id,size,bio\n1,5\" nail,\"open\n2,x,y\n", "line 2: a quote is not closed"},
		{"a.csv", "id\n" + strings.Repeat("1", maxRow+1), "line 2: the line is over 1 MiB"},
	} {
		got, err := readValues(t, c.name, c.text, idColumn)
		if err == nil || !strings.Contains(err.Error(), c.want) || exit.Status(err) != exit.Usage {
			t.Errorf("%.60q: got %q, %v; want %q", c.text, got, err, c.want)
		}
	}
}
