package unifapi

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrNotSent is matched by each failure of a call that the API cannot have
// served or billed, so that making the call again costs nothing extra. Such a
// call never left the queue, never got a connection, or drew nothing but 429s.
var ErrNotSent = errors.New("unifapi: call not sent")

// DeadlineError reports that a call's deadline falls before the quota allows
// it to be sent. It matches [context.DeadlineExceeded], though it is returned
// as soon as that is known and not when the deadline passes.
type DeadlineError struct {
	// RetryAt is when the quota is next expected to allow a call.
	RetryAt time.Time

	wait time.Duration // from the failure to RetryAt
}

// Error says when the quota returns.
func (e *DeadlineError) Error() string {
	if e.wait <= 0 {
		return "the deadline is too near: the call's time ran out in the queue"
	}
	return fmt.Sprintf("the deadline is too near: the quota returns in %v, at %s",
		e.wait.Round(time.Millisecond), e.RetryAt.Format(time.RFC3339))
}

// Unwrap returns [context.DeadlineExceeded].
func (e *DeadlineError) Unwrap() error { return context.DeadlineExceeded }

// Timeout reports true, as [net.Error] asks of a missed deadline.
func (e *DeadlineError) Timeout() bool { return true }

// notSentError makes its cause match ErrNotSent.
type notSentError struct{ cause error }

func notSent(cause error) error {
	if errors.Is(cause, ErrNotSent) {
		return cause
	}
	return &notSentError{cause}
}

func (e *notSentError) Error() string        { return ErrNotSent.Error() + ": " + e.cause.Error() }
func (e *notSentError) Unwrap() error        { return e.cause }
func (e *notSentError) Is(target error) bool { return target == ErrNotSent }

// Timeout is here because url.Error asks only the error that it wraps directly.
func (e *notSentError) Timeout() bool {
	var cause interface{ Timeout() bool }
	return errors.As(e.cause, &cause) && cause.Timeout()
}

// attemptTimeoutError reports an attempt that ran for this long.
type attemptTimeoutError time.Duration

func (e attemptTimeoutError) Error() string {
	return fmt.Sprintf("unifapi: no complete answer within the attempt timeout of %v", time.Duration(e))
}
func (attemptTimeoutError) Unwrap() error { return context.DeadlineExceeded }
func (attemptTimeoutError) Timeout() bool { return true }
