package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestRetriesInAnOutageNeverReplaceAFinishedFile(t *testing.T) {
	t.Parallel()
	var healthy atomic.Int64 // how many more calls succeed
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if healthy.Add(-1) < 0 {
			unifapitest.ReplyError(w, http.StatusBadGateway, "upstream_error", "The source failed.")
			return
		}
		unifapitest.Reply(w, r, path.Base(r.URL.Path))
	})})
	s.list(numbered("u", 150)...)
	args := strings.Fields("bulk /threads/users/{id} ids.txt --out out.jsonl --overwrite")
	healthy.Store(150)
	s.run(0, args...)
	output, journal := s.read("out.jsonl"), s.read("out.jsonl.journal")

	s.run(exit.Unfinished, args...).said("still holds the earlier job")
	wantEqual(t, s.read("out.jsonl.journal"), journal)
	healthy.Store(20)
	for range 6 {
		s.run(exit.Unfinished, args...)
	}
	wantEqual(t, s.read("out.jsonl"), output)
}

func TestASideOutputLeavesTheJobAlone(t *testing.T) {
	t.Parallel()
	tl := &timelines{}
	s := newTimelines(t, tl, 200, "1")
	s.run(0, tweets("--since", day(111))...)
	if err := os.Mkdir(filepath.Join(s.dir, "side"), 0o700); err != nil {
		t.Fatal(err)
	}
	side := []string{"bulk", "/x/users/{id}/tweets", "ids.txt", "--journal", "out.jsonl.journal", "--since", day(190)}
	for range 2 {
		s.buy(bill{}, with(side, "--out", "side/out.jsonl")...)
		_ = os.Remove(filepath.Join(s.dir, "side", "out.jsonl"))
	}
	s.run(exit.Usage, side...).said("--resume")
	s.api.SetCredits(0)
	s.run(exit.Unfinished, tweets("--all")...)

	s.api.SetCredits(1000)
	tl.days.Add(7)
	s.buy(bill{1, 20}, tweets("--new")...)
	wantEqual(t, s.read("out.jsonl"), postLines(207, 111, "1"))
}

func TestAFailedRunMakesNoAnswerNewer(t *testing.T) {
	t.Parallel()
	n := newNightly(t)
	n.begin(100, "")
	n.run(0, n.job("--out out.jsonl")...)
	// The lines' own times must be old, since the failed run gives the file a new one.
	journal := strings.Split(n.read("out.jsonl.journal"), `"at":`)
	for i := 1; i < len(journal); i++ {
		journal[i] = "1700000000" + journal[i][10:]
	}
	n.write("out.jsonl.journal", strings.Join(journal, `"at":`))

	n.begin(100, "k")
	n.list(strings.Split(allTen+"k", "")...)
	n.run(exit.Unfinished, n.job("--out out.jsonl")...)
	n.run(exit.Usage, n.job("--out out.jsonl --overwrite")...).said("days ago").said("--restart")
}

func TestUpdatesThatRunOutOfCreditsGetToEveryListing(t *testing.T) {
	t.Parallel()
	tl := &timelines{}
	accounts := numbered("1", 300)
	s := newTimelines(t, tl, 30, accounts...)
	s.run(0, tweets("--all")...)
	tl.days.Add(1)
	for range 4 { // each pays for half of the accounts, and 64 are under way at a time
		s.age(7 * 24 * time.Hour)
		s.api.SetCredits(150 * 20)
		s.run(exit.Unfinished, tweets("--new")...)
	}
	wantEqual(t, strings.Count(s.read("out.jsonl"), day(31)), len(accounts))
}

func TestNewOnOddRows(t *testing.T) {
	t.Parallel()
	future := time.Now().AddDate(5, 0, 0).Format(time.RFC3339)
	for name, c := range map[string]struct {
		arrange func([]post) []post
		rows    int
	}{
		"a date in the future": {func(rows []post) []post { return append([]post{{"soon", future}}, rows...) }, 108},
		"no ids": {func(rows []post) []post {
			for i := range rows {
				rows[i].ID = ""
			}
			return rows
		}, 107},
	} {
		tl := &timelines{arrange: c.arrange}
		tl.days.Store(100)
		s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var rows []map[string]string
			for _, p := range tl.arrange(posts("1", int(tl.days.Load()), 1)) {
				row := map[string]string{"created_at": p.CreatedAt, "likes": fmt.Sprint(tl.days.Load())}
				if p.ID != "" {
					row["id"] = p.ID
				}
				rows = append(rows, row)
			}
			unifapitest.ReplyPage(w, r, rows)
		})})
		s.list("1")
		s.run(0, tweets("--all")...)
		tl.days.Add(7)
		s.buy(bill{1, 20}, tweets("--new")...)
		if got := strings.Count(s.read("out.jsonl"), "created_at"); got != c.rows {
			t.Errorf("%s: the output has %d rows, want %d", name, got, c.rows)
		}
	}
}

func TestNewStopsAtSinceWhenAllDatesAreInTheFuture(t *testing.T) {
	t.Parallel()
	year := time.Now().Year() + 5
	tl := &timelines{arrange: func(rows []post) []post {
		for i := range rows {
			rows[i].CreatedAt = strings.Replace(rows[i].CreatedAt, "2024", fmt.Sprint(year), 1)
		}
		return rows
	}}
	s := newTimelines(t, tl, 50, "1")
	s.buy(bill{1, 20}, tweets("--since", strings.Replace(day(46), "2024", fmt.Sprint(year), 1))...)
	tl.days.Add(3)
	s.buy(bill{1, 20}, tweets("--new")...)
	wantEqual(t, strings.Count(s.read("out.jsonl"), "created_at"), 8)
}

func TestAnOperationWithOnePage(t *testing.T) {
	t.Parallel()
	var days atomic.Int64
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in struct{ Limit int }
		_ = json.NewDecoder(r.Body).Decode(&in)
		rows := posts("news", int(days.Load()), 1)
		unifapitest.Reply(w, r, map[string][]post{"results": rows[:min(in.Limit, len(rows))]})
	})})
	s.list("tea")
	wantRows := func(want int, flags ...string) {
		t.Helper()
		s.run(0, with([]string{"bulk", "/news/search", "--data", `{"q":"{q}"}`, "ids.txt", "--out", "out.jsonl"}, flags...)...)
		wantEqual(t, strings.Count(s.read("out.jsonl"), "created_at"), want)
	}
	days.Store(100)
	wantRows(20, "--limit", "20")
	wantRows(30, "--limit", "30")
	days.Add(50)
	wantRows(80, "--new")
	wantRows(150, "--all")
}

func TestAMistakenSinceLeavesTheOutput(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: thingsAPI})
	args, output := s.letterJob(true)
	s.run(0, args...)
	s.run(exit.Failed, with(args, "--since", "2026-01-01")...).said("no_date")
	wantEqual(t, s.read("out.jsonl"), output)
}
