package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// swapTimeout is how long one swap may take.
	swapTimeout = time.Second
	// maxWriters is how many processes' last writes an entry remembers.
	maxWriters = 64
)

// Swap is the method of a unifapi.Store.
type Swap func(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error)

// writeResult says whether a write took effect.
type writeResult int

const (
	notApplied writeResult = iota
	applied
	unsure
)

// entry is one key's value in a store. One goroutine uses it at a time.
type entry struct {
	store   Swap
	name    string
	process string // names us in the line, and in our writes
	writes  int

	seen      []byte // the value as last seen
	clock     clock
	roundTrip time.Duration // of the last swap
}

func newEntry(store Swap, name string) entry {
	return entry{store: store, name: name, process: rand.Text()[:10]}
}

func (e *entry) read() error { return e.swap(e.seen, 0) }

// write replaces the value as last seen with l. If l has not changed, it only
// checks that the value is still the same.
func (e *entry) write(l ledger.Ledger, changed bool) (writeResult, error) {
	old := e.seen
	if !changed {
		if err := e.read(); err != nil || !bytes.Equal(e.seen, old) {
			return notApplied, err
		}
		return applied, nil
	}
	e.writes++
	before, _ := ledger.Decode(old)
	others := slices.DeleteFunc(writesIn(before), e.ours)
	others = others[max(len(others)-maxWriters, 0):]
	next := ledger.Entry{Write: e.process + "-" + strconv.Itoa(e.writes), Earlier: others, Ledger: l}
	data := next.Encode()
	if err := e.swap(data, l.Expiry().Sub(e.clock.fromLocal(time.Now()))); err != nil || bytes.Equal(e.seen, data) {
		return applied, err
	}
	return e.resultOf(next), nil
}

// resultOf judges a write that is not the current value. It may have been applied
// all the same: a Redis client sends a command again when its reply is lost, and by
// then another process may have written.
func (e *entry) resultOf(ours ledger.Entry) writeResult {
	current, _ := ledger.Decode(e.seen) // an unreadable entry is empty, and so older than ours
	writes := writesIn(current)
	switch {
	case slices.Contains(writes, ours.Write):
		return applied
	case slices.ContainsFunc(writes, e.ours) || current.Ledger.LastStamp.Before(ours.Ledger.LastStamp):
		return notApplied
	}
	return unsure
}

func (e *entry) ours(write string) bool { return strings.HasPrefix(write, e.process+"-") }

// writesIn lists the last write of each process that an entry remembers.
func writesIn(e ledger.Entry) []string {
	if e.Write == "" {
		return nil
	}
	return append(e.Earlier, e.Write)
}

func (e *entry) swap(next []byte, ttl time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), swapTimeout)
	defer cancel()
	sent := time.Now()
	current, now, err := e.store(ctx, e.name, e.seen, next, max(ttl, time.Second))
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("the store did not answer in time")
	case err != nil:
		return err
	case now.Year() < 1970 || now.Year() > 9000:
		return fmt.Errorf("the store's time, %v, makes no sense", now)
	}
	e.clock.correct(sent, now, time.Now())
	e.seen, e.roundTrip = current, time.Since(sent)
	return nil
}

// Read returns the budget that is kept under name, and changes nothing.
func Read(ctx context.Context, store Swap, name string) (ledger.View, error) {
	data, now, err := store(ctx, name, nil, nil, time.Second)
	if err != nil || len(data) == 0 {
		return ledger.View{}, err
	}
	stored, err := ledger.Decode(data)
	return stored.Ledger.View(now, ledger.Claim{}), err
}
