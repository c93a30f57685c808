package unifapi

import (
	"context"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// probeInterval is the time between two looks at a store that is down.
	probeInterval = 2 * time.Second
	// minPatience is the least that a call gives the store, unless it has a
	// response to read.
	minPatience = 50 * time.Millisecond
)

// linkState says whether a pacer is using its store.
type linkState int

const (
	linkUp linkState = iota
	linkDown
	linkProbing // down, and a probe is out
	linkBack    // a probe got through, so the next change rejoins
)

// share ties a pacer to a store. The pacer's ledger is then the last known copy
// of the stored one, or while the store is down, its stand-in.
type share struct {
	// turn is held by whoever uses entry. It is a channel since it is held across
	// I/O, and testing/synctest cannot let time pass behind a mutex.
	turn  chan struct{}
	entry entry

	// The pacer's lock guards the rest.
	state linkState
	// link is cancelled to give up on the store, for all who wait on it.
	link    context.Context
	cutLink context.CancelCauseFunc
	recheck time.Time // when to read the store next, or to probe it
	batch   *batch
	news    []Event
}

func newShare(store Store, id keyID) *share {
	s := &share{turn: make(chan struct{}, 1), entry: newEntry(store, id)}
	s.link, s.cutLink = context.WithCancelCause(context.Background())
	return s
}

// process is our name in the shared line, or "" while we pace alone.
func (p *pacer) process() string {
	if p.share == nil || p.share.state == linkDown || p.share.state == linkProbing {
		return ""
	}
	return p.share.entry.process
}

// mustConsult reports whether a waiter that the last known ledger holds back has
// a reason to go to the store all the same.
func (p *pacer) mustConsult(now time.Time) bool {
	s := p.share
	return s.state != linkUp || !now.Before(s.recheck) || !p.ledger.InLine(s.entry.process)
}

// takeShared claims a slot, or else a place in line for the next one. Like the
// functions below, it is called with p.mu held, and releases it while it waits.
func (p *pacer) takeShared(c *call, w *waiter, claim ledger.Claim) (ticket time.Time) {
	s := p.share
	defer p.announce(c)
	// After an idle spell, the news that the store is down is too old to act on.
	stale := time.Since(s.recheck) > probeInterval
	if probed := p.probeIfDue(); probed != nil && stale {
		p.await(probed, minPatience)
	}

	if p.process() != "" {
		// A call with a near deadline cannot sit out a hung store.
		if !w.deadline.IsZero() {
			cut := s.cutLink
			defer time.AfterFunc(max(time.Until(w.deadline)/2, minPatience), func() { cut(errStoreSlow) }).Stop()
		}
		stored := p.updateStored(func(l *ledger.Ledger, now time.Time) (changed bool) {
			if ticket = (time.Time{}); c.interrupted() != nil {
				return false
			}
			claim.Process = s.entry.process
			if ticket, changed = l.Take(now, claim); changed {
				return true
			}
			return !w.hopeless(s.entry.clock.toLocal(l.Next(now, claim.Process).Opens)) && l.Join(claim)
		})
		if stored {
			return ticket
		}
	}
	claim.Process = ""
	ticket, _ = p.ledger.Take(p.clock.fromLocal(time.Now()), claim)
	return ticket
}

// settleShared adds an answer to the next swap. It waits for that swap, so that
// a process that exits leaves nothing out, but only for so long: a slow store
// must not cost the caller a response.
func (p *pacer) settleShared(c *call, ticket time.Time, a ledger.Answer) {
	s := p.share
	defer p.announce(c)
	if p.process() == "" {
		p.ledger.Settle(p.clock.fromLocal(time.Now()), ticket, a)
		return
	}
	if s.batch == nil {
		s.batch = &batch{done: make(chan struct{})}
		go func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.updateStored(nil)
		}()
	}
	s.batch.answers = append(s.batch.answers, settlement{ticket, a})
	patience := storeTimeout + minPatience // a swap times out first
	if c.resp != nil {
		patience = min(patience, time.Until(c.readBy)/2)
	} else if deadline, ok := c.req.Context().Deadline(); ok {
		patience = min(patience, max(time.Until(deadline)/2, minPatience))
	}
	p.await(s.batch.done, patience)
}

