package share

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
)

// Flight is one call, through all of its attempts, for one or more items. It is that
// call's context, and its [gate.Party].
type Flight struct {
	context.Context // set at the launch
	cancel          context.CancelFunc

	table   *Table
	kind    *kind // nil for a request that is no lookup
	items   []*Item
	members int
	// pressed is the member who is due first, if stale is false.
	pressed *member
	stale   bool
	changed chan struct{}

	// inAir is true from when an attempt is sent until it is known to be retried.
	inAir bool
	role  role
	// sent is how many items the last attempt asked for, and allowed how many it could have.
	sent, allowed int
}

// role is why a flight of lookups was made.
type role int

const (
	ordinary role = iota
	half          // of a batch that was rejected
	check         // of a record that batches left out
)

// newFlight returns a flight for items, which has not been launched.
func (t *Table) newFlight(k *kind, r role, items ...*Item) *Flight {
	f := &Flight{table: t, kind: k, role: r, changed: make(chan struct{}, 1)}
	for _, it := range items {
		f.add(it)
	}
	return f
}

func (f *Flight) add(it *Item) {
	it.flight, f.items = f, append(f.items, it)
	for _, m := range it.members {
		f.welcome(m)
	}
}

func (f *Flight) welcome(m *member) {
	f.members++
	if m.dueBefore(f.pressed) {
		f.pressed = m
		select {
		case f.changed <- struct{}{}:
		default:
		}
		if f.kind != nil && f.kind.open == f {
			f.kind.review()
		}
	}
}

// farewell notes that m has left it. What nobody wants is not bought.
func (f *Flight) farewell(it *Item, m *member) {
	f.members--
	f.stale = f.stale || f.pressed == m
	if len(it.members) == 0 && !f.inAir {
		it.flight, f.items = nil, slices.DeleteFunc(f.items, func(other *Item) bool { return other == it })
	}
	if f.members > 0 {
		return
	}
	f.release()
	if f.kind != nil {
		f.kind.close(f)
	}
	if f.cancel != nil {
		f.cancel()
	}
}

// release takes all items off the flight, and returns them.
func (f *Flight) release() []*Item {
	items := f.items
	for _, it := range items {
		it.flight = nil
		it.result.Billable = it.result.Billable || f.inAir
	}
	f.items, f.members = nil, 0
	return items
}

// launch has the flight join the queue.
func (f *Flight) launch() {
	first := f.items[0]
	f.Context, f.cancel = context.WithCancel(context.WithoutCancel(first.ctx))
	if f.kind != nil {
		f.kind.underWay++
	}
	go func() {
		answer := Answer{Err: errors.New("unifapi: the base transport or a hook ended the goroutine of a shared call"), Billable: true}
		defer func() {
			if p := recover(); p != nil {
				answer.Err = fmt.Errorf("unifapi: panic in a shared call: %v\n\n%s", p, debug.Stack())
			}
			f.finish(answer)
		}()
		answer = first.Send(f)
	}()
}

// Board returns the values to look up in the attempt that is about to be sent: at
// most limit of them, or a single "" for a request that is no lookup. It returns
// none if every member has left.
func (f *Flight) Board(limit int) (values []string) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.dismissStopped()
	if f.kind != nil && len(f.items) > 0 {
		f.kind.trim(f, limit)
	}
	f.inAir, f.sent = true, len(f.items)
	for _, it := range f.items {
		values = append(values, it.Value)
		if it.cameBack.After(it.result.SentAt) {
			it.result.Flown += it.cameBack.Sub(it.result.SentAt)
		}
		it.result.Sends, it.result.SentAt = it.result.Sends+1, time.Now()
		it.result.Batched = it.result.Batched || len(f.items) > 1
	}
	return values
}

// Land notes that an attempt ended in a failure, and will be retried.
func (f *Flight) Land(failure Answer) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.inAir = false
	f.items = slices.DeleteFunc(f.items, func(it *Item) bool {
		it.cameBack = time.Now()
		for _, m := range it.members {
			m.BackedOff = true
		}
		it.result.Last, it.result.Billable = &failure, it.result.Billable || failure.Billable
		if len(it.members) == 0 {
			it.flight = nil
		}
		return it.flight == nil
	})
	split(envelope.FindReceipt(failure.Body).Billing, f.items)
	f.dismissStopped()
}

