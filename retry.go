package unifapi

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	minBackoff = time.Second
	maxBackoff = 30 * time.Second
)

// call is one request to the API, through all of its attempts.
type call struct {
	*config
	req   *http.Request // with a full URL, and without the client's key
	key   credential
	pacer *pacer
	body  requestBody
	stop  *halt.Signal // of the pool that made the call, if any
	place uint64       // in the pacer's queue; a retry keeps it, but for the last

	attempts int
	sends    int  // an attempt that was dropped and repeated has two
	billable bool // the API may have served an attempt

	// The result so far: a response or an error.
	resp   *http.Response
	err    error
	answer ledger.Answer
	wire   wireState
	// readBy is when resp's body will be cut off.
	readBy time.Time
	// unopened is set when the attempt's connection never opened.
	unopened bool
	// final is set when an attempt could not be made, which ends the call.
	final bool
}

func (c *call) do() (*http.Response, error) {
	// A later hop belongs to a call that was sent, which a stop lets finish.
	if c.billable = redirected(c.req); !c.billable {
		c.stop = halt.From(c.req.Context())
	}
	if c.body, c.err = newRequestBody(c.req); c.err == nil {
		defer func() { closeBody(c.body.first) }()
		c.try()
		if _, again := c.retryWait(); again {
			*c = c.retry()
		}
	}
	if c.err != nil {
		return nil, &callError{cause: c.err, unsent: !c.billable}
	}
	return c.resp, nil
}

// try makes one attempt, and repeats it once where net/http would have.
func (c *call) try() {
	if c.attempts == c.maxRetries && c.attempts > 1 {
		// At the head, the last attempt would again be the one to test the key.
		c.place = 0
	}
	c.attempts++
	if c.sendPaced(); c.err != nil && c.wire.dropped && !c.final && c.body.fresh != nil {
		c.sendPaced()
	}
}

// sendPaced waits for a slot and sends the request.
func (c *call) sendPaced() {
	ticket, waited, err := c.pacer.admit(c)
	if err != nil {
		c.giveUp(err)
		return
	}
	body, err := c.body.next()
	if err != nil {
		c.pacer.settle(c, ticket, ledger.Answer{Outcome: ledger.Unsent})
		c.giveUp(err)
		return
	}
	previous := c.resp
	c.resp, c.unopened = nil, false
	c.sends++
	c.answer = ledger.Answer{Outcome: ledger.Dropped} // stands if a hook or the base panics
	func() {
		defer func() { c.pacer.settle(c, ticket, c.answer) }()
		c.emit(Event{Kind: EventSend, Wait: waited})
		c.send(body)
	}()

	if previous != nil {
		if c.answer.Outcome == ledger.Unsent && errors.Is(c.err, ErrNotSent) && c.interrupted() == nil { // the base declined, as a recording that ends here does
			c.resp, c.err, c.final = previous, nil, true
			return
		}
		closeBody(previous.Body)
	}
	switch c.answer.Outcome {
	case ledger.Refused:
		c.emit(Event{Kind: EventRefusal, StatusCode: c.resp.StatusCode, Wait: c.answer.Wait})
	case ledger.Unsent:
	default:
		c.billable = true
	}
}

// interrupted says why no more attempts are wanted, or is nil.
func (c *call) interrupted() error {
	if err := halt.ContextError(c.req.Context()); err != nil {
		return err
	}
	return c.stop.Err()
}

// giveUp ends the call without another attempt. The last response, if there is
// one, says more than err does, unless the call was cancelled or stopped.
func (c *call) giveUp(err error) {
	c.final = true
	if c.resp != nil {
		if c.interrupted() == nil {
			return
		}
		if c.err = responseError(c.resp); !c.billable {
			c.err = errors.New(c.err.Error()) // an *Error would suggest a bill
		}
		closeBody(c.resp.Body)
	}
	if c.err != nil {
		err = fmt.Errorf("%w; the last attempt failed: %w", err, c.err)
	}
	c.resp, c.err = nil, err
}

// retryWait reports whether the last attempt is to be repeated, and after how long.
func (c *call) retryWait() (wait time.Duration, again bool) {
	if c.final || c.attempts > c.maxRetries || c.body.fresh == nil {
		return 0, false
	}
	switch {
	case c.answer.Outcome == ledger.Refused:
		wait = c.answer.Wait
	case !c.retryServerErrors || !c.failedPassingly():
		return 0, false
	case c.resp != nil && c.answer.Wait != ledger.Unknown:
		wait = max(c.answer.Wait, minBackoff)
	default:
		half := retryablehttp.DefaultBackoff(minBackoff, maxBackoff, c.attempts-1, nil) / 2
		wait = half + rand.N(half)
	}
	ctx := c.req.Context()
	if deadline, ok := ctx.Deadline(); ok && !c.instant && time.Until(deadline)-minTimeLeft < wait {
		return 0, false
	}
	return wait, wait <= c.maxHold && ctx.Err() == nil
}

// failedPassingly reports a failure that the vendor says is worth repeating, or
// a connection that never opened.
func (c *call) failedPassingly() bool {
	if c.resp != nil {
		return c.resp.StatusCode == http.StatusInternalServerError || c.resp.StatusCode == http.StatusServiceUnavailable
	}
	return c.unopened
}

// retry runs the remaining attempts on go-retryablehttp's loop.
//
// The loop sees only placeholders. Given the real request it would buffer and
// rewind the body and follow redirects, and given the real response it would
// drain it before we know whether the retry can be sent.
//
// It works on a copy, so that only a call that is retried moves to the heap.
func (c call) retry() call {
	var wait time.Duration
	loop := retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: placeholderTransport{}},
		RetryMax:     c.maxRetries,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(context.Context, *http.Response, error) (again bool, _ error) {
			wait, again = c.retryWait()
			return again, nil
		},
		Backoff: func(_, _ time.Duration, _ int, _ *http.Response) time.Duration {
			event := Event{Kind: EventRetry, Wait: wait, Err: c.err}
			if c.resp != nil {
				event.StatusCode = c.resp.StatusCode
				detach(c.req.Context(), c.resp, wait)
				c.billable = c.billable || !responseError(c.resp).free()
			}
			c.emit(event)
			if c.answer.Outcome == ledger.Refused || c.instant {
				return 0 // a 429 pauses the whole key, so its wait is in the queue
			}
			return wait
		},
		PrepareRetry: func(*http.Request) error {
			c.try()
			return nil
		},
	}
	ctx, cancel := context.WithCancel(c.req.Context())
	defer cancel()
	if c.stop != nil {
		defer context.AfterFunc(c.stop.Stop, cancel)()
	}
	placeholder := (&http.Request{URL: new(url.URL), Header: http.Header{}}).WithContext(ctx)
	if _, err := loop.Do(&retryablehttp.Request{Request: placeholder}); err != nil { //nolint:bodyclose // a placeholder
		c.giveUp(c.interrupted())
	}
	return c
}

type placeholderTransport struct{}

func (placeholderTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}
