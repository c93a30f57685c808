package unifapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/share"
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
	// returned. Event.Wait is all the time that it waited to be sent, or sent again.
	// Following a redirect is a new request.
	EventDone EventKind = "done"
	// EventAbandoned reports the end of a call that ran on after its callers had left; see
	// [WithRunToAnswer]. Event.Credits is what it cost, which no [EventDone] shows.
	EventAbandoned EventKind = "abandoned"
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
	// BasePath is the path of the base URL, with which Path begins. It is usually empty.
	BasePath string
	// Attempt counts the call's sends so far, the one reported included.
	Attempt int
	// Wait is explained by each [EventKind].
	Wait time.Duration
	// StatusCode or Err is what ended the call, or caused a refusal, a retry or an outage.
	StatusCode int
	Err        error

	// Credits is what all the call's attempts cost, or its caller's portion of that. It is set
	// for [EventDone] and [EventAbandoned], and only if the client has a [Meter].
	Credits float64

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
}

// WithHook calls hook for each [Event]. It runs on the caller's goroutine, or on that of a
// call that is shared or can outlive its caller, so it must be quick and safe for concurrent
// use. It may call [Transport.Snapshot]. Each use of the option adds a hook.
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
// retries, abandoned calls and the store's return at Info, and the rest at Warn. The handler
// gets the call's context. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return func(*config) error { return errors.New("WithLogger: the logger is nil") }
	}
	return WithHook(func(e Event) {
		level := slog.LevelWarn
		switch e.Kind {
		case EventWait, EventSend, EventDone:
			level = slog.LevelDebug
		case EventRetry, EventAbandoned, EventStoreUp:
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
			attrs = append(attrs, slog.Duration("elapsed", e.Elapsed), slog.Bool("sent", e.Sent),
				slog.Bool("batched", e.Batched), slog.Bool("merged", e.Merged),
				slog.Bool("cached", e.Cached), slog.Bool("spare", e.Spare))
		}
		if e.Kind == EventDone || e.Kind == EventAbandoned {
			attrs = append(attrs, slog.Float64("credits", e.Credits))
		}
		logger.LogAttrs(e.Context, level, "unifapi "+string(e.Kind), attrs...)
	})
}

// reporter tells the hooks about one call or job.
type reporter struct {
	*config
	req   *http.Request
	key   credential
	sends int
	// method and path, if set, stand in for the request's.
	method, path string
}

// detached returns a reporter that reads nothing of the caller's request later.
func (r reporter) detached() reporter {
	if len(r.hooks) > 0 {
		r.req = r.req.Clone(r.req.Context())
	}
	return r
}

func (r reporter) emit(e Event) {
	if len(r.hooks) == 0 {
		return
	}
	e.Context, e.Attempt = r.req.Context(), r.sends
	e.Method, e.Path = cmp.Or(r.method, r.req.Method, http.MethodGet), r.path
	if e.Path == "" && r.req.URL != nil {
		e.Path = r.req.URL.EscapedPath()
	}
	e.BasePath = r.origin.base.EscapedPath()
	if r.key.header != nil {
		e.KeyID = r.key.id.label()
	}
	if r.meter == nil {
		e.Credits = 0
	}
	for _, hook := range r.hooks {
		hook(e)
	}
}

// done ends a call. With neither a response nor an error, it panicked.
func (r reporter) done(o *outcome, elapsed time.Duration, resp *http.Response, err error) {
	e := Event{
		Kind: EventDone, Wait: o.Waited, Err: err, Elapsed: elapsed, Credits: o.Credits,
		Sent:    !o.cached && !errors.Is(err, ErrNotSent),
		Batched: o.Batched, Merged: o.Merged, Cached: o.cached, Spare: o.triedSpare,
	}
	if resp != nil {
		e.StatusCode = resp.StatusCode
	} else if err == nil {
		e.Err = errors.New("unifapi: the call panicked")
	}
	r.sends = o.Sends
	if o.key.header != nil {
		r.key = o.key
	}
	r.emit(e)
}

// abandoned ends a job whose last attempt no caller has seen.
func (r reporter) abandoned(last share.Attempt) {
	e := Event{Kind: EventAbandoned, Err: last.Err, Credits: last.Bill.Credits}
	if last.Response != nil {
		e.StatusCode = last.Response.StatusCode
	}
	r.emit(e)
}

func (r reporter) cacheError(err error) {
	if err != nil {
		r.emit(Event{Kind: EventCacheError, Err: err})
	}
}
