package table

import (
	"strings"
	"testing"
)

func TestCellsAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	username := Column{Name: "v", ID: true, Username: true, X: XUsername}
	user, post := Column{Name: "v", ID: true, X: XUserID}, Column{Name: "v", ID: true, X: XPostID}
	for _, c := range []struct {
		column Column
		want   string
		cells  []string
	}{
		{username, "ada", []string{
			"https://x.com/ada", "twitter.com/ada/", "x.com/ada?s=20", "HTTP://www.Twitter.com/#!/ada", `"@ada"`,
			"mobile.twitter.com/@ada", "x.com/ada/status/123", "x.com/intent/follow?screen_name=ada",
		}},
		{username, "invalid_cell", []string{
			"Ada Lovelace", "ada@example.com", "zoë", "sixteen_letters_", "x.com/home", "x.com/i/user/1", "x.com/",
			"x.com/ada-l", "example.com/ada", "box.com/ada",
		}},
		{username, "empty_cell", []string{"@", `"@"`}},
		{post, "123", []string{
			"https://x.com/ada/status/123", "x.com/i/web/status/123?s=20", "x.com/a/status/123/photo/1",
		}},
		{post, "invalid_cell", []string{"x.com/ada", "x.com/ada/status/123x", "12 3"}},
		{user, "4410021", []string{`"4410021"`, `="4410021"`, "'4410021", "x.com/i/user/4410021"}},
		{user, "invalid_cell", []string{"ada", "x.com/ada/status/123", "-5"}},
	} {
		for _, cell := range c.cells {
			wantValues(t, "list.txt", cell+"\n", wanting(c.column), c.want)
		}
	}
}

func TestAColumnOfRoundedIDsIsRefused(t *testing.T) {
	t.Parallel()
	for name, ids := range map[string]string{
		"12 digits.txt": "1834567890120000000\n1745678901230000000\n",
		"15 digits.txt": "1834567890123450000\n12\n1745678901234560000\n",
		"16 digits.txt": "1834567890123457000\n1745678901234568000\n",
		"17 digits.txt": "1834567890123456800\n1745678901234567900\n",
		"18 digits.txt": "1834567890123456790\n1745678901234567890\n1656789012345678910\n1567890123456789120\n",
		"float64.txt":   "1834567890123456768\n1745678901234567936\n",
	} {
		wantRefusal(t, name, "id\n"+ids, wanting(idColumn), "line 2: {id} is 18345", "has been rounded")
	}
	for name, ids := range map[string]string{
		"one.txt":          "1834567890123450000",
		"one twice.txt":    "1834567890123450000\n1834567890123450000",
		"one intact.txt":   "1834567890123450000\n1745678901234560000\n1656789012345678901",
		"short.txt":        "1000000\n2000000",
		"counter at 0.txt": "1834567890123456512\n1745678901234565120",
	} {
		wantValues(t, name, ids, wanting(idColumn), strings.ReplaceAll(ids, "\n", "|"))
	}
}
