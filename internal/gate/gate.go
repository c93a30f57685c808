// Package gate is the queue for one key. A call acquires a slot before it is
// sent, and releases it with its result. The gate decides whose turn it is and who
// cannot wait any longer; a [Budget] decides whether there is a slot.
//
// No goroutine runs the gate. The waiter at the front sleeps until the budget is
// due to have a slot, takes it, and wakes the next waiter.
package gate

import (
	"context"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
)

// laneMemory is how long an unused lane is kept. It outlasts a silence, so that calls that
// give up during one can still name the lane's last failure.
const laneMemory = 90 * time.Second

// Gate is safe for concurrent use. It never calls its budget under its own lock.
type Gate struct {
	budget Budget

	mu       sync.Mutex
	queue    queue
	inFlight int
	hidden   hiddenLimit
	timing   timing
	sawQuota bool
}

// New returns a gate that spends budget.
func New(budget Budget) *Gate { return &Gate{budget: budget} }

// Request asks for a slot.
type Request struct {
	Lane *Lane
	// Place keeps a call's place in the queue from one request to the next. If it is zero, the
	// call joins the back of the queue.
	Place *Place
	// Operation groups the calls that take about as long as each other.
	Operation string
	// Retry is true if the call has been sent before.
	Retry bool
	// Party says how long the call's callers can wait.
	Party Party
	// Permit is set if the call needs one besides its slot.
	Permit Permit
	// Stop ends the wait when the call's pool stops. It may be nil.
	Stop *halt.Signal
	// OnWait, if set, is called once if the call has to queue, with the least time that it will wait.
	OnWait func(atLeast time.Duration)
}

// Permit is something that a call needs besides a slot, such as room under a spend limit. It
// is taken together with the slot, and is then the caller's to give back. The gate never
// calls it under its own lock.
type Permit interface {
	// Ask reports whether the permit can be had now, and returns a channel that is closed when
	// that may have changed. An error means that it never can. If ready is true, the call waits
	// for nothing else, and other calls should not take permits before it.
	Ask(ready bool) (ok bool, changed <-chan struct{}, err error)
	Take() bool
	// Return undoes a Take.
	Return()
}

// Slot is the right to send one call, at once.
type Slot struct {
	// Queued is how long the call was in the queue.
	Queued time.Duration

	ticket    ledger.Ticket
	operation string
	sent      time.Time
	lane      *Lane
	number    int  // see hiddenLimit
	probe     bool // it was let through during an outage
}

// Acquire blocks until the call may be sent. It fails when ctx ends or the call's
// pool stops, and with a [*LateError] once it is known that none of its party can wait.
func (g *Gate) Acquire(ctx context.Context, r Request) (Slot, error) {
	if err := r.Stop.Interrupted(ctx); err != nil {
		return Slot{}, err
	}
	// With nobody to wait for, concurrent calls need not wait for each other.
	arrival := waiter{Request: r}
	if claim, alone := g.arrive(&arrival); alone && r.Lane.Spacer.Gap(g.budget.View(claim), false) == 0 {
		if ticket, ok := g.take(&arrival, claim); ok {
			return g.admit(&arrival, ticket), nil
		}
	}
	w := new(arrival) // only a call that has to queue needs one on the heap
	g.locked(func() { g.queue.push(w) })
	defer g.locked(func() { g.queue.remove(w) })
	return g.wait(ctx, w)
}

// arrive gives w a place, and reports whether only the budget can hold it back.
func (g *Gate) arrive(w *waiter) (claim ledger.Claim, alone bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queue.assign(w.Place)
	w.arrived = time.Now()
	claim = g.claim(w, w.arrived)
	return claim, g.queue.length == 0 && !w.BackedOff && !w.Lane.health.inOutage(w.Since)
}

// wait sleeps in the queue until w has a slot or must give up.
func (g *Gate) wait(ctx context.Context, w *waiter) (Slot, error) {
	timer := time.NewTimer(ledger.LongestHold)
	defer timer.Stop()
	for announced := false; ; {
		if err := w.Stop.Interrupted(ctx); err != nil {
			return Slot{}, err
		}
		p := g.plan(w)
		if p.mayTake {
			if ticket, ok := g.take(w, p.claim); ok {
				return g.admit(w, ticket), nil
			}
			p = g.plan(w)
		}
		if p.err != nil {
			return Slot{}, p.err
		}
		if !announced && !p.fetching && w.OnWait != nil {
			announced = true
			w.OnWait(p.atLeast)
		}
		timer.Reset(time.Until(p.alarm))
		select {
		case <-ctx.Done():
		case <-w.Stop.Done():
		case <-w.wake:
		case <-w.Party.Changed():
		case <-p.permitChanged:
		case <-timer.C:
		}
	}
}

// take claims a slot and the call's permit, or neither.
func (g *Gate) take(w *waiter, claim ledger.Claim) (ledger.Ticket, bool) {
	if w.Permit == nil {
		return g.budget.Take(claim)
	}
	if g.budget.View(claim).Recheck > 0 || !w.Permit.Take() {
		return ledger.Ticket{}, false
	}
	ticket, ok := g.budget.Take(claim)
	if !ok {
		w.Permit.Return()
	}
	return ticket, ok
}

// admit lets w go.
func (g *Gate) admit(w *waiter, ticket ledger.Ticket) Slot {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	w.Lane.Spacer.Spend(now)
	w.Lane.lastSent = now
	g.queue.remove(w)
	g.inFlight++
	return Slot{
		Queued: now.Sub(w.arrived), ticket: ticket, operation: w.Operation, sent: now, lane: w.Lane,
		number: g.hidden.number(w.Retry), probe: w.Lane.health.noteSend(now),
	}
}

// Release reports how a slot's call ended, and returns the answer that it gave to the
// budget, in which a hidden limit may have changed the outcome. With a store, the channel
// is closed once the store has been told; else it is nil.
func (g *Gate) Release(s Slot, r Result) (_ ledger.Answer, stored <-chan struct{}) {
	g.locked(func() {
		now := time.Now()
		g.inFlight--
		g.sawQuota = g.sawQuota || r.Answer.HasQuota()
		// A test's canned failures must stay instant.
		if r.Mock && !g.sawQuota && r.Sign != Reachable {
			r.Sign = NoSign
		}
		s.lane.health.noteResult(now, s.probe, r)
		r.Answer.Outcome = g.hidden.judge(now, s.number, r.Answer)
		g.timing.note(s.operation, now.Sub(s.sent), r.Answer.Outcome)
	})
	defer g.Wake()
	return r.Answer, g.budget.Settle(s.ticket, r.Answer)
}

// Wake tells the gate that its budget has changed.
func (g *Gate) Wake() { g.locked(g.queue.wakeFronts) }

// State returns the budget, and how many calls wait for a slot and for an answer.
func (g *Gate) State() (view ledger.View, queued, inFlight int) {
	g.locked(func() { queued, inFlight = g.queue.length, g.inFlight })
	return g.budget.View(ledger.Claim{}), queued, inFlight
}

// Idle reports whether a lane has no waiter and would hold no call back, so that it can
// be forgotten.
func (g *Gate) Idle(lane *Lane) (idle bool) {
	g.locked(func() {
		now := time.Now()
		unused := now.Sub(lane.lastSent) >= max(lane.Interval, laneMemory)
		idle = unused && lane.waiters.Len() == 0 && !lane.health.inOutage(now)
	})
	return idle
}

func (g *Gate) locked(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
}
