package sim

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
)

// Fault is how a [Store] misbehaves.
type Fault int

// The faults.
const (
	Healthy Fault = iota
	Down          // fails at once
	Hung          // never answers
	Slow          // takes 0.6 s longer
)

// Store is a unifapi.Store in memory. The zero value is ready to use.
type Store struct {
	// Latency is a round trip, and Skew how far the store's clock is ahead.
	Latency, Skew time.Duration

	mu     sync.Mutex
	values map[string]value
	fault  Fault
	swaps  int
}

type value struct {
	data    []byte
	expires time.Time
}

// Swap implements unifapi.Store.
func (s *Store) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if err := halt.Sleep(ctx, s.Latency/2); err != nil {
		return nil, time.Time{}, err
	}
	s.mu.Lock()
	now, fault := time.Now(), s.fault
	s.swaps++
	if !now.Before(s.values[name].expires) {
		delete(s.values, name)
	}
	if (fault == Healthy || fault == Slow) && bytes.Equal(s.values[name].data, old) && !bytes.Equal(old, next) {
		if s.values == nil {
			s.values = map[string]value{}
		}
		s.values[name] = value{next, now.Add(ttl)}
	}
	current := s.values[name].data
	s.mu.Unlock()

	switch fault {
	case Down:
		return nil, time.Time{}, errors.New("the store is down")
	case Hung:
		<-ctx.Done()
	case Slow:
		_ = halt.Sleep(ctx, 600*time.Millisecond)
	}
	return current, now.Add(s.Skew), halt.Sleep(ctx, s.Latency/2)
}

// SetFault changes how the store behaves from now on.
func (s *Store) SetFault(f Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

// Overwrite replaces every value with data, and returns one of the old values.
// With nil, it is a restart.
func (s *Store) Overwrite(data []byte) (old []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, v := range s.values {
		old, s.values[name] = v.data, value{data, v.expires}
	}
	if data == nil {
		s.values = nil
	}
	return old
}

// Swaps counts the calls that have reached the store.
func (s *Store) Swaps() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.swaps
}

// Peek returns one of the values, and its name.
func (s *Store) Peek() (data []byte, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, v := range s.values {
		return v.data, name
	}
	return nil, ""
}
