// Package tape lets a client, and a recording beneath it, recognise each other.
package tape

import (
	"context"
	"net/http"
)

// Transport marks a base transport that makes or plays a recording. A client over it makes
// each call as the program did: it does not merge, batch or cache. While it plays, the client
// never waits either.
type Transport struct {
	http.RoundTripper
	Playing bool
}

type retryKey struct{}

// MarkRetry marks the context of a request that the client sends again by itself.
func MarkRetry(ctx context.Context) context.Context { return context.WithValue(ctx, retryKey{}, true) }

// IsRetry reports whether ctx was marked by [MarkRetry].
func IsRetry(ctx context.Context) bool { return ctx.Value(retryKey{}) != nil }
