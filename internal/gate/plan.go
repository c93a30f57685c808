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
	// permitChanged is set if the waiter is next in line for its permit.
	permitChanged <-chan struct{}
}

func (g *Gate) plan(w *waiter) plan {
	var p plan
	var leads bool
	g.locked(func() {
		p.claim = g.claim(w, time.Now())
		leads = w.element != nil && w.Lane.front() == w && !time.Now().Before(w.Lane.heldUntil)
	})
	view, permitted := g.budget.View(p.claim), true
	noSlot := view.Closed || view.Recheck > 0 && !view.Fetching
	if w.Permit != nil {
		permitted, p.permitChanged, p.err = w.Permit.Ask(leads && !noSlot)
		if p.err != nil {
			return p
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	now, lane := time.Now(), w.Lane
	g.queue.setTaking(w, false)
	p.alarm = now.Add(ledger.LongestHold)
	remind := func(at time.Time) {
		if at.Before(p.alarm) {
			p.alarm = at
		}
	}
	if w.err == nil && lane.front() == w {
		g.holdLane(lane, now, lane.Spacer.Gap(view, p.claim.Urgent), !permitted)
	} else if !p.claim.Urgent {
		p.permitChanged = nil
	}
	if noSlot || now.Before(lane.heldUntil) {
		g.timing.heldAt = now
	}
	if view.Closed {
		g.timing.closedAt = now
	}
	if !permitted {
		lane.noPermitAt = now
	}
	g.dismissLate(now, view, w)
	if w.err != nil {
		return plan{err: w.err}
	}
	if !w.Due().IsZero() {
		remind(w.Cutoff(g.timing.needs(w, w.Caller, false)))
	}
	if !w.Deadline.IsZero() && !p.claim.Urgent {
		remind(g.timing.urgentAt(w))
	}

	// An urgent call may pass others, if there are slots enough for them too.
	passes := p.claim.Urgent && lane.class() == nil && g.queue.ahead(w) < max(view.Left, view.Blind)
	switch {
	case !permitted:
	case passes || g.queue.first(now) == w && !now.Before(lane.heldUntil):
		p.mayTake, p.fetching = true, view.Fetching
		remind(now.Add(view.Recheck))
	case lane.front() == w && now.Before(lane.heldUntil):
		remind(lane.heldUntil)
	}
	g.queue.setTaking(w, p.mayTake && view.Recheck == 0)
	p.atLeast = g.earliest(now, view, w).Sub(now)
	return p
}

// holdLane works out until when a lane is held, and lets other lanes pass meanwhile.
func (g *Gate) holdLane(lane *Lane, now time.Time, gap time.Duration, noPermit bool) {
	wasPassable := lane.passable(now)
	lane.noPermit = noPermit
	lane.heldUntil = latest(now.Add(lane.Spacer.Delay(now, gap)), lane.health.nextProbe)
	if !wasPassable && lane.passable(now) {
		g.queue.wakeFronts()
	}
}

// claim describes w to the budget, by the caller that is now due first.
func (g *Gate) claim(w *waiter, now time.Time) ledger.Claim {
	w.Caller = w.Party.FirstDue()
	c := ledger.Claim{
		Behind: max(w.Lane.waiters.Len()-1, 0), Waited: now.Sub(w.Since),
		Interval: w.Lane.Interval, MaxHold: w.Lane.MaxHold,
	}
	for _, lane := range g.queue.lanes {
		c.MaxHold = max(c.MaxHold, lane.MaxHold) // a hold lasts as long as any waiting lane accepts it
	}
	if w.Lane.health.inOutage(now) {
		c.Behind = 0
	}
	if !w.Deadline.IsZero() {
		c.Patience, c.Urgent = max(w.Deadline.Sub(now), 1), !now.Before(g.timing.urgentAt(w))
	}
	return c
}
