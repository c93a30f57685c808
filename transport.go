package unifapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/cache"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/tape"
	"github.com/unifapi/unifapi/internal/wire"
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
	configErr  error
	key, spare credential // spare is zero if there is none
	keyErr     error
	client     *http.Client // set by NewClient

	source       budgetSource
	lane         laneSettings
	http2Repeats *rate.Limiter
	// shares is true if identical requests are merged, and playing if the base is a replay.
	shares, playing bool
	table           share.Table
	cache           *cache.Cache // nil if there is none
}

// NewTransport returns the transport of [NewClient], for people who build
// their own [http.Client]. Such a client's cookie jar sees only full URLs.
func NewTransport(apiKey string, opts ...Option) *Transport {
	t := &Transport{http2Repeats: rate.NewLimiter(rate.Every(http2RepeatGap), 1)}
	t.config, t.configErr = newConfig(opts)
	t.key, t.keyErr = clientCredential(&t.origin, apiKey)
	if t.spareKey != nil {
		var err error
		t.spare, err = spareCredential(&t.config, t.key)
		t.configErr = errors.Join(t.configErr, err)
	}

	limited := t.meter != nil && t.meter.Limit > 0
	t.source = budgetSource{store: t.store}
	t.lane = laneSettings{t.taper, t.interval, t.maxHold, t.attemptTimeout, t.base, nil}
	if t.base != nil && !reflect.ValueOf(t.base).Comparable() {
		t.lane.base = t
	}
	if limited {
		t.lane.meter = t.meter
	}

	// A recording holds the calls as the program made them, whatever their timing.
	recording, recorded := t.base.(tape.Transport)
	if recording.Playing {
		t.playing, t.source, t.lane = true, budgetSource{unlimited: true}, laneSettings{}
	}
	if !recorded {
		t.shares = t.batching || t.cacheStore != nil
		t.table.RunToAnswer = t.runToAnswer || t.cacheStore != nil || limited
	}
	if t.cacheStore != nil {
		t.cache = cache.New(t.cacheStore.Swap)
	}
	return t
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
	case wire.Reentered(req):
		return cmp.Or[http.RoundTripper](t.base, wire.Tuned()).RoundTrip(req)
	case req.URL.Scheme == "" && req.URL.Host != "":
		return t.reject(req, errors.New("the URL has a host but no scheme; a path starts with a single slash"))
	case !hostless(req.URL):
		return t.route(req)
	case t.client != nil && t.client.Jar != nil:
		return t.routeWithJar(t.origin.resolve(req), t.client.Jar)
	default:
		return t.route(t.origin.resolve(req))
	}
}

// Drain waits for the calls that go on after their callers have left, and for their answers to
// be stored; see [WithRunToAnswer]. Call it once your own calls have returned, before you close
// a store, read a [Meter] for the last time, or exit. It takes at most the attempt timeout, and
// the time to store the answers.
//
// If ctx ends first, Drain cuts those calls off, and returns ctx's error once they have ended.
// The transport can still be used afterwards.
func (t *Transport) Drain(ctx context.Context) error { return t.table.Drain(ctx) }

// KeyID returns the [Event.KeyID] of calls with this key, or "" if the key is empty.
func (t *Transport) KeyID(apiKey string) string {
	key, err := newCredential(&t.origin, apiKey)
	if err != nil {
		return ""
	}
	return key.id.label()
}

// CloseIdleConnections closes the idle connections of the base transport.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: wire.OrDefault(t.base)}).CloseIdleConnections()
}

// route sends a request that has a full URL.
func (t *Transport) route(req *http.Request) (*http.Response, error) {
	if !t.origin.contains(req.URL) {
		resp, err := wire.OrDefault(t.base).RoundTrip(t.origin.withoutKeys(req))
		if redirected(req) || req.Context().Err() != nil {
			err = wire.MaybeSent(err)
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
	rewindable, err := wire.Rewindable(req)
	if err != nil {
		return (&call{Transport: t, req: req, key: key}).do(err)
	}
	c := call{Transport: t, req: rewindable, key: key, owner: key.id}
	if !redirected(req) { // a redirect continues a call that was sent, so a pool's stop does not end it
		c.stop = halt.From(req.Context())
	}
	return c.do(nil)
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

// reject fails a request before it has a key.
func (t *Transport) reject(req *http.Request, err error) (*http.Response, error) {
	wire.Close(req.Body)
	return (&call{Transport: t, req: req}).do(err)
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
