// Package har reads and writes HAR 1.2 files.
//
// It reads two kinds. A recording comes from [Write], and holds each body exactly. An
// export comes from a browser or a proxy, which may have decoded, converted, cut or left
// out a body. [Read] restores such a body where it can, and otherwise marks its message
// with a fault.
package har

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/jarcoal/httpmock"

	"github.com/unifapi/unifapi/internal/coding"
)

// A recording names itself as the file's creator, and its format as the creator's version.
const (
	creatorName = "unifapi/replay"
	// Format1 has the same fields as the current format. Only the rules of matching differ.
	Format1       = "1"
	currentFormat = "2"
)

// Entry is one request and its response.
type Entry struct {
	Number            int // its place in the file that it was read from, counted from 1
	Method, URL       string
	Status            int
	Request, Response Message
	// revalidated marks an export's 304 that a browser answered from its cache. The response's
	// body, if it has one, is what the cache held.
	revalidated bool
}

// Message is the header and body of a request or a response.
type Message struct {
	Header http.Header
	Body   []byte // with its Content-Encoding undone
	// Compressed is the body as it travelled, or nil if that is the same as Body.
	Compressed []byte
	// Fault says why Body is not the whole, decoded body.
	Fault error
}

// ReadMessage copies header, reads body to its end, and counts it in size. After an
// error, the message's Wire is what was read so far.
func ReadMessage(header http.Header, body io.Reader, size *Tally) (Message, error) {
	wire, err := io.ReadAll(io.TeeReader(body, size))
	m := Message{Header: header.Clone(), Body: wire}
	if err != nil || len(wire) == 0 || !isCompressed(header) {
		return m, err
	}
	switch plain, err := decompress(header, wire, size); {
	case errors.Is(err, ErrTooLarge):
		return m, err
	case err != nil:
		m.Fault = fault(fmt.Sprintf("its body cannot be decoded as %q", coding.Names(header)))
	default:
		m.Body, m.Compressed = plain, wire
	}
	return m, nil
}

// Wire returns the body as it travels.
func (m Message) Wire() []byte {
	if m.Compressed != nil {
		return m.Compressed
	}
	return m.Body
}

// SetBody replaces the body. If the old one travelled compressed, so does the new one.
func (m *Message) SetBody(body []byte) {
	if m.Compressed != nil && !bytes.Equal(body, m.Body) {
		m.Compressed = coding.Apply(body, coding.Names(m.Header)...)
	}
	m.Body = body
}

// Respond returns e's response to req, or says why the file cannot give it. The
// response takes over e's header, so call Respond only once for each entry.
func (e *Entry) Respond(req *http.Request) (*http.Response, error) {
	status, header, body := e.Status, e.Response.Header, e.Response.Wire()
	switch {
	case e.revalidated && isConditional(req.Header):
		body = nil
	case e.Response.Fault != nil:
		return nil, fmt.Errorf("entry %d was exported without its whole response body: %w", e.Number, e.Response.Fault)
	case e.revalidated && len(body) == 0:
		return nil, fmt.Errorf("entry %d is a 304 without the cached body, which a request with no condition needs; "+
			"export it again with the cache off", e.Number)
	case e.revalidated:
		status = http.StatusOK
	}
	resp := httpmock.NewBytesResponse(status, body)
	resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
	resp.Header, resp.ContentLength, resp.Request = header, int64(len(body)), req
	switch stated := header.Get("Content-Length"); {
	case e.Method == http.MethodHead:
		resp.ContentLength, _ = strconv.ParseInt(cmp.Or(stated, "-1"), 10, 64)
	case stated != "":
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	return resp, nil
}

func isCompressed(header http.Header) bool { return len(coding.Names(header)) > 0 }

func isConditional(header http.Header) bool {
	return header.Get("If-None-Match") != "" || header.Get("If-Modified-Since") != ""
}
