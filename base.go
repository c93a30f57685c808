package unifapi

import (
	"net/http"
	"sync"
	"time"
)

// stockTransport is http.DefaultTransport as the program began with it, or nil
// if another package had already replaced it.
var stockTransport, _ = http.DefaultTransport.(*http.Transport)

var tunedTransport = sync.OnceValue(func() *http.Transport {
	t := stockTransport.Clone()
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
	return http.DefaultTransport
}
