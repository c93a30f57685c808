package unifapi

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
)

// A CallOption changes one typed call, or every page of one listing.
type CallOption struct{ headerName, headerValue string }

// WithHeader sets a request header, such as X-Unifapi-Max-Credits. Of two
// options for one name, the later wins. The call is refused unsent if HTTP does
// not allow the name or the value, or if the header describes how the request
// is transmitted, as Host and Content-Length do.
//
// A listing adds a suffix to an Idempotency-Key, which differs from page to
// page and is the same whenever one page is asked for again.
func WithHeader(name, value string) CallOption { return CallOption{name, value} }

// framingHeaders would be dropped by net/http, or would misdescribe the body.
var framingHeaders = []string{
	"Connection", "Content-Encoding", "Content-Length", "Host", "Keep-Alive",
	"Proxy-Connection", "Trailer", "Transfer-Encoding", "Upgrade",
}

// apply sets the header. Its errors quote neither a value nor the rest of a
// malformed name, as either may hold a key.
func (o CallOption) apply(header http.Header) error {
	name := http.CanonicalHeaderKey(o.headerName)
	switch bad := strings.IndexFunc(name, illegalInHeaderName); {
	case name == "":
		return errors.New("WithHeader: the name is empty")
	case bad >= 0:
		return fmt.Errorf("WithHeader: the name that starts %q has a character that HTTP does not allow", name[:bad+1])
	case slices.Contains(framingHeaders, name):
		return fmt.Errorf("WithHeader: %s cannot be set, as it describes how the request is transmitted", name)
	case strings.ContainsFunc(o.headerValue, illegalInHeaderValue):
		return fmt.Errorf("WithHeader: the value of %s has a line break or another control character", name)
	}
	header.Set(name, strings.Trim(o.headerValue, " \t"))
	return nil
}

func illegalInHeaderName(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}

func illegalInHeaderValue(r rune) bool { return unicode.IsControl(r) && r != '\t' }

// deriveIdempotencyKey turns a listing's key, if it has one, into the key of
// one page. Under a shared key, the server could answer every page with the first.
func deriveIdempotencyKey(header http.Header, url string, body []byte) {
	if key := header.Get("Idempotency-Key"); key != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s", url, body))
		header.Set("Idempotency-Key", fmt.Sprintf("%s-%x", key, sum[:8]))
	}
}
