package unifapi

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/stock"
)

// sender is the last stage. It writes a request once, through the base transport.
type sender struct {
	base    http.RoundTripper // nil for the default
	timeout time.Duration
}

// sendError is a request that got no response, and how far it is known to have got.
type sendError struct {
	err error
	wireState
	// arrived is true if the server may have seen the request. Otherwise unopened says that
	// its connection never opened, and declined that the base returned ErrNotSent. None of the
	// three is set for a malformed request or an untrusted certificate, or if the context had
	// already ended.
	arrived, unopened, declined bool
	// interrupted is true if it was the call's own context or timeout that ended it.
	interrupted bool
}

func (e *sendError) Error() string { return e.err.Error() }
func (e *sendError) Unwrap() error { return e.err }

func (s sender) do(c *call, req *http.Request) (*http.Response, error) {
	if err := halt.ContextError(req.Context()); err != nil {
		closeBody(req.Body)
		return nil, &sendError{err: err, interrupted: true}
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	limit := newTimeLimit(s.timeout, cancel)
	release := func() { limit.timer.Stop(); cancel(nil) }
	watch := &wireWatch{cancel: cancel, avoidIdle: c.repeating != nil && !c.repeating.http2}

	out := req.WithContext(httptrace.WithClientTrace(ctx, watch.trace()))
	out.Header = c.key.addTo(out.Header)
	resp, err := stock.Or(s.base).RoundTrip(out)
	limit.pause()
	wire := watch.state()
	c.traced = wire.asked
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if err != nil {
		defer release()
		failure := diagnose(ctx, wire, hideKeyIn(err, out.Header))
		c.billable = c.billable || failure.arrived
		return nil, failure
	}
	c.billable = c.billable || resp.StatusCode != http.StatusTooManyRequests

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
	return &shown, nil
}

// diagnose works out how far a request got that failed with err. What net/http
// reported decides. A base that reports nothing, such as a mock, is taken to have
// sent the request, unless its own error says otherwise.
func diagnose(ctx context.Context, wire wireState, err error) *sendError {
	e := &sendError{err: explain(ctx, err), wireState: wire, interrupted: ctx.Err() != nil && !wire.dropped}
	switch {
	case wire.asked:
		e.arrived = wire.written || wire.connected
		e.unopened = !e.arrived
	case strings.HasPrefix(err.Error(), "net/http: invalid "): // net/http refused the method or a header before it dialled
	default:
		own := ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) // a cause may be another call's error
		e.unopened, e.declined = own && isDialError(err), own && errors.Is(err, ErrNotSent)
		e.arrived = !e.unopened && !e.declined
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		e.err, e.unopened = &halt.Fatal{Err: e.err}, false
	}
	return e
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// explain replaces the error of a request whose context has ended with the reason that it
// ended. HTTP/1 and HTTP/2 would each report that differently.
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
