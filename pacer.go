package unifapi

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// minTimeLeft is the least time that a call must have left after waiting for
	// a new round. With less it would likely be billed and then cut off.
	minTimeLeft = time.Second
	// leaveEarly is how long before its deadline a call leaves the queue. At the
	// deadline itself, http.Client replaces any error with an untyped one.
	leaveEarly = 25 * time.Millisecond
	// minTaperGap is the shortest gap of a taper that is worth a timer, which
	// would overshoot anything shorter many times over.
	minTaperGap = time.Millisecond
)

// pacer is the queue for one key. No goroutine runs it: the waiter at the head
// sleeps until the ledger's next turn, takes a slot, and wakes the next one.
type pacer struct {
	users atomic.Int32 // calls that hold this pacer

	share *share // nil without a store

	mu       sync.Mutex
	ledger   ledger.Ledger
	clock    clock         // the ledger's
	spacing  *rate.Limiter // nil until a gap is needed
	queue    queue
	inFlight int
	spaced   time.Time // the head waits for spacing until then
	closed   time.Time // when the key was last seen waiting for a new round
}

// admit blocks until c may be sent, and returns a ticket for settle.
func (p *pacer) admit(c *call) (ticket time.Time, waited time.Duration, err error) {
	if err := c.interrupted(); err != nil || c.instant {
		return time.Time{}, 0, err
	}

	p.mu.Lock()
	now := time.Now()
	if c.place == 0 {
		c.place = p.queue.nextPlace()
	}
	if p.queue.len() == 0 && p.share == nil {
		if ticket := p.take(c, now, nil); !ticket.IsZero() {
			p.mu.Unlock()
			return ticket, 0, nil
		}
	}
	w := &waiter{place: c.place, since: now, wake: make(chan struct{}, 1)}
	w.deadline, _ = c.req.Context().Deadline()
	p.queue.push(w)
	p.mu.Unlock()

	defer p.leave(w)
	ticket, err = p.wait(c, w)
	if err == nil {
		// A store takes time, in which the caller may have given up.
		if err = c.interrupted(); err != nil {
			p.settle(c, ticket, ledger.Answer{Outcome: ledger.Unsent})
		}
	}
	return ticket, time.Since(now), err
}

// wait sleeps in the queue until w has a slot or must give up.
func (p *pacer) wait(c *call, w *waiter) (time.Time, error) {
	var timer *time.Timer
	var alarm <-chan time.Time
	for first := true; ; first = false {
		if err := c.interrupted(); err != nil {
			return time.Time{}, err
		}
		s := p.step(c, w)
		if s.err != nil || !s.ticket.IsZero() {
			return s.ticket, s.err
		}
		if first {
			c.emit(Event{Kind: EventWait, Wait: s.atLeast})
		}
		switch {
		case s.alarm.IsZero():
		case timer == nil:
			timer = time.NewTimer(time.Until(s.alarm))
			alarm = timer.C
		default:
			timer.Reset(time.Until(s.alarm))
		}
		select {
		case <-c.req.Context().Done():
		case <-c.stop.Done():
		case <-w.wake:
		case <-alarm:
		}
	}
}

// step is what a waiter does next: send, fail, or sleep.
type step struct {
	ticket  time.Time
	err     error
	alarm   time.Time     // zero to sleep until woken
	atLeast time.Duration // the part of the wait that is certain
}

func (p *pacer) step(c *call, w *waiter) step {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if w.err == nil && p.queue.head() == w {
		if w.dueBefore(now.Add(minTimeLeft)) && !p.closed.Before(w.since) && !p.next(now).Closed {
			return step{err: newDeadlineError(now, now)}
		}
		if ticket := p.take(c, now, w); !ticket.IsZero() {
			p.queue.remove(w)
			return step{ticket: ticket}
		}
		now = time.Now()
	}

	turn := p.next(now)
	notBefore := p.failLate(now, turn)
	s := step{err: w.err, atLeast: notBefore.Sub(now)}
	if !w.deadline.IsZero() {
		s.alarm = w.deadline.Add(-leaveEarly)
	}
	if ask := p.headAlarm(now, turn); p.queue.head() == w && (s.alarm.IsZero() || ask.Before(s.alarm)) {
		s.alarm = ask
	}
	return s
}

