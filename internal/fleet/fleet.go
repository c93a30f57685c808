// Package fleet is a budget that several processes keep together in a store.
//
// Its methods never wait for the store. They leave work for one goroutine, which
// runs while there is any. In a single swap, that goroutine settles all the answers
// that have come and takes all the slots that the process will use within a second.
//
// While the store is down, the process paces alone on its last copy of the ledger.
package fleet

import (
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// slotLife is how long a slot that was taken ahead of time may be used.
	slotLife = time.Second
	// probeInterval is the time between two looks at a store that is down.
	probeInterval = 2 * time.Second
	// probeWait is how long a call waits for such a look, after an idle spell.
	probeWait = 50 * time.Millisecond
	// minOverdue is the least time after which a swap may be taken to be hung.
	minOverdue = 150 * time.Millisecond
)

// Budget is a gate.Budget in a store.
type Budget struct {
	entry   entry // only the goroutine uses it, except that anyone may read entry.process
	changed func()

	mu     sync.Mutex
	ledger ledger.Ledger // as last stored, or our own while the store is down
	clock  clock
	synced time.Time // when the store last gave us the ledger
	// slots were taken ahead of time, and can be used until slotsExpire.
	slots       []ledger.Ticket
	slotsExpire time.Time

	// The work that awaits the goroutine:
	answers []answer
	claim   *ledger.Claim
	running bool
	// overdue is when the swap under way will have taken far longer than the last one.
	overdue time.Time

	// A sync that fails sets both of these. down means that the process paces alone, and ends
	// as soon as the store answers. syncFailed ends only when a whole sync succeeds.
	down, syncFailed bool
	// nextRead is when to read the store again, or to probe it if it is down.
	nextRead time.Time
	// probeAwaited is until when calls wait for the probe that is under way.
	probeAwaited time.Time
	news         []error
}

// answer is the end of a call, on its way to the store.
type answer struct {
	ticket ledger.Ticket
	ledger.Answer
	stored chan struct{}
}

// New returns the budget that is kept under name. It calls changed, with no lock
// held, after each swap.
func New(swap Swap, name string, changed func()) *Budget {
	return &Budget{entry: newEntry(swap, name), changed: changed}
}

// Take implements gate.Budget. If it has no slot in hand, it has one fetched.
func (b *Budget) Take(c ledger.Claim) (ledger.Ticket, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.returnStaleSlots(now)
	if len(b.slots) > 0 {
		ticket := b.slots[0]
		b.slots = b.slots[1:]
		return ticket, true
	}
	if b.down {
		b.probeIfDue(now)
	}
	if at, ok := b.aloneAt(now, c); ok && !now.Before(at) {
		ticket, ok := b.ledger.Take(b.clock.fromLocal(now), c)
		ticket.Untracked = !b.down
		return ticket, ok
	}
	if !b.down && b.untilRead(now, c) == 0 {
		b.claim = &c
		b.start()
	}
	return ledger.Ticket{}, false
}

// Settle implements gate.Budget.
func (b *Budget) Settle(t ledger.Ticket, a ledger.Answer) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.Outcome == ledger.Refused || a.HasQuota() && a.Quota.Remaining == 0 {
		b.slotsExpire = time.Time{}
	}
	return b.settle(t, a)
}

func (b *Budget) settle(t ledger.Ticket, a ledger.Answer) <-chan struct{} {
	if b.down {
		b.ledger.Settle(b.clock.fromLocal(time.Now()), t, a)
		return nil
	}
	stored := make(chan struct{})
	b.answers = append(b.answers, answer{t, a, stored})
	b.start()
	return stored
}

// View implements gate.Budget.
func (b *Budget) View(c ledger.Claim) ledger.View {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	v := b.ledger.View(b.clock.fromLocal(now), c)
	v.Age = min(v.Age, now.Sub(b.synced))
	if len(b.slots) > 0 && now.Before(b.slotsExpire) {
		return v.Holding(len(b.slots))
	}
	at, alone := b.aloneAt(now, c)
	switch {
	case alone && now.Before(at):
		v.Recheck, v.Fetching = at.Sub(now), !v.Closed
	case b.down && !b.running:
		v.Recheck = min(v.Recheck, max(b.nextRead.Sub(now), 0))
	case alone:
	case b.claim != nil:
		v.Recheck, v.Fetching = swapTimeout, v.Recheck == 0
	default:
		v.Recheck = b.untilRead(now, c)
	}
	return v
}

// News returns what has become of the store since the last call: the error of each
// time that it went down, and nil for each time that it came back.
func (b *Budget) News() []error {
	b.mu.Lock()
	defer b.mu.Unlock()
	news := b.news
	b.news = nil
	return news
}

// aloneAt reports whether, and from when, a claim is served from our own copy of the ledger.
//
// While the store is down, every claim is. Otherwise only an urgent one is, once it has spent
// half its time and the swap under way is overdue. The store must have answered before, or
// we could not tell a hung store from a distant one.
func (b *Budget) aloneAt(now time.Time, c ledger.Claim) (time.Time, bool) {
	if b.down {
		return b.probeAwaited, true
	}
	at := now.Add((c.Patience - c.Waited) / 2)
	if at.Before(b.overdue) {
		at = b.overdue
	}
	return at, c.Urgent && b.claim != nil && !b.overdue.IsZero() && b.clock.known()
}

// untilRead is how long to wait before taking this claim to the store.
func (b *Budget) untilRead(now time.Time, c ledger.Claim) time.Duration {
	c.Process = b.entry.process
	shared := b.clock.fromLocal(now)
	if v := b.ledger.View(shared, c); v.Recheck == 0 && c.Urgent || b.ledger.CanJoin(c.Process) && canWait(v, c) {
		return 0
	}
	return max(b.nextRead.Sub(now), 0)
}

// canWait reports whether a call may outlast the hold, so that it has use for a
// place in line.
func canWait(v ledger.View, c ledger.Claim) bool {
	return c.Patience == 0 || c.Patience > v.Earliest(0)
}

// returnStaleSlots gives back the slots that were not used in time, or that were taken
// before a pause or a new round.
func (b *Budget) returnStaleSlots(now time.Time) {
	if len(b.slots) == 0 || now.Before(b.slotsExpire) && b.ledger.Honours(b.clock.fromLocal(now), b.slots[0]) {
		return
	}
	for _, ticket := range b.slots {
		b.settle(ticket, ledger.Answer{Outcome: ledger.Unsent})
	}
	b.slots = nil
}

// probeIfDue has the goroutine look at a store that is down. Calls do not wait for
// that, unless they come after an idle spell, when the outage may be long over.
func (b *Budget) probeIfDue(now time.Time) {
	if b.running || now.Before(b.nextRead) {
		return
	}
	if now.Sub(b.nextRead) > probeInterval {
		b.probeAwaited = now.Add(probeWait)
	}
	b.start()
}
