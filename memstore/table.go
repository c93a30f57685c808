package memstore

import (
	"bytes"
	"container/heap"
	"container/list"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// overhead is the memory that an entry takes beside its name and value: the entry
// itself, and its places in the map, the list and the heap.
const overhead = 224

// table holds entries by name, by last use and by expiry. Its methods need the lock.
// The zero value is empty.
type table struct {
	sync.Mutex
	byName   map[string]*entry
	byUse    list.List // of *entry, the most recent first
	byExpiry expiryHeap
	size     atomic.Int64 // in bytes; it may be read without the lock
}

type entry struct {
	name      string
	value     []byte // never changed, so it may be read without the lock
	expires   time.Time
	use       *list.Element
	heapIndex int
}

func (e *entry) size() int64 { return int64(overhead + len(e.name) + cap(e.value)) }

func (e *entry) expired(now time.Time) bool { return !now.Before(e.expires) }

// swap replaces the value under name if it is old, and returns the value held afterwards.
// It refuses an entry of more than room bytes.
func (t *table) swap(now time.Time, name string, old, next []byte, ttl time.Duration, room int64) ([]byte, error) {
	var current []byte
	held := t.byName[name]
	if held != nil && !held.expired(now) {
		current = held.value
		t.byUse.MoveToFront(held.use)
	}
	if !bytes.Equal(current, old) || bytes.Equal(old, next) {
		return current, nil
	}
	e := &entry{name: strings.Clone(name), value: bytes.Clone(next), expires: now.Add(ttl)}
	if len(next) > 0 && e.size() > room {
		return nil, fmt.Errorf("memstore: an entry of %d bytes is too large: maxBytes leaves room for %d", e.size(), room)
	}
	if held != nil {
		t.remove(held)
	}
	if len(next) > 0 {
		t.add(e)
	}
	return e.value, nil
}

// sizeOf is the size of the entry under name, or 0.
func (t *table) sizeOf(name string) int64 {
	if e := t.byName[name]; e != nil {
		return e.size()
	}
	return 0
}

func (t *table) dropExpired(now time.Time) {
	for len(t.byExpiry) > 0 && t.byExpiry[0].expired(now) {
		t.remove(t.byExpiry[0])
	}
}

// shrink drops entries until at most room bytes are left: first expired ones, and then
// those that were used least recently.
func (t *table) shrink(now time.Time, room int64) {
	for t.size.Load() > room {
		e := t.byExpiry[0]
		if !e.expired(now) {
			e = t.byUse.Back().Value.(*entry)
		}
		t.remove(e)
	}
}

func (t *table) add(e *entry) {
	if t.byName == nil {
		t.byName = map[string]*entry{}
	}
	t.byName[e.name], e.use = e, t.byUse.PushFront(e)
	heap.Push(&t.byExpiry, e)
	t.size.Add(e.size())
}

func (t *table) remove(e *entry) {
	delete(t.byName, e.name)
	t.byUse.Remove(e.use)
	heap.Remove(&t.byExpiry, e.heapIndex)
	t.size.Add(-e.size())
}

// expiryHeap is a [heap.Interface] whose first entry expires soonest.
type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex = len(*h)
	*h = append(*h, e)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
