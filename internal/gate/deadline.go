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
	// harmlessWait is the share of a call's time that it can always spare.
	harmlessWait = 0.05
	// minSlip is how far the forecast must slip before all waiters are checked again.
	minSlip = 100 * time.Millisecond
	// maxOperations bounds how many operations are timed.
	maxOperations = 256
)

// LateError reports a call whose deadline is too near for the wait ahead of it.
type LateError struct {
	// RetryAt is when the call was expected to get its slot.
	RetryAt time.Time
	// LastFailure is what the key's last call failed with, if it did.
	LastFailure string
}

func (e *LateError) Error() string { return "the deadline is too near" }

// timing is what the gate knows about how much time a call needs.
type timing struct {
	// latency is, by operation, the slowest recent answer. It fades with each faster one.
	latency map[string]time.Duration
	// heldAt is when a call was last seen held back, and closedAt when that was for a new
	// round. The time that a store takes to hand out a free slot is no hold.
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

// harmlessUntil is how long w can wait and still be taken for a call sent at once.
func (w *waiter) harmlessUntil() time.Time {
	return w.since.Add(time.Duration(harmlessWait * float64(w.deadline.Sub(w.since))))
}

// urgentAt is when w stops waiting for mere precautions: learning and the taper.
func (t *timing) urgentAt(w *waiter) time.Time {
	latency, known := t.latency[w.Operation]
	if !known {
		return w.harmlessUntil()
	}
	return w.deadline.Add(-max(2*latency, MinTimeLeft))
}

// cutoff is when it becomes better to fail w unsent than to send it.
func (t *timing) cutoff(w *waiter, needsNewRound bool) time.Time {
	var needs time.Duration
	if needsNewRound || !t.heldAt.Before(w.since) {
		needs = t.latency[w.Operation]
	}
	if needsNewRound || !t.closedAt.Before(w.since) {
		needs = max(needs, MinTimeLeft)
	}
	cutoff := latest(w.deadline.Add(-needs), w.harmlessUntil())
	if last := w.deadline.Add(-leaveEarly); last.Before(cutoff) {
		return last
	}
	return cutoff
}

// earliest is the soonest that w can be sent.
func (g *Gate) earliest(now time.Time, view ledger.View, w *waiter) time.Time {
	at := latest(now.Add(view.Earliest(g.queue.ahead(w))), w.Lane.health.closedUntil())
	if lane := w.Lane; lane.Interval > 0 {
		at = latest(at, latest(now, lane.lastSent.Add(lane.Interval)).Add(time.Duration(min(float64(g.queue.ahead(w))*float64(lane.Interval), 1<<62))))
	}
	return at
}

// dismissLate throws w out if its deadline is too near. If the forecast has become
// worse, it does the same for every waiter, so that each fails as soon as it can.
func (g *Gate) dismissLate(now time.Time, view ledger.View, w *waiter) {
	t := &g.timing
	if view.Closed {
		t.closedAt = now
	}
	opens := latest(now.Add(view.Earliest(0)), w.Lane.health.closedUntil())
	if view.Limit != t.limit || opens.Sub(latest(t.opens, now)) >= minSlip {
		t.opens, t.limit = opens, view.Limit
		g.queue.rerank(func(other *waiter) { g.dismissIfLate(now, view, other) })
	}
	g.dismissIfLate(now, view, w)
}

func (g *Gate) dismissIfLate(now time.Time, view ledger.View, w *waiter) {
	if w.deadline.IsZero() || w.element == nil {
		return
	}
	at := g.earliest(now, view, w)
	if at.Before(g.timing.cutoff(w, view.Earliest(g.queue.ahead(w)) > 0)) {
		return
	}
	if view.Closed && view.Earliest(0) == 0 { // an answer might have shown room, but none came
		at = latest(at, now.Add(view.Recheck))
	}
	w.err = &LateError{RetryAt: at, LastFailure: w.Lane.health.lastFailure}
	g.queue.remove(w)
	w.signal()
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
