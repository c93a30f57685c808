package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/unifapitest"
)

// The journals in testdata were written by the program, and must never be edited.
func pinnedJournal(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// adopt makes a pinned journal that of out.jsonl. Records refer to each other by offset, so the
// first line keeps its length.
func (s *shell) adopt(name string) {
	journal := pinnedJournal(s.t, name)
	pinnedURL := regexp.MustCompile(`"http://127\.0\.0\.1:\d+"`).FindString(journal)
	s.write("out.jsonl.journal", strings.Replace(journal, pinnedURL, fmt.Sprintf("%-*q", len(pinnedURL), s.baseURL), 1))
}

// The job ran with --limit 3 on 25 posts, and with --new on 27. Account 2 was not found, and
// account 3 got a 503 both times.
func TestBulkGoesOnFromAFormat2Journal(t *testing.T) {
	t.Parallel()
	tl := &timelines{}
	s := newTimelines(t, tl, 27, "1", "2", "3")
	s.adopt("format2.journal")
	const gone = `{"input":{"id":"2"},"error":{"status":404,"type":"not_found","message":"No such account."}}` + "\n"
	const down = `{"input":{"id":"3"},"error":{"status":503,"type":"upstream_unavailable","message":"Later."}}` + "\n"
	s.write("out.jsonl", postLines(27, 23, "1")+gone+down)

	s.buy(bill{1, 5}, tweets("--limit", "5")...)
	wantEqual(t, s.read("out.jsonl"), postLines(27, 23, "1")+gone+postLines(27, 23, "3"))
	s.buy(bill{2, 2 * 22}, tweets("--all")...)
	wantEqual(t, s.read("out.jsonl"), postLines(27, 1, "1")+gone+postLines(27, 1, "3"))
	tl.days.Add(2)
	s.list("1", "3")
	s.buy(bill{2, 2 * 20}, tweets("--new")...)
	wantEqual(t, s.read("out.jsonl"), postLines(29, 1, "1", "3"))
}

// The job had the rows tea, gin, tea and tea, and its credits ran out after three samples.
func TestFormat1SamplesSurviveAnInsertedRow(t *testing.T) {
	t.Parallel()
	api := func(w http.ResponseWriter, r *http.Request) { unifapitest.Reply(w, r, "new") }
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(api)})
	s.adopt("format1-samples.journal")
	job := []string{"bulk", "/geo/serp", "--data", `{"q":"{q}"}`, "ids.txt", "--out", "out.jsonl"}
	for _, step := range []struct {
		rows   string
		bought int
		want   string
	}{
		{"rum tea gin tea tea", 2, "[{new} {old tea 1} {old gin 1} {old tea 2} {new}]"},
		{"ale rum gin tea tea tea", 1, "[{new} {new} {old gin 1} {old tea 1} {old tea 2} {new}]"},
	} {
		s.list(strings.Fields(step.rows)...)
		s.buy(bill{step.bought, step.bought}, job...)
		wantEqual(t, fmt.Sprint(decodeLines[struct{ Data string }](t, s.read("out.jsonl"))), step.want)
	}
}

// The job stopped after two of its three rows. With --demo its base URL, and so its name, is fixed.
func TestAStoppedJobToStandardOutputKeepsItsName(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	journal := filepath.Join(s.state, "job-68d0b17936046b6f.journal")
	if err := os.WriteFile(journal, []byte(pinnedJournal(t, "format1-stdout.journal")), 0o600); err != nil {
		t.Fatal(err)
	}
	s.list("1", "2", "3")
	p := s.run(0, "bulk", "/x/users/{id}", "ids.txt", "--demo").said("for 1 credit ").said("the answers for 2 rows")
	wantEqual(t, strings.Count(p.stdout.String(), `"data":`), 3)
	if _, err := os.Stat(journal); err == nil {
		t.Error("the finished job's journal is still there")
	}
}
