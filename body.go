package unifapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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

// rewindable returns req with a GetBody, unless its body is too large to hold.
func rewindable(req *http.Request) (*http.Request, error) {
	if canRewind(req) || req.ContentLength > maxBuffer {
		return req, nil
	}
	data, stream, err := buffer(req.Context(), req.Body)
	if err != nil {
		return nil, cmp.Or(halt.ContextError(req.Context()), fmt.Errorf("reading the request body: %w", err))
	}
	out := *req
	if out.Body = stream; stream == nil {
		setBody(&out, data)
		out.ContentLength = req.ContentLength // as stated, so that net/http checks it
	}
	return &out, nil
}

// setBody gives req a body that can be sent any number of times.
func setBody(req *http.Request, data []byte) {
	if req.Body, req.GetBody, req.ContentLength = nil, nil, int64(len(data)); len(data) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		req.Body, _ = req.GetBody()
	}
}

func canRewind(req *http.Request) bool {
	return req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
}

// rewound returns req with a fresh copy of its body.
func rewound(req *http.Request) (*http.Request, error) {
	if req.Body == nil || req.Body == http.NoBody {
		return req, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, fmt.Errorf("GetBody: %w", err)
	}
	out := *req
	out.Body = body
	return &out, nil
}

// detach takes resp's body, and returns a copy of resp with that body in memory,
// where it outlives its attempt. A body that stalls or passes maxBuffer is cut off,
// and its reader gets an error at that point.
func detach(ctx context.Context, resp *http.Response, patience time.Duration) *http.Response {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	data, stream, err := buffer(ctx, resp.Body)
	if stream != nil {
		closeBody(stream)
		err = errors.New("unifapi: the body of a response that was to be retried is over 1 MiB")
	}
	kept := *resp
	kept.Body, resp.Body = memoryBody(data, err), http.NoBody
	return &kept
}

// memoryBody returns a body that yields data, and then err or else io.EOF.
func memoryBody(data []byte, err error) io.ReadCloser {
	if err == nil {
		return io.NopCloser(bytes.NewReader(data))
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(data), failingReader{err}))
}

// buffer reads and closes a body of up to maxBuffer bytes. For a longer one it
// also returns a stream of the whole body, which it leaves open.
func buffer(ctx context.Context, source io.ReadCloser) (data []byte, stream io.ReadCloser, err error) {
	// Closing is the only way to interrupt a read from a pipe.
	body := readCloser{source, sync.OnceValue(source.Close)}
	defer context.AfterFunc(ctx, func() { closeBody(body) })()
	data, err = io.ReadAll(io.LimitReader(body, maxBuffer+1))
	if err == nil && len(data) > maxBuffer {
		return data, readCloser{io.MultiReader(bytes.NewReader(data), body), body.Close}, nil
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
