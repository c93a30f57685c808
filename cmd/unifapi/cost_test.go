package main

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

var (
	costLine = regexp.MustCompile(`cost: .*\n`)
	mostCost = regexp.MustCompile(`^cost: at most (\d+) credit`)
)

// snapshot returns the time and the text of each file.
func (s *shell) snapshot() map[string]string {
	files := map[string]string{}
	for _, dir := range []string{s.dir, s.state} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name())
			info, _ := entry.Info()
			text, _ := os.ReadFile(name)
			files[name] = fmt.Sprint(info.ModTime(), string(text))
		}
	}
	return files
}

// dryRun returns the line of a run's cost, and checks that it took no call and touched no file.
func (s *shell) dryRun(args ...string) string {
	s.t.Helper()
	before := s.snapshot()
	output := s.buy(bill{}, with(args, "--dry-run")...).stdout.String()
	if !maps.Equal(s.snapshot(), before) {
		s.t.Errorf("the dry run of %q touched a file", args)
	}
	return costLine.FindString(output)
}

func TestTheDryRunIsNeverBelowTheBill(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	const (
		overview = `/seo/keywords/overview --data {"keywords":["{id}"],"location":"{place}"}`
		ideas    = `/seo/keywords/ideas --data {"keywords":["{id}"]}`
	)
	endless := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unifapitest.ReplyPage(w, r, posts("1", 1200, 1))
	})
	for _, c := range []struct {
		template     string
		rows, places int
		handler      http.Handler
		// most is the highest figure that is still of use.
		most int
	}{
		{"/x/users/{id}", 250, 1, nil, 250},
		{"/tiktok/videos/{id}", 45, 1, nil, 45},
		{overview, 1, 1, nil, 50},
		{overview, 2, 1, nil, 100},
		{overview, 30, 1, nil, 150},
		{overview, 60, 1, nil, 200},
		{overview, 701, 1, nil, 900},
		{overview, 1500, 1, nil, 1800},
		{overview, 12, 12, nil, 600},
		{overview, 300, 3, nil, 600},
		{`/seo/competitors/historical-bulk-traffic --data {"targets":["{id}"]}`, 20, 1, nil, 1500},
		{"/x/users/{id}/tweets --limit 150", 3, 1, endless, 450},
		{"/x/users/{id}/tweets --limit 150 --since 2020-01-01", 3, 1, endless, 450},
		{"/x/users/{id}/tweets max_results=30", 3, 1, endless, 90},
		{"/tiktok/search/videos q={id} --limit 70", 3, 1, endless, 210},
		{ideas, 3, 1, endless, 300},
		{ideas + " --limit 7", 3, 1, endless, 150},
		{ideas + " --limit 1010", 2, 1, endless, 2100},
		{ideas + " --limit 70 --since 2020-01-01", 2, 1, endless, 800},
		{`/seo/keywords/ideas --data {"keywords":["{id}"],"limit":60} --limit 130`, 2, 1, endless, 400},
		{`/geo/mentions/search --data {"q":"{id}"} --limit 10`, 2, 1, endless, 1000},
	} {
		t.Run(fmt.Sprintf("%s, %d rows in %d places", c.template, c.rows, c.places), func(t *testing.T) {
			t.Parallel()
			s := newShell(t, unifapitest.Config{Quota: ampleQuota, VendorPrices: true, Handler: c.handler})
			input := "id,place\n"
			for i := range c.rows {
				input += fmt.Sprintf("%d,place %d\n", 1+i, i%c.places)
			}
			s.write("in.csv", input)
			job := strings.Fields("bulk " + c.template + " in.csv --out out.jsonl")
			line := s.dryRun(job...)
			figure := mostCost.FindStringSubmatch(line)
			if figure == nil {
				t.Fatalf("%q has no bound", line)
			}
			p, got := s.billed(0, job...)
			p.said(line)
			if most, _ := strconv.Atoi(figure[1]); most < got.credits || most > c.most {
				t.Errorf("the bill is %+v, after %q", got, line)
			}
		})
	}
}

