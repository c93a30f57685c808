package unifapi

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/stock"
	"github.com/unifapi/unifapi/internal/timeout"
)

// attempt is one sending of a call. Its context lives until the response body
// is closed, and it then serves as that body.
type attempt struct {
	ctx   timeout.Context
	limit time.Duration
	// The caller is shown a copy, as a mock may hand one response to everybody.
	received *http.Response
	shown    http.Response

	trace              httptrace.ClientTrace
	dialing, connected atomic.Bool
}

// send makes one attempt, and keeps its result in c.
func (c *call) send(body io.ReadCloser) {
	a := &attempt{limit: c.attemptTimeout}
	a.trace.GetConn = func(string) { a.dialing.Store(true) }
	a.trace.GotConn = func(httptrace.GotConnInfo) { a.connected.Store(true) }
	a.ctx.Start(c.req.Context(), a.limit)

	out := c.req.WithContext(httptrace.WithClientTrace(&a.ctx, &a.trace))
	out.Body = body
	base := stock.Or(c.base)
	_, standard := base.(*http.Transport) // so it reports to the trace
	// Our own transport changes no header, so requests can share one.
	if standard && c.base == nil && len(out.Header) == 0 && c.key.alone != nil {
		out.Header = c.key.alone()
	} else {
		out.Header = cloneHeader(out.Header)
		out.Header["Authorization"] = []string{c.key.header()}
	}

	resp, err := base.RoundTrip(out) //nolint:bodyclose // through a.Close
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if err != nil {
		defer a.ctx.Cancel()
		// A dial error alone proves nothing: net/http redials for a GET whose first
		// connection dropped.
		op, isOp := errors.AsType[*net.OpError](err)
		c.unopened = !a.connected.Load() && (a.dialing.Load() || isOp && op.Op == "dial")
		if c.unopened || !a.connected.Load() && standard || errors.Is(err, ErrNotSent) {
			c.answer.Outcome = ledger.Unsent
		}
		c.err = a.explain(err)
		return
	}

	c.readBy, _ = a.ctx.Deadline()
	a.received, a.shown = resp, *resp
	a.shown.Request = c.req // the one without the key
	if !isSuccess(resp.StatusCode) {
		a.shown.Request = withSentKey(c.req, c.key)
	}
	switch {
	case resp.Body == nil:
		a.shown.Body = http.NoBody
		a.ctx.Cancel()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		a.ctx.Cancel() // the connection is now the caller's, to write to as well
	default:
		a.shown.Body = a
	}
	c.resp, c.answer, c.err = &a.shown, readAnswer(resp, time.Now()), nil
}

// explain names the attempt timeout in an error that it caused.
func (a *attempt) explain(err error) error {
	if a.ctx.Expired() {
		return attemptTimeoutError(a.limit)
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
	defer a.ctx.Cancel()
	return a.received.Body.Close()
}
