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
	// A store is left alone after a timeout, or maxSlowFailures that each took slowFailure,
	// if no other swap succeeded meanwhile.
	slowFailure, maxSlowFailures = 50 * time.Millisecond, 3
	// probeInterval is the time between two looks at such a store.
	probeInterval = 2 * time.Second
)

// errDown is the failure of a swap that was not tried. It has been reported before.
var errDown = errors.New("the store is down")

// Cache is safe for concurrent use.
type Cache struct {
	store         fleet.Swap
	turns         chan struct{}
	reads, writes breaker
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
	// theirs and ours are the time of the reading, on the store's clock and on this process's.
	theirs, ours time.Time
}

// Get reads the entry under name. It gives up when ctx ends, or after a quarter of the time
// that ctx has left, so that a slow store leaves a call the time to be made.
func (c *Cache) Get(ctx context.Context, name string) Reading {
	if ctx.Done() == nil {
		return c.getInTurn(ctx, name)
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	read := make(chan Reading, 1)
	go func() { read <- c.getInTurn(ctx, name) }()
	select {
	case reading := <-read:
		return reading
	case <-ctx.Done():
		return Reading{}
	}
}

func (c *Cache) getInTurn(ctx context.Context, name string) Reading {
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
		return c.get(name)
	case <-ctx.Done():
		return Reading{}
	}
}

func (c *Cache) get(name string) Reading {
	raw, theirs, err := c.swap(&c.reads, name, nil, nil, 0)
	if err != nil {
		return Reading{Err: news(err)}
	}
	r := Reading{raw: raw, theirs: theirs, ours: time.Now()}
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
		last = c.get(name)
	}
	if last.ours.IsZero() {
		return last.Err
	}
	e.Stored = last.theirs.Add(time.Since(last.ours)).UTC()
	next := e.encode()
	for old, tries := last.raw, 2; tries > 0; tries-- { // the old entry may have expired since
		if _, err := decode(old); errors.Is(err, errNewer) {
			return nil
		}
		current, _, err := c.swap(&c.writes, name, old, next, ttl)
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

// breaker leaves a store alone while its failures are costing time. Reads and writes have
// one each, since a store that is full still has hits.
type breaker struct {
	mu           sync.Mutex
	slowFailures int // in a row
	lastSuccess  time.Time
	// nextProbe is zero unless the store is being left alone.
	nextProbe time.Time
}

// swap uses the store, unless b leaves it alone. Then a swap now and again is made in the
// background, to see whether it is back.
func (c *Cache) swap(b *breaker, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	b.mu.Lock()
	down := !b.nextProbe.IsZero()
	if down && !time.Now().Before(b.nextProbe) {
		b.nextProbe = time.Now().Add(probeInterval)
		go c.timedSwap(b, name, old, next, ttl) //nolint:errcheck // it notes the result
	}
	b.mu.Unlock()
	if down {
		return nil, time.Time{}, errDown
	}
	return c.timedSwap(b, name, old, next, ttl)
}

func (c *Cache) timedSwap(b *breaker, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	ctx, cancel := context.WithTimeout(context.Background(), swapTimeout)
	defer cancel()
	began := time.Now()
	current, now, err := c.store(ctx, Prefix+name, old, next, max(ttl, time.Second))

	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case err == nil:
		b.slowFailures, b.lastSuccess, b.nextProbe = 0, time.Now(), time.Time{}
	case time.Since(began) >= slowFailure && !b.lastSuccess.After(began):
		b.slowFailures++
		if b.slowFailures >= maxSlowFailures || ctx.Err() != nil {
			b.nextProbe = time.Now().Add(probeInterval)
		}
	}
	return current, now, err
}
