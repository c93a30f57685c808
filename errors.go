package unifapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unifapi/unifapi/internal/gate"
)

// ErrNotSent is matched by each failure of a call that the API cannot have
// served or billed, so that making the call again costs nothing extra. Such a
// call was never written to a connection, or drew nothing but 429s that were free.
var ErrNotSent = errors.New("unifapi: call not sent")

// DeadlineError reports that a call's deadline, or the limit of [WithMaxWait], is too near
// for the wait that it faces: for the quota, behind other calls, or in an outage. It matches
// [context.DeadlineExceeded], though it is returned as soon as that is known and not when
// the deadline passes.
type DeadlineError struct {
	// RetryAt is when the call's turn was expected to come, after those queued before it.
	RetryAt time.Time

	wait        time.Duration // from the failure to RetryAt
	byMeter     bool          // it waited for room under a spend limit, and not for the quota
	lastFailure string        // of the key's last call, if it failed
}

// deadlineError turns the gate's account of a deadline into ours, and passes on any other.
func deadlineError(err error) error {
	if late, ok := err.(*gate.LateError); ok { //nolint:errorlint // a wrapped one is another call's
		return &DeadlineError{RetryAt: late.RetryAt, wait: time.Until(late.RetryAt), lastFailure: late.LastFailure, byMeter: late.NoPermit}
	}
	return err
}

// Error says when the call's turn would have come. If the key's calls are failing, as
// when it is revoked or the API is down, it also says how.
func (e *DeadlineError) Error() string {
	text := "the deadline is too near: the call's time ran out in the queue"
	if e.wait > 0 {
		text = fmt.Sprintf("the deadline is too near: the call's turn would come in %v, at %s",
			e.wait.Round(time.Millisecond), e.RetryAt.Format(time.RFC3339))
	}
	if e.byMeter {
		text += "; it waited for other calls' reserves under the spend limit"
	}
	if e.lastFailure != "" {
		text += "; the last call on this key failed: " + e.lastFailure
	}
	return text
}

// Unwrap returns [context.DeadlineExceeded].
func (e *DeadlineError) Unwrap() error { return context.DeadlineExceeded }

// Timeout reports true, as [net.Error] asks of a missed deadline.
func (e *DeadlineError) Timeout() bool { return true }

// callError settles whether a failure matches ErrNotSent, whatever its cause
// matches. A cause can be another call's error, as when errgroup cancels.
type callError struct {
	cause  error
	unsent bool
}

// notSent makes cause match ErrNotSent.
func notSent(cause error) error { return &callError{cause, true} }

// maybeSent keeps cause from matching ErrNotSent.
func maybeSent(cause error) error {
	if errors.Is(cause, ErrNotSent) {
		return &callError{cause, false}
	}
	return cause
}

func (e *callError) Error() string {
	switch {
	case e.unsent == errors.Is(e.cause, ErrNotSent):
		return e.cause.Error()
	case e.unsent:
		return ErrNotSent.Error() + ": " + e.cause.Error()
	}
	return "unifapi: the call may have been billed before this ended it: " + e.cause.Error()
}

// Unwrap hides a cause that would wrongly match ErrNotSent. Is and As still reach it.
func (e *callError) Unwrap() error {
	if !e.unsent && errors.Is(e.cause, ErrNotSent) {
		return nil
	}
	return e.cause
}

func (e *callError) Is(target error) bool {
	if target == ErrNotSent {
		return e.unsent
	}
	return errors.Is(e.cause, target)
}

func (e *callError) As(target any) bool { return errors.As(e.cause, target) }

// Timeout is here because url.Error asks only the error that it wraps directly.
func (e *callError) Timeout() bool {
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
