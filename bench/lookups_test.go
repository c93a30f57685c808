package bench

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vikstrous/dataloadgen"
	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	batchSize = 100
	// raceCalls is nine and a half rounds. Every racer gets the same number, as a run's
	// last round has no silence after it, which would favour a shorter run.
	raceCalls = 570
	work      = 100 * time.Millisecond
)

var (
	picturedLoad = sim.Lookups{Workers: 1000, Missing: 0.02, Work: work}

	loads = []struct {
		name string
		sim.Lookups
	}{
		{"1,000 workers", sim.Lookups{Workers: 1000}},
		{"10,000 workers", sim.Lookups{Workers: 10_000}},
		{"1,000 workers, with work and missing names", picturedLoad},
		{"10,000 workers, with work and missing names", sim.Lookups{Workers: 10_000, Missing: 0.02, Work: work}},
		{"64 workers", sim.Lookups{Workers: 64}},
		{"64 workers, with work", sim.Lookups{Workers: 64, Work: work}},
		{"1 worker", sim.Lookups{Workers: 1}},
		{"40 arrivals a second", sim.Lookups{Workers: 10_000, Arrivals: 25 * time.Millisecond}},
		{"No batch operation", sim.Lookups{Workers: 1000, Batches: unifapitest.Batches{Unsupported: true}}},
		{"Records after the 20th are dropped", sim.Lookups{Workers: 1000, Batches: unifapitest.Batches{DropAfter: 20}}},
	}
)

// lookupRacer is one way to look up many records.
type lookupRacer struct {
	name string
	run  func(sim.Lookups) sim.LookupResult
}

var (
	batched     = &lookupRacer{"unifapi with batching", through(sim.Unifapi(unifapi.WithBatching()))}
	quickLoader = &lookupRacer{"dataloadgen, 16 ms wait", loader(inOneBatch, batchSize, 16*time.Millisecond)}
	slowLoader  = &lookupRacer{"dataloadgen, 1 s wait", loader(inOneBatch, batchSize, time.Second)}
	byHand      = &lookupRacer{"A loop over batches", loopOverBatches(inOneBatch, batchSize)}
	unbatched   = &lookupRacer{"unifapi without batching", through(sim.Unifapi())}
	retried     = &lookupRacer{"go-retryablehttp", through(retrying)}

	lookupRacers = []*lookupRacer{batched, quickLoader, slowLoader, byHand, unbatched, retried}
)

// through makes single lookups through a client.
func through(newClient sim.NewClient) func(sim.Lookups) sim.LookupResult {
	return func(l sim.Lookups) sim.LookupResult { return l.Run(newClient) }
}

// inOneBatch calls the batch operation, and takes a record that is left out as missing.
func inOneBatch(network http.RoundTripper) sim.LookUp {
	client := retrying(network)
	return func(ctx context.Context, names []string) ([]string, float64, error) {
		resp, err := unifapi.Get[[]struct{ Username string }](ctx, client, "/x/users/by", url.Values{"usernames": {strings.Join(names, ",")}})
		if err != nil {
			return nil, 0, err
		}
		found := map[string]string{}
		for _, user := range resp.Data {
			found[strings.ToLower(user.Username)] = user.Username
		}
		usernames := make([]string, len(names))
		for i, name := range names {
			usernames[i] = found[strings.ToLower(name)]
		}
		return usernames, resp.Billing.CreditsCharged, nil
	}
}

// newLookUp makes a way to look records up through a network.
type newLookUp func(network http.RoundTripper) sim.LookUp

// loader is dataloadgen over a batch operation that takes size names.
func loader(fetch newLookUp, size int, wait time.Duration) func(sim.Lookups) sim.LookupResult {
	return func(l sim.Lookups) sim.LookupResult {
		defer time.Sleep(wait) // the goroutine that times a batch sleeps on after the batch is full
		return l.RunWith(func(network http.RoundTripper) sim.LookUp { return gathered(fetch(network), size, wait) })
	}
}

