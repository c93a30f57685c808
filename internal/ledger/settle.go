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
	// Refused got a 429 for the key's limit.
	Refused
	// SourceRefused got a 429 that shows quota left, so the limit that it met is a
	// data source's. It counts like any answer.
	SourceRefused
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

// HasQuota reports whether the call's response showed a usable count.
func (a Answer) HasQuota() bool {
	return a.Outcome != Dropped && a.Outcome != Unsent && a.Quota.Remaining != Unknown
}

// Settle records how the call with the given ticket ended.
func (l *Ledger) Settle(now time.Time, t Ticket, a Answer) {
	l.advance(now, 0)
	now = l.stamp(now)
	sent := t.stamp
	if sent.After(now) {
		sent = time.Time{} // from before the clock was set back
	}
	limitChanged := a.Quota.Limit != l.Policy.Limit
	if a.HasQuota() {
		l.learn(sent, a)
		l.timeAnswer(sent, now)
	}
	if a.Outcome == Refused {
		l.refused(now, sent, a)
		return
	}
	if a.HasQuota() && a.Quota.Remaining == 0 && a.Wait > 0 { // Retry-After wins over the reset
		l.pause(now, min(a.Wait+margin, a.MaxHold))
	}
	r := &l.Round
	if !sent.After(r.Began) || r.InFlight == 0 && !t.Untracked {
		return // an earlier round's count says nothing about this one
	}
	switch {
	case !t.Untracked:
		r.InFlight--
	case a.Outcome == Unsent:
		return
	default:
		l.chargeUntracked(sent)
	}
	switch {
	case a.HasQuota():
		l.count(reading{a.Quota.Remaining, sent, now}, a, limitChanged)
	case a.Outcome == Unsent:
		l.refund()
	case a.Outcome == Dropped:
		r.Unconfirmed++
		r.CountedBy = later(r.CountedBy, sent.Add(transit))
	default:
		r.Unconfirmed++
		r.CountedBy = later(r.CountedBy, earlier(now, sent.Add(transit)))
		if a.Outcome == Unmetered && l.Policy.Limit == 0 {
			r.Phase = unpaced
		}
	}
}

// chargeUntracked counts a call against the round, as the call may have been sent without
// taking a slot.
func (l *Ledger) chargeUntracked(sent time.Time) {
	r := &l.Round
	if r.Sent == 0 {
		r.Sent, r.FirstSent = 1, sent
	}
	r.LastSent = later(r.LastSent, sent)
	if r.Phase == counting {
		r.MinLeft--
	}
}

// learn takes the policy from the answer to the call that was sent last.
func (l *Ledger) learn(sent time.Time, a Answer) {
	p, q := &l.Policy, a.Quota
	if sent.Before(p.LearnedFrom) {
		return
	}
	p.LearnedFrom = sent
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

// count folds a reading into the round.
func (l *Ledger) count(got reading, a Answer, limitChanged bool) {
	r := &l.Round
	if r.Phase != counting {
		r.Phase, r.MinLeft, r.MaxLeft = counting, 0, got.Remaining
		r.Opened, r.Idle = got.Arrived, got.Arrived.Sub(r.FirstSent)
	}
	l.noticeOthers(got.Remaining)
	delay := a.Quota.Reset
	if delay == Unknown {
		delay = l.window()
	}
	reset := got.Arrived.Add(min(l.allowForOthers(delay, got.Remaining), a.MaxHold))

	// Answers come in any order. This call was counted after r.Newest if it has fewer calls
	// remaining, or if it was sent after r.Newest arrived. The exception is an earlier call
	// under another limit: its low count may be from before the limit was raised.
	lower := got.Remaining < r.Newest.Remaining && (!limitChanged || got.Sent.After(r.Newest.Sent))
	switch {
	case lower || got.Sent.After(r.Newest.Arrived):
		r.Newest, r.Reset = got, reset
		l.Policy.ResetSlides = delay >= l.window()
		if got.Sent.After(r.CountedBy) {
			r.Unconfirmed = 0 // any that the server counted are in this count
		}
	case got.Remaining == r.Newest.Remaining || limitChanged || got.Arrived.Sub(r.Newest.Sent) > l.window():
		// This call may have been counted last all the same. A higher count would rule
		// that out, but not if the limit changed or a reset may lie between the two calls.
		r.Reset = later(r.Reset, reset)
	}
	certain := r.Newest.Remaining - r.InFlight - r.Unconfirmed
	r.MinLeft = max(min(r.MinLeft, got.Remaining), certain)
	if l.WaryRounds > 0 {
		r.MinLeft = certain // our own tally leaves the other spender out
	}
	r.MaxLeft = max(min(r.MaxLeft, got.Remaining), r.MinLeft)
}

// refund returns the slot of a call that never left.
func (l *Ledger) refund() {
	if r := &l.Round; r.Phase == counting {
		r.MinLeft++
		if !r.Reset.IsZero() {
			r.MinLeft = min(r.MinLeft, r.Newest.Remaining)
		}
		r.MaxLeft = max(r.MaxLeft, r.MinLeft)
	}
}

// pause holds the key for at least d.
func (l *Ledger) pause(now time.Time, d time.Duration) {
	l.PausedUntil = later(l.PausedUntil, now.Add(d))
}
