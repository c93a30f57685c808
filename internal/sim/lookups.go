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
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/unifapitest"
)

// Lookups is a load of lookups, on the anchored window at 60 per minute and
// with a [Scenario]'s usual delays. Zero fields take the defaults shown.
type Lookups struct {
	Array    Array         // if set, its values are looked up instead of usernames
	Count    int           // 57,000
	Calls    int           // if set, the run ends once the server has served this many
	Workers  int           // 64
	Missing  float64       // the share of names that do not exist
	Work     time.Duration // the most that a worker pauses between two lookups
	Arrivals time.Duration // if set, lookups arrive at random, this far apart on average
	Together int           // 1; how many names a worker takes at a time
	Batches  unifapitest.Batches
	Seed     uint64
}

// LookupResult is how a client fared.
type LookupResult struct {
	// Done holds the time of each right result, in order.
	Done []time.Duration
	// Wrong counts the lookups that failed, or got anything but their own record or, for a
	// missing name, none.
	Wrong int
	// Credits is the sum of the bills that callers saw.
	Credits float64
	Counts  unifapitest.Counts
}

// Took is the time of the last right result.
func (r LookupResult) Took() time.Duration {
	if len(r.Done) == 0 {
		return 0
	}
	return r.Done[len(r.Done)-1]
}

// PerMinute is the right results over the time that they took.
func (r LookupResult) PerMinute() float64 {
	return float64(len(r.Done)) / max(r.Took(), 1).Minutes()
}

// LookUp finds records. For each name it returns the name in the record, or "" if
// there is no record.
type LookUp func(ctx context.Context, names []string) (found []string, credits float64, err error)

// Singly looks each name up with a call of its own.
func Singly(client *http.Client) LookUp {
	return func(ctx context.Context, names []string) (usernames []string, credits float64, err error) {
		for _, name := range names {
			resp, err := unifapi.Get[struct{ Username string }](ctx, client, "/x/users/by/username/"+name, nil)
			if e, ok := errors.AsType[*unifapi.Error](err); ok && e.Type == "not_found" {
				usernames, credits = append(usernames, ""), credits+e.Billing.CreditsCharged
			} else if err != nil {
				return nil, credits, err
			} else {
				usernames, credits = append(usernames, resp.Data.Username), credits+resp.Billing.CreditsCharged
			}
		}
		return usernames, credits, nil
	}
}

// Run times a client on single lookups.
func (l Lookups) Run(newClient NewClient) LookupResult {
	lookUp := Singly
	if l.Array != (Array{}) {
		lookUp = l.Array.InOneCall
	}
	return l.RunWith(func(network http.RoundTripper) LookUp { return lookUp(newClient(network)) })
}

// isRight reports whether username is what a [LookUp] should return for name.
func isRight(name, username string) bool {
	return strings.EqualFold(username, name) || username == "" && strings.HasPrefix(name, "missing")
}

// lastAnswers is how long a run waits at its end for the calls in flight.
const lastAnswers = 10 * time.Second

// RunWith times any way of looking names up through a network, which adds the host and the key.
func (l Lookups) RunWith(newLookUp func(network http.RoundTripper) LookUp) (r LookupResult) {
	s, count := Scenario{Seed: l.Seed}.withDefaults(), cmp.Or(l.Count, 57_000)
	server := unifapitest.NewMemoryServer(unifapitest.Config{Batches: l.Batches})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var taken atomic.Int64
	var admitting sync.Mutex
	lookUp := newLookUp(s.numberedNetwork(RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host, _ = strings.Cut(URL, "://")
		req.Header.Set("Authorization", "Bearer "+unifapitest.Key)
		admitting.Lock()
		if l.Calls == 0 || server.Counts().Served < l.Calls {
			defer admitting.Unlock()
			return server.Transport().RoundTrip(req)
		}
		admitting.Unlock()
		_ = halt.Sleep(ctx, lastAnswers)
		stop()
		return nil, ctx.Err()
	})))

	random := s.random(arrivals, 0)
	names, due, work := make([]string, count), make([]time.Duration, count+1), make([]time.Duration, count)
	for i := range names {
		names[i] = fmt.Sprint("user", i)
		if random.Float64() < l.Missing {
			names[i] = fmt.Sprint("missing", i)
		}
		due[i+1], work[i] = due[i]+exponential(random, l.Arrivals), time.Duration(random.Float64()*float64(l.Work))
	}
	together := cmp.Or(l.Together, 1)
	take := func() int { return int(taken.Add(int64(together))) - together }
	var mu sync.Mutex
	var workers sync.WaitGroup
	start := time.Now()
	for range cmp.Or(l.Workers, 64) {
		workers.Go(func() {
			for first := take(); first < count && ctx.Err() == nil; first = take() {
				end := min(first+together, count)
				time.Sleep(due[end-1] - time.Since(start))
				got, credits, err := lookUp(ctx, names[first:end])
				if ctx.Err() != nil {
					return
				}
				var pause time.Duration
				mu.Lock()
				r.Credits += credits
				for i, name := range names[first:end] {
					if err == nil && isRight(name, got[i]) {
						r.Done = append(r.Done, time.Since(start))
					} else {
						r.Wrong++
					}
					pause += work[first+i]
				}
				mu.Unlock()
				time.Sleep(pause)
			}
		})
	}
	workers.Wait()
	time.Sleep(lastAnswers) // calls that their callers have left may still be in the network
	r.Counts = server.Counts()
	return r
}
