package unifapi

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/stock"
)

const (
	minBackoff, maxBackoff = time.Second, 30 * time.Second
	// http2RepeatGap is the time between two repeats on HTTP/2.
	http2RepeatGap = 50 * time.Millisecond
)

// retrier is the stage that makes a call's attempts, on go-retryablehttp's loop.
type retrier struct {
	maxRetries   int
	serverErrors bool
	maxHold      time.Duration
	// realTime is how long a stated wait really takes: no time at all in a replay.
	realTime func(time.Duration) time.Duration
	next     stage
}

func (r *retrier) do(c *call, req *http.Request) (*http.Response, error) {
	req, err := rewindable(req)
	if err != nil {
		return nil, err
	}
	a := &attempts{retrier: r, call: c, ctx: req.Context(), rewinds: canRewind(req)}
	loop := retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: a, CheckRedirect: leaveRedirects},
		RetryMax:     r.maxRetries,
		CheckRetry:   a.checkRetry,
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return a.backoff },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	// A pool's stop ends the loop's waits, but not an attempt that has been sent.
	waits, release := c.stop.Bind(a.ctx)
	defer release()
	resp, err := loop.Do(&retryablehttp.Request{Request: withContext(waits, req)})
	switch {
	case err == nil:
		return resp, nil
	case a.waiting:
		return c.giveUp(a.ctx, c.stop.Interrupted(a.ctx), a.lastResp, a.lastErr)
	case a.err == nil:
		return nil, hideKeyIn(errors.Unwrap(err), c.key.addTo(req.Header)) // http.Client could not read a redirect
	}
	if failure, ok := errors.AsType[*sendError](a.err); ok && !failure.declined {
		return nil, a.err
	}
	return c.giveUp(a.ctx, a.err, a.lastResp, a.lastErr)
}

// withContext returns req as http.Client takes it: under ctx, and without the
// RequestURI that a proxy leaves set.
func withContext(ctx context.Context, req *http.Request) *http.Request {
	if req.Context() != ctx || req.RequestURI != "" {
		req = req.WithContext(ctx)
		req.RequestURI = ""
	}
	return req
}

func leaveRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// attempts is one run of the loop.
type attempts struct {
	*retrier
	*call
	ctx     context.Context
	rewinds bool // the body can be sent again
	count   int
	err     error // of the current attempt

	// These are set once an attempt is to be retried.
	waiting  bool
	backoff  time.Duration
	lastResp *http.Response // with its body in memory
	lastErr  error
}

// RoundTrip makes one attempt.
func (a *attempts) RoundTrip(req *http.Request) (resp *http.Response, _ error) {
	a.waiting = false
	if a.count++; a.count == 1 {
		resp, a.err = a.next(a.call, withContext(a.ctx, req))
	} else if req, a.err = rewound(req.WithContext(stock.MarkRetry(a.ctx))); a.err == nil {
		resp, a.err = a.next(a.call, req)
	}
	return resp, a.err
}

// checkRetry decides on a retry. It keeps the failure, to return it if the retry cannot be
// sent.
func (a *attempts) checkRetry(_ context.Context, resp *http.Response, _ error) (bool, error) {
	plan, ok := a.planRetry(resp)
	if !ok || !a.canRetry(plan.wait) {
		return false, nil
	}
	a.waiting, a.lastResp, a.lastErr, a.backoff = true, nil, a.err, a.realTime(plan.wait)
	if plan.keyPaused {
		a.backoff = 0 // the wait is in the queue
	}
	// The call at the front is the first to try the key after a pause, and so the likeliest to
	// be refused. A last attempt goes to the back, so that others take that risk.
	if plan.toBack || plan.keyPaused && a.count == a.maxRetries && a.count > 1 {
		a.place = 0
	}
	if a.backedOff = (time.Time{}); a.backoff > 0 {
		a.backedOff = time.Now()
	}
	event := Event{Kind: EventRetry, Wait: plan.wait, Err: a.err}
	last := share.Answer{Err: a.err}
	if resp != nil {
		// The loop drains the response that it is about to retry, so keep a copy.
		began := time.Now()
		a.lastResp, event.StatusCode = detach(a.ctx, resp, plan.wait), resp.StatusCode //nolint:bodyclose // it is in memory
		a.backoff -= time.Since(began)
		failure := responseError(a.lastResp)
		a.billable = a.billable || !failure.free()
		last = share.Answer{Status: resp.StatusCode, Header: cloneHeader(resp.Header), Body: failure.Body}
		last.Header.Del("Content-Encoding")
	}
	a.emit(event)
	if a.flight != nil {
		retryAt := time.Now().Add(plan.wait)
		last.Billable = a.billable
		a.flight.Land(last)
		a.flight.Dismiss(func(c gate.Caller) error {
			if c.Due().Before(retryAt) || !c.Deadline.IsZero() && c.Deadline.Sub(retryAt) < gate.MinTimeLeft {
				return &gate.LateError{RetryAt: retryAt}
			}
			return nil
		})
	}
	return true, nil
}

