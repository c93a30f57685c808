package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// maxSlots bounds the slots that one swap takes.
	maxSlots = 1000
	// maxBackoff bounds the random wait after a swap that lost to another process.
	maxBackoff = 100 * time.Millisecond
	// A store is taken to be broken if this many swaps in a row lose.
	maxCollisions = 100
)

// draft is a ledger with the waiting answers and claim applied, ready to be swapped in.
type draft struct {
	ledger  ledger.Ledger
	changed bool
	settled int // how many of the waiting answers are in it
	claim   *ledger.Claim
	slots   []ledger.Ticket
}

// start makes sure that the goroutine runs. The caller holds the lock.
func (b *Budget) start() {
	if !b.running {
		b.running = true
		go b.run()
	}
}

// run swaps until no work is left.
func (b *Budget) run() {
	for more := true; more; b.changed() {
		more = b.finish(b.sync())
	}
}

// sync applies the waiting answers and claim to the stored ledger. Most swaps succeed on
// the value as last seen. One that loses brings the new value, and the work is done again.
func (b *Budget) sync() (draft, error) {
	e := &b.entry
	// A first read tells the store's time, or that the store is back.
	upToDate := b.needsRead()
	if upToDate {
		if err := b.timed(e.read); err != nil {
			return draft{}, err
		}
	}
	for collisions := range maxCollisions {
		d, err := b.draft()
		if err != nil || upToDate && !d.changed {
			return d, err
		}
		var result writeResult
		err = b.timed(func() (err error) {
			result, err = e.write(d.ledger, d.changed)
			return err
		})
		if err != nil || result == applied {
			return d, err
		}
		if result == unsure {
			b.doubt(d)
		}
		// A swap that loses brings the new value, so try again at once. If that loses too,
		// others are writing: wait a while, after which our copy may be old again.
		upToDate = collisions%2 == 0
		if !upToDate {
			time.Sleep(rand.N(min(max(e.roundTrip, 100*time.Microsecond)<<min(collisions+1, 12), maxBackoff)))
		}
	}
	return draft{}, fmt.Errorf("the store's entry changed under %d swaps in a row", maxCollisions)
}

func (b *Budget) needsRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down || !b.entry.clock.known()
}

// timed runs one swap, and notes for urgent calls when it will be overdue.
func (b *Budget) timed(swap func() error) error {
	b.mu.Lock()
	b.overdue = time.Now().Add(max(4*b.entry.roundTrip, minOverdue))
	b.mu.Unlock()
	b.changed()
	return swap()
}

// draft applies the waiting answers and claim to the entry as last seen.
func (b *Budget) draft() (d draft, err error) {
	stored, err := ledger.Decode(b.entry.seen)
	if errors.Is(err, ledger.ErrNewer) {
		return d, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = false
	local := time.Now()
	now, l := b.entry.clock.fromLocal(local), &stored.Ledger

	// The store may lack calls or a pause that we know of.
	own := b.ledger.View(b.clock.fromLocal(local), ledger.Claim{})
	missedCalls := (err != nil || b.syncFailed) && own.Expiry > 0
	pause := b.entry.clock.fromLocal(b.clock.toLocal(b.ledger.PausedUntil))
	if missedCalls || pause.After(now) && pause.After(l.PausedUntil) && l.LastStamp.Before(b.ledger.LastStamp) {
		l.Resync(now, own)
		d.changed = true
	}

	for _, a := range b.answers {
		l.Settle(now, a.ticket, a.Answer)
	}
	joined := false
	d.settled, d.claim = len(b.answers), b.claim
	if d.claim != nil {
		d.slots, joined = b.takeSlots(l, now, *d.claim)
	}
	d.ledger, d.changed = *l, d.changed || joined || d.settled+len(d.slots) > 0
	return d, nil
}

// takeSlots takes the slots that a claimant can use within slotLife. If it is denied
// any of them, it joins the line.
func (b *Budget) takeSlots(l *ledger.Ledger, now time.Time, c ledger.Claim) (slots []ledger.Ticket, joined bool) {
	c.Process = b.entry.process
	for ; c.Behind >= 0 && len(slots) < maxSlots && time.Duration(len(slots))*c.Interval < slotLife; c.Behind-- {
		ticket, ok := l.Take(now, c)
		if !ok {
			return slots, canWait(l.View(now, c), c) && l.Join(c)
		}
		slots = append(slots, ticket)
	}
	return slots, false
}

// doubt handles a swap that may or may not have been applied, by assuming whichever
// leaves less room. Its slots are given up, and its answers are settled again as untracked,
// so that none frees a slot twice.
func (b *Budget) doubt(d draft) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range d.settled {
		b.answers[i].ticket.Untracked = true
	}
}

// finish takes in the result of sync, and reports whether more work waits.
func (b *Budget) finish(d draft, err error) (more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.syncFailed != (err != nil) {
		b.syncFailed, b.news = err != nil, append(b.news, err)
	}
	if err == nil {
		b.adopt(now, d)
	} else {
		b.down, b.nextRead, b.claim = true, now.Add(probeInterval), nil
		d.settled = len(b.answers)
		b.ledger.GoAlone()
		for _, a := range b.answers {
			b.settle(a.ticket, a.Answer)
		}
	}
	for _, a := range b.answers[:d.settled] {
		close(a.stored)
	}
	b.answers = append([]answer(nil), b.answers[d.settled:]...)
	b.overdue, b.probeAwaited = time.Time{}, time.Time{}
	b.running = len(b.answers) > 0 || b.claim != nil
	return b.running
}

// adopt takes over a draft that the store now holds.
func (b *Budget) adopt(now time.Time, d draft) {
	b.ledger, b.clock, b.synced = d.ledger, b.entry.clock, now
	c := *cmp.Or(d.claim, new(ledger.Claim))
	c.Process = b.entry.process
	b.nextRead = now.Add(b.ledger.NextRead(b.clock.fromLocal(now), c))
	if d.claim != nil {
		b.claim = nil // a call that still waits will claim again
	}
	if len(d.slots) > 0 {
		b.slots, b.slotsExpire = d.slots, now.Add(slotLife)
		time.AfterFunc(slotLife, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.returnStaleSlots(time.Now())
		})
	}
}
