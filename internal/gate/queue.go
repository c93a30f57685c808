package gate

import (
	"container/list"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// Place is a call's rank in the queue: the lower, the sooner. Zero is no place.
type Place uint64

// Lane is the calls to one gate whose clients have the same settings. Lanes share
// one first-in, first-out order, but a lane that its own spacing holds back lets the
// others pass. So one client's settings never delay another's calls.
type Lane struct {
	Spacer Spacer
	// Interval is the least gap that Spacer ever asks for.
	Interval time.Duration
	// MaxHold is the longest hold that these clients believe in.
	MaxHold time.Duration

	waiters  list.List // of *waiter, by place
	departed int       // how many waiters have left
	spaced   time.Time // Spacer holds the lane until then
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
	since    time.Time
	deadline time.Time // zero for none
	element  *list.Element
	number   int  // see ahead
	taking   bool // it has used up its lane's Interval, so nobody is put before it
	wake     chan struct{}
	err      error // why the queue threw it out
}

// ahead is the least number of calls before w in its lane. It is too low if calls
// behind w have left since the lane was last numbered.
func (w *waiter) ahead() int { return max(w.number-w.Lane.departed, 0) }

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
	w.wake, w.number = make(chan struct{}, 1), lane.departed+lane.waiters.Len()
	w.element = lane.waiters.PushBack(w)
	if last := w.element.Prev(); !w.Retry || last == nil || *last.Value.(*waiter).Place < *w.Place {
		return
	}
	// A retry goes back to its old place, which is near the front.
	for e := lane.waiters.Front(); e != w.element; e = e.Next() {
		if other := e.Value.(*waiter); *other.Place > *w.Place && !other.taking {
			lane.waiters.MoveBefore(w.element, e)
			w.number = other.number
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
	lane.departed++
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

// first is the waiter whose turn it is, or nil if spacing holds every lane.
func (q *queue) first(now time.Time) (first *waiter) {
	for _, lane := range q.lanes {
		if w := lane.front(); !now.Before(lane.spaced) && (first == nil || *w.Place < *first.Place) {
			first = w
		}
	}
	return first
}
