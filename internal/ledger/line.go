package ledger

import (
	"slices"
	"time"
)

// Processes that share a ledger take turns through a line. Each place in it
// holds back an even share of the limit, or as much as its process wants, from
// those behind. A process that has had its share goes to the back.

const (
	maxLine  = 1000
	minGrace = 250 * time.Millisecond
	// Processes look again this far apart, so that their swaps seldom collide.
	maxStagger = 5 * time.Millisecond
	// These bound the polling for an answer that another process awaits.
	minPoll, maxPoll = 50 * time.Millisecond, time.Second
)

// Place is one process in the line.
type Place struct {
	Process string `json:"id"`
	Wants   int    `json:"wants"`
	Taken   int    `json:"taken,omitzero"`
}

// Claim is a request for a slot.
type Claim struct {
	// Process is empty if the ledger is not shared.
	Process string
	// Behind counts the process's other calls that wait.
	Behind int
	// Waited is how long this call has waited.
	Waited time.Duration
}

// Join puts a process that was denied a slot in line, or raises what it wants
// there. It reports whether that makes a difference.
func (l *Ledger) Join(c Claim) bool {
	if i := l.position(c.Process); i < len(l.Line) {
		p := &l.Line[i]
		more := p.Wants < min(c.Behind+1, l.share())
		p.Wants = c.Behind + 1
		return more
	}
	if len(l.Line) >= maxLine {
		return false
	}
	l.Line = append(l.Line, Place{Process: c.Process, Wants: c.Behind + 1})
	return true
}

// InLine reports whether a process has a place.
func (l *Ledger) InLine(process string) bool { return l.position(process) < len(l.Line) }

// Recheck is when a process that has to wait should next read the shared
// ledger, as it does not hear of the answers that others get. It is zero if the
// process need not wait.
func (l *Ledger) Recheck(now time.Time, process string) time.Time {
	turn := l.Next(now, process)
	at := turn.Ask
	switch {
	case at.IsZero():
		return at
	case turn.Opens.After(now):
		at = turn.Opens
	case l.Round.Out > 0 && !l.budget(now).Ask.IsZero():
		at = earlier(at, now.Add(min(max(now.Sub(l.Round.Last)/2, minPoll), maxPoll)))
	}
	stagger := min(maxStagger, l.grace()/2/time.Duration(len(l.Line)+1))
	return at.Add(stagger * time.Duration(l.position(process)))
}

// heldBack reports whether the room is all due to processes ahead of this one,
// and when their places lapse, in case they have died or lost interest.
func (l *Ledger) heldBack(process string) (lapse time.Time, held bool) {
	r := &l.Round
	if process == "" || r.Phase != Counting {
		return time.Time{}, false
	}
	due := 0
	for _, p := range l.Line[:l.position(process)] {
		due += max(min(p.Wants, l.share()-p.Taken), 0)
	}
	return later(r.Opened, r.Last).Add(l.grace()), r.Room <= due
}

// serve moves the line on for a process that is taking a slot.
func (l *Ledger) serve(c Claim) {
	if c.Process == "" {
		return
	}
	if _, lapsed := l.heldBack(c.Process); lapsed {
		l.Line = l.Line[l.position(c.Process):]
	}
	if l.Join(c); !l.InLine(c.Process) {
		return
	}
	i := l.position(c.Process)
	if p := &l.Line[i]; c.Behind > 0 && p.Taken+1 < l.share() {
		p.Wants, p.Taken = c.Behind, p.Taken+1
		return
	}
	if l.Line = slices.Delete(l.Line, i, i+1); c.Behind > 0 {
		l.Line = append(l.Line, Place{Process: c.Process, Wants: c.Behind})
	}
}

// grace is how long free slots wait for the processes ahead.
func (l *Ledger) grace() time.Duration { return max(l.window()/100, minGrace) }

func (l *Ledger) share() int { return max(l.Policy.Limit/max(len(l.Line), 1), 1) }

// position is the line's length for a process that is not in it.
func (l *Ledger) position(process string) int {
	if i := slices.IndexFunc(l.Line, func(p Place) bool { return p.Process == process }); i >= 0 {
		return i
	}
	return len(l.Line)
}
