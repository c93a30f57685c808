package gate

import "time"

// harmlessWait is the part of a caller's time that it can always spare.
const harmlessWait = 0.05

// Party is the callers who wait for one call. The gate calls it under the gate's lock.
type Party interface {
	// FirstDue returns the caller who has to stop waiting first.
	FirstDue() Caller
	// Changed receives when another caller may have become the first that is due.
	Changed() <-chan struct{}
	// Dismiss sends away each caller for whom why returns an error. If that leaves nobody,
	// it returns one of those errors.
	Dismiss(why func(Caller) error) error
}

// Caller is since when somebody has waited for a call, and until when they can. It is also
// a [Party] of one.
type Caller struct {
	Since time.Time
	// Deadline is when the caller needs its answer, and SendBy when it needs its call to
	// have been sent. Either is zero if there is no such time.
	Deadline, SendBy time.Time
	// BackedOff is true if the caller has spent the time from Since on something else, such
	// as the wait for a retry. That has used up its time as a wait in the queue would.
	BackedOff bool
	// HasFallback is true if the caller has another way to go, for which it needs time.
	HasFallback bool
}

// TooLate reports whether c cannot wait for a call that is sent at the given time, and then
// needs so long for its answer.
func (c Caller) TooLate(sent time.Time, needs time.Duration) bool {
	cutoff := c.Cutoff(needs)
	return !cutoff.IsZero() && !sent.Before(cutoff)
}

// Cutoff is the time from which [Caller.TooLate] is true, or zero if it never is.
func (c Caller) Cutoff(needs time.Duration) time.Time {
	byDeadline := c.Deadline.Add(-needs)
	if c.Deadline.IsZero() || !c.SendBy.IsZero() && c.SendBy.Before(byDeadline) {
		return c.SendBy
	}
	return byDeadline
}

// Due is when the caller stops waiting at the latest, or zero if it never does.
func (c Caller) Due() time.Time { return c.Cutoff(0) }

// HarmlessUntil is how long a caller who is due can wait at next to no cost.
func (c Caller) HarmlessUntil() time.Time {
	return c.Since.Add(time.Duration(harmlessWait * float64(c.Due().Sub(c.Since))))
}

// FirstDue implements [Party].
func (c Caller) FirstDue() Caller { return c }

// Changed implements [Party].
func (Caller) Changed() <-chan struct{} { return nil }

// Dismiss implements [Party].
func (c Caller) Dismiss(why func(Caller) error) error { return why(c) }
