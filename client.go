package unifapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// NewClient returns a client that sends apiKey to UnifAPI, paces its calls, and
// retries a 429 or a connection that did not open.
// A URL with no host is resolved against the base URL.
//
// The key may be empty if each request brings its own Authorization header.
// A bad key or option fails each call, unsent, with an error that names it.
//
// Client.Timeout is 0, since it would cover the time in the queue, where a
// healthy call can wait for minutes; see [WithAttemptTimeout].
func NewClient(apiKey string, opts ...Option) *http.Client {
	t := NewTransport(apiKey, opts...)
	t.client = &http.Client{Transport: t}
	return t.client
}

// An Option configures [NewClient] or [NewTransport]. Options belong to their
// client: another client on the same key shares the budget, not the options.
type Option func(*config) error

const (
	defaultMaxHold = 10 * time.Minute
	defaultTaper   = 0.01
)

type config struct {
	origin            origin
	base              http.RoundTripper // nil for the default
	store             Store
	pacers            *registry
	attemptTimeout    time.Duration
	maxHold           time.Duration
	maxWait           time.Duration // 0 for none
	maxRetries        int
	retryServerErrors bool
	taper             float64
	interval          time.Duration
	meter             *Meter
	spareKey          func() string // a func, so that no fmt verb can print it
	batching          bool
	runToAnswer       bool
	cacheStore        Store
	maxAge            time.Duration
	hooks             []func(Event)
}

func newConfig(opts []Option) (config, error) {
	c := config{
		origin:         defaultOrigin,
		pacers:         &processPacers,
		attemptTimeout: 3 * time.Minute,
		maxHold:        defaultMaxHold,
		maxRetries:     5,
		taper:          defaultTaper,
	}
	var err error
	for _, opt := range opts {
		if opt == nil {
			err = errors.Join(err, errors.New("an option is nil"))
			continue
		}
		err = errors.Join(err, opt(&c))
	}
	return c, err
}

// WithBaseURL sets where the API is, in place of https://api.unifapi.com. The
// key goes to this scheme, host and port only. If url has a path, it is put
// before the path of each request that has no host.
func WithBaseURL(url string) Option {
	return func(c *config) error {
		o, err := parseOrigin(url)
		if err != nil {
			return fmt.Errorf("WithBaseURL: %w", err)
		}
		c.origin = o
		return nil
	}
}

// WithTransport sets the RoundTripper that sends each attempt. The default is
// [http.DefaultTransport] if the program has replaced it, as httpmock.Activate
// does, and otherwise a copy of it with a connection pool that suits bursts.
func WithTransport(base http.RoundTripper) Option {
	return func(c *config) error {
		switch base.(type) {
		case nil:
			return errors.New("WithTransport: the transport is nil")
		case *Transport:
			return errors.New("WithTransport: the transport is itself a *unifapi.Transport, so each call would be paced twice")
		}
		c.base = base
		return nil
	}
}

// WithPrivatePacer gives the client a budget of its own, in place of the one
// that the process shares per key. Use it in tests, so that one test's 429
// does not hold up the next, and always under testing/synctest.
func WithPrivatePacer() Option {
	return func(c *config) error {
		c.pacers = new(registry)
		return nil
	}
}

// WithAttemptTimeout limits how long each attempt waits for the server, for the
// response and for its body together. Time in the queue does not count, and nor
// does time in which nobody reads the body. The default of 3 minutes
// lies above the 160 seconds that the slowest operations take.
func WithAttemptTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.attemptTimeout = d
		return require(d > 0, "WithAttemptTimeout: %v is not positive", d)
	}
}

// WithMaxWait limits how long a call may wait in all: in the queue, for its batch and before
// its retries. One that would wait longer fails with a [*DeadlineError] as soon as that is
// known, or gets the response that was to be retried. Time in flight does not count, so unlike
// a deadline it never cuts off a call that has been sent. The default is no limit.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) error {
		c.maxWait = d
		return require(d > 0, "WithMaxWait: %v is not positive", d)
	}
}

// WithRunToAnswer lets a call that has been sent run to its answer, within the attempt timeout,
// after its caller has left. The caller still returns at once. The bill is counted, the answer is
// cached, and an identical request joins the call in place of paying again. No retry follows, and
// at most 1,000 calls run on at once. [Transport.Drain] waits for them.
//
// [WithCache] and a [Meter] with a limit turn this on by themselves. The option is for a client
// that has only [WithBatching], or a meter that only counts. It has no effect on a client that
// has no batching, no cache and no meter.
func WithRunToAnswer() Option {
	return func(c *config) error {
		c.runToAnswer = true
		return nil
	}
}

// WithMaxRetries sets how often a call is sent again after a 429 or a connection
// that did not open. The default is 5, which makes six attempts; 0 turns retries off.
func WithMaxRetries(n int) Option {
	return func(c *config) error {
		c.maxRetries = n
		return require(n >= 0, "WithMaxRetries: %d is negative", n)
	}
}

// WithMaxHold sets the longest wait that a response can impose on the client. A
// 429 that asks for more is returned at once, and after d the client tries the key
// again. The default is 10 minutes, the most 24 hours.
//
// It never cuts a silence of up to a minute short, or a hold that another client's calls are
// waiting out. To limit how long one call waits, give it a deadline or use [WithMaxWait].
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error {
		c.maxHold = d
		ok := d >= time.Second && d <= ledger.LongestHold
		return require(ok, "WithMaxHold: %v is not between a second and 24 hours", d)
	}
}

// WithServerErrorRetries also retries a 500 or a 503. The call waits for
// Retry-After, or else for 0.5 to 1 s, doubling to 15 to 30 s; other calls go on.
// The vendor can bill each failed attempt. A connection that did not open then
// gets the same backoff, beside the key's own.
func WithServerErrorRetries() Option {
	return func(c *config) error {
		c.retryServerErrors = true
		return nil
	}
}

// WithTaper sets how gently a round ends. Over the last quarter of the quota
// the gaps between calls grow, and add up to this fraction of the window, from
// 0 to 1. Each round is longer by as much. The default is 0.01: 0.6 s of 60.
// A call whose deadline is near skips the taper.
func WithTaper(fraction float64) Option {
	return func(c *config) error {
		c.taper = fraction
		return require(fraction >= 0 && fraction <= 1, "WithTaper: %v is not between 0 and 1", fraction)
	}
}

// WithMinInterval caps the rate, by leaving at least d between two calls. The
// silence still follows each round, so with a quota of 60 per minute an
// interval of one second halves the throughput. The default is no cap. Clients on
// one key that have the same options and base transport are spaced as one.
func WithMinInterval(d time.Duration) Option {
	return func(c *config) error {
		c.interval = d
		return require(d >= 0, "WithMinInterval: %v is negative", d)
	}
}

// require returns an error that shows value, unless ok.
func require[T int | float64 | time.Duration](ok bool, format string, value T) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, value)
}
