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
	"github.com/unifapi/unifapi/internal/stock"
)

// attempt is one sending of a call. Its context lives until the response body
// is closed, and it then serves as that body.
type attempt struct {
	ctx    context.Context
	cancel context.CancelFunc
	// The caller is shown a copy, as a mock may hand one response to everybody.
	received *http.Response
	shown    http.Response

	trace              httptrace.ClientTrace
	dialing, connected atomic.Bool
}

// send makes one attempt, and keeps its result in c.
func (c *call) send(body io.ReadCloser) {
	a := new(attempt)
	a.ctx, a.cancel = context.WithTimeoutCause(c.req.Context(), c.attemptTimeout, attemptTimeoutError(c.attemptTimeout))
	a.trace.GetConn = func(string) { a.dialing.Store(true) }
	a.trace.GotConn = func(httptrace.GotConnInfo) { a.connected.Store(true) }

	out := c.req.WithContext(httptrace.WithClientTrace(a.ctx, &a.trace))
	out.Header = cloneHeader(c.req.Header)
	out.Header["Authorization"] = []string{c.key.header()}
	out.Body = body

	base := stock.Or(c.base)
	resp, err := base.RoundTrip(out) //nolint:bodyclose // through a.Close
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if err != nil {
		defer a.cancel()
		// A dial error alone proves nothing: net/http redials for a GET whose first
		// connection dropped.
		op, isOp := errors.AsType[*net.OpError](err)
		_, traced := base.(*http.Transport)
		c.unopened = !a.connected.Load() && (a.dialing.Load() || isOp && op.Op == "dial")
		if c.unopened || !a.connected.Load() && traced || errors.Is(err, ErrNotSent) {
			c.answer.Outcome = ledger.Unsent
		}
		c.err = a.explain(err)
		return
	}

	a.received, a.shown = resp, *resp
	a.shown.Request = c.req // the one without the key
	if !isSuccess(resp.StatusCode) {
		a.shown.Request = withSentKey(c.req, c.key)
	}
	switch {
	case resp.Body == nil:
		a.shown.Body = http.NoBody
		a.cancel()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		a.cancel() // the connection is now the caller's, to write to as well
	default:
		a.shown.Body = a
	}
	c.resp, c.answer, c.err = &a.shown, readAnswer(resp, time.Now()), nil
}

// explain names the attempt timeout in an error that it caused; HTTP/2 does not.
func (a *attempt) explain(err error) error {
	if timeout, ok := errors.AsType[attemptTimeoutError](context.Cause(a.ctx)); ok {
		return timeout
	}
	return err
}

func (a *attempt) Read(p []byte) (int, error) {
	n, err := a.received.Body.Read(p)
	if errors.Is(err, io.EOF) {
		a.shown.Trailer = a.received.Trailer
	} else if err != nil {
		err = a.explain(err)
	}
	return n, err
}

func (a *attempt) Close() error {
	defer a.cancel()
	return a.received.Body.Close()
}
