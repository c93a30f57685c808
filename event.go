package unifapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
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
	// EventDone ends each request for the API exactly once, when its response or error is
	// returned. Event.Wait is all its time in queues. Following a redirect is a new request.
	EventDone EventKind = "done"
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
//
// A call that several callers share reports its waits, sends and retries once, with the
// values of its first caller's context. Each of those callers gets its own [EventDone].
type Event struct {
	Kind EventKind
	// Context is the call's. It may have ended.
	Context context.Context
	// KeyID is the start of a hash that tells one key from another.
	KeyID        string
	Method, Path string
	// Attempt counts the call's sends so far, the one reported included.
	Attempt int
	// Wait is explained by each [EventKind].
	Wait time.Duration
	// StatusCode or Err is what ended the call, or caused a refusal, a retry or an outage.
	StatusCode int
	Err        error

	// The rest is set for [EventDone] only.

	// Elapsed is the call's whole time, until the start of its response or its error.
	Elapsed time.Duration
	// Sent is false if the answer came from the cache, or Err matches [ErrNotSent].
	Sent bool
	// Batched is true if the call went in a batch, and Merged if it got the answer that an
	// identical call paid for.
	Batched, Merged bool
	// Cached is true for an answer from the cache, and Spare if the spare key was tried.
	Cached, Spare bool
	// Credits is what all the call's attempts cost, or its share of that. It is counted only
	// if the client has a [Meter].
	Credits float64
}

// WithHook calls hook for each [Event]. It runs on the caller's goroutine, or on that
// of a shared call, so it must be quick and safe for concurrent use. It may call
// [Transport.Snapshot]. Each use of the option adds a hook.
func WithHook(hook func(Event)) Option {
	return func(c *config) error {
		if hook == nil {
			return errors.New("WithHook: the hook is nil")
		}
		c.hooks = append(c.hooks, hook)
		return nil
	}
}

// WithLogger logs each [Event]: waits, sends and the ends of calls at level Debug,
// retries and the store's return at Info, and the rest at Warn. The handler gets the
// call's context. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return func(*config) error { return errors.New("WithLogger: the logger is nil") }
	}
	return WithHook(func(e Event) {
		level := slog.LevelWarn
		switch e.Kind {
		case EventWait, EventSend, EventDone:
			level = slog.LevelDebug
		case EventRetry, EventStoreUp:
			level = slog.LevelInfo
		}
		if !logger.Enabled(e.Context, level) {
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
		if e.Kind == EventDone {
			attrs = append(attrs, slog.Duration("elapsed", e.Elapsed), slog.Bool("sent", e.Sent), slog.Bool("batched", e.Batched),
				slog.Bool("merged", e.Merged), slog.Bool("cached", e.Cached), slog.Bool("spare", e.Spare), slog.Float64("credits", e.Credits))
		}
		logger.LogAttrs(e.Context, level, "unifapi "+string(e.Kind), attrs...)
	})
}

func (c *call) emit(e Event) {
	if len(c.hooks) == 0 {
		return
	}
	e.Context, e.Method, e.Attempt = c.req.Context(), cmp.Or(c.req.Method, http.MethodGet), c.sends
	if c.key.header != nil {
		e.KeyID = c.key.id.label()
	}
	if c.req.URL != nil {
		e.Path = c.req.URL.EscapedPath()
	}
	for _, hook := range c.hooks {
		hook(e)
	}
}

// emitDone ends a call that began then. With neither a response nor an error, it panicked.
func (c *call) emitDone(began time.Time, resp *http.Response, err error) {
	e := Event{
		Kind: EventDone, Wait: c.waited, Err: err, Elapsed: time.Since(began), Sent: !c.cached && !errors.Is(err, ErrNotSent),
		Batched: c.shared.Batched, Merged: c.shared.Merged, Cached: c.cached, Spare: c.onSpare, Credits: c.credits,
	}
	if resp != nil {
		e.StatusCode = resp.StatusCode
	} else if err == nil {
		e.Err = errors.New("unifapi: the call panicked")
	}
	c.emit(e)
}
