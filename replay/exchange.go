package replay

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/coding"
)

// exchange is one request and its response.
type exchange struct {
	method, url       string
	request, response message
	status            int
}

// message is the header and body of a request or a response.
type message struct {
	header http.Header
	// body is free of any Content-Encoding that could be undone.
	body []byte
	// wire is the body as it travelled, or nil if it had no Content-Encoding.
	wire []byte
	// opaque marks an encoding that could not be undone.
	opaque bool
}

// newMessage copies header, and undoes the Content-Encoding of what travelled.
// It fails only if that takes size over the limit.
func newMessage(header http.Header, travelled []byte, size *tally) (message, error) {
	m := message{header: header.Clone(), body: travelled}
	if m.header == nil {
		m.header = http.Header{}
	}
	if len(coding.Names(header)) == 0 || len(travelled) == 0 {
		return m, nil
	}
	m.wire = travelled
	switch body, err := decompress(header, travelled, size); {
	case errors.Is(err, errTooLarge):
		return m, err
	case err != nil:
		m.opaque = true
	default:
		m.body = body
	}
	return m, nil
}

// readRequest returns req as the first half of an exchange, and its body as it
// travels. It closes that body.
func readRequest(req *http.Request, size *tally) (e exchange, travelled []byte, err error) {
	u := *req.URL
	u.User, u.Fragment, u.RawFragment = nil, "", ""
	e.method, e.url = cmp.Or(req.Method, http.MethodGet), u.String()
	if req.Body != nil {
		defer req.Body.Close()
		travelled, err = size.readAll(req.Body)
	}
	if err == nil {
		e.request, err = newMessage(req.Header, travelled, size)
	}
	if err != nil {
		return e, nil, fmt.Errorf("replay: reading the request body: %w (%w)", err, unifapi.ErrNotSent)
	}
	return e, travelled, nil
}

// maxURL bounds the memory that sorting a query takes. It is above what browsers
// and servers allow.
const maxURL = 4 << 20

// identity returns the form of e's request that matching compares.
// It ignores the method's letter case, and reads a stray % as text, because
// browsers leave it unescaped.
func (e exchange) identity() (identity, error) {
	if len(e.url) > maxURL {
		return identity{}, fmt.Errorf("its URL is over the limit of %d MiB", maxURL>>20)
	}
	return identify(strings.ToUpper(e.method), percent.ReplaceAllStringFunc(e.url, escapeStray), e.request.body)
}

var percent = regexp.MustCompile(`%([[:xdigit:]]{2})?`)

func escapeStray(match string) string {
	if match == "%" {
		return "%25"
	}
	return match
}

func isConditional(request http.Header) bool {
	return request.Get("If-None-Match") != "" || request.Get("If-Modified-Since") != ""
}