func (f *Flight) dismissStopped() {
	for _, it := range slices.Clone(f.items) {
		it.dismissWhere(stopped)
	}
}

func stopped(m *member) error { return m.stop.Err() }

// dismissWhere sends away each member for whom why returns an error.
func (it *Item) dismissWhere(why func(*member) error) {
	for _, m := range slices.Backward(it.members) { // removing one moves only the last
		if err := why(m); err != nil {
			it.dismiss(m, err)
		}
	}
}

// Dismiss implements [gate.Party].
func (f *Flight) Dismiss(why func(gate.Caller) error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	for _, it := range slices.Clone(f.items) {
		it.dismissWhere(func(m *member) error {
			if m.Due().IsZero() {
				return nil
			}
			return why(m.Caller)
		})
	}
}

// MostPressed implements [gate.Party].
func (f *Flight) MostPressed() gate.Caller {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	return f.mostPressed()
}

func (f *Flight) mostPressed() gate.Caller {
	if f.stale {
		f.pressed, f.stale = nil, false
		for m := range f.allMembers {
			if m.dueBefore(f.pressed) {
				f.pressed = m
			}
		}
	}
	if f.pressed == nil {
		return gate.Caller{Since: time.Now()}
	}
	return f.pressed.Caller
}

// Changed implements [gate.Party].
func (f *Flight) Changed() <-chan struct{} { return f.changed }

// Deadline is the latest member's, or none if one of them has none.
func (f *Flight) Deadline() (latest time.Time, ok bool) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	for m := range f.allMembers {
		if m.Deadline.IsZero() {
			return time.Time{}, false
		}
		if m.Deadline.After(latest) {
			latest = m.Deadline
		}
	}
	return latest, !latest.IsZero()
}

func (f *Flight) allMembers(yield func(*member) bool) {
	for _, it := range f.items {
		for _, m := range it.members {
			if !yield(m) {
				return
			}
		}
	}
}

// finish hands the call's answer to its items.
func (f *Flight) finish(a Answer) {
	defer f.cancel()
	var batch batchAnswer
	receipt := envelope.FindReceipt(a.Body)
	if f.sent > 1 {
		batch = readBatch(f.kind.form, a) // outside the lock, as it takes the longest
	}

	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	landed := !f.inAir
	f.inAir = false
	items := f.release()
	for _, it := range items {
		it.result.Last, it.result.Billable = nil, it.result.Billable || a.Billable
		it.cameBack = time.Now()
		for _, m := range it.members {
			// It has been sent, and stays for any further call that there is time for.
			m.MaxWait, m.BackedOff = 0, true
		}
	}
	if f.kind != nil {
		f.kind.close(f)
		defer f.kind.finished(f)
	}
	switch {
	case landed: // nothing was sent since Land, which has shared out any bill in a
		for _, it := range items {
			it.answer(a, receipt.Billing)
		}
	case f.sent > 1 && len(items) > 0 && a.Err == nil:
		f.kind.deal(f, items, a, receipt, batch)
	case f.sent == 1 && len(items) == 1 && f.kind != nil:
		f.kind.learnFromSingle(f, items[0], a)
		fallthrough
	default:
		answerAll(items, a, receipt.Billing)
	}
}

// answerAll gives every item the same answer, and a share of its bill.
func answerAll(items []*Item, a Answer, bill envelope.Billing) {
	split(bill, items)
	for _, it := range items {
		it.answer(a, bill)
	}
}

// split shares a bill out evenly, in whole credits as far as it can. An item that
// nobody waits for gets no share, so that those that are seen add up.
func split(bill envelope.Billing, items []*Item) {
	items = slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return len(it.members) == 0 })
	for i, it := range items {
		left := len(items) - i
		share := envelope.Billing{CreditsCharged: bill.CreditsCharged, RecordsCharged: bill.RecordsCharged / left}
		if left > 1 {
			share.CreditsCharged = math.Floor(bill.CreditsCharged / float64(left))
		}
		it.charge(share)
		bill.CreditsCharged -= share.CreditsCharged
		bill.RecordsCharged -= share.RecordsCharged
	}
}
