// Package cache keeps answers in a store. A store that fails makes misses, and one
// that hangs is left alone until it answers again, so no call fails or stalls for it.
package cache

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/fleet"
)

const (
	// Prefix starts the name of each entry, which tells a bounded store what it may evict.
	Prefix = "cache:"
	// maxSwaps is how many swaps are under way at once. Others wait their turn, so that
	// a burst neither runs into the timeout nor crowds out a budget's swaps.
	maxSwaps = 64
	// swapTimeout is how long one swap may take.
	swapTimeout = time.Second
	// slowFailure is how long a swap must take to fail for the store to be left alone.
	slowFailure = 50 * time.Millisecond
	// probeInterval is the time between two looks at such a store.
	probeInterval = 2 * time.Second
)

// errDown is the failure of a swap that was not tried. It has been reported before.
var errDown = errors.New("the store is down")

// Cache is safe for concurrent use.
type Cache struct {
	store fleet.Swap
	turns chan struct{}

	mu sync.Mutex
	// nextProbe is zero unless the store is being left alone.
	nextProbe time.Time
}

// New returns a cache in store.
func New(store fleet.Swap) *Cache {
	return &Cache{store: store, turns: make(chan struct{}, maxSwaps)}
}

// Reading is what a store held under a name.
type Reading struct {
	// Entry is nil if there was none that could be read.
	Entry *Entry
	Age   time.Duration
	// Err is the store's failure, if it is news.
	Err error

	raw []byte
	// The store's clock showed theirs when ours showed ours.
	theirs, ours time.Time
}

// Get reads the entry under name. It gives up at once if abandon is closed before its
// turn comes.
func (c *Cache) Get(name string, abandon <-chan struct{}) Reading {
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-abandon:
		return Reading{}
	}
	return c.get(name)
}

func (c *Cache) get(name string) (r Reading) {
	if r.raw, r.theirs, r.Err = c.swap(name, nil, nil, 0); r.Err != nil {
		return Reading{Err: news(r.Err)}
	}
	r.ours = time.Now()
	// An entry from the future was written before the store's clock was set back.
	if e, err := decode(r.raw); err == nil && r.theirs.Sub(e.Stored) > -swapTimeout {
		r.Entry, r.Age = &e, max(r.theirs.Sub(e.Stored), 0)
	}
	return r
}

// Put keeps e under name for ttl, in place of what was last read there.
func (c *Cache) Put(name string, last Reading, e Entry, ttl time.Duration) error {
	c.turns <- struct{}{}
	defer func() { <-c.turns }()
	if last.ours.IsZero() {
		if last = c.get(name); last.ours.IsZero() {
			return last.Err
		}
	}
	e.Stored = last.theirs.Add(time.Since(last.ours)).UTC()
	next := e.encode()
	for old, tries := last.raw, 2; tries > 0; tries-- { // the old entry may have expired since
		if _, err := decode(old); errors.Is(err, errNewer) {
			return nil
		}
		current, _, err := c.swap(name, old, next, ttl)
		if err != nil || bytes.Equal(current, next) {
			return news(err)
		}
		old = current
	}
	return nil
}

func news(err error) error {
	if errors.Is(err, errDown) {
		return nil
	}
	return err
}

// swap uses the store, unless it is being left alone. Then it has it probed.
func (c *Cache) swap(name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	c.mu.Lock()
	down := !c.nextProbe.IsZero()
	if down && !time.Now().Before(c.nextProbe) {
		c.nextProbe = time.Now().Add(probeInterval)
		go c.timedSwap(name, nil, nil, 0) //nolint:errcheck // it notes the result
	}
	c.mu.Unlock()
	if down {
		return nil, time.Time{}, errDown
	}
	return c.timedSwap(name, old, next, ttl)
}

func (c *Cache) timedSwap(name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	ctx, cancel := context.WithTimeout(context.Background(), swapTimeout)
	defer cancel()
	began := time.Now()
	current, now, err := c.store(ctx, Prefix+name, old, next, max(ttl, time.Second))

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.nextProbe = time.Time{}
	} else if time.Since(began) >= slowFailure {
		c.nextProbe = time.Now().Add(probeInterval)
	}
	return current, now, err
}
