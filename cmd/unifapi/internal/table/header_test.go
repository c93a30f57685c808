package table

import (
	"fmt"
	"strings"
	"testing"
)

func TestTwoPossibleHeadersAreRefusedUntilOneIsNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, text            string
		column                Column
		first, second, header int
		want                  string
	}{
		{"a.csv", "Sorted by:,username\nusername,city\nada,Oslo\n", usernameColumn, 1, 2, 2, "ada"},
		{"a.csv", "Id,Username,\n,,\nnote,id,username\nx,1,ada\ny,2,bob\n", usernameColumn, 1, 3, 3, "ada|bob"},
		{"a.txt", "q\ntea\nq, research\nmilk\n", queryColumn, 1, 3, 1, "tea|q, research|milk"},
		{"a.txt", "Q\n\nq\ntea\n", queryColumn, 1, 3, 3, "tea"},
		{"a.txt", "Q\nq,n\ntea,1\n", queryColumn, 1, 2, 2, "tea"},
		{"a.txt", "Q\ntea\nq\n", queryColumn, 1, 3, 1, "tea|q"},
		{"a.txt", "Q\ntea\nq\n", queryColumn, 1, 3, 0, "Q|tea|q"},
		{"a.csv", "ID\nof today\n\nid\n1\n", idColumn, 1, 4, 4, "1"},
		{"a.csv", "id,,\n1,x,1\nid,y,2\n3,z,3\n", idColumn, 1, 3, 1, "1|id|3"},
		{"a.csv", "id\n1\n2\n\nid,n\n3,x\n", idColumn, 1, 5, 5, "3"},
		{"a.csv", "id,n\n1,x\nn,id\ny,2\n", idColumn, 1, 3, 3, "2"},
		{"a.csv", "ID,,\nExported:,today,\n,,\nn,id,m\n1,2,3\n", idColumn, 1, 4, 4, "2"},
		{"a.csv", "Leads,,\nSorted by:,ID,\n,,\nid,name,n\n1,Ada,5\n", idColumn, 2, 4, 4, "1"},
		{"a.csv", "ID,admin,\nDate,today,\n,,\nn,id,m\n1,2,5\n", idColumn, 1, 4, 4, "2"},
		{"a.xlsx", bookOf(t, row{"Sorted by:", "id"}, row{}, row{"id", "n"}, row{1, 2}), idColumn, 1, 3, 3, "1"},
	} {
		options := wanting(c.column)
		wantRefusal(t, c.name, c.text, options,
			fmt.Sprintf("both line %d,", c.first), fmt.Sprintf("and line %d,", c.second), "--header-line")
		options.HeaderLine = &c.header
		wantValues(t, c.name, c.text, options, c.want)
	}
}

func TestTheHeaderIsTheLineThatNamesTheColumns(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text string }{
		{"title.txt", "Title\n\nid\n1\n2\n"},
		{"line 21.csv", strings.Repeat("Title\n", 20) + "id,n\n1,x\n2,y\n"},
		{"empty lines.csv", strings.Repeat(",\n", 30) + "id,n\n1,x\n2,y\n"},
		{"none.csv", "1\n2\n"},
		{"none.xlsx", bookOf(t, row{1}, row{2})},
		{"PowerShell.txt", "\r\nId\r\n--\r\n 1\r\n 2\r\n\r\n"},
		{"Markdown.txt", "| id | n |\n|:--|---|\n| 1 | x |\n| 2 | y |\n"},
	} {
		wantValues(t, c.name, c.text, wanting(idColumn), "1|2")
	}
	wantValues(t, "a.csv", "Sorted by:,id\nusername,id\nada,1\n", wanting(idColumn, usernameColumn), "1,ada")
}

func TestATableWithNoUsableHeaderIsRefused(t *testing.T) {
	t.Parallel()
	deep := strings.Repeat("Title\n", 21) + "id,n\n1,x\n"
	wantValues(t, "a.csv", deep, Options{Columns: []Column{idColumn}, HeaderLine: new(22)}, "1")
	for _, c := range []struct {
		name, text string
		line       *int
		want       string
	}{
		{"a.csv", deep, nil, `there is no column "id"`},
		{"list.txt", "1\n2\nid\n3\n", nil, "could be the header or a value"},
		{"list.csv", "1\n2\nid\n3\n", nil, "could be the header or a value"},
		{"a.csv", "name\nada\n", nil, "--header-line 0"},
		{"PowerShell.txt", "\nId Name\n-- ----\n 1 Ada\n", nil, `there is no column "id"`},
		{"a.csv", "Title\nid\n1\n", new(1), `line 1: there is no column "id"`},
		{"a.csv", "id\n1\n", new(3), "line 3: it is empty or past the end"},
	} {
		wantRefusal(t, c.name, c.text, Options{Columns: []Column{idColumn}, HeaderLine: c.line}, c.want)
	}
	wantRefusal(t, "a.csv", "1,ada\n", Options{Columns: []Column{idColumn, usernameColumn}, HeaderLine: new(0)},
		"needs a header")
}
