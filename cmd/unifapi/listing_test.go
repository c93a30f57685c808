package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

func TestAllTakesTheLargestPages(t *testing.T) {
	t.Parallel()
	accounts := numbered("1", 20)
	s := newTimelines(t, &timelines{}, 450, accounts...)
	s.buy(bill{100, 9000}, tweets("--all")...)
	wantEqual(t, s.read("out.jsonl"), postLines(450, 1, accounts...))
	s.buy(bill{5, 450}, "call", "/x/users/1/tweets", "--all")
	s.buy(bill{9, 450}, "call", "/x/users/1/tweets", "--all", "max_results=50")
}

func TestLimitBuysOnlyItsRows(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{}, 450, "1", "2")
	for _, step := range []struct {
		flag string
		rows int
		bill bill
	}{
		{"--limit=150", 150, bill{2 * 2, 2 * 150}},
		{"--limit=200", 200, bill{2 * 1, 2 * 50}},
		{"--limit=30", 30, bill{}},
		{"--limit=200", 200, bill{}},
		{"--all", 450, bill{2 * 3, 2 * 250}},
	} {
		s.buy(step.bill, tweets(step.flag)...)
		wantEqual(t, s.read("out.jsonl"), postLines(450, 451-step.rows, "1", "2"))
	}
	output := s.buy(bill{2, 150}, "call", "/x/users/1/tweets", "--limit", "150").stdout.String()
	wantEqual(t, fmt.Sprint(decodeLines[post](t, output)), fmt.Sprint(posts("1", 450, 301)))
}

// The rows past the limit were paid for, so a higher limit must neither skip them nor buy them again.
func TestLimitOnPagesThatHoldMoreThanIsWanted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		path         string
		first, later bill
	}{
		"no page size":     {"/linkedin/users/{id}/posts", bill{2, 40}, bill{1, 20}},
		"one row too many": {"/x/users/{id}/tweets", bill{1, 31}, bill{1, 20}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTimelines(t, &timelines{resize: func(n int) int { return n + 1 }}, 450, "1")
			job := []string{"bulk", c.path, "ids.txt", "--out", "out.jsonl", "--limit"}
			for _, step := range []struct {
				limit int
				bill  bill
			}{{30, c.first}, {31, bill{}}, {50, c.later}} {
				s.buy(step.bill, with(job, fmt.Sprint(step.limit))...)
				wantEqual(t, s.read("out.jsonl"), postLines(450, 451-step.limit, "1"))
			}
			output := s.buy(c.first, "call", strings.Replace(c.path, "{id}", "1", 1), "--limit", "30").stdout.String()
			wantEqual(t, fmt.Sprint(decodeLines[post](t, output)), fmt.Sprint(posts("1", 450, 421)))
		})
	}
}

// pin moves the oldest n posts to the top.
func pin(n int) func([]post) []post {
	return func(rows []post) []post { return slices.Concat(rows[len(rows)-n:], rows[:len(rows)-n]) }
}

func TestSinceGetsEveryRowFromItsDate(t *testing.T) {
	t.Parallel()
	early, whole := bill{3, 140}, bill{10, 900}
	for name, c := range map[string]struct {
		arrange func([]post) []post
		most    bill
	}{
		"newest first": {nil, early},
		"one pinned":   {pin(1), early},
		"three pinned": {pin(3), early},
		"four pinned":  {pin(4), whole},
		"oldest first": {func(rows []post) []post { slices.Reverse(rows); return rows }, whole},
		"no order": {func(rows []post) []post {
			rand.New(rand.NewPCG(1, 1)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
			return rows
		}, whole},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTimelines(t, &timelines{arrange: c.arrange}, 900, "1")
			s.buy(c.most, tweets("--since", day(811))...)
			got := decodeLines[struct{ Data []post }](t, s.read("out.jsonl"))[0].Data
			slices.SortFunc(got, func(a, b post) int { return strings.Compare(b.CreatedAt, a.CreatedAt) })
			wantEqual(t, fmt.Sprint(got), fmt.Sprint(posts("1", 900, 811)))
		})
	}
}

func TestSinceOnRowsWithNoDate(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{arrange: func(rows []post) []post {
		for i := range rows {
			rows[i].CreatedAt = "3 weeks ago"
		}
		return rows
	}}, 900, "1")
	p, got := s.billed(exit.Failed, tweets("--since", day(811))...)
	p.said("need a date in one of created_at")
	wantEqual(t, got, bill{1, 20})
	wantText(t, s.read("out.jsonl"), `"type":"no_date"`)
	s.buy(bill{1, 10}, tweets("--limit", "30")...)
}

func TestNewAddsOnlyTheNewRows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange      func([]post) []post
		first, again []string
		oldest       int
	}{
		"after --all":          {nil, []string{"--all"}, nil, 1},
		"after --limit":        {nil, []string{"--limit", "50"}, nil, 251},
		"after a small limit":  {nil, []string{"--limit", "5"}, nil, 296},
		"with --since":         {nil, []string{"--since", day(200)}, []string{"--since", day(200)}, 200},
		"after --since, a pin": {pin(1), []string{"--since", day(200)}, nil, 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tl := &timelines{arrange: c.arrange}
			s := newTimelines(t, tl, 300, "1", "2", "3")
			s.run(0, tweets(c.first...)...)
			for _, week := range []struct {
				added int64
				bill  bill
			}{{7, bill{3, 3 * 20}}, {0, bill{3, 3 * 20}}, {45, bill{3 * 2, 3 * 60}}} {
				newest := int(tl.days.Add(week.added))
				s.buy(week.bill, tweets(with(c.again, "--new")...)...)
				wantEqual(t, s.read("out.jsonl"), postLines(newest, c.oldest, "1", "2", "3"))
			}
		})
	}
}

func TestAnInterruptedUpdateLeavesNoGap(t *testing.T) {
	t.Parallel()
	tl := &timelines{}
	s := newTimelines(t, tl, 50, "1")
	s.run(0, tweets("--all")...)
	tl.days.Add(100)
	s.api.SetCredits(20)
	s.run(exit.Unfinished, tweets("--new")...)

	tl.days.Add(5)
	s.api.SetCredits(1000)
	s.buy(bill{2, 40 + 80}, tweets("--new")...)
	wantEqual(t, s.read("out.jsonl"), postLines(150, 1, "1"))
	s.buy(bill{1, 20}, tweets("--new")...)
	wantEqual(t, s.read("out.jsonl"), postLines(155, 1, "1"))
}

func TestListingFlagsRefuseBadInput(t *testing.T) {
	t.Parallel()
	s := newTimelines(t, &timelines{}, 50, "1")
	for cause, flags := range map[string][]string{
		"--limit must be above 0": {"--limit", "0"},
		"--since takes a date":    {"--since", "01/02/2026"},
		"--new takes no --limit":  {"--new", "--limit", "5"},
		"--restart gives up":      {"--restart", "--resume"},
		"are the same file":       {"--journal", "out.jsonl"},
	} {
		s.run(exit.Usage, tweets(flags...)...).said(cause)
	}
	s.wantCalls(0)
	s.wantFiles("ids.txt")
}
