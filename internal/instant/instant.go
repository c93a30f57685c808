// Package instant lets package replay have the real client without its waits.
package instant

import "net/http"

// Transport marks a base transport that has no quota to protect. A client over
// it paces nothing, and retries at once.
type Transport struct{ http.RoundTripper }
