// Package wire is what lies next to net/http. It writes a request once and tells how far it
// got, holds bodies in memory, and chooses the default base transport.
package wire

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/halt"
)

// Exchange is one writing of a request, and the reading of its response.
type Exchange struct {
	ctx     context.Context
	watch   watch
	timeout time.Duration

	// The timer runs only while we wait for the server, so a response that was paid for can
	// be read however late its caller gets to it. waited is how long it has run.
	timer  *time.Timer
	waited time.Duration
}

// NewExchange returns an exchange that waits for the server for at most timeout. repeatOf is
// the dropped request that it repeats, or nil.
func NewExchange(timeout time.Duration, repeatOf *Failure) *Exchange {
	return &Exchange{timeout: timeout, watch: watch{avoidIdle: repeatOf != nil && !repeatOf.HTTP2}}
}

// MayHaveArrived reports whether the server may have seen the request by now. It is safe to
// call while Do runs.
func (x *Exchange) MayHaveArrived() bool { return x.watch.current().mayHaveArrived() }

// Traced reports whether net/http has reported on the request, as it does not for a mock.
func (x *Exchange) Traced() bool { return x.watch.current().asked }

// Do writes req through base, under ctx, and closes its body. No key that req carries shows
// in a failure, or in the URL to which a response redirects.
func (x *Exchange) Do(ctx context.Context, base http.RoundTripper, req *http.Request) (*http.Response, *Failure) {
	if err := halt.ContextError(ctx); err != nil {
		Close(req.Body)
		return nil, &Failure{Err: err, Interrupted: true}
	}
	x.ctx, x.watch.cancel = context.WithCancelCause(ctx)
	x.watch.update(func() { x.watch.started = true })
	began := time.Now()
	x.timer = time.AfterFunc(x.timeout, func() { x.watch.cancel(timeoutError(x.timeout)) })
	resp, err := base.RoundTrip(req.WithContext(httptrace.WithClientTrace(x.ctx, x.watch.trace())))
	x.pause(began)
	if resp == nil && err == nil {
		err = errors.New("unifapi: the base transport returned neither a response nor an error")
	}
	if err != nil {
		defer x.end()
		return nil, diagnose(x.ctx, x.watch.current(), apikey.HideInError(err, req.Header))
	}

	response := *resp // a mock may hand one response to everybody
	response.Header = hideKeyInLocation(resp.Header, req.Header)
	switch {
	case resp.Body == nil:
		response.Body = http.NoBody
		x.end()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		x.end() // the connection is now the caller's, to write to as well
	default:
		response.Body = timedBody{x, resp, &response}
	}
	return &response, nil
}

// TimeLeft is what is left of the timeout, once Do has returned.
func (x *Exchange) TimeLeft() time.Duration { return x.timeout - x.waited }

func (x *Exchange) pause(resumed time.Time) {
	x.timer.Stop()
	x.waited += time.Since(resumed)
}

func (x *Exchange) end() { x.watch.cancel(nil) }

// hideKeyInLocation returns a response's header with no key of sent in its Location.
// http.Client would take that URL to any host, and quote it in its errors.
func hideKeyInLocation(header, sent http.Header) http.Header {
	for i, location := range header["Location"] {
		if hidden := string(apikey.Hide([]byte(location), sent)); hidden != location {
			header = header.Clone()
			header["Location"][i] = hidden
		}
	}
	return header
}

// timedBody is a response's body, under its exchange's timeout. Closing it ends the exchange.
type timedBody struct {
	*Exchange
	// response is a copy of received. The exchange must not point to it: an idle connection or a stopped
	// timer can keep the exchange alive, and would keep the body that was held in memory too.
	received, response *http.Response
}

func (b timedBody) Read(p []byte) (int, error) {
	defer b.pause(time.Now())
	b.timer.Reset(b.TimeLeft())
	n, err := b.received.Body.Read(p)
	if err == io.EOF { //nolint:errorlint // io.Reader never wraps it
		b.response.Trailer = b.received.Trailer
	} else if err != nil {
		err = MaybeSent(explain(b.ctx, err))
	}
	return n, err
}

func (b timedBody) Close() error {
	defer b.end()
	return b.received.Body.Close()
}
