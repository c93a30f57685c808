package main

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

var killSeed = flag.Uint64("kill-seed", 1, "seed of the points at which the program is killed")

// bookkeeper serves timelines, and notes the pages that each run has bought.
type bookkeeper struct {
	timelines
	mu sync.Mutex
	// runs are known by their keys, since a call can arrive after its run has been killed.
	runs map[string]*bookedRun
}

type bookedRun struct {
	calls, fatalCall int
	// reached is closed when the fatal call arrives. No call gets an answer from then until ended is closed.
	reached, ended chan struct{}
	cursors        map[string][]string // by account
}

func (b *bookkeeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	run := b.runs[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
	run.cursors[accountOf(r)] = append(run.cursors[accountOf(r)], r.URL.Query().Get("pagination_token"))
	run.calls++
	n := run.calls
	b.mu.Unlock()
	if n == run.fatalCall {
		close(run.reached)
	}
	if n >= run.fatalCall {
		<-run.ended
	}
	b.timelines.ServeHTTP(w, r)
}

// runUntil runs a job, and kills it at its nth call. It reports whether the job came so far.
func (b *bookkeeper) runUntil(s *shell, n int, job []string) (run *bookedRun, killed bool) {
	run = &bookedRun{
		fatalCall: n, reached: make(chan struct{}), ended: make(chan struct{}), cursors: map[string][]string{},
	}
	b.mu.Lock()
	key := fmt.Sprint(testKey, "-", len(b.runs))
	b.runs[key] = run
	b.mu.Unlock()
	cmd := s.command(job...)
	cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY="+key)
	p := s.start(cmd)
	go func() {
		_ = cmd.Wait()
		close(run.ended)
	}()
	select {
	case <-run.reached:
		_ = cmd.Process.Kill()
		<-run.ended
		return run, true
	case <-run.ended:
		p.wait(0)
		return run, false
	}
}

// checkRepeats checks that a page was bought again only if it was in flight when its run was killed.
// That is the last of its account's, and a run has only so many.
func (b *bookkeeper) checkRepeats(t *testing.T, runs []*bookedRun) {
	t.Helper()
	const mostInFlight = 64
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, run := range runs {
		repeats := 0
		for account, cursors := range run.cursors {
			var later []string
			for _, next := range runs[i+1:] {
				later = append(later, next.cursors[account]...)
			}
			for n, cursor := range cursors[:len(cursors)-1] {
				if slices.Contains(later, cursor) || slices.Contains(cursors[n+1:], cursor) {
					t.Errorf("run %d had page %q of account %s in hand, and it was bought again", i, cursor, account)
				}
			}
			if slices.Contains(later, cursors[len(cursors)-1]) {
				repeats++
			}
		}
		if repeats > mostInFlight {
			t.Errorf("%d pages of run %d were bought again", repeats, i)
		}
	}
}

func TestAKilledJobLosesOnlyTheCallsInFlight(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	random := rand.New(rand.NewPCG(*killSeed, 0))
	books := &bookkeeper{runs: map[string]*bookedRun{}}
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: books})
	job := tweets("max_results=10", "--since", day(6))

	// finish kills a job four times, with so many new posts after each, and then lets it end.
	// Each job has over 400 calls to make, so no kill can miss.
	finish := func(job []string, newPosts int64) {
		t.Helper()
		var runs []*bookedRun
		for range 4 {
			before := s.read("out.jsonl")
			run, killed := books.runUntil(s, 1+random.IntN(100), job)
			if !killed {
				t.Fatalf("%q ended after only %d calls", job, run.calls)
			}
			wantEqual(t, s.read("out.jsonl"), before)
			runs = append(runs, run)
			books.days.Add(newPosts)
		}
		last, _ := books.runUntil(s, math.MaxInt, job)
		books.checkRepeats(t, append(runs, last))
	}

	accounts := numbered("1", 150)
	s.list(accounts...)
	books.days.Store(35)
	finish(job, 0)
	wantEqual(t, s.read("out.jsonl"), postLines(35, 6, accounts...))

	books.days.Add(35)
	finish(with(job, "--new"), 1)
	books.runUntil(s, math.MaxInt, with(job, "--new")) // for the posts that came after an account's update had begun
	wantEqual(t, s.read("out.jsonl"), postLines(74, 6, accounts...))

	accounts = slices.Concat(numbered("2", 40), accounts[10:], numbered("3", 40))
	s.list(accounts...)
	finish(job, 0)
	wantEqual(t, s.read("out.jsonl"), postLines(74, 6, accounts...))
	books.mu.Lock()
	defer books.mu.Unlock()
	for _, run := range books.runs {
		if len(run.cursors["20"]) > 0 && len(run.cursors[accounts[50]]) > 0 {
			t.Error("the edit bought pages of an account that the job had")
		}
	}
}
