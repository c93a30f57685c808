package unifapi

import (
	"context"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// probeInterval is the time between two looks at a store that is down.
	probeInterval = 2 * time.Second
	// minPatience is the least that a call with a near deadline gives the store.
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

// takeShared claims a slot, or else a place in line for the next one.
func (p *pacer) takeShared(c *call, w *waiter, claim ledger.Claim) (ticket time.Time) {
	p.update(c, func(l *ledger.Ledger, now time.Time, process string) (changed bool) {
		claim.Process = process
		if ticket, changed = l.Take(now, claim); changed || process == "" {
			return changed
		}
		opens := p.share.entry.clock.toLocal(l.Next(now, process).Opens)
		return !w.hopeless(opens) && l.Join(claim)
	})
	return ticket
}

func (p *pacer) settleShared(c *call, ticket time.Time, a ledger.Answer) {
	p.update(c, func(l *ledger.Ledger, now time.Time, _ string) bool {
		l.Settle(now, ticket, a)
		return true
	})
}

// update applies f to the ledger: the stored one if possible, else ours. The
// caller holds p.mu, which is released during I/O.
func (p *pacer) update(c *call, f change) {
	if p.process() != "" && p.updateStored(c, f) {
		return
	}
	now := time.Now()
	f(&p.ledger, p.clock.fromLocal(now), "")
	if s := p.share; s.state == linkDown && !now.Before(s.recheck) {
		s.state = linkProbing
		go p.probe()
	}
}

// updateStored reports false if the store is down.
func (p *pacer) updateStored(c *call, f change) (ok bool) {
	s := p.share
	if deadline, has := c.req.Context().Deadline(); has && time.Until(deadline) < 2*storeTimeout {
		cut := s.cutLink
		defer time.AfterFunc(max(time.Until(deadline)/2, minPatience), func() { cut(errStoreSlow) }).Stop()
	}
	var event Event
	defer func() {
		if event.Kind != "" {
			p.unlocked(func() { c.emit(event) })
		}
	}()
	p.unlocked(func() { s.turn <- struct{}{} })
	defer func() { <-s.turn }()
	if p.process() == "" {
		return false // it went down while we waited
	}

	m, link := p.memory(), s.link
	var l ledger.Ledger
	var err error
	p.unlocked(func() { l, err = s.entry.apply(link, m, f) })
	now := time.Now()
	if err != nil {
		if s.state == linkUp {
			event = Event{Kind: EventStoreDown, Err: err}
		}
		s.state, s.recheck = linkDown, now.Add(probeInterval)
		p.ledger.GoAlone()
		p.queue.wakeHead()
		return false
	}
	if s.state == linkBack {
		event = Event{Kind: EventStoreUp}
	}
	s.state, p.ledger, p.clock = linkUp, l, s.entry.clock
	s.recheck = p.clock.toLocal(p.ledger.Recheck(p.clock.fromLocal(now), s.entry.process))
	return true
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

// probe looks at a store that is down, on a goroutine of its own so that no call
// pays for the wait. It ends within storeTimeout.
func (p *pacer) probe() {
	s := p.share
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
}

// unlocked runs f with p.mu released.
func (p *pacer) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}
