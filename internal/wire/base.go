package wire

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// original is http.DefaultTransport as the program began with it, or nil if
// another package had already replaced it.
var original, _ = http.DefaultTransport.(*http.Transport)

// Tuned returns a copy of the original default, with a pool that suits rounds.
var Tuned = sync.OnceValue(func() *http.Transport {
	t := cmp.Or(original, new(http.Transport)).Clone()
	// With the stock 2 idle connections a host, each burst of 60 redials 58.
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 1024
	// Servers tend to close idle connections at 60 s, just as a silence ends,
	// which would fail a POST that had picked one up.
	t.IdleConnTimeout = 30 * time.Second
	// Without pings, an HTTP/2 connection that has gone dead is kept for ever.
	t.HTTP2 = new(*cmp.Or(t.HTTP2, new(http.HTTP2Config)))
	t.HTTP2.SendPingTimeout, t.HTTP2.PingTimeout = 20*time.Second, 15*time.Second
	t.HTTP2.WriteByteTimeout = 30 * time.Second
	return t
})

// OrDefault returns base if there is one, else whatever has replaced
// http.DefaultTransport, else [Tuned]. Call it for each request: a mock that is
// installed after the client was made must still keep calls from the paid API.
func OrDefault(base http.RoundTripper) http.RoundTripper {
	if base != nil {
		return base
	}
	if current, ok := http.DefaultTransport.(*http.Transport); ok && current == original {
		return Tuned()
	}
	return replacement{}
}

// replacement sends through whatever has replaced http.DefaultTransport. That
// may be, or wrap, a transport of ours, so it marks each request.
type replacement struct{}

func (replacement) RoundTrip(req *http.Request) (*http.Response, error) {
	marked := context.WithValue(req.Context(), replacement{}, req.URL)
	return http.DefaultTransport.RoundTrip(req.WithContext(marked))
}

// closing ends the recursion through a default that is a transport of ours.
var closing atomic.Bool

func (replacement) CloseIdleConnections() {
	Tuned().CloseIdleConnections()
	if closing.CompareAndSwap(false, true) {
		defer closing.Store(false)
		new(http.Client).CloseIdleConnections()
	}
}

// Reentered reports a request that a transport of ours has already dealt with.
func Reentered(req *http.Request) bool {
	marked, ok := req.Context().Value(replacement{}).(*url.URL)
	return ok && marked.String() == req.URL.String()
}
