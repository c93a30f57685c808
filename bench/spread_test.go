package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

var seeds = flag.Uint64("seeds", 100, "how many seeds each spread is taken over")

// sample holds one figure from each run.
type sample []float64

// String gives the median and the range.
func (s sample) String() string {
	sorted := slices.Sorted(slices.Values(s))
	return fmt.Sprintf("%.1f (%.1f to %.1f)", sorted[len(s)/2], sorted[0], sorted[len(s)-1])
}

// overSeeds calls run in virtual time with each seed, and prints how its figures vary.
func overSeeds(t *testing.T, name string, run func(t *testing.T, seed uint64) map[string]float64) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		samples := map[string]sample{}
		for seed := range *seeds {
			synctest.Test(t, func(t *testing.T) {
				for figure, value := range run(t, seed+1) {
					samples[figure] = append(samples[figure], value)
				}
			})
		}
		fmt.Println(t.Name(), samples)
	})
}

var (
	vendorRules = []unifapitest.Rule{unifapitest.Anchored, unifapitest.Strict}
	otherRules  = []unifapitest.Rule{unifapitest.Fixed, unifapitest.Sliding, unifapitest.Bucket}
	allRules    = slices.Concat(vendorRules, otherRules)
)

// noStore is the round trip of a store that does not exist.
const noStore time.Duration = 0

// goodput prints a scenario's spread under each rule, with a store that is a round trip away.
func goodput(t *testing.T, name string, rules []unifapitest.Rule, scenario sim.Scenario, roundTrip time.Duration) {
	goodputWithRestarts(t, name, rules, scenario, roundTrip, 0)
}

// goodputWithRestarts is goodput for processes that are killed after each lifetime, unless that is 0.
func goodputWithRestarts(
	t *testing.T, name string, rules []unifapitest.Rule, scenario sim.Scenario, roundTrip, lifetime time.Duration,
) {
	for _, rule := range rules {
		overSeeds(t, fmt.Sprint(name, "/", rule), func(t *testing.T, seed uint64) map[string]float64 {
			s := scenario
			s.Rule, s.Seed = rule, seed
			var opts []unifapi.Option
			if roundTrip != noStore {
				opts = append(opts, unifapi.WithStore(&sim.Store{Latency: roundTrip}))
			}
			newClient := sim.Unifapi(opts...)
			if lifetime > 0 {
				newClient = restarting(newClient, lifetime, s.Stagger)
			}
			got := s.Run(newClient)
			if lifetime == 0 && !promised(s, got) {
				t.Errorf("seed %d: %s", seed, cell(got))
			}
			return map[string]float64{"share": 100 * got.Share(s.Limit()), "429s": float64(len(got.Refusals)), "lost": float64(got.Lost)}
		})
	}
}

func TestSpreadOneProcess(t *testing.T) {
	goodput(t, "64 workers", allRules, sim.Scenario{}, noStore)
	for name, s := range map[string]sim.Scenario{
		"1 worker":             {Workers: 1},
		"8 workers":            {Workers: 8},
		"256 workers":          {Workers: 256},
		"1000 workers":         {Workers: 1000},
		"30 spent":             {Spent: 30},
		"59 spent":             {Spent: 59},
		"quota 10":             {Quota: 10},
		"quota 600":            {Quota: 600},
		"arrivals every 0.5 s": {Arrivals: time.Second / 2},
		"arrivals every 3 s":   {Arrivals: 3 * time.Second},
		"slow answers":         slow(64),
	} {
		goodput(t, name, vendorRules, s, noStore)
	}
}

func fleet(processes int, apart time.Duration) sim.Scenario {
	return sim.Scenario{Workers: 120, Replicas: processes, Stagger: apart}
}

func TestSpreadNoStore(t *testing.T) {
	goodput(t, "2 processes", vendorRules, fleet(2, 0), noStore)
	goodput(t, "4 processes", vendorRules, fleet(4, 0), noStore)
	goodput(t, "2 processes 30 s apart", vendorRules, fleet(2, 30*time.Second), noStore)
	goodput(t, "4 processes 17 s apart", vendorRules, fleet(4, 17*time.Second), noStore)
	goodput(t, "3 processes", []unifapitest.Rule{unifapitest.Bucket}, fleet(3, 0), noStore)
	goodput(t, "a rival", []unifapitest.Rule{unifapitest.Anchored}, sim.Scenario{Workers: 120, Rival: 3 * time.Second}, noStore)
}

func TestSpreadWithAStore(t *testing.T) {
	goodput(t, "2 processes", vendorRules, fleet(2, 0), time.Millisecond)
	goodput(t, "8 processes", allRules, fleet(8, 0), time.Millisecond)
	goodput(t, "50 processes", vendorRules, fleet(50, 0), time.Millisecond)
	goodput(t, "12 processes 100 ms away", vendorRules, fleet(12, 0), 100*time.Millisecond)
}

// Four processes restart in turn, evenly spaced.
func TestSpreadRestarts(t *testing.T) {
	for _, lifetime := range []time.Duration{2 * time.Minute, 5 * time.Minute, 10 * time.Minute} {
		s, name := fleet(4, lifetime/4), fmt.Sprint("every ", lifetime)
		goodputWithRestarts(t, name+" with no store", vendorRules, s, noStore, lifetime)
		goodputWithRestarts(t, name+" with a store", []unifapitest.Rule{unifapitest.Strict}, s, time.Millisecond, lifetime)
	}
}
