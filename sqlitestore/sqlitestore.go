// Package sqlitestore keeps budgets and cached answers in one SQLite file, which the
// processes on a machine share. It needs no server and no cgo.
//
//	store, err := sqlitestore.Open("state/unifapi.db")
//	...
//	defer store.Close()
//	client := unifapi.NewClient(key, unifapi.WithStore(store), unifapi.WithCache(store, 24*time.Hour))
//
// A process may be killed at any moment, and leaves nothing to clean up. A power cut may
// lose the last writes, but does not damage the file. The file must be on a local disk,
// as SQLite's write-ahead log does not work over a network.
//
// If the file or its folder is deleted, each store that has it open makes or opens a new one
// at its next swap. The budgets and answers that it held are lost.
package sqlitestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/unifapi/unifapi/internal/cache"
)

// openTimeout is how long Open waits for a file that another process has locked.
const openTimeout = 10 * time.Second

var errClosed = errors.New("the store is closed")

// Store is a unifapi.Store in a file. It is safe for concurrent use. Make one with [Open].
type Store struct {
	path     string // as it was given
	absolute string
	maxBytes int64
	now      func() time.Time

	// Each kind of swap has its own connection, so that a budget does not queue behind
	// the cache, and a cache hit does not queue behind a write.
	budgets, cacheReads, cacheWrites *conn
	// files are those that the connections have open, by path, or nil. Reading it takes one
	// connection, and changing it takes them all.
	files map[string]os.FileInfo
	// budgetWaiting is set while a budget's swap is under way.
	budgetWaiting atomic.Bool
	// unwritten holds the answers that wait for cacheWrites.
	unwritten queue
	closed    atomic.Bool
}

// An Option configures [Open].
type Option func(*Store)

// WithMaxBytes bounds the size of the file and its write-ahead log together. The default
// is 1 GiB, and the least is 4 MiB. One value may take an eighth of that, up to 65 MiB.
//
// To make room, the store drops expired entries, and then the cached answers that were
// written first. It never drops a budget. A file that is already larger than the bound
// stops growing, but does not shrink.
func WithMaxBytes(maxBytes int64) Option {
	return func(s *Store) { s.maxBytes = maxBytes }
}

// Open opens the store at path, and creates the file and its folder if need be. Only
// their owner can read the file and the two that SQLite keeps beside it, which end in
// -wal and -shm. On Windows, they get the permissions of their folder.
//
// Open refuses a file that is not a store, or is in a later format, and leaves it as it
// is. It waits at most 10 s for a file that another process has locked.
func Open(path string, opts ...Option) (*Store, error) {
	s := &Store{
		path: path, maxBytes: defaultMaxBytes, now: time.Now,
		budgets: newConn(), cacheReads: newConn(), cacheWrites: newConn(),
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("sqlitestore: an option is nil")
		}
		opt(s)
	}
	switch {
	case path == "":
		return nil, errors.New("sqlitestore: the path is empty")
	case s.maxBytes < minMaxBytes:
		return nil, fmt.Errorf("sqlitestore: WithMaxBytes: %d is less than the least, %d", s.maxBytes, minMaxBytes)
	}
	var err error
	s.absolute, err = locate(path)
	if err == nil {
		err = s.connect(context.Background())
	}
	if err != nil {
		return nil, errors.Join(s.wrap(err), s.Close())
	}
	return s, nil
}

// Swap implements unifapi.Store, on the machine's clock. If ctx is done first, the swap
// may still take effect.
func (s *Store) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if s == nil || s.budgets == nil {
		return nil, time.Time{}, errors.New("sqlitestore: the store is not open; make one with Open")
	}
	if size, most := int64(len(name)+len(next)), s.maxEntryBytes(); size > most {
		return nil, time.Time{}, s.wrap(fmt.Errorf("an entry of %d bytes is too large: the most is %d", size, most))
	}
	// The slices are copied, as the swap may outlast this call.
	w := &swap{name: name, old: bytes.Clone(old), next: bytes.Clone(next), ttl: ttl}
	var err error
	switch {
	case !strings.HasPrefix(name, cache.Prefix):
		err = s.swapBudget(ctx, w)
	case w.onlyReads():
		err = s.readAnswer(ctx, w)
	default:
		err = s.writeAnswer(ctx, w)
	}
	if err != nil {
		return nil, time.Time{}, s.wrap(err)
	}
	return w.current, w.now, nil
}

// Close closes the file, once the transactions under way have ended. Swaps that are
// waiting, and all later ones, fail. A second Close does nothing.
func (s *Store) Close() error {
	if s == nil || s.budgets == nil || s.closed.Swap(true) {
		return nil
	}
	return s.wrap(s.useAll(context.Background(), s.disconnect))
}

func (s *Store) wrap(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, sqlite3.CORRUPT) {
		err = fmt.Errorf("%w; to start afresh, stop its users and delete it with its -wal and -shm files", err)
	}
	return fmt.Errorf("sqlitestore: %s: %w", s.path, err)
}
