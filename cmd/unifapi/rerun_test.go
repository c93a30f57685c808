package main

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

// nightly is a job of ten listings, a to j. Each has one row, whose id tells when it was bought.
type nightly struct {
	*shell
	mu    sync.Mutex
	night int
	down  string // the listings that get a 503
}

const allTen = "abcdefghij"

func newNightly(t *testing.T) *nightly {
	n := &nightly{}
	n.shell = newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: n})
	n.list(strings.Split(allTen, "")...)
	return n
}

func (n *nightly) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if strings.Contains(n.down, path.Base(r.URL.Path)) {
		unifapitest.ReplyError(w, http.StatusServiceUnavailable, "upstream_unavailable", "Later.")
		return
	}
	unifapitest.ReplyPage(w, r, []post{{fmt.Sprint("night ", n.night), day(n.night)}})
}

// begin starts the next night, with so many credits.
func (n *nightly) begin(credits int, down string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.night, n.down = n.night+1, down
	n.api.SetCredits(credits)
}

func (n *nightly) job(flags string) []string {
	return strings.Fields("bulk /lists/{id} ids.txt --all " + flags)
}

// age makes it seem that the journals were last written so long ago.
func (s *shell) age(d time.Duration) {
	for _, dir := range []string{s.dir, s.state} {
		journals, _ := filepath.Glob(filepath.Join(dir, "*.journal"))
		for _, journal := range journals {
			if err := os.Chtimes(journal, time.Time{}, time.Now().Add(-d)); err != nil {
				s.t.Fatal(err)
			}
		}
	}
}

func TestWhatASecondRunDoes(t *testing.T) {
	t.Parallel()
	type firstRun struct {
		credits int
		down    string
		status  int
	}
	var (
		none         = firstRun{}
		finished     = firstRun{100, "", 0}
		oneLeft      = firstRun{100, "a", exit.Unfinished}
		mostlyFailed = firstRun{100, "abcdef", exit.Unfinished}
		unpaid       = firstRun{100, allTen, exit.Unfinished}
		stopped      = firstRun{4, "", exit.Unfinished}
	)
	edit := func(s *shell) { s.write("out.jsonl", "edited") }
	remove := func(s *shell) { _ = os.Remove(filepath.Join(s.dir, "out.jsonl")) }
	const week, night = 7 * 24 * time.Hour, 24 * time.Hour
	for name, c := range map[string]struct {
		first    firstRun
		toStdout bool
		age      time.Duration
		change   func(*shell)
		flags    string
		// refusal holds the words of a run that is refused. Any other reuses and buys so many rows.
		refusal        []string
		reused, bought int
	}{
		"--restart, finished":      {first: finished, flags: "--restart", bought: 10},
		"--restart, stopped":       {first: stopped, flags: "--restart lang=en", bought: 10},
		"no journal":               {first: none, bought: 10},
		"no journal, a file":       {first: none, change: edit, refusal: []string{"--overwrite"}},
		"no journal, --overwrite":  {first: none, change: edit, flags: "--overwrite", bought: 10},
		"no journal, --new":        {first: none, flags: "--new", refusal: []string{"without --new"}},
		"unpaid, another template": {first: unpaid, flags: "lang=en", bought: 10},
		"unpaid, edited":           {first: unpaid, change: edit, refusal: []string{"--overwrite"}},
		"unpaid, --new":            {first: unpaid, flags: "--new", refusal: []string{"without --new"}},
		"--resume, edited":         {first: finished, change: edit, flags: "--resume", reused: 10},
		"--resume, gone":           {first: finished, change: remove, flags: "--resume", reused: 10},
		"--resume, old": {
			first: stopped, toStdout: true, age: week, flags: "--resume", reused: 4, bought: 6,
		},
		"--resume, other template": {first: stopped, flags: "--resume lang=en", refusal: []string{"another template"}},
		"edited":                   {first: finished, change: edit, refusal: []string{"--resume"}},
		"edited, --new":            {first: finished, change: edit, flags: "--new", refusal: []string{"--resume"}},
		"edited, --overwrite":      {first: finished, change: edit, flags: "--overwrite", bought: 10},
		"--new":                    {first: finished, age: week, flags: "--new", reused: 10, bought: 10},
		"--new, gone":              {first: finished, change: remove, flags: "--new", reused: 10, bought: 10},
		"--new, --overwrite":       {first: finished, flags: "--new --overwrite", reused: 10, bought: 10},
		"a retry": {
			first: oneLeft, age: 14 * time.Minute, flags: "--overwrite", reused: 9, bought: 1,
		},
		"a retry, standard output":  {first: oneLeft, toStdout: true, reused: 9, bought: 1},
		"too late for a retry":      {first: oneLeft, age: 16 * time.Minute, flags: "--overwrite", bought: 10},
		"nightly, --overwrite":      {first: oneLeft, age: night, flags: "--overwrite", bought: 10},
		"nightly, standard output":  {first: oneLeft, toStdout: true, age: night, bought: 10},
		"finished, --overwrite":     {first: finished, flags: "--overwrite lang=en", bought: 10},
		"finished, standard output": {first: finished, toStdout: true, bought: 10},
		"finished, gone":            {first: finished, change: remove, bought: 10},
		"another template":          {first: finished, flags: "lang=en", refusal: []string{"another template"}},
		"another base URL": {
			first: finished, change: func(s *shell) { s.baseURL += "/v2" }, refusal: []string{"another base URL"},
		},
		"stale, --overwrite": {
			first: stopped, age: 13 * time.Hour, flags: "--overwrite",
			refusal: []string{"13 hours ago", "4 credits", "--resume", "--restart"},
		},
		"stale, mostly failed":     {first: mostlyFailed, toStdout: true, age: week, refusal: []string{"7 days ago"}},
		"nothing to do":            {first: finished, refusal: []string{"is complete"}},
		"stopped, --overwrite":     {first: stopped, age: 11 * time.Hour, flags: "--overwrite", reused: 4, bought: 6},
		"stopped long ago":         {first: stopped, age: week, reused: 4, bought: 6},
		"stopped, gone":            {first: stopped, change: remove, reused: 4, bought: 6},
		"finished with a row left": {first: oneLeft, age: week, reused: 9, bought: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, out := newNightly(t), "--out out.jsonl "
			if c.toStdout {
				out = ""
			}
			n.begin(c.first.credits, c.first.down)
			if c.first != none {
				n.run(c.first.status, n.job(out)...)
			}
			n.age(c.age)
			if c.change != nil {
				c.change(n.shell)
			}
			n.begin(100, "")
			if c.refusal == nil {
				output := n.buy(bill{c.bought, c.bought}, n.job(out+c.flags)...).stdout.String() + n.read("out.jsonl")
				wantEqual(t, [2]int{strings.Count(output, "night 1"), strings.Count(output, "night 2")},
					[2]int{c.reused, c.bought})
				return
			}
			before := n.read("out.jsonl") + n.read("out.jsonl.journal")
			p, got := n.billed(exit.Usage, n.job(out+c.flags)...)
			for _, words := range c.refusal {
				p.said(words)
			}
			wantEqual(t, got, bill{})
			wantEqual(t, n.read("out.jsonl")+n.read("out.jsonl.journal"), before)
		})
	}
}

