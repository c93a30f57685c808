// Package memstore keeps cached answers and budgets in the memory of one process.
//
//	client := unifapi.NewClient(key, unifapi.WithCache(memstore.New(64<<20), time.Hour))
//
// A store starts no goroutine and needs no Close. It reads the time from [time.Now],
// so it works under testing/synctest.
package memstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/cache"
)

// Store is a unifapi.Store in memory. It is safe for concurrent use. Make one with [New].
type Store struct {
	maxBytes int64
	// Each table has its own lock, so a budget never waits for the cache.
	budgets, answers table
}

// New returns a store that holds at most maxBytes. Each entry counts as its name, its
// value and 224 bytes of bookkeeping.
//
// To make room, the store drops expired entries, and then the cached answers that were
// used least recently. It never drops a budget. Swap refuses a value that would not fit
// even with no cached answers left.
//
// If maxBytes is not positive, each Swap fails with an error that says so, which a hook
// sees as unifapi.EventCacheError or unifapi.EventStoreDown.
func New(maxBytes int) *Store {
	return &Store{maxBytes: int64(maxBytes)}
}

// Swap implements unifapi.Store. It keeps a copy of next, and the caller owns the slice
// that it returns.
func (s *Store) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	switch {
	case s == nil:
		return nil, time.Time{}, errors.New("memstore: the store is nil; make one with New")
	case s.maxBytes <= 0:
		return nil, time.Time{}, fmt.Errorf("memstore: maxBytes is %d; pass a positive size to New", s.maxBytes)
	case ctx.Err() != nil:
		return nil, time.Time{}, fmt.Errorf("memstore: %w", ctx.Err())
	}
	swap := s.swapBudget
	if strings.HasPrefix(name, cache.Prefix) {
		swap = s.swapAnswer
	}
	current, now, err := swap(name, old, next, ttl)
	return bytes.Clone(current), now, err
}

func (s *Store) swapBudget(name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	s.budgets.Lock()
	defer s.budgets.Unlock()
	now := time.Now()
	s.budgets.dropExpired(now)
	current, err := s.budgets.swap(now, name, old, next, ttl, s.maxBytes-s.budgets.size.Load()+s.budgets.sizeOf(name))
	// If the cache is busy, one of its own swaps makes the room.
	if s.answers.TryLock() {
		defer s.answers.Unlock()
		s.answers.shrink(now, s.roomForAnswers())
	}
	return current, now, err
}

func (s *Store) swapAnswer(name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	now := time.Now()
	if s.budgets.TryLock() {
		s.budgets.dropExpired(now)
		s.budgets.Unlock()
	}
	s.answers.Lock()
	defer s.answers.Unlock()
	room := s.roomForAnswers()
	current, err := s.answers.swap(now, name, old, next, ttl, room)
	s.answers.shrink(now, room)
	return current, now, err
}

func (s *Store) roomForAnswers() int64 { return s.maxBytes - s.budgets.size.Load() }