// retryPlan is how a failed attempt is to be retried.
type retryPlan struct {
	wait time.Duration
	// keyPaused is true if the whole key waits, and not this call alone.
	keyPaused bool
	// toBack is true if the call gives up its place in the queue.
	toBack bool
}

// planRetry reports whether the current attempt failed in a way that is retried.
func (a *attempts) planRetry(resp *http.Response) (retryPlan, bool) {
	if resp == nil {
		failure, ok := errors.AsType[*sendError](a.err)
		var plan retryPlan // no wait here: the gate backs the call's lane off
		if a.serverErrors {
			plan.wait = a.jitteredBackoff()
		}
		return plan, ok && failure.unopened
	}
	transient := resp.StatusCode == http.StatusInternalServerError || resp.StatusCode == http.StatusServiceUnavailable
	if resp.StatusCode != http.StatusTooManyRequests && (!transient || !a.serverErrors) {
		return retryPlan{}, false
	}
	answer := a.answer
	if answer.Wait == ledger.Unknown {
		return retryPlan{wait: a.jitteredBackoff()}, true
	}
	return retryPlan{max(answer.Wait, minBackoff), answer.Outcome == ledger.Refused, answer.Outcome == ledger.SourceRefused}, true
}

func (a *attempts) jitteredBackoff() time.Duration {
	half := retryablehttp.DefaultBackoff(minBackoff, maxBackoff, a.count-1, nil) / 2
	return half + rand.N(half)
}

// canRetry reports whether the call has the retries, the body and the time left.
func (a *attempts) canRetry(wait time.Duration) bool {
	if deadline, ok := a.ctx.Deadline(); ok && time.Until(deadline) < a.realTime(wait+gate.MinTimeLeft) {
		return false
	}
	return a.count <= a.maxRetries && a.rewinds && wait <= a.maxHold && (a.maxWait == 0 || wait < a.maxWait) && a.ctx.Err() == nil
}

// giveUp ends a call whose next attempt could not be made, because of cause. It returns the
// last response if there is one. But a call that was cancelled or stopped, or met a spend
// limit, gets an error, which tells both cause and the last failure.
func (c *call) giveUp(ctx context.Context, cause error, lastResp *http.Response, lastErr error) (*http.Response, error) {
	if lastResp == nil {
		return nil, afterFailure(cause, lastErr)
	}
	if c.stop.Interrupted(ctx) == nil && !errors.Is(cause, ErrSpendLimit) {
		return lastResp, nil
	}
	var last error = responseError(lastResp)
	if !c.billable {
		last = errors.New(last.Error()) // an *Error would suggest a bill
	}
	return nil, afterFailure(cause, last)
}

// afterFailure adds to cause the failure, if any, that the call was to recover from.
func afterFailure(cause, last error) error {
	if last == nil {
		return cause
	}
	return fmt.Errorf("%w; the last attempt failed: %w", cause, last)
}

// repeatDropped is the stage that makes the one repeat that net/http would have
// made of a dropped request; see [wireWatch].
func repeatDropped(next stage) stage {
	http2Repeats := rate.NewLimiter(rate.Every(http2RepeatGap), 1)
	return func(c *call, req *http.Request) (*http.Response, error) {
		resp, err := next(c, req)
		failure, ok := errors.AsType[*sendError](err)
		if !ok || !failure.dropped || !canRewind(req) {
			return resp, err
		}
		if c.flight != nil {
			c.flight.Land(share.Answer{Err: failure, Billable: true})
		}
		c.repeating = failure
		defer func() { c.repeating = nil }()
		if failure.http2 {
			// A new connection does not yet know the server's limit on streams, and the server
			// resets those over it. Space the repeats, or they would be reset too.
			awaitTurn(req.Context(), c.stop, http2Repeats)
		}
		if req, err = rewound(req.WithContext(stock.MarkRetry(req.Context()))); err == nil {
			resp, err = next(c, req)
		}
		if _, sent := errors.AsType[*sendError](err); err != nil && !sent {
			return nil, afterFailure(err, failure)
		}
		return resp, err
	}
}

// awaitTurn waits for a limiter, unless that would take over half of the time left.
func awaitTurn(ctx context.Context, stop *halt.Signal, limiter *rate.Limiter) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	ctx, release := stop.Bind(ctx)
	defer release()
	_ = limiter.Wait(ctx) // the next stage reports a call that has ended
}
