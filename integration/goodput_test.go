package integration

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// goodput is a scenario, the least share of the limit that the client must get
// in it, and the most 429s that it may draw. The bounds leave room for the worst seed
// and order of goroutines; module bench reports the usual figures.
type goodput struct {
	name     string
	scenario sim.Scenario
	share    float64
	refusals int
}

func (g goodput) check(t *testing.T, rule unifapitest.Rule, newClient func() sim.NewClient) {
	t.Run(fmt.Sprintf("%v/%s", rule, g.name), func(t *testing.T) {
		t.Parallel()
		g.scenario.Rule, g.scenario.Seed = rule, *rig.Seed
		synctest.Test(t, func(t *testing.T) {
			got := g.scenario.Run(newClient())
			share := got.Share(g.scenario.Limit())
			t.Logf("share %.1f%%, %d refused, %d lost", 100*share, len(got.Refusals), got.Lost)
			mostLost := g.refusals / 100 // a call that is refused six times has no retries left
			if share < g.share || len(got.Refusals) > g.refusals || got.Lost > mostLost {
				t.Errorf("want a share of %.0f%%, at most %d refused, and at most %d lost", 100*g.share, g.refusals, mostLost)
			}
		})
	})
}

func alone() sim.NewClient { return sim.Unifapi() }

func TestGoodput(t *testing.T) {
	for _, g := range []goodput{
		{"1 worker", sim.Scenario{Workers: 1}, 0.98, 0},
		{"8 workers", sim.Scenario{Workers: 8}, 0.98, 0},
		{"64 workers", sim.Scenario{}, 0.98, 0},
		{"256 workers", sim.Scenario{Workers: 256}, 0.98, 0},
		{"1000 workers", sim.Scenario{Workers: 1000}, 0.98, 0},
		{"30 spent", sim.Scenario{Spent: 30}, 0.98, 0},
		{"59 spent", sim.Scenario{Spent: 59}, 0.98, 0},
		{"quota 10", sim.Scenario{Quota: 10}, 0.98, 0},
		{"quota 600", sim.Scenario{Quota: 600}, 0.96, 0},
		{"arrivals every 0.5 s", sim.Scenario{Arrivals: time.Second / 2}, 0.98, 0},
		{"arrivals every 3 s", sim.Scenario{Arrivals: 3 * time.Second}, 0.98, 0},
		{"slow answers", sim.Scenario{Median: 1500 * time.Millisecond, Sigma: 1}, 0.85, 0},
	} {
		for _, rule := range vendorRules {
			g.check(t, rule, alone)
		}
	}
	goodput{"64 workers", sim.Scenario{}, 0.95, 0}.check(t, unifapitest.Fixed, alone)
	goodput{"64 workers", sim.Scenario{}, 0.95, 9}.check(t, unifapitest.Sliding, alone)
	goodput{"64 workers", sim.Scenario{}, 0.95, 9}.check(t, unifapitest.Bucket, alone)
}

func TestGoodputBesideOtherSpenders(t *testing.T) {
	for _, c := range []struct {
		replicas         int
		apart            time.Duration
		anchored, strict float64 // on a strict window, each broken silence costs a round
	}{{2, 0, 0.90, 0.65}, {4, 0, 0.90, 0.65}, {2, 30 * sec, 0.90, 0.50}, {4, 17 * sec, 0.90, 0.50}} {
		name, scenario := fmt.Sprint(c.replicas, " replicas, ", c.apart, " apart"), sim.Scenario{Workers: 120, Replicas: c.replicas, Stagger: c.apart}
		goodput{name, scenario, c.anchored, 50 * c.replicas}.check(t, unifapitest.Anchored, alone)
		goodput{name, scenario, c.strict, 200}.check(t, unifapitest.Strict, alone)
	}
	goodput{"3 replicas", sim.Scenario{Workers: 120, Replicas: 3}, 0.95, 350}.check(t, unifapitest.Bucket, alone)
	goodput{"a rival", sim.Scenario{Workers: 120, Rival: 3 * time.Second}, 0.80, 15}.check(t, unifapitest.Anchored, alone)
}

// shared makes clients that share a store.
func shared() sim.NewClient {
	return sim.Unifapi(unifapi.WithStore(&sim.Store{Latency: time.Millisecond}))
}

func TestGoodputWithAStore(t *testing.T) {
	rig.Long(t)
	for _, rule := range vendorRules {
		for _, n := range []int{1, 2, 8, 50} {
			goodput{fmt.Sprint(n, " processes"), sim.Scenario{Workers: 120, Replicas: n}, 0.97, 0}.check(t, rule, shared)
		}
		goodput{"4 processes, 17 s apart", sim.Scenario{Workers: 120, Replicas: 4, Stagger: 17 * time.Second}, 0.97, 0}.check(t, rule, shared)
	}
	for _, rule := range []unifapitest.Rule{unifapitest.Fixed, unifapitest.Sliding, unifapitest.Bucket} {
		goodput{"8 processes", sim.Scenario{Workers: 120, Replicas: 8}, 0.95, 9}.check(t, rule, shared)
	}
}
