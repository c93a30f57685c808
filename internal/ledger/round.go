package ledger

import (
	"cmp"
	"time"
)

// maxSkew is how far the ledger's stamps may lead its caller's clock.
const maxSkew = time.Second

// hold says why a call cannot go yet. The zero value holds nothing.
type hold struct {
	// recheckAt is when to ask again, unless an answer comes first.
	recheckAt time.Time
	// closed is true if the key is paused or its round is spent.
	closed bool
	// opens is set if it is certain that no call can go before then.
	opens time.Time
}

// Take claims a slot, if one is free now. If none is, it changes nothing.
func (l *Ledger) Take(now time.Time, c Claim) (Ticket, bool) {
	next := *l
	next.advance(now, c.MaxHold)
	if !next.holdFor(now, c).recheckAt.IsZero() {
		return Ticket{}, false
	}
	*l = next
	l.moveLine(c)
	r := &l.Round
	if r.Sent > 0 && r.InFlight == 0 {
		r.Idle += max(now.Sub(l.LastStamp)-c.Waited, 0)
	}
	r.LastSent = l.stamp(now)
	if r.Sent == 0 {
		r.FirstSent = r.LastSent
	}
	r.Sent++
	r.InFlight++
	if r.Phase == counting {
		r.MinLeft--
		r.MaxLeft--
	}
	return Ticket{stamp: r.LastSent}, true
}

// Honours reports whether a ticket that was taken ahead of time may still be used.
func (l Ledger) Honours(now time.Time, t Ticket) bool {
	return t.stamp.After(l.Round.Began) && !now.Before(l.PausedUntil)
}

// Expiry is when the ledger stops holding anybody back, so that forgetting it is safe.
func (l *Ledger) Expiry() time.Time {
	return later(l.PausedUntil, l.LastStamp.Add(l.window()+transit))
}

// holdFor is what keeps one claim waiting: the key's hold, or else the line.
func (l *Ledger) holdFor(now time.Time, c Claim) hold {
	h := l.keyHold(now, c.Urgent)
	if limit := l.holdLimit(c.MaxHold); h.closed && c.MaxHold > 0 {
		h.recheckAt, h.opens = earlier(h.recheckAt, limit), earlier(h.opens, limit)
	}
	if lapse, behind := l.behindOthers(c.Process); h.recheckAt.IsZero() && behind && now.Before(lapse) {
		h.recheckAt = lapse
	}
	return h
}

// keyHold is what keeps a call waiting, whichever process makes it.
func (l *Ledger) keyHold(now time.Time, urgent bool) hold {
	r := &l.Round
	var recheckAt time.Time
	switch {
	case now.Before(l.PausedUntil):
		return hold{recheckAt: l.PausedUntil, closed: true, opens: l.PausedUntil}
	case r.Phase == counting && r.MinLeft <= 0:
		end, _ := l.end()
		if r.MaxLeft > 0 && r.InFlight > 0 {
			return hold{recheckAt: end, closed: true} // an answer may yet show room
		}
		return hold{recheckAt: end, closed: true, opens: l.expectedEnd(0)}
	case r.Phase == counting:
		recheckAt = l.waryUntil()
	case r.Phase == learning && r.InFlight > 0 && (!urgent || l.blindSlots() == 0):
		// One slow answer must not stall the key: send another after 1, 2, 4 … 64 s.
		recheckAt = r.LastSent.Add(time.Second << min(r.InFlight-1, 6))
		if end, ok := l.end(); ok {
			recheckAt = earlier(recheckAt, end)
		}
	}
	if now.Before(recheckAt) {
		return hold{recheckAt: recheckAt}
	}
	return hold{}
}

// blindSlots is how many urgent calls may go before any answer has shown a quota or
// paused the key.
func (l *Ledger) blindSlots() int {
	if l.Policy.Limit > 0 || !l.PausedUntil.IsZero() {
		return 0
	}
	return max(defaultLimit-l.Round.Sent, 0)
}

// holdLimit is when a claimant with this MaxHold stops waiting for a hold. It always waits
// out a silence of up to a minute, since breaking one would cost the others.
func (l *Ledger) holdLimit(maxHold time.Duration) time.Time {
	if l.Policy.Window > 0 {
		maxHold = max(maxHold, min(l.Policy.Window, defaultWindow)+transit)
	}
	return l.LastStamp.Add(maxHold)
}

// advance brings the ledger up to now, for a claimant with this MaxHold.
func (l *Ledger) advance(now time.Time, maxHold time.Duration) {
	if l.LastStamp.After(now.Add(maxSkew)) {
		*l = Ledger{} // it was written on another clock, so its times mean nothing here
		return
	}
	if end, ok := l.end(); ok && !now.Before(end) {
		silent := l.Policy.ResetSlides || !now.Before(l.Round.LastSent.Add(l.window()+transit))
		l.Pace = l.pace()
		l.forgetOthers()
		l.beginRound(now)
		if l.Policy.Refills && silent {
			l.Round.Phase, l.Round.Opened = counting, end
			l.Round.MinLeft, l.Round.MaxLeft = l.Policy.Limit, l.Policy.Limit
		}
	}
	if maxHold > 0 && !now.Before(l.holdLimit(maxHold)) && l.keyHold(now, false).closed {
		l.PausedUntil = time.Time{}
		l.beginRound(now)
	}
}

// beginRound starts a round that has to learn its budget.
func (l *Ledger) beginRound(now time.Time) {
	l.Round = round{Began: l.stamp(now)}
}

// end is when the round ends if nothing more happens, or false if time alone
// does not end it.
func (l *Ledger) end() (time.Time, bool) {
	r := &l.Round
	if r.Sent == 0 || r.Phase == unpaced || r.Phase == learning && !l.Policy.Refills {
		return time.Time{}, false
	}
	// By this time, a whole window has passed since the server counted even a hung call.
	latest := r.LastSent.Add(l.window() + transit)
	switch {
	case r.Reset.IsZero():
		return latest, true
	case !l.Policy.ResetSlides || r.Newest.Remaining == 0:
		return earlier(r.Reset, latest), true
	case r.InFlight > 0:
		return latest, true
	default:
		return earlier(later(r.Reset, r.CountedBy.Add(l.window()+margin)), latest), true
	}
}

// expectedEnd is when the round ends if the calls in flight take latency to
// answer. With a latency of 0, it is the earliest that the round can end.
func (l *Ledger) expectedEnd(latency time.Duration) time.Time {
	r := &l.Round
	end, _ := l.end()
	switch {
	case r.InFlight == 0:
		return end
	case l.Policy.ResetSlides:
		return earlier(later(r.Reset, r.LastSent.Add(latency+l.window())), end)
	default:
		return earlier(r.Reset, end)
	}
}

func (l *Ledger) window() time.Duration { return cmp.Or(l.Policy.Window, defaultWindow) }

func (l *Ledger) stamp(now time.Time) time.Time {
	l.LastStamp = later(now, l.LastStamp.Add(1))
	return l.LastStamp
}
