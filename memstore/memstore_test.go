package memstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var kilobyte = strings.Repeat("x", 1024)

// roomFor is a store that holds n entries of a kilobyte, with short names.
func roomFor(n int) *Store { return New(n * (overhead + 16 + len(kilobyte))) }

func swap(t *testing.T, s *Store, name, old, next string, ttl time.Duration) string {
	t.Helper()
	got, _, err := s.Swap(t.Context(), name, []byte(old), []byte(next), ttl)
	if err != nil {
		t.Fatal(err)
	}
	return string(got)
}

// held lists those of names that have a value.
func held(t *testing.T, s *Store, names ...string) string {
	t.Helper()
	var found []string
	for _, name := range names {
		if swap(t, s, name, "", "", 0) != "" {
			found = append(found, name)
		}
	}
	return strings.Join(found, " ")
}

func TestKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := unifapitest.CheckStore(t.Context(), New(1<<20)); err != nil {
			t.Fatal(err)
		}
	})
}

func TestDropsExpiredAnswersAndThenTheLeastRecentlyUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := roomFor(3)
		swap(t, s, "cache:a", "", kilobyte, math.MaxInt64)
		swap(t, s, "cache:b", "", kilobyte, time.Hour)
		swap(t, s, "cache:c", "", kilobyte, time.Second)
		time.Sleep(time.Second)
		swap(t, s, "cache:d", "", kilobyte, time.Hour)
		if got := held(t, s, "cache:b", "cache:a", "cache:c"); got != "cache:b cache:a" {
			t.Errorf("after an expiry it holds %q", got)
		}
		swap(t, s, "cache:e", "", kilobyte, time.Hour)
		if got := held(t, s, "cache:a", "cache:b", "cache:d", "cache:e"); got != "cache:a cache:b cache:e" {
			t.Errorf("after an eviction it holds %q", got)
		}
	})
}

func TestAFullStoreKeepsItsBudgetsAndEachNewAnswer(t *testing.T) {
	s := roomFor(10)
	for i := range 1000 {
		name := fmt.Sprint("cache:", i)
		if i%200 == 100 {
			name = fmt.Sprint("budget", i)
		}
		swap(t, s, name, "", kilobyte, time.Hour)
		if size := s.answers.size.Load() + s.budgets.size.Load(); size > s.maxBytes {
			t.Fatalf("it holds %d bytes of %d", size, s.maxBytes)
		}
		if held(t, s, name) != name {
			t.Fatalf("%s was not kept", name)
		}
	}
	if got := held(t, s, "budget100", "budget900", "cache:0"); got != "budget100 budget900" {
		t.Errorf("it holds %q", got)
	}
}

func TestRefusesWhatCannotFitAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := roomFor(3)
		swap(t, s, "budget", "", kilobyte, time.Second)
		swap(t, s, "cache:a", "", "a", time.Hour)
		large := strings.Repeat(kilobyte, 3)
		for name, old := range map[string]string{"cache:a": "a", "cache:b": "", "other": ""} {
			if _, _, err := s.Swap(t.Context(), name, []byte(old), []byte(large), time.Hour); err == nil ||
				!strings.Contains(err.Error(), "too large") {
				t.Errorf("%s: %v", name, err)
			}
		}
		if got := held(t, s, "budget", "cache:a", "cache:b", "other"); got != "budget cache:a" {
			t.Errorf("it holds %q", got)
		}
		swap(t, s, "budget", kilobyte, large, time.Second) // its old value makes room
		time.Sleep(time.Second)
		swap(t, s, "cache:b", "", large, time.Hour) // and so does its expiry
		swap(t, s, "cache:a", "a", "", time.Hour)
		swap(t, s, "cache:b", large, "", time.Hour)
		if s.answers.size.Load()+s.budgets.size.Load() != 0 {
			t.Error("an empty value takes room")
		}
	})
}

func TestABudgetDoesNotWaitForTheCache(t *testing.T) {
	s := roomFor(3)
	s.answers.Lock()
	defer s.answers.Unlock()
	if got := swap(t, s, "budget", "", "b", time.Hour); got != "b" {
		t.Errorf("got %q", got)
	}
}

func TestSharesNoMemoryWithItsCaller(t *testing.T) {
	s, next := roomFor(3), []byte("value")
	written, _, _ := s.Swap(t.Context(), "a", nil, next, time.Hour)
	read, _, _ := s.Swap(t.Context(), "a", nil, nil, 0)
	clear(next)
	clear(written)
	clear(read)
	if got := swap(t, s, "a", "", "", 0); got != "value" {
		t.Errorf("got %q", got)
	}
}

func TestMistakes(t *testing.T) {
	for want, s := range map[string]*Store{"is nil": nil, "maxBytes is 0": {}, "maxBytes is -1": New(-1)} {
		if _, _, err := s.Swap(t.Context(), "a", nil, nil, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := roomFor(1).Swap(ctx, "a", nil, nil, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestClientsShareABudgetWhileAnswersOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := New(16<<10), unifapitest.NewMemoryServer(unifapitest.Config{Rule: unifapitest.Strict})
		var clients sync.WaitGroup
		for c := range 4 {
			client := api.Client(unifapi.WithStore(s), unifapi.WithCache(s, time.Hour))
			clients.Go(func() {
				for i := range 50 {
					path := fmt.Sprint("/x/users/", 1+c*50+i)
					if _, err := unifapi.Get[struct{}](t.Context(), client, path, nil); err != nil {
						t.Error(err)
					}
				}
			})
		}
		clients.Wait()
		if got := api.Counts(); got.Served != 200 || got.Refused != 0 {
			t.Errorf("%+v", got)
		}
	})
}
