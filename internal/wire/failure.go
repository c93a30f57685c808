package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/halt"
)

// Failure is a request that got no response.
type Failure struct {
	Err   error
	Reach Reach
	// Interrupted is true if it was the request's context that ended it, or else its timeout,
	// in which case TimedOut is true too.
	Interrupted, TimedOut bool
	// Dropped is true if net/http would have written the request again. HTTP2 tells on
	// which protocol it was written.
	Dropped, HTTP2 bool
}

// NetworkError marks the failure of a connection or a stream, for which net/http has many
// errors and no common type.
type NetworkError struct{ Err error }

func (e *NetworkError) Error() string { return e.Err.Error() }
func (e *NetworkError) Unwrap() error { return e.Err }

// Reach is how far a failed request got.
type Reach uint8

const (
	// Unsendable is a request that is malformed, whose context had already ended, or whose
	// server has an untrusted certificate.
	Unsendable Reach = iota
	// Declined is a request for which the base transport returned [ErrNotSent].
	Declined
	// Unopened is a request whose connection never opened.
	Unopened
	// Arrived is a request that the server may have seen.
	Arrived
)

// diagnose works out how far a request got that failed with err. What net/http reported
// decides. If it reported nothing, the base's own error may show that nothing was sent.
func diagnose(ctx context.Context, p progress, err error) *Failure {
	cause := context.Cause(ctx)
	f := &Failure{Err: explain(ctx, err), Interrupted: cause != nil && !p.dropped, Dropped: p.dropped, HTTP2: p.http2}
	_, f.TimedOut = cause.(timeoutError) //nolint:errorlint // a wrapped one is another call's
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if p.asked && !f.Interrupted {
		f.Err = &NetworkError{f.Err}
	}
	if untrusted {
		f.Err = &halt.Fatal{Err: f.Err}
	}
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case p.asked && p.mayHaveArrived():
		f.Reach = Arrived
	case untrusted, strings.HasPrefix(err.Error(), "net/http: invalid "): // as a method or a header can be
		f.Reach = Unsendable
	case p.asked:
		f.Reach = Unopened
	case cause != nil && errors.Is(err, cause): // this may be another call's error, and says nothing
		f.Reach = Arrived
	case errors.Is(err, ErrNotSent):
		f.Reach = Declined
	case dial != nil && dial.Op == "dial":
		f.Reach = Unopened
	default:
		f.Reach = Arrived
	}
	return f
}

// explain replaces the error of a request whose context has ended with the reason that it
// ended. HTTP/1 and HTTP/2 would each report that differently.
func explain(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	_, timedOut := errors.AsType[timeoutError](cause)
	switch {
	case cause == nil:
		return err
	case timedOut || errors.Is(cause, errDropped):
		return cause
	}
	return halt.ContextError(ctx)
}

// timeoutError reports an exchange that waited for the server for this long.
type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("unifapi: no complete answer within the attempt timeout of %v", time.Duration(e))
}
func (timeoutError) Unwrap() error { return context.DeadlineExceeded }
func (timeoutError) Timeout() bool { return true }
