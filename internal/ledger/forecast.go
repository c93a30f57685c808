package ledger

import (
	"math"
	"time"
)

// Outlook is the budget as a caller sees it at one moment.
type Outlook struct {
	Limit int
	// Room is how many calls can be sent before the next silence.
	Room int
	// Return is how long until the quota is back if nothing more is sent.
	Return time.Duration

	window, pace, latency time.Duration
}

// Outlook reports the budget at now.
func (l *Ledger) Outlook(now time.Time) Outlook {
	l.advance(now)
	r := &l.Round
	o := Outlook{Limit: l.Policy.Limit, window: l.window(), pace: l.pace(), latency: l.Latency}
	switch {
	case now.Before(l.Pause):
		o.Return = l.Pause.Sub(now)
	case r.Phase == Counting:
		o.Room = max(r.Room, 0)
		if end := l.expectedEnd(l.Latency); end.After(now) {
			o.Return = end.Sub(now)
		}
	default:
		o.Room = max(o.Limit-r.Sent, 0) // not yet learned, so hope for the best
	}
	return o
}

func (l *Ledger) timeAnswer(ticket, now time.Time) {
	switch took := min(now.Sub(ticket), LongestHold); {
	case ticket.IsZero():
	case l.Latency == 0:
		l.Latency = took
	default:
		l.Latency += (took - l.Latency) / 32
	}
}

// pace is the time from one send to the next. A spent round shows it best.
func (l *Ledger) pace() time.Duration {
	if r := &l.Round; r.Sent > 1 && r.Phase != Learning && (l.Pace == 0 || r.Phase == Counting && r.Room <= 0) {
		return min(max(r.Last.Sub(r.First)-r.Idle, 0)/time.Duration(r.Sent-1), LongestHold)
	}
	return l.Pace
}

// Time estimates how long n calls take, silences included.
func (o Outlook) Time(n int) time.Duration {
	if n <= 0 {
		return 0
	}
	total := float64(n)*float64(o.pace) + float64(o.latency)
	room := o.Room
	if room == 0 {
		total, room = total+float64(o.Return), o.Limit // a silence is under way
	}
	if n > room && o.Limit > 0 {
		total += math.Ceil(float64(n-room)/float64(o.Limit)) * float64(o.window+min(o.latency, transit))
	}
	return time.Duration(min(total, 1<<62))
}
