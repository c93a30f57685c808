package fleet

import "time"

// clock converts between our time and a store's. It holds one moment as each clock read it.
// The zero value is our own clock.
type clock struct{ theirs, ours time.Time }

func (c clock) known() bool { return !c.ours.IsZero() }

// fromLocal and toLocal leave the zero time as it is.
func (c clock) fromLocal(t time.Time) time.Time { return shift(t, c.ours, c.theirs) }
func (c clock) toLocal(t time.Time) time.Time   { return shift(t, c.theirs, c.ours) }

func shift(t, from, to time.Time) time.Time {
	if t.IsZero() || from.IsZero() {
		return t
	}
	return to.Add(t.Sub(from))
}

// correct moves the clock as little as it must to agree with a time that the
// store read between sent and received. So a slow answer does not skew it.
func (c *clock) correct(sent, theirs, received time.Time) {
	theirs = theirs.UTC()
	switch {
	case !c.known() || c.fromLocal(received).Before(theirs):
		*c = clock{theirs, received}
	case c.fromLocal(sent).After(theirs):
		*c = clock{theirs, sent}
	}
}