// next is the ledger's next turn, in local time.
func (p *pacer) next(now time.Time) ledger.Turn {
	turn := p.ledger.Next(p.clock.fromLocal(now), p.process())
	turn.Ask, turn.Opens = p.clock.toLocal(turn.Ask), p.clock.toLocal(turn.Opens)
	return turn
}

// failLate throws out the waiters whose deadline is too near, and returns the
// time before which nothing can be sent.
func (p *pacer) failLate(now time.Time, turn ledger.Turn) time.Time {
	notBefore := latest(now, turn.Opens, p.spaced)
	cutoff, retryAt := notBefore.Add(leaveEarly+1), notBefore
	if turn.Closed {
		p.closed = now
		if turn.Opens.After(now) {
			cutoff = notBefore.Add(minTimeLeft)
		} else {
			retryAt = turn.Ask
		}
	}
	p.queue.failBefore(cutoff, func() error { return newDeadlineError(now, retryAt) })
	return notBefore
}

// headAlarm is when the head of the queue should try again.
func (p *pacer) headAlarm(now time.Time, turn ledger.Turn) time.Time {
	ask := latest(now, turn.Ask, p.spaced)
	switch s := p.share; {
	case s == nil || turn.Ask.IsZero() || s.state == linkProbing:
		return ask
	case s.state == linkUp || s.recheck.Before(ask):
		return latest(now, s.recheck)
	}
	return ask
}

// take claims a slot for c, if the ledger and the spacing allow one now, and else
// returns a zero ticket. Without a store, w may be nil.
func (p *pacer) take(c *call, now time.Time, w *waiter) time.Time {
	p.spaced = time.Time{}
	turn := p.next(now)
	gap := p.gap(c)
	switch {
	case !turn.Ask.IsZero():
		if p.share == nil || !p.mustConsult(now) || w.hopeless(turn.Opens) {
			return time.Time{}
		}
	case gap > 0:
		if p.spacing == nil {
			p.spacing = rate.NewLimiter(rate.Every(gap), 1)
		}
		p.spacing.SetLimitAt(now, rate.Every(gap))
		if wait := time.Duration((1 - p.spacing.TokensAt(now)) * float64(gap)); wait > 0 {
			p.spaced = now.Add(wait)
			return time.Time{}
		}
	}

	var claim ledger.Claim
	if w != nil {
		claim = ledger.Claim{Behind: p.queue.len() - 1, Waited: now.Sub(w.since)}
	}
	var ticket time.Time
	if p.share == nil {
		ticket, _ = p.ledger.Take(now, claim)
	} else {
		ticket = p.takeShared(c, w, claim)
	}
	if !ticket.IsZero() {
		p.inFlight++
		if gap > 0 && p.spacing != nil {
			p.spacing.ReserveN(now, 1)
		}
	}
	return ticket
}

// gap is the time to leave before c.
func (p *pacer) gap(c *call) time.Duration {
	if taper := p.ledger.Gap(c.taper); taper >= minTaperGap {
		return max(taper, c.minGap)
	}
	return c.minGap
}

// leave takes w out of the queue, if it is still there.
func (p *pacer) leave(w *waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.remove(w)
}

// settle reports how an admitted call ended.
func (p *pacer) settle(c *call, ticket time.Time, a ledger.Answer) {
	if c.instant {
		return
	}
	a.MaxHold = c.maxHold
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight--
	if p.share == nil {
		p.ledger.Settle(time.Now(), ticket, a)
	} else {
		p.settleShared(c, ticket, a)
	}
	p.queue.wakeHead()
}

func newDeadlineError(now, retryAt time.Time) error {
	return &DeadlineError{RetryAt: retryAt, wait: retryAt.Sub(now)}
}

func latest(first time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if t.After(first) {
			first = t
		}
	}
	return first
}
