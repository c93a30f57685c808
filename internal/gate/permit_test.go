package gate

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestPermits(t *testing.T) {
	one := &permits{free: 1}
	play(t, "calls wait for a permit in order", Unlimited{},
		call{permits: one, takes: 5 * sec},
		call{permits: one, takes: 5 * sec, want: "sent 5s"},
		call{permits: one, want: "sent 10s"})
	play(t, "one that is freed elsewhere wakes the call", Unlimited{},
		call{permits: &permits{returnAt: 5 * sec}, want: "sent 5s"})
	one, other := &permits{free: 1}, lane(0, 0)
	play(t, "other lanes pass a call that waits for one, and its own does not", Unlimited{},
		call{permits: one, takes: 5 * sec},
		call{permits: one, want: "sent 5s"},
		call{want: "sent 5s"},
		call{at: sec, lane: other})
	other = lane(0, 0)
	play(t, "such a call spends no slot", new(Local),
		call{result: left(1, 2)},
		call{permits: &permits{}, cancelAt: 5 * sec, want: "cancelled 5s"},
		call{at: sec, lane: other})
	play(t, "a pool's stop ends the wait", Unlimited{},
		call{permits: &permits{}, stopAt: sec, want: "cancelled 1s"})
	none := &permits{}
	play(t, "a call needs a second after the wait, and is told what it lacked", Unlimited{},
		call{permits: none, cancelAt: 9 * sec, want: "cancelled 9s"},
		call{permits: none, within: 5 * sec, want: "late 4s, no permit"})
	play(t, "one that lacks a slot too is told of the slot", new(Local),
		call{result: spent},
		call{permits: &permits{}, within: 5 * sec, want: "late 0s, retry 1m0.05s"})
	play(t, "a permit that can never be had fails the call, even in a silence", new(Local),
		call{result: spent},
		call{permits: &permits{denied: true}, want: "denied 0s"})
	last := &permits{free: 1, denyOnReturn: true}
	play(t, "also once that turns out", Unlimited{},
		call{permits: last, takes: 5 * sec},
		call{permits: last, want: "denied 5s"},
		call{permits: last, want: "denied 5s"})
}

func TestAPermitIsTakenWithItsSlot(t *testing.T) {
	p := &permits{free: 1}
	play(t, "not during a silence", new(Local),
		call{result: spent},
		call{permits: p, want: "sent 1m0.05s"})
	wantTimes(t, "taken", p.taken, 60050*ms)

	p = &permits{free: 1}
	play(t, "and is returned if the budget has yet to fetch the slot", new(distant),
		call{permits: p, want: "sent 1s"})
	if p.free != 1 {
		t.Errorf("%d permits are free at the end, want 1", p.free)
	}
}

func TestACallIsReadyWhenItLacksOnlyItsPermit(t *testing.T) {
	p := &permits{}
	play(t, "not during a silence", new(Local),
		call{result: spent},
		call{permits: p, cancelAt: 50 * sec, want: "cancelled 50s"})
	wantTimes(t, "ready", p.ready)

	first, second := &permits{}, &permits{}
	play(t, "nor behind another call", Unlimited{},
		call{permits: first, cancelAt: 5 * sec, want: "cancelled 5s"},
		call{permits: second, cancelAt: 9 * sec, want: "cancelled 9s"})
	wantTimes(t, "ready", first.ready, 0)
	wantTimes(t, "ready", second.ready, 5*sec)
}

// wantTimes checks when something happened, once or more.
func wantTimes(t *testing.T, what string, got []time.Duration, want ...time.Duration) {
	t.Helper()
	if !slices.Equal(slices.Compact(slices.Clone(got)), want) {
		t.Errorf("%s at %v, want %v", what, got, want)
	}
}

var errDenied = errors.New("there will never be a permit")

// permits is a [Permit] for all the calls that draw on one supply.
type permits struct {
	mu                   sync.Mutex
	free                 int
	denied, denyOnReturn bool
	returnAt             time.Duration // when a call on another gate returns one, if any does

	start        time.Time
	changed      chan struct{}
	taken, ready []time.Duration // when one was taken, and when a call that asked was ready
}

// open readies p for a script that began at start.
func (p *permits) open(start time.Time) *permits {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changed == nil {
		p.start, p.changed = start, make(chan struct{})
		if p.returnAt > 0 {
			time.AfterFunc(p.returnAt-time.Since(start), p.Return)
		}
	}
	return p
}

func (p *permits) Ask(ready bool) (ok bool, changed <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.denied {
		return false, nil, errDenied
	}
	if ready {
		p.ready = append(p.ready, time.Since(p.start).Round(ms))
	}
	return p.free > 0, p.changed, nil
}

func (p *permits) Take() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.denied || p.free == 0 {
		return false
	}
	p.free--
	p.taken = append(p.taken, time.Since(p.start).Round(ms))
	return true
}

func (p *permits) Return() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free++
	p.denied = p.denyOnReturn
	close(p.changed)
	p.changed = make(chan struct{})
}