func TestTheDryRunLeavesOutWhatTheJournalHolds(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{}, 450, "1", "2")
	s.run(0, tweets("--limit", "150")...)
	for flags, want := range map[string]string{
		"--limit 150":             "cost: 0 credits",
		"--limit 200":             "cost: at most 100 credits ($0.10); about 2 calls",
		"--limit 200 --overwrite": "cost: at most 400 credits ($0.40); about 4 calls",
		"--limit 200 --restart":   "cost: at most 400 credits",
		"--new":                   "cost: no bound",
	} {
		wantText(t, s.dryRun(tweets(strings.Fields(flags)...)...), want)
	}
	s.list("1", "2", "3")
	line := s.dryRun(tweets("--limit", "200")...)
	wantText(t, line, "at most 300 credits ($0.30); about 4 calls")
	s.buy(bill{4, 300}, tweets("--limit", "200")...).said(line)
}

func TestTheWordsOfACost(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{}, 450, numbered("1", 284)...)
	const noBound = "no bound, as a listing may be of any length; --limit (not with --new) or --max-credits sets one"
	for args, want := range map[string]string{
		"bulk /x/users/{id}/tweets ids.txt --limit 200":  "56800 credits ($56.80); about 568 calls and 9 minutes",
		"bulk /x/users/{id}/tweets ids.txt --all":        noBound,
		"call /x/users/1/tweets --all":                   noBound,
		"call /x/users/1/tweets --all --max-credits 500": "at most 500 credits ($0.50), where --max-credits stops it",
		"call /linkedin/users/1/posts --limit 30":        "no bound",
		"call /x/users/1":                                "at most 1 credit ($0.001); about 1 call ",
		"call /hacker-news/stories/top --limit 30":       "at most 0 credits",
		"call /unheard/of":                               "at most 1000 credits ($1.00), if a call of unknown price",
	} {
		wantText(t, s.dryRun(strings.Fields(args)...), want)
	}
	call := []string{"call", "/x/users/1/tweets", "--limit", "150"}
	line := s.dryRun(call...)
	wantText(t, line, "at most 150 credits ($0.15); about 2 calls")
	s.run(0, call...).said(line)
}

func TestARunEndsWithItsSummary(t *testing.T) {
	t.Parallel()
	n := newNightly(t)
	n.write("ids.csv", "id,note\na,\nb,\nc,\n,no id\nd,\ne,\n")
	job := []string{"bulk", "/lists/{id}", "ids.csv", "--out", "out.jsonl"}
	n.begin(100, "ab")
	n.run(exit.Unfinished, job...).said("bought 3 answers for 3 credits ($0.003), and reused nothing\n").
		said("failed: 1 empty_cell, 2 upstream_unavailable\n")
	n.age(3 * 24 * time.Hour)
	n.begin(100, "")
	n.run(0, job...).said("6 of 6 rows are done, 1 of them with an error\n").said("failed: 1 empty_cell\n").
		said("bought 2 answers for 2 credits ($0.002), and reused the answers for 3 rows, the oldest from 3 days ago\n")
}

func TestHelpShowsOnlyTheCommandsOwnFlags(t *testing.T) {
	t.Parallel()
	const spending = "cache max-credits per-call-credits redis demo"
	flag := regexp.MustCompile(`(?m)^ {6}--([a-z-]+)`)
	s := newShell(t, unifapitest.Config{})
	for name, want := range map[string]string{
		"call":  "data all limit dry-run " + spending,
		"bulk":  "data sheet header-line all limit since new out select journal overwrite resume restart dry-run " + spending,
		"proxy": "listen max-wait max-callers log " + spending,
		"quota": "redis demo",
	} {
		var flags []string
		for _, match := range flag.FindAllStringSubmatch(s.run(0, name, "--help").stdout.String(), -1) {
			flags = append(flags, match[1])
		}
		wantEqual(t, strings.Join(flags, " "), "version "+want)
	}
}
