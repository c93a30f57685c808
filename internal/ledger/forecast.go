package ledger

import (
	"math"
	"time"
)

// View is the budget as one claimant sees it at one moment. Its durations run from
// that moment, so they mean the same on any clock.
type View struct {
	// Recheck is how long to wait before asking for a slot, unless an answer comes
	// first. It is 0 if one is free.
	Recheck time.Duration
	// Closed is true if the key is paused or its round is spent.
	Closed bool
	// Fetching is true if a slot is being fetched from a store.
	Fetching bool
	Limit    int
	// Left is how many calls can be sent before the next silence. Blind is how many
	// urgent ones can be, while the limit is unknown.
	Left, Blind int
	// Reset is how long until the quota is back if nothing more is sent, and Expiry
	// how long until the ledger can be forgotten.
	Reset, Expiry time.Duration
	// Age is how long ago the ledger last took in a send or an answer, or 0 if it never has.
	Age time.Duration

	counting, refills bool
	maxLeft           int
	// opens is the least wait until any call can go, and nextRound the least wait until the
	// next round.
	opens, nextRound      time.Duration
	window, pace, latency time.Duration
}

// View reports the budget at now.
func (l Ledger) View(now time.Time, c Claim) View {
	until := func(t time.Time) time.Duration { return later(t, now).Sub(now) }
	expiry, age := until(l.Expiry()), time.Duration(0)
	if !l.LastStamp.IsZero() {
		age = max(now.Sub(l.LastStamp), 0)
	}
	l.advance(now, c.MaxHold)
	r, h := &l.Round, l.holdFor(now, c)
	v := View{
		Recheck: until(h.recheckAt), Closed: h.closed, opens: until(h.opens), Expiry: expiry, Age: age,
		Limit: l.Policy.Limit, Blind: l.blindSlots(), refills: l.Policy.Refills,
		window: l.window(), pace: l.pace(), latency: l.Latency,
	}
	switch {
	case now.Before(l.PausedUntil):
		v.Reset = v.opens
	case r.Phase == counting:
		v.counting, v.Left, v.maxLeft = true, max(r.MinLeft, 0), max(r.MaxLeft, 0)
		v.Reset, v.nextRound = until(l.expectedEnd(l.Latency)), until(l.expectedEnd(0))
		if l.Policy.ResetSlides && v.Left > 0 {
			v.nextRound = v.window // the calls that are left push it back
		} else if v.Closed {
			v.nextRound = min(v.nextRound, v.Recheck) // the claimant's MaxHold may end it sooner
		}
	default:
		v.Left, v.maxLeft = max(v.Limit-r.Sent, 0), v.Limit // not yet learned, so hope for the best
	}
	return v
}

// Holding returns the view of a process that has taken n slots ahead of time.
func (v View) Holding(n int) View {
	v.Recheck, v.Closed, v.opens = 0, false, 0
	v.Left, v.maxLeft = v.Left+n, v.maxLeft+n
	return v
}

// Earliest is the least that a call must wait with so many calls ahead of it.
func (v View) Earliest(ahead int) time.Duration {
	if ahead < v.maxLeft || !v.refills {
		return v.opens
	}
	return max(v.opens, v.nextRound) + time.Duration(min((ahead-v.maxLeft)/v.Limit, 100_000))*v.window
}

// Estimate tells how long n calls will take, silences included.
func (v View) Estimate(n int) time.Duration {
	if n <= 0 {
		return 0
	}
	total := float64(n)*float64(v.pace) + float64(v.latency)
	left := v.Left
	if left == 0 {
		total, left = total+float64(v.Reset), v.Limit // a silence is under way
	}
	if n > left && v.Limit > 0 {
		total += math.Ceil(float64(n-left)/float64(v.Limit)) * float64(v.window+min(v.latency, transit))
	}
	return time.Duration(min(total, 1<<62))
}

// TaperGap is the time to leave between the last call and the next. Over the last
// quarter of the quota the gaps grow evenly, and add up to taper windows.
func (v View) TaperGap(taper float64) time.Duration {
	quarter := (v.Limit + 3) / 4
	if !v.counting || v.Left <= 0 || v.Left > quarter {
		return 0
	}
	step, steps := float64(quarter-v.Left+1), float64(quarter)
	return time.Duration(taper * float64(v.window) * step / (steps * (steps + 1) / 2))
}

// timeAnswer adds a call to the moving average in Latency.
func (l *Ledger) timeAnswer(sent, now time.Time) {
	took := min(now.Sub(sent), LongestHold)
	switch {
	case sent.IsZero():
	case l.Latency == 0:
		l.Latency = took
	default:
		l.Latency += (took - l.Latency) / 32
	}
}

// pace is the time from one send to the next. A spent round shows it best.
func (l *Ledger) pace() time.Duration {
	if r := &l.Round; r.Sent > 1 && r.Phase != learning && (l.Pace == 0 || r.Phase == counting && r.MinLeft <= 0) {
		return min(max(r.LastSent.Sub(r.FirstSent)-r.Idle, 0)/time.Duration(r.Sent-1), LongestHold)
	}
	return l.Pace
}
