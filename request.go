package unifapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// typedRequest is what a typed call, or one page of a listing, asks for.
type typedRequest struct {
	method, path string
	query        url.Values
	body         []byte // JSON, or nil for none
	opts         []CallOption
	isPage       bool // each page gets an Idempotency-Key of its own
}

func (r typedRequest) build(ctx context.Context) (*http.Request, error) {
	address, err := target(r.path, r.query)
	if err != nil {
		return nil, err
	}
	var body io.Reader
	if r.body != nil {
		body = bytes.NewReader(r.body)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	if r.body != nil {
		req.Header["Content-Type"] = []string{"application/json"}
	}
	for _, opt := range r.opts {
		switch {
		case opt.forListings == "":
			err = opt.setHeader(req.Header)
		case !r.isPage:
			err = fmt.Errorf("%s is for listings: use List or PostList in place of Get or Post", opt.forListings)
		case opt.forListings == "WithMaxRows" && opt.maxRows < 1:
			err = fmt.Errorf("WithMaxRows: %d is below 1", opt.maxRows)
		}
		if err != nil {
			return nil, err
		}
	}
	if r.isPage {
		deriveIdempotencyKey(req.Header, address, r.body)
	}
	return req, nil
}

// target joins an escaped path and a query into a URL with no host. It refuses
// a path in which an unescaped value could lead to another resource.
func target(path string, query url.Values) (string, error) {
	refuse := func(what string) (string, error) {
		return "", fmt.Errorf("the path has %s: escape each value in it with url.PathEscape, "+
			"and pass parameters in the query argument", what)
	}
	if strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://") {
		return refuse("a scheme and host, which come from the client")
	}
	if i := strings.IndexAny(path, "?#"); i >= 0 {
		return refuse(fmt.Sprintf("a %q", path[i]))
	}
	var b strings.Builder
	b.Grow(len(path) + 1)
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch text, err := url.PathUnescape(segment); {
		case err != nil:
			return refuse("a stray '%'")
		case text == "":
			return refuse("an empty segment")
		case text == "." || text == "..":
			return refuse(fmt.Sprintf("a %q segment", text))
		case strings.ContainsFunc(segment, needsEscape):
			// Left to net/url, this would also turn an escaped slash into a real one.
			segment = url.PathEscape(text)
		}
		b.WriteByte('/')
		b.WriteString(segment)
	}
	if len(query) > 0 {
		b.WriteByte('?')
		b.WriteString(query.Encode())
	}
	return b.String(), nil
}

func needsEscape(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune("\"<>\\^`{|}", r)
}

// A CallOption changes one typed call, or every page of one listing.
type CallOption struct {
	headerName, headerValue string
	// forListings is the name of an option that sets no header, and that only a listing takes.
	forListings string
	maxRows     int
	wanted      func() int
}

// WithMaxRows ends each pass over a listing after n rows, with no error. Where the
// operation has a page size, the listing picks sizes that take the fewest calls and buy
// no row beyond those. A size in the query or the body is an upper bound.
//
// If a page still holds too many rows, the rest are dropped and [Page.Next] leads to that
// page again. The call is refused unsent if n is below 1, or if it is a [Get] or a [Post].
func WithMaxRows(n int) CallOption { return CallOption{forListings: "WithMaxRows", maxRows: n} }

// WithPageSizes is for a caller that decides for itself where to stop. Before each page the
// listing calls wanted for how many more rows are wanted, and picks the page's size as under
// [WithMaxRows]. But it drops no row, and does not end by itself. So [math.MaxInt] asks for the
// largest pages, and a number below 1 leaves the size as the request has it.
func WithPageSizes(wanted func() int) CallOption {
	return CallOption{forListings: "WithPageSizes", wanted: wanted}
}

// listingOptions returns the values of the last [WithMaxRows] and [WithPageSizes] in opts, if any.
func listingOptions(opts []CallOption) (maxRows int, wanted func() int) {
	for _, opt := range opts {
		maxRows = cmp.Or(opt.maxRows, maxRows)
		if opt.wanted != nil {
			wanted = opt.wanted
		}
	}
	return maxRows, wanted
}

// WithHeader sets a request header, such as X-Unifapi-Max-Credits. Of two
// options for one name, the later wins. The call is refused unsent if HTTP does
// not allow the name or the value, or if the header describes how the request
// is transmitted, as Host and Content-Length do.
//
// A listing adds a suffix to an Idempotency-Key, which differs from page to
// page and is the same whenever one page is asked for again.
func WithHeader(name, value string) CallOption {
	return CallOption{headerName: name, headerValue: value}
}

// framingHeaders would be dropped by net/http, or would misdescribe the body.
var framingHeaders = []string{
	"Connection", "Content-Encoding", "Content-Length", "Host", "Keep-Alive",
	"Proxy-Connection", "Trailer", "Transfer-Encoding", "Upgrade",
}

// setHeader applies [WithHeader]. Its errors quote neither a value nor the rest of a
// malformed name, as either may hold a key.
func (o CallOption) setHeader(header http.Header) error {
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
