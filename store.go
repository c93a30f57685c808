package unifapi

import (
	"context"
	"errors"
	"reflect"
	"time"
)

// Store holds the state that lets several processes share a key's budget, and
// cached answers. Packages memstore, sqlitestore and redisstore each have one, and
// unifapitest.CheckStore tests one of yours.
//
// The names of cached answers start with "cache:". A store that runs out of room may
// evict those, and no others.
//
// A Store knows nothing of pacing. It must be safe for concurrent use, and of a
// comparable type, such as a pointer.
type Store interface {
	// Swap atomically replaces the value under name with next, if that value is
	// old. No value and an empty one are the same. The new value expires after
	// ttl. If next equals old, Swap only reads.
	//
	// It returns the value that is held afterwards, and the time on a clock that
	// all processes share. It must return promptly once ctx is done.
	Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) (current []byte, now time.Time, err error)
}

// WithStore shares each key's budget with the other processes that use the
// same store. Give all clients of a process the same Store value.
//
// No failure of the store fails a call that can wait a second. After an error, or
// a second with no answer, pacing goes on locally and warily until the store is back; a hook
// sees [EventStoreDown] and [EventStoreUp].
func WithStore(store Store) Option {
	return func(c *config) error {
		switch {
		case isNil(store):
			return errors.New("WithStore: the store is nil")
		case !reflect.ValueOf(store).Comparable():
			return errors.New("WithStore: the store's type is not comparable; pass a pointer")
		}
		c.store = store
		return nil
	}
}

func isNil(store Store) bool {
	v := reflect.ValueOf(store)
	return store == nil || v.Kind() == reflect.Pointer && v.IsNil()
}
