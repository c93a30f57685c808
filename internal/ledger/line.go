package ledger

import (
	"slices"
	"time"
)

// Processes that share a ledger take turns through a line. A turn is the limit divided by
// the length of the line. Each place reserves a turn's slots, or fewer if its process wants
// fewer, and those behind it cannot take them. After its turn a process goes to the back.

const (
	maxLine  = 1000
	minGrace = 250 * time.Millisecond
	// Processes read the store this far apart, so that their swaps seldom collide.
	maxStagger = 5 * time.Millisecond
	// These bound the polling for an answer that another process awaits.
	minPoll, maxPoll = 50 * time.Millisecond, time.Second
)

// place is one process in the line.
type place struct {
	Process string `json:"id"`
	Wants   int    `json:"wants"`
	Taken   int    `json:"taken,omitzero"`
}

// Join puts a process that was denied a slot in line, or updates what it wants
// there. It reports whether that makes a difference to the others.
func (l *Ledger) Join(c Claim) bool {
	if i := l.indexOf(c.Process); i < len(l.Line) {
		p := &l.Line[i]
		more := p.Wants < min(c.Behind+1, l.turnSize())
		p.Wants = c.Behind + 1
		return more
	}
	if len(l.Line) >= maxLine {
		return false
	}
	l.Line = append(l.Line, place{Process: c.Process, Wants: c.Behind + 1})
	return true
}

// CanJoin reports whether a process is not in line, and there is room for it.
func (l Ledger) CanJoin(process string) bool {
	return l.indexOf(process) == len(l.Line) && len(l.Line) < maxLine
}

// NextRead is how long a process that has to wait can go without reading the shared
// ledger. It does not hear of the answers that other processes get, so it may poll.
func (l Ledger) NextRead(now time.Time, c Claim) time.Duration {
	l.advance(now, c.MaxHold)
	h := l.holdFor(now, c)
	at := h.recheckAt
	switch {
	case at.IsZero():
		return 0
	case h.opens.After(now):
		at = h.opens
	case l.Round.InFlight > 0 && !l.keyHold(now, c.Urgent).recheckAt.IsZero():
		at = earlier(at, now.Add(min(max(now.Sub(l.Round.LastSent)/2, minPoll), maxPoll)))
	}
	stagger := min(maxStagger, l.grace()/2/time.Duration(len(l.Line)+1))
	return at.Sub(now) + stagger*time.Duration(l.indexOf(c.Process))
}

// behindOthers reports whether all that is left is reserved for processes ahead of
// this one, and when those reservations lapse. They lapse because a process may have died,
// or may no longer want its slots.
func (l *Ledger) behindOthers(process string) (lapse time.Time, behind bool) {
	r := &l.Round
	if process == "" || r.Phase != counting {
		return time.Time{}, false
	}
	reserved := 0
	for _, p := range l.Line[:l.indexOf(process)] {
		reserved += max(min(p.Wants, l.turnSize()-p.Taken), 0)
	}
	return later(r.Opened, r.LastSent).Add(l.grace()), r.MinLeft <= reserved
}

// moveLine updates the line for a process that is taking a slot.
func (l *Ledger) moveLine(c Claim) {
	if c.Process == "" {
		return
	}
	if _, behind := l.behindOthers(c.Process); behind { // so the places ahead have lapsed
		l.Line = l.Line[l.indexOf(c.Process):]
	}
	l.Join(c)
	i := l.indexOf(c.Process)
	if i == len(l.Line) {
		return
	}
	if p := &l.Line[i]; c.Behind > 0 && p.Taken+1 < l.turnSize() {
		p.Wants, p.Taken = c.Behind, p.Taken+1
		return
	}
	l.Line = slices.Delete(l.Line, i, i+1)
	if c.Behind > 0 {
		l.Line = append(l.Line, place{Process: c.Process, Wants: c.Behind})
	}
}

// grace is how long free slots wait for the processes ahead.
func (l *Ledger) grace() time.Duration { return max(l.window()/100, minGrace) }

// turnSize is how many slots a process may take before it goes to the back.
func (l *Ledger) turnSize() int { return max(l.Policy.Limit/max(len(l.Line), 1), 1) }

// indexOf is a process's index in the line, or the line's length if it is not in it.
func (l *Ledger) indexOf(process string) int {
	if i := slices.IndexFunc(l.Line, func(p place) bool { return p.Process == process }); i >= 0 {
		return i
	}
	return len(l.Line)
}
