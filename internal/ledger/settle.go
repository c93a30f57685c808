package ledger

import "time"

// Unknown stands for a count or a delay that a response did not state.
const Unknown = -1

// Quota is what one response says about the budget.
type Quota struct {
	Limit     int           // 0 if not stated
	Remaining int           // Unknown if not stated or not to be trusted
	Reset     time.Duration // Unknown if not stated
	Window    time.Duration // 0 if not stated
	Sole      bool          // exactly one policy is in force
}

// Outcome is how a call ended.
type Outcome uint8

const (
	// Dropped got no response, so the server may count it yet.
	Dropped Outcome = iota
	// Unsent never left this machine.
	Unsent
	// Unmetered got a 2xx with no sign of a quota, as a plain mock sends.
	Unmetered
	// Refused got a 429.
	Refused
	// Answered got any other response.
	Answered
)

// Answer is the end of one call. Quota is read only if there was a response.
type Answer struct {
	Outcome Outcome
	Quota   Quota
	// Wait is how long the response says to wait.
	Wait time.Duration
	// MaxHold bounds any hold that this answer puts on the key.
	MaxHold time.Duration
}

func (a *Answer) hasQuota() bool {
	return a.Outcome != Dropped && a.Outcome != Unsent && a.Quota.Remaining != Unknown
}

// Settle records how the call with the given ticket ended.
func (l *Ledger) Settle(now, ticket time.Time, a Answer) {
	l.advance(now)
	now = l.stamp(now)
	if ticket.After(now) {
		ticket = time.Time{} // from before the clock was set back
	}
	known := l.Policy.Limit
	if a.hasQuota() {
		l.learn(ticket, a)
		l.timeAnswer(ticket, now)
	}
	if a.Outcome == Refused {
		l.pause(now, ticket, a)
		return
	}
	if a.hasQuota() && a.Quota.Remaining == 0 && a.Wait > 0 { // Retry-After wins over the reset
		l.Pause = later(l.Pause, now.Add(min(a.Wait+margin, a.MaxHold)))
	}
	r := &l.Round
	if !ticket.After(r.Began) || r.Out == 0 {
		return // an earlier round's count says nothing about this one
	}
	r.Out--
	switch {
	case a.hasQuota():
		l.count(Reading{a.Quota.Remaining, ticket, now}, a, a.Quota.Limit != known)
	case a.Outcome == Unsent:
		l.refund()
	case a.Outcome == Dropped:
		r.Lost++
		r.LostBy = later(r.LostBy, ticket.Add(transit))
	default:
		r.Lost++
		r.LostBy = later(r.LostBy, earlier(now, ticket.Add(transit)))
		if a.Outcome == Unmetered && l.Policy.Limit == 0 {
			r.Phase = Unpaced
		}
	}
}

// learn takes the policy from the answer to the call that was sent last.
func (l *Ledger) learn(ticket time.Time, a Answer) {
	p, q := &l.Policy, a.Quota
	if ticket.Before(p.Taught) {
		return
	}
	p.Taught = ticket
	if q.Limit > 0 {
		p.Limit = q.Limit
	} else {
		p.Limit = min(max(p.Limit, q.Remaining+1), MaxCount)
	}
	if q.Window > 0 {
		p.Window = q.Window
	}
	p.Window = min(max(p.Window, q.Reset), a.MaxHold)
	p.Refills = q.Sole && q.Limit > 0 && q.Window > 0 && q.Window <= p.Window
}

// count folds a usable remaining count into the round.
func (l *Ledger) count(got Reading, a Answer, limitChanged bool) {
	r := &l.Round
	if r.Phase != Counting {
		r.Phase, r.Room, r.Most = Counting, 0, got.Remaining
		r.Opened, r.Idle = got.Arrived, got.Arrived.Sub(r.First)
	}
	if l.Wary > 0 && got.Remaining < r.Most {
		l.Wary = waryRounds // more is spent than we sent, so the other is still there
	}
	delay := a.Quota.Reset
	if delay == Unknown {
		delay = l.window()
	}
	wait := delay + margin
	if l.Wary > 0 {
		wait += delay / 50 // the other spender's last call may come after ours
	}
	if l.Rebuffed > 0 && got.Remaining == 0 {
		// Where slots come back one by one, spenders that all grab for each would
		// be refused most of the time. Let some build up.
		wait = max(wait, l.window()/4)
	}
	reset := got.Arrived.Add(min(wait, a.MaxHold))

	switch {
	case got.Remaining < r.Newest.Remaining || got.Sent.After(r.Newest.Arrived):
		r.Newest, r.Reset = got, reset
		l.Policy.Whole = delay >= l.window()
		if got.Sent.After(r.LostBy) {
			r.Lost = 0 // those that were counted at all are in this count
		}
	case got.Remaining == r.Newest.Remaining || limitChanged || got.Arrived.Sub(r.Newest.Sent) > l.window():
		// A higher count shows an earlier call only under one limit and with no
		// reset between the two. This call may have been counted last.
		r.Reset = later(r.Reset, reset)
	}
	certain := r.Newest.Remaining - r.Out - r.Lost
	if r.Room = max(min(r.Room, got.Remaining), certain); l.Wary > 0 {
		r.Room = certain // our own tally leaves the other spender out
	}
	r.Most = max(min(r.Most, got.Remaining), r.Room)
}

// refund returns the slot of a call that never left.
func (l *Ledger) refund() {
	if r := &l.Round; r.Phase == Counting {
		r.Room++
		if !r.Reset.IsZero() {
			r.Room = min(r.Room, r.Newest.Remaining)
		}
		r.Most = max(r.Most, r.Room)
	}
}

// pause holds the key after a refusal. What the round knew has proved wrong,
// so the next one learns afresh.
func (l *Ledger) pause(now, ticket time.Time, a Answer) {
	wait := max(a.Wait, minPause) + margin
	// We are rebuffed if we waited as we were told, and still nothing got through.
	rebuffed := l.Wary > 0 && l.Round.Reset.IsZero() && ticket.After(l.Round.Began)
	switch {
	case !l.Policy.Refills:
	case a.Wait >= l.window():
		// On a strict window each refusal restarts the silence, and another spender's
		// may come just after ours.
		if wait += a.Wait / 100; rebuffed {
			wait = l.stepAside(now, wait)
		}
	case rebuffed && a.Wait < l.window()/4:
		l.Rebuffed = waryRounds
	}
	l.Wary = waryRounds
	l.Pause = later(l.Pause, now.Add(min(wait, a.MaxHold)))
	l.begin(now)
}

// stepAside lengthens the wait of a ledger that kept a whole silence and was still
// refused. Processes that take turns at that would never let the silence end. A
// second more settles a near miss; if it happens again, they meet on the clock,
// at a multiple of two windows.
func (l *Ledger) stepAside(now time.Time, wait time.Duration) time.Duration {
	again := l.Rebuffed > 0
	l.Rebuffed = 2
	if period := 2 * l.window(); again {
		return now.Add(wait).Truncate(period).Add(period).Sub(now)
	}
	return wait + time.Second
}
