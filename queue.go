package unifapi

import (
	"container/heap"
	"time"
)

// waiter is one call in a pacer's queue. It makes its own channel, so a pacer
// that has no waiters holds nothing tied to a testing/synctest bubble.
type waiter struct {
	place    uint64
	since    time.Time
	deadline time.Time // zero for none
	wake     chan struct{}
	err      error  // why the queue threw it out
	position [2]int // in each order's heap, counted from 1; 0 if absent
}

func (w *waiter) dueBefore(t time.Time) bool {
	return !w.deadline.IsZero() && w.deadline.Before(t)
}

// hopeless reports whether w cannot wait for a round that opens then, if ever known.
func (w *waiter) hopeless(opens time.Time) bool {
	return opens.After(time.Now()) && w.dueBefore(opens.Add(minTimeLeft))
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// queue is first in, first out, and lets a retry back in at its old place. It
// also knows whose deadline comes first. Its pacer's lock guards it.
type queue struct {
	places  uint64
	waiters waiterHeap[byPlace]
	due     waiterHeap[byDeadline]
}

func (q *queue) nextPlace() uint64 {
	q.places++
	return q.places
}

func (q *queue) len() int { return len(q.waiters) }

func (q *queue) head() *waiter {
	if len(q.waiters) == 0 {
		return nil
	}
	return q.waiters[0]
}

func (q *queue) wakeHead() {
	if head := q.head(); head != nil {
		head.signal()
	}
}

func (q *queue) push(w *waiter) {
	heap.Push(&q.waiters, w)
	if !w.deadline.IsZero() {
		heap.Push(&q.due, w)
	}
}

// remove takes w out, if it is in, and passes the head's duties on.
func (q *queue) remove(w *waiter) {
	wasHead := q.head() == w
	q.waiters.remove(w)
	q.due.remove(w)
	if wasHead {
		q.wakeHead()
	}
}

// failBefore throws out each waiter whose deadline is before cutoff.
func (q *queue) failBefore(cutoff time.Time, why func() error) {
	for len(q.due) > 0 && q.due[0].dueBefore(cutoff) {
		w := q.due[0]
		q.remove(w)
		w.err = why()
		w.signal()
	}
}

// order sorts a heap, and names the element of waiter.position that is its own.
type order interface {
	less(a, b *waiter) bool
	slot() int
}

type byPlace struct{}

func (byPlace) less(a, b *waiter) bool { return a.place < b.place }
func (byPlace) slot() int              { return 0 }

type byDeadline struct{}

func (byDeadline) less(a, b *waiter) bool { return a.deadline.Before(b.deadline) }
func (byDeadline) slot() int              { return 1 }

// waiterHeap implements heap.Interface.
type waiterHeap[O order] []*waiter

func (h waiterHeap[O]) Len() int { return len(h) }

func (h waiterHeap[O]) Less(i, j int) bool {
	var o O
	return o.less(h[i], h[j])
}

func (h waiterHeap[O]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	*h.position(h[i]), *h.position(h[j]) = i+1, j+1
}

func (h *waiterHeap[O]) Push(x any) {
	w := x.(*waiter)
	*h = append(*h, w)
	*h.position(w) = len(*h)
}

func (h *waiterHeap[O]) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	*h.position(w) = 0
	return w
}

func (h *waiterHeap[O]) remove(w *waiter) {
	if position := *h.position(w); position > 0 {
		heap.Remove(h, position-1)
	}
}

func (waiterHeap[O]) position(w *waiter) *int {
	var o O
	return &w.position[o.slot()]
}
