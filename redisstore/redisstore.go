// Package redisstore keeps budgets and cached answers in Redis, for processes to share.
//
//	client := unifapi.NewClient(key, unifapi.WithStore(redisstore.New(rdb)))
//
// It works with a single server, Sentinel and Cluster, from Redis 5 on. Redis
// holds one expiring entry for each key's budget and each cached answer, named by
// a hash; it never sees the key.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// swap replies with Redis's time, in seconds and microseconds. If the value was not the
// expected one, that value comes third. A value that is not a string counts as none.
var swap = redis.NewScript(`
local value = redis.pcall('GET', KEYS[1])
if type(value) ~= 'string' then value = '' end
local reply = redis.call('TIME')
if value ~= ARGV[1] then
	reply[3] = value
elseif value ~= ARGV[2] then
	redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
end
return reply`)

// Store is a unifapi.Store in Redis. It is safe for concurrent use.
type Store struct {
	client redis.UniversalClient
	prefix string
	err    error // a mistake in the options
}

// An Option configures [New].
type Option func(*Store)

// WithPrefix sets what the names of entries start with, in place of "unifapi:".
func WithPrefix(prefix string) Option {
	return func(s *Store) { s.prefix = prefix }
}

// New returns a store on client, which the caller still owns and closes. It
// does not connect.
//
// If client or an option is nil, each Swap fails with an error that says so,
// which a hook sees as unifapi.EventStoreDown.
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := &Store{client: client, prefix: "unifapi:"}
	for _, opt := range opts {
		if opt == nil {
			s.err = errors.New("redisstore: an option is nil")
			continue
		}
		opt(s)
	}
	return s
}

// Swap implements unifapi.Store, in one command and on Redis's clock.
func (s *Store) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if s.err != nil {
		return nil, time.Time{}, s.err
	}
	if v := reflect.ValueOf(s.client); s.client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, time.Time{}, errors.New("redisstore: the Redis client is nil")
	}
	reply, err := s.run(ctx, name, old, next, ttl)
	if err != nil {
		return nil, time.Time{}, fmt.Errorf("redisstore: %w", err)
	}
	seconds, secondsErr := strconv.ParseInt(reply[0], 10, 64)
	micros, microsErr := strconv.ParseInt(reply[1], 10, 64)
	if len(reply) > 2 {
		next = []byte(reply[2])
	}
	return next, time.UnixMicro(seconds*1e6 + micros), errors.Join(secondsErr, microsErr)
}

// run runs the script on a goroutine, so that it can return as soon as ctx is done. By
// default go-redis ignores that, and waits for a hung server until its read timeout.
func (s *Store) run(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]string, error) {
	done := make(chan *redis.Cmd, 1)
	go func() {
		done <- swap.Run(ctx, s.client, []string{s.prefix + name}, old, next, max(ttl.Milliseconds(), 1))
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case cmd := <-done:
		reply, err := cmd.StringSlice()
		if err == nil && len(reply) < 2 {
			err = fmt.Errorf("the reply %q has no time", reply)
		}
		return reply, err
	}
}
