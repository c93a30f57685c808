package share

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// maxAbandoned is how many jobs of one table may run on with no caller. The documented
// quota lets about 240 start within one attempt timeout.
const maxAbandoned = 1000

// Hash covers all that makes a request what it is.
type Hash [32]byte

// Table holds the items that are wanted now. The zero value is ready to use.
type Table struct {
	// RunToAnswer lets an attempt that may have been written go on when its last caller
	// leaves. Its job is then abandoned. Set this before the table's first use.
	RunToAnswer bool

	mu        sync.Mutex // guards all items, groups and batchers too
	items     map[Hash]*Item
	batchers  map[Hash]*batcher
	abandoned map[*Group]bool
	saving    int           // how many answers are being stored
	idle      chan struct{} // is closed when neither of those is left; nil unless Drain waits
}

// Open returns the item for the request with this hash, which the caller must close. With
// fresh, it is not an item that has its answer already, or that its callers have abandoned.
func (t *Table) Open(hash Hash, fresh bool) *Item {
	t.mu.Lock()
	defer t.mu.Unlock()
	it := t.items[hash]
	if it == nil || fresh && (it.answered || it.group != nil && len(it.members) == 0) {
		if t.items == nil {
			t.items = map[Hash]*Item{}
		}
		it = &Item{table: t, hash: hash}
		t.items[hash] = it
	}
	it.users++
	return it
}

// OpenPrivate returns an item for one caller, who must close it. Its response is left as it
// came, for that caller to read. Unless hash is zero, the item may be one that another caller
// opened with that hash, and has abandoned.
func (t *Table) OpenPrivate(hash Hash) *Item {
	t.mu.Lock()
	defer t.mu.Unlock()
	for g := range t.abandoned {
		for _, it := range g.items {
			if it.private && it.hash == hash && hash != (Hash{}) && it.users == 0 {
				it.users++
				return it
			}
		}
	}
	return &Item{table: t, hash: hash, private: true, users: 1}
}

// HasAbandoned reports whether any job is running on with no caller.
func (t *Table) HasAbandoned() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.abandoned) > 0
}

// Drain waits until no job is abandoned and no answer is being stored. If ctx ends first,
// it cancels those jobs, and returns ctx's error once they have ended.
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
	cutOff := slices.Collect(maps.Keys(t.abandoned))
	for _, g := range cutOff {
		g.disband()
	}
	t.mu.Unlock()
	for _, g := range cutOff {
		<-g.finished
	}
	return ctx.Err()
}

// signalIfIdle wakes Drain if there is nothing left to wait for, and reports that.
func (t *Table) signalIfIdle() bool {
	if len(t.abandoned) > 0 || t.saving > 0 {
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

// unabandon notes that a group's job is not abandoned, or no longer.
func (t *Table) unabandon(g *Group) {
	delete(t.abandoned, g)
	t.signalIfIdle()
}
