package unifapi

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// attempt is one sending of a call. Its context lives until the response body
// is closed, and it then serves as that body.
type attempt struct {
	ctx    context.Context
	cancel context.CancelFunc
	body   io.ReadCloser

	trace              httptrace.ClientTrace
	dialing, connected atomic.Bool
}

// send makes one attempt, and says what the ledger should make of it.
func (c *call) send(body io.ReadCloser) (*http.Response, ledger.Answer, error) {
	a := new(attempt)
	a.ctx, a.cancel = context.WithTimeoutCause(c.req.Context(), c.attemptTimeout, attemptTimeoutError(c.attemptTimeout))
	a.trace.GetConn = func(string) { a.dialing.Store(true) }
	a.trace.GotConn = func(httptrace.GotConnInfo) { a.connected.Store(true) }

	out := c.req.WithContext(httptrace.WithClientTrace(a.ctx, &a.trace))
	out.Header = cloneHeader(c.req.Header)
	out.Header["Authorization"] = []string{c.key.header()}
	out.Body = body

	base := c.baseTransport()
	resp, err := base.RoundTrip(out)
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if err != nil {
		defer a.cancel()
		if a.neverLeft(base, err) {
			return nil, ledger.Answer{Outcome: ledger.Unsent}, a.explain(err)
		}
		return nil, ledger.Answer{Outcome: ledger.Dropped}, a.explain(err)
	}

	shown := *resp        // a mock may hand the same response to every caller
	shown.Request = c.req // the one without the key
	if !isSuccess(resp.StatusCode) {
		shown.Request = withSentKey(c.req, c.key)
	}
	switch {
	case resp.Body == nil:
		shown.Body = http.NoBody
		a.cancel()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		a.cancel() // the connection is now the caller's, to write to as well
	default:
		a.body, shown.Body = resp.Body, a
	}
	return &shown, readAnswer(resp, time.Now()), nil
}

// neverLeft reports whether a failed attempt certainly did not reach the API.
// A dial error alone is no proof, as net/http redials for a GET whose first
// connection dropped.
func (a *attempt) neverLeft(base http.RoundTripper, err error) bool {
	if a.connected.Load() {
		return false
	}
	_, traced := base.(*http.Transport)
	op, isOp := errors.AsType[*net.OpError](err)
	return traced || a.dialing.Load() || isOp && op.Op == "dial" || errors.Is(err, ErrNotSent)
}

// explain names the attempt timeout in an error that it caused; HTTP/2 does not.
func (a *attempt) explain(err error) error {
	if timeout, ok := errors.AsType[attemptTimeoutError](context.Cause(a.ctx)); ok {
		return timeout
	}
	return err
}

func (a *attempt) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = a.explain(err)
	}
	return n, err
}

func (a *attempt) Close() error {
	defer a.cancel()
	return a.body.Close()
}
