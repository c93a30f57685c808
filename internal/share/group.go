package share

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/wire"
)

// Group is the [Party] of a job that runs on a goroutine of its own: the members of one
// item, or of all the items in a batch.
type Group struct {
	table   *Table
	batcher *batcher // nil unless its items are lookups
	purpose purpose
	search  *search // that it is a part of, if any
	items   []*Item
	members int

	// firstDue is the member who is due first, if any is. It is out of date while stale is true.
	firstDue *member
	stale    bool
	changed  chan struct{}

	// ctx is the job's, and is nil until that has started.
	ctx    context.Context
	cancel context.CancelFunc
	// exchange is the attempt that is in flight, if one is. Else retry may describe the next.
	exchange *wire.Exchange
	retry    Retry
	// values are those that the last attempt looked up, and allowed how many it could have.
	values  []string
	allowed int

	// finished is closed when the job has ended. billable is then that of its last attempt.
	finished chan struct{}
	billable bool
}

// purpose is why a group of lookups was made.
type purpose int

const (
	ordinary purpose = iota
	half             // to try one half of a batch that failed
	check            // to see whether a record that batches left out exists
)

// newGroup returns a group whose job has not started.
func (t *Table) newGroup(b *batcher, p purpose, items ...*Item) *Group {
	g := &Group{table: t, batcher: b, purpose: p, changed: make(chan struct{}, 1), finished: make(chan struct{})}
	for _, it := range items {
		g.add(it)
	}
	return g
}

func (g *Group) add(it *Item) {
	it.group = g
	g.items = append(g.items, it)
	for _, m := range it.members {
		g.count(m)
	}
}

func (g *Group) count(m *member) {
	g.members++
	if m.dueBefore(g.firstDue) {
		g.firstDue = m
		select {
		case g.changed <- struct{}{}:
		default:
		}
	}
}

// dueBefore reports whether m is ever due, and before other, which may be nil.
func (m *member) dueBefore(other *member) bool {
	return !m.Due().IsZero() && (other == nil || m.Due().Before(other.Due()))
}

// join takes in a new member of one of the group's items.
func (g *Group) join(it *Item, m *member) {
	g.count(m)
	switch {
	case g.exchange != nil:
		g.noteSend(m, time.Now())
		g.table.unabandon(g)
	case g.retry.Backoff && m.TooLate(g.retry.At, g.retry.Needs):
		// The job does not go to the gate, which would tell m so, until its backoff is over.
		it.dismiss(m, &gate.LateError{RetryAt: g.retry.At})
	case g.batcher != nil:
		g.batcher.review()
	}
}

// leave notes that m has left one of the group's items. What nobody wants is not bought.
func (g *Group) leave(it *Item, m *member) {
	g.members--
	g.stale = g.stale || g.firstDue == m
	if !it.wanted() && g.exchange == nil {
		g.dropUnwanted()
	}
	if g.members == 0 && !g.table.abandon(g) {
		g.disband()
	}
}

func (g *Group) dropUnwanted() {
	g.items = slices.DeleteFunc(g.items, func(it *Item) bool {
		if !it.wanted() {
			it.group = nil
			it.forgetIfOver()
		}
		return !it.wanted()
	})
}

// disband ends a group that has no members, and cancels its job.
func (g *Group) disband() {
	g.dropUnwanted()
	if g.batcher != nil {
		g.batcher.stopCollecting(g)
	}
	if g.ctx != nil {
		g.cancel()
	}
}

// start starts the group's job.
func (g *Group) start() {
	run := g.items[0].request.Run
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(g.items[0].ctx))
	if g.batcher != nil {
		g.batcher.noteStart(g)
	}
	notBefore := g.retry.At
	go guard(func() {
		_ = halt.Sleep(g.ctx, time.Until(notBefore)) // the job reports an error
		run(g.ctx, g)
	}, g.end)
}

// guard calls f, and then done with an error if f has not returned. f runs users' hooks and
// transports on a goroutine of ours, where they could not recover a panic.
func guard(f func(), done func(error)) {
	err := errors.New("unifapi: the base transport or a hook ended the call's goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("unifapi: panic on the call's goroutine: %v\n\n%s", p, debug.Stack())
		}
		done(err)
	}()
	f()
	err = nil
}

// logPanic logs an error from guard that no caller is left to get, as net/http does a handler's.
func logPanic(err error) {
	if err != nil {
		log.Print(err)
	}
}

// end notes that the job's goroutine has ended. If that was with a panic, the members get it.
func (g *Group) end(panicked error) {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if g.members == 0 {
		logPanic(panicked)
	}
	if g.exchange != nil {
		g.noteReturn(true)
	}
	g.dismissAll(panicked)
	if b := g.batcher; b != nil {
		b.noteEnd(g)
	}
	g.table.unabandon(g)
	close(g.finished)
}

// each calls f for every member. f may dismiss that member.
func (g *Group) each(f func(*Item, *member)) {
	for _, it := range slices.Clone(g.items) {
		for _, m := range slices.Backward(it.members) { // dismissing one moves only the last
			f(it, m)
		}
	}
}

func (g *Group) dismissAll(cause error) {
	g.each(func(it *Item, m *member) { it.dismiss(m, cause) })
	g.dropUnwanted()
}