func TestAFinishedFileStaysUntilTheNextIsFinished(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		credits int
		down    string
		left    int
	}{"402": {4, "", 6}, "an outage": {100, allTen, 10}, "most rows fail": {100, "abcdefg", 7}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNightly(t)
			job := n.job("--out out.jsonl --overwrite")
			n.begin(100, "")
			n.run(0, job...)
			output := n.read("out.jsonl")
			for range 2 {
				n.begin(c.credits, c.down)
				n.run(exit.Unfinished, job...)
				wantEqual(t, n.read("out.jsonl"), output)
				c.credits = 0
			}
			n.begin(100, "")
			n.buy(bill{c.left, c.left}, job...)
			wantEqual(t, strings.Count(n.read("out.jsonl"), "night 1"), 0)
		})
	}
}

func TestAnEditedInputBuysOnlyItsNewRows(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Quota: ampleQuota})
	job := []string{"bulk", "/x/users/by/username/{username}", "ids.txt", "--out", "out.jsonl"}
	first := numbered("shop", 200)
	edited := slices.Concat(numbered("new", 20), first[:99], []string{"corrected"}, first[100:])
	for _, step := range []struct {
		names   []string
		credits int
	}{{first, 200}, {edited, 21}, {first[:5], 0}, {first, 0}} {
		s.list(step.names...)
		_, got := s.billed(0, job...)
		wantEqual(t, got.credits, step.credits)
		var names []string
		for _, line := range decodeLines[struct{ Data struct{ Username string } }](t, s.read("out.jsonl")) {
			names = append(names, line.Data.Username)
		}
		wantEqual(t, fmt.Sprint(names), fmt.Sprint(step.names))
	}
}

func TestAnotherOutputOfAJournalIsFree(t *testing.T) {
	t.Parallel()
	n := newNightly(t)
	n.begin(100, "")
	n.run(0, n.job("--out out.jsonl")...)
	output := n.read("out.jsonl")
	n.buy(bill{}, n.job("--out copy.jsonl --journal out.jsonl.journal")...)
	wantEqual(t, n.read("copy.jsonl"), output)
	wantEqual(t, n.buy(bill{}, n.job("--journal out.jsonl.journal --resume")...).stdout.String(), output)
	n.run(exit.Usage, n.job("--out out.jsonl")...).said("is complete")
	n.wantFiles("copy.jsonl", "ids.txt", "out.jsonl", "out.jsonl.journal")
}
