package share

import (
	"context"
	"sync"
)

// maxAbandoned is how many jobs of one table may run on with no caller. The documented
// quota lets about 240 start within one attempt timeout.
const maxAbandoned = 1000

// Key is the hash of all that makes a request what it is.
type Key [32]byte

// Table holds the items that are wanted now. The zero value is ready to use.
type Table struct {
	// RunToAnswer lets an attempt that may have been written go on when its last caller
	// leaves. Its job is then abandoned. Set this before the table's first use.
	RunToAnswer bool

	mu        sync.Mutex // guards all items, groups and batchers too
	items     map[Key]*Item
	batchers  map[Key]*batcher
	abandoned map[*Group]bool
	storing   int           // how many answers are being stored
	idle      chan struct{} // is closed when neither of those is left; nil unless Drain waits
}

// Open returns the item for the request with this key, which the caller must close. With
// fresh, it is not an item that has its answer already, or that its callers have abandoned.
func (t *Table) Open(key Key, fresh bool) *Item {
	t.mu.Lock()
	defer t.mu.Unlock()
	it := t.items[key]
	if it == nil || fresh && (it.answered || it.group != nil && len(it.members) == 0) {
		if t.items == nil {
			t.items = map[Key]*Item{}
		}
		it = &Item{table: t, key: key}
		t.items[key] = it
	}
	it.holders++
	return it
}

// OpenPrivate returns an item for one caller, who must close it. Its response is left as it
// came, for that caller to read. Unless key is zero, the item may be one that another caller
// opened with that key, and has abandoned.
func (t *Table) OpenPrivate(key Key) *Item {
	t.mu.Lock()
	defer t.mu.Unlock()
	for g := range t.abandoned {
		for _, it := range g.items {
			if it.private && it.key == key && key != (Key{}) && it.holders == 0 {
				it.holders++
				return it
			}
		}
	}
	return &Item{table: t, key: key, private: true, holders: 1}
}

// HasAbandoned reports whether any job is running on with no caller.
func (t *Table) HasAbandoned() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.abandoned) > 0
}

// Drain waits until no job is abandoned and no answer is being stored. If ctx ends first,
// it cancels those jobs and returns ctx's error.
func (t *Table) Drain(ctx context.Context) error {
	t.mu.Lock()
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	busy := !t.signalIfIdle()
	t.mu.Unlock()
	if !busy {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for g := range t.abandoned {
		g.disband()
	}
	return ctx.Err()
}

// signalIfIdle wakes Drain if there is nothing left to wait for, and reports that.
func (t *Table) signalIfIdle() bool {
	if len(t.abandoned) > 0 || t.storing > 0 {
		return false
	}
	if t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
	return true
}

// abandon lets a group's job run on with no caller, or reports false if it should not.
func (t *Table) abandon(g *Group) bool {
	if !t.RunToAnswer || g.exchange == nil || !g.exchange.MayHaveArrived() || len(t.abandoned) >= maxAbandoned {
		return false
	}
	if t.abandoned == nil {
		t.abandoned = map[*Group]bool{}
	}
	t.abandoned[g] = true
	return true
}

// release notes that a group's job is not abandoned, or no longer.
func (t *Table) release(g *Group) {
	delete(t.abandoned, g)
	t.signalIfIdle()
}
