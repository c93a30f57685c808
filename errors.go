package unifapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/spend"
	"github.com/unifapi/unifapi/internal/wire"
)

// ErrNotSent is matched by each failure of a call that the API cannot have
// served or billed, so that making the call again costs nothing extra. Such a
// call was never written to a connection, or drew nothing but 429s that were free.
var ErrNotSent = wire.ErrNotSent

// notSent makes cause match ErrNotSent.
func notSent(cause error) error { return wire.Mark(cause, true) }

// DeadlineError reports that a call's deadline, or the limit of [WithMaxWait], is too near
// for the wait that it faces: for the quota, behind other calls, or in an outage. It matches
// [context.DeadlineExceeded], though it is returned as soon as that is known and not when
// the deadline passes.
type DeadlineError struct {
	// RetryAt is when the call's turn was expected to come, after those queued before it.
	RetryAt time.Time

	wait    time.Duration // from the failure to RetryAt
	byMeter bool          // it waited for room under a spend limit, and not for the quota
	// These say how the last call on the key, and on the spare key, failed, if it did.
	lastFailure, spareFailure string
}

// deadlineError turns the gate's account of a deadline into ours, and passes on any other.
func deadlineError(err error) error {
	if late, ok := err.(*gate.LateError); ok { //nolint:errorlint // a wrapped one is another call's
		return &DeadlineError{
			RetryAt: late.RetryAt, wait: time.Until(late.RetryAt), lastFailure: late.LastFailure, byMeter: late.NoPermit,
		}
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
	if e.spareFailure != "" {
		text += "; the last call on the spare key failed: " + e.spareFailure
	}
	return text
}

// Unwrap returns [context.DeadlineExceeded].
func (e *DeadlineError) Unwrap() error { return context.DeadlineExceeded }

// Timeout reports true, as [net.Error] asks of a missed deadline.
func (e *DeadlineError) Timeout() bool { return true }

// ErrTruncated reports that the balance ran out and a page is incomplete. The
// rows that were paid for are returned with it, or yielded before it. It also matches a page
// that a [Meter]'s cap may have cut. If the meter's limit set that cap, the error
// matches [ErrSpendLimit] too.
var ErrTruncated = errors.New("unifapi: the balance ran out, so the page is incomplete")

// cutHeader marks a response whose page may have been cut by its cap.
const cutHeader = "X-Unifapi-Cut-By-Spend-Limit"

// truncationError is the error that comes with a page that was cut short.
func truncationError(resp *http.Response) error {
	if bound := resp.Header.Get(cutHeader); bound != "" {
		return cutError(bound)
	}
	return ErrTruncated
}

// cutError reports a page that may have been cut by a cap with this bound.
type cutError spend.Bound

func (e cutError) Error() string {
	cause := ErrSpendLimit.Error()
	switch spend.Bound(e) {
	case spend.ByPerCall:
		cause = "unifapi: the call cost all that Meter.PerCall allows"
	case spend.ByPrice:
		cause = "unifapi: the call cost ten times its known price, which was its cap"
	case spend.ByRequest:
		cause = "unifapi: the call cost all that its " + spend.Header + " allows"
	}
	return cause + ", so the page may be incomplete"
}

func (e cutError) Is(target error) bool {
	return target == ErrTruncated || target == ErrSpendLimit && spend.Bound(e) == spend.ByLimit
}

// RetryAfter tells how long to wait before making a failed call again. It
// reports true for a 429, for any other [*Error] that came with Retry-After,
// and for a [*DeadlineError].
func RetryAfter(err error) (wait time.Duration, ok bool) {
	var at time.Time
	if e, ok := errors.AsType[*DeadlineError](err); ok {
		at = e.RetryAt
	} else if e, ok := errors.AsType[*Error](err); ok {
		at = e.retryAt
	}
	return max(time.Until(at), 0), !at.IsZero()
}
