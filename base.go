package unifapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// stockTransport is http.DefaultTransport as the program began with it, or nil
// if another package had already replaced it.
var stockTransport, _ = http.DefaultTransport.(*http.Transport)

var tunedTransport = sync.OnceValue(func() *http.Transport {
	t := cmp.Or(stockTransport, new(http.Transport)).Clone()
	// With the stock 2 idle connections a host, each burst of 60 redials 58.
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 1024
	// Servers tend to close idle connections at 60 s, just as a silence ends,
	// which would fail a POST that had picked one up.
	t.IdleConnTimeout = 30 * time.Second
	return t
})

// baseTransport is chosen anew for each attempt: a mock that is installed
// after the client was made must still keep calls from the paid API.
func (c *config) baseTransport() http.RoundTripper {
	if c.base != nil {
		return c.base
	}
	if current, ok := http.DefaultTransport.(*http.Transport); ok && current == stockTransport {
		return tunedTransport()
	}
	return replacedDefault{}
}

// replacedDefault sends through whatever has replaced http.DefaultTransport.
// That may be, or wrap, a Transport of ours, so it marks each request.
type replacedDefault struct{}

func (replacedDefault) RoundTrip(req *http.Request) (*http.Response, error) {
	return http.DefaultTransport.RoundTrip(req.WithContext(context.WithValue(req.Context(), replacedDefault{}, req.URL)))
}

func (replacedDefault) CloseIdleConnections() {
	tunedTransport().CloseIdleConnections()
	if closingDefault.CompareAndSwap(false, true) {
		defer closingDefault.Store(false)
		closeIdleConnections(http.DefaultTransport)
	}
}

// closingDefault ends the recursion through a default that wraps a Transport.
var closingDefault atomic.Bool

// reentered reports a request that one of our Transports has already dealt with.
func reentered(req *http.Request) bool {
	marked, ok := req.Context().Value(replacedDefault{}).(*url.URL)
	return ok && marked.String() == req.URL.String()
}

func closeIdleConnections(base http.RoundTripper) {
	(&http.Client{Transport: base}).CloseIdleConnections()
}