func (g *Group) noteSend(m *member, now time.Time) {
	m.noteSend(now)
	m.result.Batched = m.result.Batched || len(g.values) > 1
}

// noteReturn notes that the attempt in flight has ended.
func (g *Group) noteReturn(billable bool) {
	now := time.Now()
	g.exchange, g.billable, g.stale = nil, billable, true
	g.each(func(_ *Item, m *member) { m.noteReturn(now, billable) })
}

// Sending implements [Party].
func (g *Group) Sending(x *wire.Exchange, most int) (values []string, err error) {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	g.each((*Item).dismissIfStopped)
	if g.members == 0 {
		return nil, context.Canceled
	}
	if g.batcher != nil {
		g.batcher.trim(g, most)
		for _, it := range g.items {
			values = append(values, it.request.Value)
		}
	}
	now := time.Now()
	g.exchange, g.values = x, values
	g.each(func(_ *Item, m *member) { g.noteSend(m, now) })
	return values, nil
}

// Retrying implements [Party].
func (g *Group) Retrying(failed Attempt, r Retry) bool {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if g.search != nil && failed.Divisible && len(g.values) > 1 { // the search goes on with smaller parts
		return false
	}
	g.noteReturn(failed.Billable)
	g.dropUnwanted()
	divide(failed.Bill, g.items)
	return g.awaitRetry(failed, r)
}

// awaitRetry gives a failed attempt to the members who cannot wait for the next, and reports
// whether any are left.
func (g *Group) awaitRetry(failed Attempt, r Retry) bool {
	g.retry = r
	now := time.Now()
	g.each(func(it *Item, m *member) {
		if m.noteRetry(now, failed, r) {
			it.dismissIfStopped(m)
		} else {
			it.dismiss(m, nil)
		}
	})
	return g.members > 0
}

// Finish hands the job's last attempt to the members, or sends them away for a cause. It
// reports true if the job was abandoned, so that no caller learns of that attempt.
func (g *Group) Finish(last Attempt, cause error) (abandoned bool) {
	var batch batchReply
	if len(g.values) > 1 && last.Response != nil {
		batch = readBatch(g.batcher.form, g.values, last) // outside the lock, as it takes the longest
	}

	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	inFlight := g.exchange != nil // false if Retrying has already given last to the members
	if inFlight && g.members == 0 && last.Response != nil {
		wire.Close(last.Response.Body)
	}
	g.noteReturn(last.Billable)
	if cause != nil || !inFlight {
		g.dismissAll(cause)
		return g.table.abandoned[g]
	}

	items := g.items
	// A member whose lookup goes in another batch has used up time, which the gate must allow for.
	g.each(func(_ *Item, m *member) { m.result.Last, m.BackedOff = Attempt{}, true })
	g.items, g.members = nil, 0
	for _, it := range items {
		it.group = nil
	}
	if g.batcher != nil {
		g.batcher.distribute(g, items, last, batch)
	} else {
		deliverAll(items, last)
	}
	for _, it := range items {
		it.forgetIfOver()
	}
	return g.table.abandoned[g]
}

// deliverAll gives every item the same answer, and a portion of its bill.
func deliverAll(items []*Item, a Attempt) {
	divide(a.Bill, items)
	for _, it := range items {
		it.deliver(a)
	}
}

// divide divides a bill evenly, in whole credits as far as it can. An item that nobody
// waits for gets no portion, so that those that are seen add up.
func divide(bill envelope.Bill, items []*Item) {
	items = slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return !it.wanted() })
	for i, it := range items {
		left := len(items) - i
		credits, records := bill.Credits, bill.Records/left
		if left > 1 {
			credits = math.Floor(credits / float64(left))
		}
		it.owed.Credits += credits
		it.owed.Records += records
		bill.Credits -= credits
		bill.Records -= records
	}
}

// Dismiss implements [gate.Party].
func (g *Group) Dismiss(why func(gate.Caller) error) (err error) {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	g.each(func(it *Item, m *member) {
		if cause := why(m.Caller.Caller); cause != nil {
			it.dismiss(m, cause)
			err = cause
		}
	})
	if g.members > 0 {
		return nil
	}
	return err
}

// FirstDue implements [gate.Party].
func (g *Group) FirstDue() gate.Caller {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	return g.findFirstDue()
}

func (g *Group) findFirstDue() gate.Caller {
	if g.stale {
		g.firstDue, g.stale = nil, false
		g.each(func(_ *Item, m *member) {
			if m.dueBefore(g.firstDue) {
				g.firstDue = m
			}
		})
	}
	if g.firstDue == nil {
		return gate.Caller{Since: time.Now()}
	}
	return g.firstDue.Caller.Caller
}

// Size implements [Party].
func (g *Group) Size() int {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	return len(g.items)
}

// Changed implements [gate.Party].
func (g *Group) Changed() <-chan struct{} { return g.changed }

// FirstDeadline implements [Party].
func (g *Group) FirstDeadline() (first time.Time) {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	g.each(func(_ *Item, m *member) {
		if !m.Deadline.IsZero() && (first.IsZero() || m.Deadline.Before(first)) {
			first = m.Deadline
		}
	})
	return first
}
