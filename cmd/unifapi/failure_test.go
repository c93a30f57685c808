package main

import (
	"cmp"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

// failingSamples returns a shell whose API answers 502 to the calls that fails picks.
func failingSamples(t *testing.T, fails func(*http.Request) bool) *shell {
	s := newShell(t, unifapitest.Config{Quota: ampleQuota})
	outage := unifapitest.NewMemoryServer(unifapitest.Config{
		Quota: ampleQuota,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			unifapitest.ReplyError(w, http.StatusBadGateway, "upstream_error", "The source failed.")
		}),
	})
	s.baseURL = proxiedServer(t, func(w http.ResponseWriter, r *http.Request) {
		if fails(r) {
			outage.ServeHTTP(w, r)
		} else {
			s.api.ServeHTTP(w, r)
		}
	})
	return s
}

func TestARowsOwn502IsFinalAfterThreeRuns(t *testing.T) {
	t.Parallel()
	for _, template := range []string{"/x/users/{id}/tweets", "/x/users/{id}"} {
		t.Run(template, func(t *testing.T) {
			t.Parallel()
			var tries atomic.Int64
			s := failingSamples(t, func(r *http.Request) bool {
				return strings.Contains(r.RequestURI, "666") && tries.Add(1) > 0
			})
			s.list("1", "2", "666", "3")
			job := []string{"bulk", template, "ids.txt", "--out", "out.jsonl"}
			for _, status := range []int{exit.Unfinished, exit.Unfinished, 0} {
				tries.Store(0)
				s.run(status, job...).said("failed: 1 upstream_error")
				wantEqual(t, tries.Load() > 0, true)
			}
			tries.Store(0)
			s.run(exit.Usage, job...).said("is complete")
			wantEqual(t, tries.Load(), 0)
			wantEqual(t, strings.Count(s.read("out.jsonl"), `"data":`), 3)
		})
	}
}

func TestABatchs502IsNeverFinal(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var mu sync.Mutex
	alone := map[string]int{} // the failures of each id's own calls
	s := failingSamples(t, func(r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		if ids := cmp.Or(r.FormValue("ids"), path.Base(r.URL.Path)); down.Load() && !strings.Contains(ids, ",") {
			alone[ids]++
		}
		return down.Load()
	})
	job := []string{"bulk", "/x/users/{id}", "ids.txt", "--out", "out.jsonl"}
	s.list("10")
	s.run(0, job...) // a journal with nothing paid for would start anew each time
	s.list(numbered("1", 300)...)
	down.Store(true)
	for range 4 {
		s.run(exit.Unfinished, job...)
	}
	down.Store(false)
	s.run(0, job...)

	mu.Lock()
	defer mu.Unlock()
	lines := decodeLines[struct{ Input, Data struct{ ID string } }](t, s.read("out.jsonl"))
	wantEqual(t, len(lines), 300)
	for _, line := range lines {
		if id := line.Input.ID; line.Data.ID != id && alone[id] < 3 {
			t.Errorf("%s failed for good after %d calls of its own", id, alone[id])
		}
	}
}

func TestAJobThatCannotSucceedStopsEarly(t *testing.T) {
	t.Parallel()
	const mostCalls = 60 + 64 // a round of failures, and the calls under way
	for name, c := range map[string]struct {
		errorType      string
		status, leaves int
	}{
		"a misspelled path": {"not_found", http.StatusNotFound, exit.Failed},
		"a bad parameter":   {"validation_error", http.StatusBadRequest, exit.Failed},
		"an outage":         {"upstream_unavailable", http.StatusServiceUnavailable, exit.Unfinished},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := func(w http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.URL.Path, "/twets") {
					unifapitest.ReplyError(w, c.status, c.errorType, "The API's own words.")
					return
				}
				unifapitest.Reply(w, r, "found")
			}
			s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: http.HandlerFunc(api)})
			s.list(numbered("1", 400)...)
			p, got := s.billed(c.leaves, "bulk", "/x/users/{id}/twets", "ids.txt", "--out", "out.jsonl")
			p.said(c.errorType + ": The API's own words.")
			if got.calls > mostCalls {
				t.Errorf("it made %d calls", got.calls)
			}
			s.buy(bill{400, 400}, tweets()...)
			wantEqual(t, strings.Count(s.read("out.jsonl"), `"data":"found"}`), 400)
		})
	}
}

func TestAListThatStartsWithGoneAccountsGoesOn(t *testing.T) {
	t.Parallel()
	api := func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(accountOf(r), "404404") {
			unifapitest.ReplyError(w, http.StatusNotFound, "not_found", "No such account.")
			return
		}
		unifapitest.ReplyPage(w, r, []string{"a post"})
	}
	handlers := map[string]http.Handler{"/x/users/{id}": nil, "/x/users/{id}/tweets": http.HandlerFunc(api)}
	for template, handler := range handlers {
		s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: handler})
		s.list(slices.Concat(numbered("404404", 500), numbered("1", 10))...)
		output := s.run(0, "bulk", template, "ids.txt").stdout.String()
		wantEqual(t, [2]int{strings.Count(output, `"not_found"`), strings.Count(output, `"data":`)}, [2]int{500, 10})
	}
}

func TestDemoRefusesAUsernameAsTheAPIWould(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	s.run(exit.Failed, "call", "/x/users/by/username/Ada Lovelace", "--demo").said("validation_error")
}

func TestRedisNeedsNoStateFolder(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	s.state = filepath.Join(s.state, "not", "there")
	s.list("1")
	s.buy(bill{1, 1}, "bulk", "/x/users/{id}", "ids.txt", "--redis", "redis://"+miniredis.RunT(t).Addr())
}

func TestTheOutputKeepsItsMode(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("files have no such modes")
	}
	s := newTimelines(t, &timelines{}, 5, "1")
	s.write("out.jsonl", "private")
	s.run(0, tweets("--all", "--overwrite")...)
	info, err := os.Stat(filepath.Join(s.dir, "out.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, info.Mode().Perm(), 0o600)
}
