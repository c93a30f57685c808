package unifapi

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/stock"
)

// send writes the request once, and keeps the result in c.
func (c *call) send(body io.ReadCloser) {
	caller := c.req.Context()
	ctx, cancel := context.WithCancelCause(caller)
	limit := newTimeLimit(c.attemptTimeout, cancel)
	release := func() { limit.timer.Stop(); cancel(nil) }
	watch := &wireWatch{cancel: cancel, avoidIdle: c.wire.dropped && !c.wire.http2}

	out := c.req.WithContext(httptrace.WithClientTrace(ctx, watch.trace()))
	out.Body, out.GetBody, out.Header = body, c.body.fresh, cloneHeader(out.Header)
	out.Header["Authorization"] = []string{c.key.header()}
	base := stock.Or(c.base)
	resp, err := base.RoundTrip(out) //nolint:bodyclose // through attemptBody.Close
	limit.pause()
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if c.wire = watch.state(); err != nil {
		defer release()
		if !mayHaveArrived(ctx, base, c.wire, err) {
			c.answer.Outcome = ledger.Unsent
			c.unopened = (c.wire.asked || isDialError(err)) && !isCertificateError(err)
		}
		if c.err = hideKeyIn(explain(ctx, err), out.Header); isCertificateError(err) {
			c.err = &halt.Fatal{Err: c.err}
		}
		return
	}

	shown := *resp // a mock may hand one response to everybody
	switch {
	case resp.Body == nil:
		shown.Body = http.NoBody
		release()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		release() // the connection is now the caller's, to write to as well
	default:
		shown.Body = &attemptBody{ctx, limit, release, resp, &shown}
	}
	attachReceipt(&shown, c.req, out.Header)
	c.readBy = time.Now().Add(limit.left)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(c.readBy) {
		c.readBy = deadline
	}
	c.resp, c.answer, c.err = &shown, readAnswer(resp, time.Now()), nil
}

// mayHaveArrived reports whether the server can have seen a request that failed
// with err. What net/http reported decides. A base that reports nothing, such as
// a mock, is believed only if its own error says that nothing was sent.
func mayHaveArrived(ctx context.Context, base http.RoundTripper, wire wireState, err error) bool {
	if _, standard := base.(*http.Transport); standard || wire.asked {
		return wire.mayHaveArrived()
	}
	borrowed := ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) // perhaps another call's error
	return borrowed || !isDialError(err) && !errors.Is(err, ErrNotSent)
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func isCertificateError(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// explain replaces the error of a request whose context has ended with the reason
// for that, which HTTP/1 and HTTP/2 would each report in their own way.
func explain(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	_, timedOut := errors.AsType[attemptTimeoutError](cause)
	switch {
	case cause == nil:
		return err
	case timedOut || errors.Is(cause, errDropped):
		return cause
	}
	return halt.ContextError(ctx)
}

// timeLimit is the attempt timeout. It runs only while we wait for the server, so a
// response that was paid for can be read however late its caller gets to it.
type timeLimit struct {
	timer   *time.Timer
	left    time.Duration
	resumed time.Time
}

func newTimeLimit(d time.Duration, cancel context.CancelCauseFunc) *timeLimit {
	return &timeLimit{time.AfterFunc(d, func() { cancel(attemptTimeoutError(d)) }), d, time.Now()}
}

func (l *timeLimit) pause() {
	l.timer.Stop()
	l.left -= time.Since(l.resumed)
}

func (l *timeLimit) resume() {
	l.resumed = time.Now()
	l.timer.Reset(l.left)
}

// attemptBody is a response's body. Closing it ends its attempt's context.
type attemptBody struct {
	ctx             context.Context
	limit           *timeLimit
	release         func()
	received, shown *http.Response
}

func (b *attemptBody) Read(p []byte) (int, error) {
	b.limit.resume()
	n, err := b.received.Body.Read(p)
	b.limit.pause()
	if err == io.EOF { //nolint:errorlint // io.Reader never wraps it
		b.shown.Trailer = b.received.Trailer
	} else if err != nil {
		err = maybeSent(explain(b.ctx, err))
	}
	return n, err
}

func (b *attemptBody) Close() error {
	defer b.release()
	return b.received.Body.Close()
}
