package gate

import (
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// plan is what a waiter does next: fail, ask the budget for a slot, or sleep.
type plan struct {
	err     error
	mayTake bool
	claim   ledger.Claim
	// alarm is when to plan again, unless the waiter is woken first.
	alarm time.Time
	// atLeast is the part of the wait that is certain.
	atLeast time.Duration
	// fetching is true if the wait is only for a store's answer.
	fetching bool
}

func (g *Gate) plan(w *waiter) plan {
	var p plan
	g.locked(func() { p.claim = g.claim(w, time.Now()) })
	view := g.budget.View(p.claim)

	g.mu.Lock()
	defer g.mu.Unlock()
	now, lane := time.Now(), w.Lane
	p.alarm = now.Add(ledger.LongestHold)
	remind := func(at time.Time) {
		if at.Before(p.alarm) {
			p.alarm = at
		}
	}
	if w.err == nil && lane.front() == w {
		g.space(lane, now, lane.Spacer.Gap(view, p.claim.Urgent))
	}
	g.dismissLate(now, view, w)
	if w.err != nil {
		return plan{err: w.err}
	}
	if !w.deadline.IsZero() {
		remind(g.timing.cutoff(w, false))
		if !p.claim.Urgent {
			remind(g.timing.urgentAt(w))
		}
	}

	// An urgent call may pass others, if there are slots enough for them too.
	passes := p.claim.Urgent && lane.Interval == 0 && w.ahead() < max(view.Left, view.Blind)
	switch {
	case lane.front() != w && !passes:
	case now.Before(g.health.nextProbe):
		remind(g.health.nextProbe)
	case passes && !g.health.inOutage() || g.queue.first(now) == w:
		p.mayTake, p.fetching = true, view.Fetching
		remind(now.Add(view.Recheck))
	case now.Before(lane.spaced):
		remind(lane.spaced)
	}
	w.taking = p.mayTake && lane.Interval > 0 && view.Recheck == 0
	p.atLeast = g.earliest(now, view, w).Sub(now)
	return p
}

// space works out until when a lane is held, and lets other lanes pass meanwhile.
func (g *Gate) space(lane *Lane, now time.Time, gap time.Duration) {
	wasFree := !now.Before(lane.spaced)
	if lane.spaced = now.Add(lane.Spacer.Delay(now, gap)); wasFree && now.Before(lane.spaced) {
		g.queue.wakeFronts()
	}
}

// claim describes w to the budget.
func (g *Gate) claim(w *waiter, now time.Time) ledger.Claim {
	c := ledger.Claim{Behind: max(w.Lane.waiters.Len()-1, 0), Waited: now.Sub(w.since), Interval: w.Lane.Interval, MaxHold: w.Lane.MaxHold}
	for _, lane := range g.queue.lanes {
		c.MaxHold = max(c.MaxHold, lane.MaxHold) // nobody cuts a hold short while others keep it
	}
	if g.health.inOutage() {
		c.Behind = 0
	}
	if !w.deadline.IsZero() {
		c.Patience, c.Urgent = max(w.deadline.Sub(now), 1), !now.Before(g.timing.urgentAt(w))
	}
	return c
}
