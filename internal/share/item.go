package share

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
)

// Request says how to get an item.
type Request struct {
	// Form is set for a lookup that may go in a batch. Kind is then the Hash of the request
	// without its Value, which all lookups in one batch have in common.
	Form  *operation.BatchForm
	Kind  Hash
	Value string
	// Run makes the job of a group whose first item this is, and calls [Group.Finish].
	Run func(context.Context, *Group)
	// Save, if set, is given the item's answer with no charge in it, whether or not anybody
	// still waits. It runs on a goroutine of its own, once for each SaveAs among the members.
	Save   func(Attempt)
	SaveAs Hash
}

// Item is one distinct request. Its members are the callers who wait for it.
type Item struct {
	table   *Table
	hash    Hash
	private bool
	users   int // callers between Open and Close

	request Request
	ctx     context.Context // of the member who brought request, for its values
	members []*member
	saves   map[Hash]func(Attempt)
	// While it has members and no answer, an item is in a group or in a pause.
	group *Group
	pause *pause
	absence

	// owed is the item's portion of the bills so far. It goes to the first member to take the
	// answer, or to the last one to leave without.
	owed envelope.Bill

	answered bool
	answer   Attempt
	freeBody func() []byte // the answer's, with no charge in it
	taken    bool          // by a member
	// saved is nil unless the answer is saved, and is closed when that is done.
	saved  chan struct{}
	saving bool
}

// member is one caller who waits for an item.
type member struct {
	account
	index int // in its item's members
	// done is closed when the member has an answer or was sent away. left tells which.
	done chan struct{}
	left bool
	owed envelope.Bill
}

// Close ends a caller's use of the item.
func (it *Item) Close() {
	it.table.mu.Lock()
	defer it.table.mu.Unlock()
	it.users--
	it.forgetIfOver()
}

// forgetIfOver makes the same request a new item from now on, if this one is answered or
// unwanted. It stays until its answer is stored, so that no caller misses both it and the cache.
func (it *Item) forgetIfOver() {
	over := it.answered || it.users == 0 && it.group == nil
	if over && !it.saving && it.table.items[it.hash] == it {
		delete(it.table.items, it.hash)
	}
}

// Await waits for the item's answer, and starts a job for it if there is none. The caller
// leaves early when ctx ends, when it cannot wait as long as it would have to, or when its
// pool stops and no attempt is in flight for it.
func (it *Item) Await(ctx context.Context, c Caller, r Request) Result {
	m := &member{account: newAccount(c), done: make(chan struct{})}
	it.join(ctx, m, r)
	select {
	case <-m.done:
	case <-ctx.Done():
	case <-c.Stop.Done():
		it.locked(func() { it.dismissIfStopped(m) })
		select {
		case <-m.done:
		case <-ctx.Done():
		}
	}
	it.leave(ctx, m)
	if m.left {
		m.result.Last.Body.Data = it.rebill(m.result.Last, m.owed)
		return m.result
	}
	return it.take(ctx, m)
}

func (it *Item) locked(f func()) {
	it.table.mu.Lock()
	defer it.table.mu.Unlock()
	f()
}

func (it *Item) join(ctx context.Context, m *member, r Request) {
	it.table.mu.Lock()
	defer it.table.mu.Unlock()
	if it.answered {
		m.result.Billable = it.answer.Billable
		close(m.done)
		return
	}
	if r.Save != nil {
		if it.saves == nil {
			it.saves = map[Hash]func(Attempt){}
		}
		it.saves[r.SaveAs] = r.Save
	}
	m.index = len(it.members)
	it.members = append(it.members, m)
	switch {
	case it.group != nil:
		it.group.join(it, m)
	case it.pause != nil:
		it.pause.limitFor(m)
	case r.Form != nil:
		it.request, it.ctx = r, ctx
		it.table.batcherFor(r).collect(it)
	default:
		it.request, it.ctx = r, ctx
		it.table.newGroup(nil, ordinary, it).start()
	}
}

