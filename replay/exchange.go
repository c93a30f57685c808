package replay

import (
	"cmp"
	"fmt"
	"io"
	"net/http"

	"github.com/unifapi/unifapi"
)

// maxSize is the largest recording, and so also the largest body.
const maxSize = 256 << 20

var errTooLarge = fmt.Errorf("it is over the limit of %d MiB", maxSize>>20)

// exchange is one request and its response.
type exchange struct {
	method, url       string
	request, response message
	status            int
	// bodiless marks an export that left the response's body out, or cut it short.
	bodiless bool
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
func newMessage(header http.Header, travelled []byte) message {
	m := message{header: header.Clone(), body: travelled}
	if m.header == nil {
		m.header = http.Header{}
	}
	if len(codings(header)) > 0 && len(travelled) > 0 {
		m.wire = travelled
		if body, ok := decompress(header, travelled); ok {
			m.body = body
		} else {
			m.opaque = true
		}
	}
	return m
}

// readRequest returns req as the first half of an exchange, and its body as it
// travels. It closes that body.
func readRequest(req *http.Request) (e exchange, travelled []byte, err error) {
	if travelled, err = readAndClose(req.Body); err != nil {
		return e, nil, fmt.Errorf("replay: reading the request body: %w (%w)", err, unifapi.ErrNotSent)
	}
	u := *req.URL
	u.User, u.Fragment, u.RawFragment = nil, "", ""
	return exchange{method: cmp.Or(req.Method, http.MethodGet), url: u.String(), request: newMessage(req.Header, travelled)}, travelled, nil
}

func readAndClose(body io.ReadCloser) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	defer body.Close()
	return readAll(body)
}

func readAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if len(data) > maxSize {
		return nil, errTooLarge
	}
	return data, err
}