// gathered has dataloadgen gather lookups into batches for fetch. It does not track bills.
func gathered(fetch sim.LookUp, size int, wait time.Duration) sim.LookUp {
	users := dataloadgen.NewLoader(func(ctx context.Context, names []string) ([]string, []error) {
		usernames, _, err := fetch(ctx, names)
		if err != nil {
			return nil, []error{err}
		}
		return usernames, nil
	}, dataloadgen.WithBatchCapacity(size), dataloadgen.WithWait(wait))
	return func(ctx context.Context, names []string) ([]string, float64, error) {
		usernames, err := users.LoadAll(ctx, names)
		return usernames, 0, err
	}
}

// loopOverBatches is a program that is written for the batch operation: each worker takes
// a full batch of names. It has no more workers than a round has calls.
func loopOverBatches(fetch newLookUp, size int) func(sim.Lookups) sim.LookupResult {
	return func(l sim.Lookups) sim.LookupResult {
		l.Together, l.Workers = size, min(l.Workers, 60)
		return l.RunWith(fetch)
	}
}

// TestLookupRace prints a Markdown table of lookups a minute, and draws the picture.
func TestLookupRace(t *testing.T) {
	fmt.Print("Each cell: right results a minute / 429s / wrong or lost results.\n\n| Load |")
	for _, r := range lookupRacers {
		fmt.Printf(" %s |", r.name)
	}
	fmt.Println("\n|" + strings.Repeat("---|", len(lookupRacers)+1))
	for _, load := range loads {
		endless := load.Lookups
		endless.Calls, endless.Count = raceCalls, 2*raceCalls*batchSize // more names than anyone gets through
		results := raceLookups(t, endless, lookupRacers...)
		fmt.Printf("| %s |", load.name)
		for _, r := range lookupRacers {
			fmt.Printf(" %s / %s / %s |", commas(results[r].PerMinute()), commas(results[r].Counts.Refused), commas(results[r].Wrong))
		}
		fmt.Println()

		if load.Missing == 0 {
			wantWithin(t, 3, load.name, results)
		} else {
			// We ask twice for a missing name and the peer once. That weighs more on a
			// fixed number of calls than on a fixed job, whose last round has calls to spare.
			wantWithin(t, 3.5, load.name, results)
			wantWithin(t, 3, load.name+", on a fixed job", raceLookups(t, load.Lookups, batched, quickLoader, slowLoader))
		}
		for _, r := range []*lookupRacer{batched, unbatched} {
			if got := results[r]; got.Counts.Refused > 0 || got.Wrong > 0 {
				t.Errorf("%s: %s drew %d 429s, and had %d wrong or lost results", load.name, r.name, got.Counts.Refused, got.Wrong)
			}
		}
		if load.Lookups == picturedLoad {
			must(draw(*picture, results))
		}
	}
}

// wantWithin checks how far batching is behind dataloadgen's better setting.
func wantWithin(t *testing.T, percent float64, load string, results map[*lookupRacer]*sim.LookupResult) {
	t.Helper()
	got, peer := results[batched].PerMinute(), max(results[quickLoader].PerMinute(), results[slowLoader].PerMinute())
	t.Logf("%s: %.0f a minute, against dataloadgen's %.0f", load, got, peer)
	if got < (1-percent/100)*peer {
		t.Errorf("%s: batching is more than %v%% behind", load, percent)
	}
}

// raceLookups runs racers on one load.
func raceLookups(t *testing.T, load sim.Lookups, racers ...*lookupRacer) map[*lookupRacer]*sim.LookupResult {
	load.Seed = *seed
	results := map[*lookupRacer]*sim.LookupResult{}
	var group errgroup.Group
	for _, r := range racers {
		result := new(sim.LookupResult)
		results[r] = result
		group.Go(func() error {
			synctest.Test(t, func(*testing.T) { *result = r.run(load) })
			return nil
		})
	}
	must(group.Wait())
	return results
}