// leave takes m out because ctx has ended, unless m has its result already.
func (it *Item) leave(ctx context.Context, m *member) {
	var cancelled *Group
	it.locked(func() {
		if m.left || it.answered {
			return
		}
		g := it.group
		it.dismiss(m, halt.ContextError(ctx))
		if m.inFlight && g.ctx.Err() != nil {
			cancelled = g
		}
	})
	switch {
	case cancelled != nil: // its attempt ends at once, and only then shows whether it was written
		<-cancelled.finished
		m.result.Billable = m.result.Billable || cancelled.billable
	case m.left && m.inFlight:
		m.result.Billable = true
	}
}

// take returns the result of a member whose item was answered.
func (it *Item) take(ctx context.Context, m *member) Result {
	r := m.result
	var saved <-chan struct{}
	it.locked(func() {
		r.Last, r.Merged, saved = it.answer, it.taken, it.saved
		it.taken = true
	})
	if r.Merged {
		r.Last.Body.Data = it.freeBody()
	} else {
		r.Last.Body.Data, r.Credits = it.rebill(it.answer, it.owed), it.owed.Credits
	}
	if saved != nil { // a slow store must not cost the caller its answer
		halt.Await(ctx, saved, halt.TimeLeft(m.Deadline)/2)
	}
	return r
}

// rebill returns a's body, made to show the charges of b.
func (it *Item) rebill(a Attempt, b envelope.Bill) []byte {
	if it.private || a.Bill.Credits == b.Credits && a.Bill.Records == b.Records {
		return a.Body.Data
	}
	return envelope.Rebill(a.Body.Data, b.Credits, b.Records)
}

func (it *Item) wanted() bool { return len(it.members) > 0 }

// dismiss sends a member away. With no cause, its last failure is its answer.
func (it *Item) dismiss(m *member, cause error) {
	last := len(it.members) - 1
	it.members[m.index], it.members[last].index = it.members[last], m.index
	it.members = slices.Delete(it.members, last, last+1)
	if !it.wanted() {
		m.owed, m.result.Credits = it.owed, it.owed.Credits
		it.owed = envelope.Bill{}
	}
	if m.inFlight { // its last failure has been retried
		m.result.Last = Attempt{}
	}
	m.close(time.Now(), cause)
	m.left = true
	close(m.done)
	if it.group != nil {
		it.group.leave(it, m)
	}
}

// dismissIfStopped sends m away if its pool has stopped. While an attempt is in flight for
// it, it stays, as that answer is paid for.
func (it *Item) dismissIfStopped(m *member) {
	if err := m.Stop.Err(); err != nil && !m.left && !it.answered && !m.inFlight {
		it.dismiss(m, err)
	}
}

// dismissStopped is dismissIfStopped for every member.
func (it *Item) dismissStopped() {
	for _, m := range slices.Backward(it.members) { // dismissing one moves only the last
		it.dismissIfStopped(m)
	}
}

// deliver gives the item its answer.
func (it *Item) deliver(a Attempt) {
	it.answered, it.answer = true, a
	it.freeBody = sync.OnceValue(func() []byte { return it.rebill(a, envelope.Bill{}) })
	if it.saves != nil && a.Err == nil {
		it.saved, it.saving = make(chan struct{}), true
		it.table.saving++
		go it.save()
	}
	for _, m := range it.members {
		m.close(time.Now(), nil)
		close(m.done)
	}
	it.members = nil
	it.forgetIfOver()
}

func (it *Item) save() {
	defer it.locked(func() {
		it.saving = false
		it.forgetIfOver()
		it.table.saving--
		it.table.signalIfIdle()
		close(it.saved)
	})
	free := it.answer
	free.Body.Data = it.freeBody()
	for _, save := range it.saves {
		guard(func() { save(free) }, logPanic)
	}
}
