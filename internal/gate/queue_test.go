package gate

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// spent answers under a quota of 1, so calls go 60.05 s apart.
var spent = left(0, 1)

func TestOrder(t *testing.T) {
	play(t, "first in, first out, across lanes", new(Local),
		call{result: spent},
		call{result: spent, want: "sent 1m0.05s"},
		call{result: spent, want: "sent 2m0.1s", lane: lane(0, 0)},
		call{result: spent, want: "sent 3m0.15s"})
	play(t, "a retry goes back to its place", new(Local),
		call{result: spent},
		call{result: spent, want: "sent 2m0.1s"},
		call{result: spent, want: "sent 1m0.05s", retry: true, place: 1, within: 70 * sec})
	play(t, "a retry that gave up its place goes last", new(Local),
		call{result: spent},
		call{result: spent, want: "sent 1m0.05s"},
		call{result: spent, want: "sent 2m0.1s", retry: true})
	play(t, "when the front leaves, the next moves up", new(Local),
		call{result: spent},
		call{cancelAt: sec, want: "cancelled 1s"},
		call{want: "sent 1m0.05s"})
	play(t, "a newcomer does not take the front's slot, even if it is urgent", &distant{oversleep: sec},
		call{want: "sent 2s"},
		call{at: 1500 * ms, within: 4 * sec, want: "sent 4s"})
	play(t, "a pool's stop ends a wait", new(Local),
		call{result: spent},
		call{stopAt: sec, want: "cancelled 1s"})
	play(t, "and refuses a free slot", Unlimited{},
		call{at: 2 * sec, stopAt: sec, want: "cancelled 2s"})
	play(t, "an answer wakes the queue", new(Local),
		call{takes: 200 * ms, result: left(59, 60)},
		call{want: "sent 200ms"},
		call{want: "sent 200ms"})
}

// sluggish is a budget whose Take lasts long enough for another call to arrive meanwhile.
type sluggish struct{ Unlimited }

func (sluggish) Take(ledger.Claim) (ledger.Ticket, bool) {
	time.Sleep(sec)
	return ledger.Ticket{}, true
}

func (sluggish) View(ledger.Claim) ledger.View { return ledger.View{Left: 60} }

// slowToSpace is a budget whose View delays the calls that have an interval, so that
// other lanes act before those calls find out that they are held back.
type slowToSpace struct{ Unlimited }

func (slowToSpace) View(c ledger.Claim) ledger.View {
	time.Sleep(min(c.Interval, sec))
	return ledger.View{}
}

func TestLanes(t *testing.T) {
	slow := lane(10*sec, 0)
	play(t, "a lane that is held back lets the others pass", Unlimited{},
		call{lane: slow},
		call{lane: slow, want: "sent 10s"},
		call{lane: slow, want: "sent 20s"},
		call{at: sec})
	slow = lane(10*sec, 0)
	play(t, "and wakes those that were waiting for it", slowToSpace{},
		call{lane: slow, want: "sent 2s"},
		call{lane: slow, at: 3 * sec, want: "sent 13s"},
		call{at: 4500 * ms, want: "sent 5s"})
	slow = lane(10*sec, 0)
	play(t, "an urgent call keeps its interval", new(Local),
		call{lane: slow, result: left(59, 60)},
		call{lane: slow, within: 10500 * ms, want: "sent 10s"})
	slow = lane(10*sec, 0)
	play(t, "a retry does not pass a call that is taking its slot", sluggish{},
		call{lane: slow, place: 2, want: "sent 1s"},
		call{lane: slow, place: 1, retry: true, want: "sent 12s"})
	play(t, "a short MaxHold ends a pause", new(Local),
		call{result: refused(10 * time.Minute)},
		call{lane: lane(0, 2*time.Minute), want: "sent 2m0s"})
	play(t, "but not while another lane keeps to it", new(Local),
		call{result: refused(10 * time.Minute)},
		call{lane: lane(0, 2*time.Minute), result: left(59, 60), want: "sent 10m0.05s"},
		call{lane: lane(0, time.Hour), want: "sent 10m0.05s"})
}

func TestAClaimCountsTheCallsBehindIt(t *testing.T) {
	budget := new(distant)
	play(t, "except in an outage, when only one will go", budget,
		call{want: "sent 1s"},
		call{want: "sent 2s", takes: 100 * ms, result: unreachable},
		call{want: "sent 3.1s"},
		call{want: "sent 6.1s"})
	var behind []int
	for _, c := range budget.claims {
		behind = append(behind, c.Behind)
	}
	if want := []int{3, 2, 0, 0}; !slices.Equal(behind, want) {
		t.Errorf("got %v, want %v", behind, want)
	}
}

func TestOnWait(t *testing.T) {
	for name, c := range map[string]struct {
		budget Budget
		want   []time.Duration
	}{
		"is called once, with the certain wait": {new(Local), []time.Duration{60050 * ms}},
		"is not called for a trip to the store": {new(distant), nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := New(c.budget)
				var got []time.Duration
				time.AfterFunc(sec/2, g.Wake)
				for range 2 {
					slot, _ := g.Acquire(t.Context(), Request{Party: Caller{Since: time.Now()}, Lane: lane(ms, 0), Place: new(Place), OnWait: func(d time.Duration) { got = append(got, d.Round(ms)) }})
					g.Release(slot, spent)
				}
				if !slices.Equal(got, c.want) {
					t.Errorf("got %v, want %v", got, c.want)
				}
			})
		})
	}
}

func TestHolds(t *testing.T) {
	for name, c := range map[string]struct {
		budget Budget
		call   call
		until  time.Duration
	}{
		"for an interval":   {Unlimited{}, call{lane: lane(time.Hour, 0)}, time.Hour},
		"through a silence": {new(Local), call{lane: lane(0, 0), result: unreachable}, 90 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := New(c.budget)
				c.call.run(g, time.Now())
				time.Sleep(c.until - ms)
				before := !g.Idle(c.call.lane)
				if time.Sleep(2 * ms); !before || !g.Idle(c.call.lane) {
					t.Errorf("the lane is kept: %v just before %v, and %v just after", before, c.until, !g.Idle(c.call.lane))
				}
			})
		})
	}
}
