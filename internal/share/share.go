// Package share lets callers who wait at the same time share calls.
//
// An [Item] is one distinct request, and its members are the callers who want it.
// A [Flight] is one call that is made for items: for a single one, or for a batch of
// lookups of one kind. It runs on a goroutine and under a context of its own, so no
// member's leaving affects the others, and it ends when its last member has left.
package share

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
)

// Key is the hash of all that makes a request what it is.
type Key [32]byte

// Request is what a caller wants.
type Request struct {
	Key Key
	// Form is set for a lookup that may go in a batch. Kind is then the Key of the
	// request without its Value, which lookups in one batch have in common.
	Form  *operation.BatchForm
	Kind  Key
	Value string
	// Send makes the call for a flight that this request is the first of. It calls
	// [Flight.Board] before each attempt, and [Flight.Land] before a retry.
	Send func(*Flight) Answer
}

// Answer is how a call ended: with Err, or with a response that is held in memory.
type Answer struct {
	Err    error
	Status int
	Header http.Header
	Body   []byte
	// BodyErr is why Body is not whole.
	BodyErr error
	// Billable is true if the API may have charged for the call.
	Billable bool
	// Capped is true if the call cost all that it was allowed to, and so may be cut short.
	Capped bool
	// Inferred marks an answer that the server did not give, but that its batches imply.
	Inferred bool
}

// Result is what one member gets. Its Header and Body must not be changed.
type Result struct {
	Answer
	// Last is the failure that was to be retried, for a member who left before that.
	Last *Answer
	// Sends counts the calls that asked for the item, and SentAt is when the last one went.
	Sends  int
	SentAt time.Time
	// Flown is how long those before the last were in flight.
	Flown time.Duration
	// Batched is true if one of those was a batch, and Merged if the item's bill went
	// to another member.
	Batched, Merged bool
	// Credits is the member's share of the bill.
	Credits float64
}

// Table holds the items that are wanted now. The zero value is ready to use.
type Table struct {
	mu    sync.Mutex // guards all items, flights and kinds too
	items map[Key]*Item
	kinds map[Key]*kind
}

// Item is one distinct request.
type Item struct {
	Request
	table   *Table
	holders int
	members []*member
	ctx     context.Context // of the first member, for its values

	// While it has members and no answer, an item has a flight or is parked.
	flight   *Flight
	parked   bool
	cameBack time.Time // when its last attempt ended
	// absent counts the batches that left the record out. It is doubtful if one of them
	// was odd in other ways.
	absent    int
	doubtful  bool
	lastBatch inference

	result   Result // so far
	records  int    // charged for, like result.Credits
	stated   envelope.Billing
	answered bool
	paid     bool // a member has taken the bill
	free     func() []byte
	once     chan struct{}
}

// member is one caller who waits for an item.
type member struct {
	gate.Caller
	stop  *halt.Signal
	index int           // in its item's members
	done  chan struct{} // closed when it has an answer or was dismissed
	// err is why it was dismissed, and billable whether a call may have been billed by then.
	err      error
	billable bool
}

// dueBefore reports whether m is ever due, and before other, which may be nil.
func (m *member) dueBefore(other *member) bool {
	return !m.Due().IsZero() && (other == nil || m.Due().Before(other.Due()))
}

// Open returns the item for a request, which the caller must close.
func (t *Table) Open(r Request) *Item {
	t.mu.Lock()
	defer t.mu.Unlock()
	it := t.items[r.Key]
	if it == nil {
		if t.items == nil {
			t.items = map[Key]*Item{}
		}
		it = &Item{Request: r, table: t}
		t.items[r.Key] = it
	}
	it.holders++
	return it
}

// Close ends a caller's use of the item. Once a caller that was answered has done so,
// the same request is a new item.
func (it *Item) Close() {
	t := it.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if it.holders--; (it.holders == 0 || it.paid) && t.items[it.Key] == it {
		delete(t.items, it.Key)
	}
}

// Once starts f on a goroutine, for the first holder that asks. All who ask get a channel
// that is closed when f has returned.
func (it *Item) Once(f func()) <-chan struct{} {
	it.table.mu.Lock()
	defer it.table.mu.Unlock()
	if it.once == nil {
		it.once = make(chan struct{})
		go func() {
			defer close(it.once)
			f()
		}()
	}
	return it.once
}

