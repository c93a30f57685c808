package gate

import (
	"slices"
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

// Caller is since when somebody has waited for a call, and until when they can.
type Caller struct {
	Since    time.Time
	Deadline time.Time // zero for none
	// MaxWait is the longest that the caller waits to be sent, or 0 for no limit.
	MaxWait time.Duration
	// BackedOff is true if the caller has spent the time from Since on something else, such
	// as the wait for a retry. That has used up its time as a wait in the queue would.
	BackedOff bool
	// HasFallback is true if the caller has another way to go, for which it needs time.
	HasFallback bool
}

// Due is when the caller stops waiting at the latest, or zero if it never does.
func (c Caller) Due() time.Time {
	if end := c.Since.Add(c.MaxWait); c.MaxWait > 0 && (c.Deadline.IsZero() || end.Before(c.Deadline)) {
		return end
	}
	return c.Deadline
}

// HarmlessUntil is how long a caller who is due can wait at next to no cost.
func (c Caller) HarmlessUntil() time.Time {
	return c.Since.Add(time.Duration(harmlessWait * float64(c.Due().Sub(c.Since))))
}

// Party is callers who share one call. The gate calls it under the gate's lock.
type Party interface {
	// MostPressed returns the caller who is due first.
	MostPressed() Caller
	// Changed receives when another caller may have become the most pressed.
	Changed() <-chan struct{}
	// Dismiss sends away each caller who is ever due, and for whom why returns an error.
	Dismiss(why func(Caller) error)
}

// urgentAt is when w stops waiting for mere precautions: learning and the taper.
func (t *timing) urgentAt(w *waiter) time.Time {
	latency, known := t.latency[w.Operation]
	if !known {
		return w.HarmlessUntil()
	}
	return w.Deadline.Add(-max(2*latency, MinTimeLeft))
}

// cutoff is when it becomes better to fail c, a caller of w, unsent than to send the call.
func (t *timing) cutoff(w *waiter, c Caller, needsNewRound bool) time.Time {
	if c.Deadline.IsZero() {
		return c.Due()
	}
	var needs time.Duration
	longWait := needsNewRound || !t.closedAt.Before(c.Since) || !w.Lane.noPermitAt.Before(c.Since)
	held := longWait || c.BackedOff || !t.heldAt.Before(c.Since)
	if held {
		needs = t.latency[w.Operation]
	}
	if longWait || held && c.HasFallback {
		needs = max(needs, MinTimeLeft)
	}
	cutoff := latest(c.Deadline.Add(-needs), c.HarmlessUntil())
	return slices.MinFunc([]time.Time{cutoff, c.Deadline.Add(-leaveEarly), c.Due()}, time.Time.Compare)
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
		if at.Before(g.timing.cutoff(w, c, view.Earliest(g.queue.ahead(w)) > 0)) {
			return nil
		}
		if view.Closed && view.Earliest(0) == 0 { // an answer might have shown room, but none came
			return &LateError{latest(at, now.Add(view.Recheck)), w.Lane.health.lastFailure, false}
		}
		return &LateError{at, w.Lane.health.lastFailure, w.Lane.noPermit && !at.After(now)}
	}
	err := late(w.Caller)
	switch {
	case err == nil:
		return
	case w.Party != nil:
		w.Party.Dismiss(late)
		w.Caller = w.Party.MostPressed()
		return
	}
	w.err = err
	g.queue.remove(w)
	w.signal()
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
