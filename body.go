package unifapi

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
)

// maxBuffer is the most of a body that is held in memory: a request's, to send
// it again, or a response's, to return it if the retry cannot be sent.
const maxBuffer = 1 << 20

// requestBody hands each attempt its body.
type requestBody struct {
	first io.ReadCloser // until it is handed out
	// fresh makes another copy. It is nil for a body that can be sent only once.
	fresh func() (io.ReadCloser, error)
}

// newRequestBody takes req.Body over, and closes it if it fails.
func newRequestBody(req *http.Request) (requestBody, error) {
	switch {
	case req.Body == nil:
		return requestBody{fresh: func() (io.ReadCloser, error) { return nil, nil }}, nil
	case req.Body == http.NoBody:
		return requestBody{fresh: func() (io.ReadCloser, error) { return http.NoBody, nil }}, nil
	case req.GetBody != nil || req.ContentLength > maxBuffer:
		return requestBody{first: req.Body, fresh: req.GetBody}, nil
	}

	data, stream, err := buffer(req.Context(), req.Body)
	switch {
	case err != nil:
		if interrupted := halt.ContextError(req.Context()); interrupted != nil {
			return requestBody{}, interrupted
		}
		return requestBody{}, fmt.Errorf("reading the request body: %w", err)
	case stream != nil:
		return requestBody{first: stream}, nil
	}
	return requestBody{fresh: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}, nil
}

// next returns the body for one attempt, which must close it.
func (b *requestBody) next() (io.ReadCloser, error) {
	if first := b.first; first != nil {
		b.first = nil
		return first, nil
	}
	body, err := b.fresh()
	if err != nil {
		return nil, fmt.Errorf("GetBody: %w", err)
	}
	return body, nil
}

// detach moves resp's body into memory, which frees its connection and lets it
// outlive its attempt. A body that stalls is cut off, and a read error comes
// back where it happened.
func detach(ctx context.Context, resp *http.Response, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	data, stream, err := buffer(ctx, resp.Body)
	switch {
	case stream != nil:
		resp.Body = stream
	case err != nil:
		resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(data), failingReader{err}))
	default:
		resp.Body = io.NopCloser(bytes.NewReader(data))
	}
}

// buffer reads and closes a body of up to maxBuffer bytes. For a longer one it
// returns a stream of the whole body instead.
func buffer(ctx context.Context, source io.ReadCloser) (data []byte, stream io.ReadCloser, err error) {
	// Closing is the only way to interrupt a read from a pipe.
	body := readCloser{source, sync.OnceValue(source.Close)}
	defer context.AfterFunc(ctx, func() { closeBody(body) })()
	data, err = io.ReadAll(io.LimitReader(body, maxBuffer+1))
	if err == nil && len(data) > maxBuffer {
		return nil, readCloser{io.MultiReader(bytes.NewReader(data), body), body.Close}, nil
	}
	closeBody(body)
	return data, nil, err
}

func closeBody(body io.Closer) {
	if body != nil {
		_ = body.Close() // nothing was written, so nothing can be lost
	}
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
