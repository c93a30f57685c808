package integration

import (
	"fmt"
	"math"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

// runArrayJob runs a load of one value a request through a client that batches. Every result
// must be right, with no 429.
func runArrayJob(t *testing.T, load sim.Lookups) sim.LookupResult {
	t.Helper()
	load.Seed = *rig.Seed
	got := load.Run(sim.Unifapi(unifapi.WithBatching()))
	t.Logf("%d results at %.0f a minute; the server saw %+v", len(got.Done), got.PerMinute(), got.Counts)
	if got.Wrong > 0 || got.Counts.Refused > 0 {
		t.Errorf("got %d wrong or lost results, and %d 429s", got.Wrong, got.Counts.Refused)
	}
	return got
}

func TestArrayJobsTakeFewCallsAndCredits(t *testing.T) {
	rig.Long(t)
	for name, c := range map[string]struct {
		load           sim.Lookups
		calls, credits int
	}{
		"keywords": {sim.Lookups{Array: sim.Keywords, Count: 20_000, Missing: 0.02}, 40, 20_600},
		"domains":  {sim.Lookups{Array: sim.Domains, Count: 3000}, 5, 3150},
	} {
		for _, workers := range []int{1000, 10_000} {
			rig.Bubble(t, fmt.Sprint(name, " with ", workers, " workers"), func(t *testing.T) {
				c.load.Workers = workers
				got := runArrayJob(t, c.load)
				if len(got.Done) != c.load.Count || got.Counts.Served > c.calls || got.Counts.Charged > c.credits {
					t.Errorf("want %d results in at most %d calls and %d credits", c.load.Count, c.calls, c.credits)
				}
				if math.Abs(got.Credits-float64(got.Counts.Charged)) > 0.01 {
					t.Errorf("the callers' bills add up to %v, but %d were charged", got.Credits, got.Counts.Charged)
				}
			})
		}
	}
}

// The run ends with the first call of the third round, so that each whole round has its silence.
func TestKeywordsAMinute(t *testing.T) {
	rig.Long(t)
	rig.Bubble(t, "10,000 workers", func(t *testing.T) {
		got := runArrayJob(t, sim.Lookups{Array: sim.Keywords, Workers: 10_000, Count: 100_000, Calls: 2*60 + 1})
		if got.PerMinute() < 38_000 || got.Counts.Served != 2*60+1 {
			t.Error("want 38,000 a minute, over two rounds")
		}
	})
}
