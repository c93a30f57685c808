package gate

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// Place is a call's rank in the queue: the lower, the sooner. Zero is no place.
type Place uint64

// Lane is the calls to one gate whose clients have the same settings and base transport.
// Lanes share one first-in, first-out order. But while a lane is held back by its own
// spacing or outage, calls in other lanes pass it.
type Lane struct {
	Spacer Spacer
	// Interval is the least gap that Spacer ever asks for.
	Interval time.Duration
	// Slow is true if Spacer can ask for gaps that other lanes should not wait out.
	Slow bool
	// MaxHold is the longest hold that these clients accept.
	MaxHold time.Duration

	waiters    list.List // of *waiter, by place
	health     health
	noPermit   bool      // its front waits for its permit
	noPermitAt time.Time // the last time that one of its calls did
	lastSent   time.Time
	heldUntil  time.Time // by Spacer or an outage
}

// Spacer spreads a lane's calls out. Delay and Spend are called under the gate's lock.
type Spacer interface {
	// Gap is the time to leave before the next call.
	Gap(v ledger.View, urgent bool) time.Duration
	// Delay is how much of gap is still to pass.
	Delay(now time.Time, gap time.Duration) time.Duration
	// Spend notes that a call is sent.
	Spend(now time.Time)
}

// waiter is one call in the queue. It makes its own channel, so a gate that has no
// waiters holds nothing tied to a testing/synctest bubble.
type waiter struct {
	Request
	Caller  // the first of its party that is due
	arrived time.Time
	element *list.Element
	rank    int  // see queue.ahead
	taking  bool // it is about to take a slot that the budget shows free
	wake    chan struct{}
	err     error // why the queue threw it out
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (l *Lane) front() *waiter { return l.waiters.Front().Value.(*waiter) }

// queue is all of a gate's waiters. The gate's lock guards it.
type queue struct {
	lanes     []*Lane // those with waiters
	length    int
	lastPlace Place
	departed  int // how many waiters have left
	taking    int // how many are taking a slot
}

// class says which calls count as being ahead of each other: those whose lanes have the
// same class. A lane that is slow or in an outage is a class by itself, and lets others
// pass while it is held. All other lanes share the nil class.
func (l *Lane) class() *Lane {
	if l.Slow || l.Interval > 0 || l.health.inOutage(time.Now()) {
		return l
	}
	return nil
}

// passable reports whether other lanes may pass this one.
func (l *Lane) passable(now time.Time) bool {
	return l.noPermit || now.Before(l.heldUntil) && l.class() != nil
}

// ahead is the least number of calls that w waits for. It assumes that every waiter that
// has left since w was ranked was ahead of w.
func (q *queue) ahead(w *waiter) int { return max(w.rank-q.departed, 0) }

// surelyAhead is ahead, less the waiters that are taking a slot. The budget may already show
// their slots as spent, and they must not count twice toward failing w.
func (q *queue) surelyAhead(w *waiter) int { return max(q.ahead(w)-q.taking, 0) }

func (q *queue) setTaking(w *waiter, taking bool) {
	if w.taking {
		q.taking--
	}
	if taking {
		q.taking++
	}
	w.taking = taking
}

// rerank ranks each waiter afresh, in order, and then lets visit remove it.
func (q *queue) rerank(visit func(*waiter)) {
	all := make([]*waiter, 0, q.length)
	for _, lane := range q.lanes {
		for e := lane.waiters.Front(); e != nil; e = e.Next() {
			all = append(all, e.Value.(*waiter))
		}
	}
	slices.SortFunc(all, func(a, b *waiter) int { return cmp.Compare(*a.Place, *b.Place) })
	ahead := map[*Lane]int{}
	for _, w := range all {
		class := w.Lane.class()
		w.rank = q.departed + ahead[class]
		visit(w)
		if w.element != nil {
			ahead[class]++
		}
	}
	for _, w := range slices.Backward(all) { // those removed behind a waiter were not ahead of it
		if class := w.Lane.class(); w.element != nil {
			ahead[class]--
			w.rank = q.departed + ahead[class]
		}
	}
}

func (q *queue) assign(p *Place) {
	if *p == 0 {
		q.lastPlace++
		*p = q.lastPlace
	}
}

func (q *queue) push(w *waiter) {
	lane := w.Lane
	if lane.waiters.Len() == 0 {
		q.lanes = append(q.lanes, lane)
	}
	q.length++
	w.wake, w.rank = make(chan struct{}, 1), q.departed
	for _, other := range q.lanes {
		if other.class() == lane.class() {
			w.rank += other.waiters.Len()
		}
	}
	w.element = lane.waiters.PushBack(w)
	if last := w.element.Prev(); !w.Retry || last == nil || *last.Value.(*waiter).Place < *w.Place {
		return
	}
	// A retry goes back to its old place, which is near the front. But it does not pass a
	// waiter that has waited out the lane's Interval.
	for e := lane.waiters.Front(); e != w.element; e = e.Next() {
		if other := e.Value.(*waiter); *other.Place > *w.Place && (!other.taking || lane.Interval == 0) {
			lane.waiters.MoveBefore(w.element, e)
			w.rank = other.rank
			other.signal() // if it led the lane, it gives up its turn for a permit
			return
		}
	}
}

// remove takes w out, if it is in, and lets those behind it move up.
func (q *queue) remove(w *waiter) {
	if w.element == nil {
		return
	}
	lane := w.Lane
	wasFront := lane.front() == w
	lane.waiters.Remove(w.element)
	w.element = nil
	q.setTaking(w, false)
	q.departed++
	q.length--
	if lane.waiters.Len() == 0 {
		q.lanes = slices.DeleteFunc(q.lanes, func(l *Lane) bool { return l == lane })
	}
	if wasFront {
		q.wakeFronts()
	}
}

func (q *queue) wakeFronts() {
	for _, lane := range q.lanes {
		lane.front().signal()
	}
}

// first is the waiter whose turn it is, or nil if every lane lets others pass.
func (q *queue) first(now time.Time) (first *waiter) {
	for _, lane := range q.lanes {
		if w := lane.front(); !lane.passable(now) && (first == nil || *w.Place < *first.Place) {
			first = w
		}
	}
	return first
}
