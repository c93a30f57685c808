package unifapi

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/sleep"
)

const (
	// storeTimeout is how long one swap may take.
	storeTimeout = time.Second
	// maxColliding is how long swaps may keep losing to other processes.
	maxColliding = 4 * time.Second
	// maxCollisionBackoff bounds the random wait between two such swaps.
	maxCollisionBackoff = 100 * time.Millisecond
)

// change does something to a ledger, and reports whether that has to be stored.
// It may be run again on a newer ledger, and then only its last run counts.
type change func(l *ledger.Ledger, now time.Time) bool

// entry is one key's ledger in a store. One goroutine uses it at a time.
type entry struct {
	store   Store
	name    string
	process string // names us in the line
	writes  int

	seen  []byte // the value as last seen
	clock clock
}

func newEntry(store Store, id keyID) entry {
	return entry{store: store, name: hex.EncodeToString(id[:]), process: rand.Text()[:10]}
}

// memory is what a process knows that the store may not, in local time.
type memory struct {
	pause, hold time.Time // the end of a refusal's pause, and of any closure
	expiry      time.Time // until when the store should have kept the ledger
	apart       bool      // it has been pacing alone
}

// apply makes a change to the stored ledger, and returns the result. Most swaps
// succeed on the value as last seen, and one that fails brings the new value.
func (e *entry) apply(ctx context.Context, m memory, f change) (ledger.Ledger, error) {
	fresh := !e.clock.known()
	if fresh {
		if _, err := e.swap(ctx, e.seen, 0); err != nil {
			return ledger.Ledger{}, err
		}
	}
	for collisions, start := 0, time.Now(); time.Since(start) < maxColliding; collisions++ {
		began := time.Now()
		now := e.clock.fromLocal(began)
		l, mended, err := e.read(m, began)
		if err != nil {
			return l, err
		}
		next := e.seen
		switch changed := f(&l, now); {
		case changed || mended:
			e.writes++
			next = l.Encode(e.process + "-" + strconv.Itoa(e.writes))
		case fresh:
			return l, nil
		}
		if done, err := e.swap(ctx, next, l.Expiry().Sub(now)); done || err != nil {
			return l, err
		}
		// The first loss only shows that our copy was old. After more, others are
		// writing too, so stand back.
		if fresh = true; collisions%2 == 1 {
			most := min(max(time.Since(began), 100*time.Microsecond)<<min(collisions+1, 12), maxCollisionBackoff)
			_ = sleep.For(ctx, mathrand.N(most)) // the next swap reports a cancellation
			fresh = false
		}
	}
	return ledger.Ledger{}, fmt.Errorf("the store's entry changed under every swap for %v", maxColliding)
}

// read decodes the value as last seen, and adds what only we know. A value that
// is missing or unreadable is a ledger that knows nothing.
func (e *entry) read(m memory, now time.Time) (l ledger.Ledger, mended bool, err error) {
	l, err = ledger.Decode(e.seen)
	if errors.Is(err, ledger.ErrNewer) {
		return l, false, err
	}
	missed := (err != nil || m.apart) && now.Before(m.expiry)
	forgotten := m.pause.After(now) && e.clock.fromLocal(m.pause).Sub(l.Pause) > storeTimeout
	if mended = missed || forgotten; mended {
		l.Doubt(e.clock.fromLocal(now), e.clock.fromLocal(m.hold))
	}
	return l, mended, nil
}

// swap tries to replace the value as last seen, and reports whether the store
// now holds next.
func (e *entry) swap(ctx context.Context, next []byte, ttl time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, errStoreSlow)
	defer cancel()
	sent := time.Now()
	current, now, err := e.store.Swap(ctx, e.name, e.seen, next, max(ttl, time.Second))
	switch {
	case err != nil && ctx.Err() != nil:
		return false, halt.ContextError(ctx)
	case err != nil:
		return false, err
	case now.Year() < 1970 || now.Year() > 9000:
		return false, fmt.Errorf("the store's time, %v, makes no sense", now)
	}
	e.clock.correct(sent, now, time.Now())
	e.seen = current
	return bytes.Equal(current, next), nil
}

var errStoreSlow = errors.New("the store did not answer in time")
