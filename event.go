package unifapi

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// EventKind says what an [Event] reports. Its values suit a metric's label.
type EventKind string

const (
	// EventWait reports that an attempt has to queue. Event.Wait is the part of
	// the wait that is already certain, and may be 0.
	EventWait EventKind = "wait"
	// EventSend reports that an attempt is sent. Event.Wait is its time in the queue.
	EventSend EventKind = "send"
	// EventRefusal reports a 429. Event.Wait is how long it says to wait.
	EventRefusal EventKind = "refusal"
	// EventRetry reports that a call will be sent again after Event.Wait.
	EventRetry EventKind = "retry"
	// EventStoreDown reports that the [Store] failed with Event.Err, and that the
	// key is paced locally until [EventStoreUp]. Both go to the next call on the key.
	EventStoreDown EventKind = "store_down"
	// EventStoreUp reports that sharing has resumed.
	EventStoreUp EventKind = "store_up"
	// EventCacheError reports that the cache's store failed with Event.Err, so that the
	// call was a miss or its answer was not kept.
	EventCacheError EventKind = "cache_error"
)

// Event is one thing that the client did. It holds neither the key nor the query.
type Event struct {
	Kind EventKind
	// KeyID is the start of a hash that tells one key from another.
	KeyID        string
	Method, Path string
	// Attempt counts the call's sends so far, the one reported included.
	Attempt int
	// Wait is explained by each [EventKind].
	Wait time.Duration
	// StatusCode or Err is what caused a refusal, a retry or an outage.
	StatusCode int
	Err        error
}

// WithHook calls hook for each [Event]. It runs on the goroutine that makes
// the call, so it must be quick and safe for concurrent use. It may
// call [Transport.Snapshot]. Each use of the option adds a hook.
func WithHook(hook func(Event)) Option {
	return func(c *config) error {
		if hook == nil {
			return errors.New("WithHook: the hook is nil")
		}
		c.hooks = append(c.hooks, func(_ context.Context, e Event) { hook(e) })
		return nil
	}
}

// WithLogger logs each [Event]: waits and sends at level Debug, retries and
// the store's return at Info, and the rest at Warn. The handler gets the call's
// context. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	log := func(ctx context.Context, e Event) {
		level := slog.LevelWarn
		switch e.Kind {
		case EventWait, EventSend:
			level = slog.LevelDebug
		case EventRetry, EventStoreUp:
			level = slog.LevelInfo
		}
		if !logger.Enabled(ctx, level) {
			return
		}
		attrs := []slog.Attr{
			slog.String("key_id", e.KeyID), slog.String("method", e.Method), slog.String("path", e.Path),
			slog.Int("attempt", e.Attempt), slog.Duration("wait", e.Wait),
		}
		if e.StatusCode != 0 {
			attrs = append(attrs, slog.Int("status", e.StatusCode))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		logger.LogAttrs(ctx, level, "unifapi "+string(e.Kind), attrs...)
	}
	return func(c *config) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		c.hooks = append(c.hooks, log)
		return nil
	}
}

func (c *call) emit(e Event) {
	if len(c.hooks) == 0 {
		return
	}
	e.KeyID, e.Method, e.Path, e.Attempt = c.key.id.label(), c.req.Method, c.req.URL.EscapedPath(), c.sends
	for _, hook := range c.hooks {
		hook(c.req.Context(), e)
	}
}
