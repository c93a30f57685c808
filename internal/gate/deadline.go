package gate

import (
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// MinTimeLeft is the least time that a call must have left after waiting for a
	// new round. With less it would likely be billed and then cut off.
	MinTimeLeft = time.Second
	// leaveEarly is how long before its deadline a call leaves the queue. At the
	// deadline itself, http.Client replaces any error with an untyped one.
	leaveEarly = 25 * time.Millisecond
	// minSlip is how far the forecast must slip before all waiters are checked again.
	minSlip = 100 * time.Millisecond
	// maxOperations bounds how many operations are timed.
	maxOperations = 256
)

// LateError reports a call whose deadline is too near for the wait ahead of it.
type LateError struct {
	// RetryAt is when the call was expected to get its slot.
	RetryAt time.Time
	// LastFailure is what the lane's last call failed with, if it did.
	LastFailure string
	// NoPermit is true if it was waiting for its permit, and not for a slot.
	NoPermit bool
}

func (e *LateError) Error() string { return "the deadline is too near" }

// timing is what the gate knows about how much time a call needs.
type timing struct {
	// latency is, by operation, the slowest recent answer. It fades with each faster one.
	latency map[string]time.Duration
	// heldAt is the last time that a call was held back, and closedAt the last time that one
	// had to wait for a new round. Waiting for a store to hand out a free slot does not count
	// as being held back.
	heldAt, closedAt time.Time
	// opens and limit are the forecast against which all waiters were last checked.
	opens time.Time
	limit int
}

func (t *timing) note(operation string, took time.Duration, outcome ledger.Outcome) {
	if outcome != ledger.Answered && outcome != ledger.Unmetered {
		return
	}
	if t.latency == nil || len(t.latency) > maxOperations {
		t.latency = map[string]time.Duration{}
	}
	slowest := t.latency[operation]
	t.latency[operation] = max(took, slowest-(slowest-took)/8)
}

// urgentAt is when w stops waiting for mere precautions: learning and the taper.
func (t *timing) urgentAt(w *waiter) time.Time {
	latency, known := t.latency[w.Operation]
	if !known {
		return w.HarmlessUntil()
	}
	return w.Deadline.Add(-max(2*latency, MinTimeLeft))
}

// needs is how much time c, a caller of w, must have left for the call to be worth sending.
func (t *timing) needs(w *waiter, c Caller, waitsForRound bool) time.Duration {
	var needs time.Duration
	longWait := waitsForRound || !t.closedAt.Before(c.Since) || !w.Lane.noPermitAt.Before(c.Since)
	held := longWait || c.BackedOff || !t.heldAt.Before(c.Since)
	if held {
		needs = t.latency[w.Operation]
	}
	if longWait || held && c.HasFallback {
		needs = max(needs, MinTimeLeft)
	}
	return max(min(needs, c.Deadline.Sub(c.HarmlessUntil())), leaveEarly)
}

// earliest is the soonest that w can be sent.
func (g *Gate) earliest(now time.Time, view ledger.View, w *waiter) time.Time {
	at := latest(now.Add(view.Earliest(g.queue.surelyAhead(w))), w.Lane.health.closedUntil())
	if lane := w.Lane; lane.Interval > 0 {
		next := latest(now, lane.lastSent.Add(lane.Interval))
		gaps := min(float64(g.queue.ahead(w))*float64(lane.Interval), 1<<62)
		at = latest(at, next.Add(time.Duration(gaps)))
	}
	return at
}

// dismissLate sends away w's callers whose deadline is too near. If the forecast has
// become worse, it does the same for every waiter, so that each fails as soon as it can.
func (g *Gate) dismissLate(now time.Time, view ledger.View, w *waiter) {
	t := &g.timing
	opens := latest(now.Add(view.Earliest(0)), w.Lane.health.closedUntil())
	if view.Limit != t.limit || opens.Sub(latest(t.opens, now)) >= minSlip {
		t.opens, t.limit = opens, view.Limit
		g.queue.rerank(func(other *waiter) { g.dismissIfLate(now, view, other) })
	}
	g.dismissIfLate(now, view, w)
}

func (g *Gate) dismissIfLate(now time.Time, view ledger.View, w *waiter) {
	if w.Due().IsZero() || w.element == nil {
		return
	}
	at := g.earliest(now, view, w)
	late := func(c Caller) error {
		if !c.TooLate(at, g.timing.needs(w, c, view.Earliest(g.queue.surelyAhead(w)) > 0)) {
			return nil
		}
		if view.Closed && view.Earliest(0) == 0 { // an answer might have shown room, but none came
			return &LateError{latest(at, now.Add(view.Recheck)), w.Lane.health.lastFailure, false}
		}
		return &LateError{at, w.Lane.health.lastFailure, w.Lane.noPermit && !at.After(now)}
	}
	if late(w.Caller) == nil {
		return
	}
	w.err = w.Party.Dismiss(late)
	if w.err == nil {
		w.Caller = w.Party.FirstDue()
		return
	}
	g.queue.remove(w)
	w.signal()
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
