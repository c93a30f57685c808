package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/unifapi/unifapi/internal/coding"
	"github.com/unifapi/unifapi/internal/halt"
)

const (
	// MaxSmall is the most that is held of a request's body, or of a failed response's.
	MaxSmall = 1 << 20
	// MaxLarge is the most that is held of any other response's body.
	MaxLarge = 64 << 20
)

// TooLargeError reports a body over a limit of so many bytes.
type TooLargeError int

func (e TooLargeError) Error() string {
	return fmt.Sprintf("it is over the limit of %d MiB; ask for a smaller page, or use the http.Client directly", e>>20)
}

// Body is a body in memory. Its Data must not be changed.
type Body struct {
	Data []byte
	// Err is why Data is not all of it. With a [TooLargeError], Data is at most [MaxSmall] bytes.
	Err error
}

// TooLarge reports whether the body passed its limit.
func (b Body) TooLarge() bool {
	_, tooLarge := errors.AsType[TooLargeError](b.Err)
	return tooLarge
}

// Hold reads up to limit bytes of resp's body into memory, and returns them with their
// Content-Encoding undone. It stops reading when ctx ends.
//
// resp's new Body yields the same bytes as the old one would have, and the same error. What
// was held stays readable after Close.
func Hold(ctx context.Context, resp *http.Response, limit int) Body {
	var raw Body
	raw, resp.Body = hold(ctx, resp.Body, resp.ContentLength, limit)
	if len(resp.Header["Content-Encoding"]) == 0 {
		return raw
	}
	decoder, err := coding.NewReader(resp.Header, raw.reader())
	if err != nil {
		return Body{Err: cmp.Or(raw.Err, err)}
	}
	decoded, _ := hold(context.Background(), io.NopCloser(decoder), -1, limit)
	return decoded
}

// hold reads source, whose length may be -1, and returns a body to read in its place. It
// closes source, unless that is too large.
func hold(ctx context.Context, source io.ReadCloser, length int64, limit int) (Body, io.ReadCloser) {
	if source == nil || source == http.NoBody {
		return Body{}, http.NoBody
	}
	closeOnce := sync.OnceValue(source.Close)
	if ctx.Done() != nil { // closing is the only way to interrupt a read from a pipe
		defer context.AfterFunc(ctx, func() { _ = closeOnce() })()
	}
	chunks, err := readChunks(source, length, limit)
	if (Body{Err: err}).TooLarge() {
		copied := append(net.Buffers{}, chunks...) // reading changes them
		head, _ := io.ReadAll(io.LimitReader(&copied, MaxSmall))
		return Body{head, err}, readCloser{io.MultiReader(&chunks, source), closeOnce}
	}
	_ = closeOnce()
	if err != nil && ctx.Err() != nil {
		err = MaybeSent(halt.ContextError(ctx))
	}
	held := Body{chunks[0], err}
	if len(chunks) > 1 {
		held.Data = bytes.Join(chunks, nil)
	}
	return held, held.reader()
}

// readChunks reads to the end, or to just past limit. One buffer that grew would allocate
// several times the limit before it found that a body is too large.
func readChunks(r io.Reader, length int64, limit int) (chunks net.Buffers, err error) {
	if length > int64(limit) {
		limit, length, err = MaxSmall, -1, TooLargeError(limit) // only its start is worth having
	}
	chunk := make([]byte, 0, max(length, 0)+bytes.MinRead)
	for size := 0; size <= limit; {
		if len(chunk) == cap(chunk) {
			chunks = append(chunks, chunk)
			chunk = make([]byte, 0, min(2*size, MaxSmall, limit+1-size))
		}
		n, readErr := r.Read(chunk[len(chunk):cap(chunk)])
		chunk, size = chunk[:len(chunk)+n], size+n
		switch {
		case readErr == nil || size > limit:
		case readErr == io.EOF:
			return append(chunks, chunk), err
		default:
			return append(chunks, chunk), readErr
		}
	}
	return append(chunks, chunk), cmp.Or[error](err, TooLargeError(limit))
}

// reader yields b's data, and then its error or io.EOF.
func (b Body) reader() io.ReadCloser {
	if b.Err == nil {
		return io.NopCloser(bytes.NewReader(b.Data))
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(b.Data), failingReader{b.Err}))
}

// Response returns a response that has b as its body, and a copy of header made to fit.
func (b Body) Response(status int, header http.Header) *http.Response {
	resp := &http.Response{
		Status: strconv.Itoa(status) + " " + http.StatusText(status), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header.Clone(), ContentLength: -1, Body: b.reader(),
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	if b.Err == nil {
		resp.ContentLength = int64(len(b.Data))
		resp.Header.Set("Content-Length", strconv.Itoa(len(b.Data)))
	}
	return resp
}

// Rewindable returns req with a GetBody, unless its body is over [MaxSmall].
func Rewindable(req *http.Request) (*http.Request, error) {
	if CanRewind(req) || req.ContentLength > MaxSmall {
		return req, nil
	}
	out := *req
	var held Body
	held, out.Body = hold(req.Context(), req.Body, -1, MaxSmall)
	switch {
	case held.Err == nil:
		SetBody(&out, held.Data)
		out.ContentLength = req.ContentLength // as stated, so that net/http checks it
	case !held.TooLarge():
		return nil, fmt.Errorf("reading the request body: %w", held.Err)
	}
	return &out, nil
}

// CanRewind reports whether req can be sent more than once.
func CanRewind(req *http.Request) bool {
	return req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
}

// FreshBody returns another copy of the body of a request that can be rewound.
func FreshBody(req *http.Request) (io.ReadCloser, error) {
	if req.Body == nil || req.Body == http.NoBody {
		return req.Body, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, fmt.Errorf("GetBody: %w", err)
	}
	return body, nil
}

// CopyBody returns the bytes of req's body and leaves the body unread. It reports false if
// they cannot be had, or are over [MaxSmall].
func CopyBody(req *http.Request) ([]byte, bool) {
	if !CanRewind(req) {
		return nil, false
	}
	fresh, err := FreshBody(req)
	if err != nil {
		return nil, false
	}
	held, rest := hold(context.Background(), fresh, -1, MaxSmall)
	Close(rest)
	return held.Data, held.Err == nil
}

// SetBody gives req a body that can be sent any number of times.
func SetBody(req *http.Request, data []byte) {
	req.Body, req.GetBody, req.ContentLength = nil, nil, int64(len(data))
	if len(data) > 0 {
		req.Body = Body{Data: data}.reader()
		req.GetBody = func() (io.ReadCloser, error) { return Body{Data: data}.reader(), nil }
	}
}

// Close closes something that was only read, so that no error can lose anything. It may be nil.
func Close(c io.Closer) {
	if c != nil {
		_ = c.Close()
	}
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