// batch is the answers that await the next swap.
type batch struct {
	answers []settlement
	done    chan struct{}
}

type settlement struct {
	ticket time.Time
	answer ledger.Answer
}

// settle reports whether there was anything to settle.
func (b *batch) settle(l *ledger.Ledger, now time.Time) bool {
	if b == nil {
		return false
	}
	for _, s := range b.answers {
		l.Settle(now, s.ticket, s.answer)
	}
	return true
}

// updateStored applies the batch, and then f if it is not nil, to the stored
// ledger. If the store is down, it applies the batch to ours and reports false.
func (p *pacer) updateStored(f change) bool {
	s := p.share
	p.unlocked(func() { s.turn <- struct{}{} })
	defer func() { <-s.turn }()
	b := s.batch
	if s.batch = nil; b != nil {
		defer close(b.done)
		defer p.queue.wakeHead()
	} else if f == nil {
		return true // another swap took the batch along
	}

	if p.process() != "" {
		m, link := p.memory(), s.link
		var l ledger.Ledger
		var err error
		p.unlocked(func() {
			l, err = s.entry.apply(link, m, func(l *ledger.Ledger, now time.Time) bool {
				settled := b.settle(l, now)
				return f != nil && f(l, now) || settled
			})
		})
		if err == nil {
			p.adopt(l)
			return true
		}
		p.goAlone(err)
	}
	b.settle(&p.ledger, p.clock.fromLocal(time.Now()))
	return false
}

// adopt takes over the ledger that the store now holds.
func (p *pacer) adopt(l ledger.Ledger) {
	s := p.share
	if s.state == linkBack {
		s.news = append(s.news, Event{Kind: EventStoreUp})
	}
	s.state, p.ledger, p.clock = linkUp, l, s.entry.clock
	s.recheck = p.clock.toLocal(p.ledger.Recheck(p.clock.fromLocal(time.Now()), s.entry.process))
}

func (p *pacer) goAlone(cause error) {
	s := p.share
	if s.state == linkUp {
		s.news = append(s.news, Event{Kind: EventStoreDown, Err: cause})
	}
	s.state, s.recheck = linkDown, time.Now().Add(probeInterval)
	p.ledger.GoAlone()
}

// announce passes news of the store to the hooks of the first call that comes by.
func (p *pacer) announce(c *call) {
	news := p.share.news
	p.share.news = nil
	for _, event := range news {
		p.unlocked(func() { c.emit(event) })
	}
}

func (p *pacer) memory() memory {
	m := memory{pause: p.clock.toLocal(p.ledger.Pause), apart: p.share.state == linkBack}
	if !p.ledger.Clock.IsZero() {
		m.expiry = p.clock.toLocal(p.ledger.Expiry())
	}
	if turn := p.next(time.Now()); turn.Closed {
		m.hold = turn.Ask
	}
	return m
}

// probeIfDue looks at a store that is down, on a goroutine of its own so that no
// call pays for the wait. The channel, if any, is closed within storeTimeout.
func (p *pacer) probeIfDue() <-chan struct{} {
	s := p.share
	if s.state != linkDown || time.Now().Before(s.recheck) {
		return nil
	}
	s.state = linkProbing
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.turn <- struct{}{}
		defer func() { <-s.turn }()
		_, err := s.entry.swap(context.Background(), s.entry.seen, 0)

		p.mu.Lock()
		defer p.mu.Unlock()
		s.state, s.recheck = linkDown, time.Now().Add(probeInterval)
		if err == nil {
			s.state = linkBack
			s.link, s.cutLink = context.WithCancelCause(context.Background())
		}
		p.queue.wakeHead()
	}()
	return done
}

func (p *pacer) await(done <-chan struct{}, patience time.Duration) {
	p.unlocked(func() {
		select {
		case <-done:
		case <-time.After(patience):
		}
	})
}

// unlocked runs f with p.mu released.
func (p *pacer) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}
