package sqlitestore

import (
	"slices"
	"sync"
)

// writeOverhead is a generous guess at what a write adds to the log beside its entry: the
// pages of the table and indexes that it and its evictions change.
const writeOverhead = 16 * pageSize

// queue holds swaps in the order in which they came. It is safe for concurrent use.
type queue struct {
	mu    sync.Mutex
	swaps []*swap
}

func (q *queue) add(w *swap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.swaps = append(q.swaps, w)
}

func (q *queue) remove(w *swap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.swaps, w)
	q.swaps = slices.Delete(q.swaps, i, i+1)
}

// companions returns the swaps that can share a transaction with w, so that it adds
// about logBytes to the log at most. The caller holds the connection that commits them.
func (q *queue) companions(w *swap, logBytes int64) (others []*swap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	logBytes -= w.size() + writeOverhead
	for _, other := range q.swaps {
		if other == w || other.committed {
			continue
		}
		logBytes -= other.size() + writeOverhead
		if logBytes < 0 {
			break
		}
		others = append(others, other)
	}
	return others
}