// Await waits for the item's answer. The caller leaves early when ctx ends, when its
// deadline is too near, or when its pool stops and no call is out for it.
func (it *Item) Await(ctx context.Context, stop *halt.Signal, caller gate.Caller) Result {
	m := &member{Caller: caller, stop: stop, done: make(chan struct{})}
	it.join(ctx, m)
	for stopped := stop.Done(); ; stopped = nil {
		select {
		case <-m.done:
		case <-ctx.Done():
		case <-stopped:
		}
		if r, over := it.resultFor(ctx, m); over {
			return r
		}
	}
}

func (it *Item) join(ctx context.Context, m *member) {
	it.table.mu.Lock()
	defer it.table.mu.Unlock()
	if it.answered {
		close(m.done)
		return
	}
	m.index, it.members = len(it.members), append(it.members, m)
	switch {
	case it.flight != nil:
		it.flight.welcome(m)
	case !it.parked:
		it.ctx = ctx
		it.table.schedule(it)
	}
}

// resultFor returns m's result, unless it is to go on waiting.
func (it *Item) resultFor(ctx context.Context, m *member) (r Result, over bool) {
	it.table.mu.Lock()
	inAir := it.flight != nil && it.flight.inAir
	r, answered, records := it.result, it.answered && m.err == nil, 0
	switch {
	case answered:
		r.Merged, it.paid = it.paid, true
	case m.err == nil && ctx.Err() == nil && inAir:
		it.table.mu.Unlock()
		return r, false
	default:
		r = Result{Answer: Answer{Err: m.err, Billable: m.billable}, Last: r.Last, Sends: r.Sends, SentAt: r.SentAt, Flown: r.Flown, Batched: r.Batched}
		if m.err == nil {
			r.Err, r.Billable = m.stop.Interrupted(ctx), it.result.Billable || inAir
			it.remove(m)
		}
		if len(it.members) == 0 && !it.answered { // nobody else is left to take the bill
			r.Credits, records, it.result.Credits, it.records = it.result.Credits, it.records, 0, 0
		}
	}
	it.table.mu.Unlock()

	switch {
	case r.Last != nil && envelope.FindReceipt(r.Last.Body).Billing.CreditsCharged != r.Credits:
		last := *r.Last
		last.Body, r.Last = envelope.Rebill(last.Body, r.Credits, records), &last
	case r.Merged:
		r.Body, r.Credits = it.free(), 0
	case !answered || r.Err != nil:
	case r.Credits != it.stated.CreditsCharged || it.records != it.stated.RecordsCharged:
		r.Body = envelope.Rebill(r.Body, r.Credits, it.records)
	}
	return r, true
}

// dismiss sends a member away with err.
func (it *Item) dismiss(m *member, err error) {
	m.err, m.billable = err, it.result.Billable
	it.remove(m)
	close(m.done)
}

// remove takes a member out, and the item out of its flight if nobody else wants it.
func (it *Item) remove(m *member) {
	last := len(it.members) - 1
	it.members[m.index], it.members[last].index = it.members[last], m.index
	it.members = slices.Delete(it.members, last, last+1)
	if it.flight != nil {
		it.flight.farewell(it, m)
	}
}

// charge adds a share of a bill to the item's.
func (it *Item) charge(b envelope.Billing) {
	it.result.Credits += b.CreditsCharged
	it.records += b.RecordsCharged
}

// answer ends the item. Stated is the billing that a's body shows.
func (it *Item) answer(a Answer, stated envelope.Billing) {
	a.Billable = it.result.Billable
	it.result.Answer, it.stated, it.answered = a, stated, true
	it.free = sync.OnceValue(func() []byte {
		if stated.CreditsCharged == 0 && stated.RecordsCharged == 0 {
			return a.Body
		}
		return envelope.Rebill(a.Body, 0, 0)
	})
	for _, m := range it.members {
		close(m.done)
	}
	it.members = nil
}

// FreeBody returns the body of an item that was answered, with no charge in it.
func (it *Item) FreeBody() []byte { return it.free() }
