package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

// Lookups is a load of lookups by username, on the anchored window at 60 per minute and
// with a [Scenario]'s usual delays. Zero fields take the defaults shown.
type Lookups struct {
	Count    int           // 57,000
	Workers  int           // 64
	Missing  float64       // the share of names that do not exist
	Work     time.Duration // the most that a worker pauses between two lookups
	Arrivals time.Duration // if set, lookups arrive at random, this far apart on average
	Batches  unifapitest.Batches
	Seed     uint64
}

// LookupResult is how a client fared.
type LookupResult struct {
	// Done holds the time of each right result, in order.
	Done []time.Duration
	// Wrong counts the lookups that failed, or got anything but their own record or, for a
	// missing name, a 404.
	Wrong int
	// Credits is the sum of the bills that callers saw.
	Credits float64
	Counts  unifapitest.Counts
}

// PerMinute is the right results over the time that they took.
func (r LookupResult) PerMinute() float64 {
	return float64(len(r.Done)) / r.Done[len(r.Done)-1].Minutes()
}

// LookUp finds a user, and returns the username in the record, or "" if there is none.
type LookUp func(ctx context.Context, name string) (username string, credits float64, err error)

// Run times a client on single lookups.
func (l Lookups) Run(newClient NewClient) LookupResult {
	return l.RunWith(func(network http.RoundTripper) LookUp {
		client := newClient(network)
		return func(ctx context.Context, name string) (string, float64, error) {
			resp, err := unifapi.Get[struct{ Username string }](ctx, client, "/x/users/by/username/"+name, nil)
			if e, ok := errors.AsType[*unifapi.Error](err); ok && e.Type == "not_found" {
				return "", e.Billing.CreditsCharged, nil
			} else if err != nil {
				return "", 0, err
			}
			return resp.Data.Username, resp.Billing.CreditsCharged, nil
		}
	})
}

// RunWith times any way of looking users up through a network.
func (l Lookups) RunWith(newLookUp func(network http.RoundTripper) LookUp) (r LookupResult) {
	s, count := Scenario{Seed: l.Seed}.withDefaults(), cmp.Or(l.Count, 57_000)
	server := unifapitest.NewMemoryServer(unifapitest.Config{Batches: l.Batches})
	var taken atomic.Int64
	lookUp := newLookUp(s.numberedNetwork(server.Transport()))

	random := s.random(arrivals, 0)
	names, due, work := make([]string, count), make([]time.Duration, count+1), make([]time.Duration, count)
	for i := range names {
		if names[i] = fmt.Sprint("user", i); random.Float64() < l.Missing {
			names[i] = fmt.Sprint("missing", i)
		}
		due[i+1], work[i] = due[i]+exponential(random, l.Arrivals), time.Duration(random.Float64()*float64(l.Work))
	}
	var mu sync.Mutex
	var workers sync.WaitGroup
	start := time.Now()
	for range cmp.Or(l.Workers, 64) {
		workers.Go(func() {
			for n := int(taken.Add(1) - 1); n < count; n = int(taken.Add(1) - 1) {
				time.Sleep(due[n] - time.Since(start))
				got, credits, err := lookUp(context.Background(), names[n])
				mu.Lock()
				if r.Credits += credits; err == nil && (strings.EqualFold(got, names[n]) || got == "" && strings.HasPrefix(names[n], "missing")) {
					r.Done = append(r.Done, time.Since(start))
				} else {
					r.Wrong++
				}
				mu.Unlock()
				time.Sleep(work[n])
			}
		})
	}
	workers.Wait()
	r.Counts = server.Counts()
	return r
}
