package unifapi

import (
	"cmp"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/cache"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/stock"
)

// Transport is the [http.RoundTripper] behind [NewClient]. It adds the key to
// requests for the API's origin, paces them and retries those that failed for
// free: a 429, or a connection that did not open. Requests for
// any other origin pass through, with no key and no pacing.
//
// A request with its own Authorization header keeps it, and is paced under
// that key. A Transport is safe for concurrent use.
type Transport struct {
	config
	configErr error
	key       credential
	keyErr    error
	owner     *http.Client // set by NewClient
	first     stage
}

// NewTransport returns the transport of [NewClient], for people who build
// their own [http.Client]. Such a client's cookie jar sees only full URLs.
func NewTransport(apiKey string, opts ...Option) *Transport {
	t := new(Transport)
	t.config, t.configErr = newConfig(opts)
	t.key, t.keyErr = clientCredential(&t.origin, apiKey)
	t.first = t.chain()
	if t.spareKey != nil {
		spare, err := spareCredential(&t.config, t.key)
		t.configErr, t.first = errors.Join(t.configErr, err), spareStage{t.key.id, spare, t.first}.do
	}
	return t
}

// chain links the stages. A feature that is off adds none. Past the dotted arrow, a call
// that several callers share runs on a goroutine of its own.
//
//	spare key → merge → cache → await ⇢ retry → repeat → meter → pace → send
func (t *Transport) chain() stage {
	c, lane := &t.config, laneSettings{t.taper, t.interval, t.maxHold, t.attemptTimeout, t.base, nil}
	if t.base != nil && !reflect.ValueOf(t.base).Comparable() {
		lane.base = t
	}
	pace := &paceStage{
		pacers: c.pacers, source: budgetSource{store: c.store}, lane: lane,
		basePath: c.origin.base.Path, next: sender{c.base, c.attemptTimeout}.do,
	}
	send := pace.do
	if c.meter != nil {
		send = meterStage{c.meter, pace.do}.do
		if c.meter.Limit > 0 {
			pace.lane.meter = c.meter
		}
	}
	retry := &retrier{
		maxRetries: c.maxRetries, serverErrors: c.retryServerErrors, maxHold: c.maxHold,
		realTime: func(d time.Duration) time.Duration { return d }, next: repeatDropped(send),
	}
	tape, taped := c.base.(stock.Tape)
	if tape.Playing {
		pace.source, pace.lane = budgetSource{unlimited: true}, laneSettings{}
		retry.realTime = func(time.Duration) time.Duration { return 0 }
	}
	// A recording holds the calls as the program made them, whatever their timing.
	if taped || !c.batching && c.cache == nil {
		return retry.do
	}
	await := awaitStage{metered: c.meter != nil}.do
	merge := &mergeStage{batching: c.batching, origin: &c.origin, next: await, alone: retry.do}
	if c.cache != nil {
		merge.next = (&cacheStage{cache.New(c.cache.Swap), c.maxAge, await}).do
	}
	return merge.do
}

// RoundTrip implements [http.RoundTripper]. It blocks until the quota allows
// the call. When a 429 cannot be retried, it is returned, readable, with a nil
// error.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	switch {
	case t.pacers == nil:
		return t.reject(req, &halt.Fatal{Err: errors.New("the Transport was not made by NewTransport")})
	case t.configErr != nil:
		return t.reject(req, &halt.Fatal{Err: t.configErr})
	case req.URL == nil:
		return t.reject(req, errors.New("the request has no URL"))
	case stock.Reentered(req):
		return cmp.Or[http.RoundTripper](t.base, stock.Tuned()).RoundTrip(req)
	case req.URL.Scheme == "" && req.URL.Host != "":
		return t.reject(req, errors.New("the URL has a host but no scheme; a path starts with a single slash"))
	case !hostless(req.URL):
		return t.route(req)
	case t.owner != nil && t.owner.Jar != nil:
		return t.routeWithJar(t.origin.resolve(req), t.owner.Jar)
	default:
		return t.route(t.origin.resolve(req))
	}
}

// CloseIdleConnections closes the idle connections of the base transport.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: stock.Or(t.base)}).CloseIdleConnections()
}

// route sends a request that has a full URL.
func (t *Transport) route(req *http.Request) (*http.Response, error) {
	if !t.origin.contains(req.URL) {
		resp, err := stock.Or(t.base).RoundTrip(t.origin.withoutKeys(req))
		if redirected(req) || req.Context().Err() != nil {
			err = maybeSent(err)
		}
		return resp, err
	}
	key, err := t.key, t.keyErr
	if header, ok := t.origin.ownAuthorization(req); ok {
		key, err = newCredential(&t.origin, header)
	}
	if err != nil {
		return t.reject(req, &halt.Fatal{Err: err})
	}
	return t.run(t.first, req, key)
}

// run makes a call, starting at the first stage.
func (t *Transport) run(first stage, req *http.Request, key credential) (resp *http.Response, err error) {
	// A redirect continues a call that was already sent, so a pool's stop does not end it.
	c := &call{req: req, key: key, hooks: t.hooks, maxWait: t.maxWait}
	if c.billable = redirected(req); !c.billable {
		c.stop = halt.From(req.Context())
	}
	if len(c.hooks) > 0 {
		began := time.Now()
		defer func() { c.emitDone(began, resp, err) }()
	}
	if resp, err = first(c, req); err != nil {
		return nil, &callError{cause: err, unsent: !c.billable}
	}
	return resp, nil
}

// routeWithJar does the work of the client's cookie jar, which the client
// skips for a URL with no host.
func (t *Transport) routeWithJar(req *http.Request, jar http.CookieJar) (*http.Response, error) {
	req.Header = cloneHeader(req.Header)
	for _, cookie := range jar.Cookies(req.URL) {
		req.AddCookie(cookie)
	}
	resp, err := t.route(req)
	if err == nil {
		jar.SetCookies(req.URL, resp.Cookies())
	}
	return resp, err
}

// reject fails a request before any attempt.
func (t *Transport) reject(req *http.Request, err error) (*http.Response, error) {
	closeBody(req.Body)
	return t.run(func(*call, *http.Request) (*http.Response, error) { return nil, err }, req, credential{})
}

// redirected reports whether req follows an earlier hop, which was served.
func redirected(req *http.Request) bool { return req.Response != nil }

// cloneHeader returns a copy of h, never nil, in which values may be replaced.
func cloneHeader(h http.Header) http.Header {
	clone := make(http.Header, len(h)+1)
	for name, values := range h {
		clone[name] = slices.Clip(values)
	}
	return clone
}
