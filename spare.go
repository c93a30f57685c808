package unifapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/wire"
)

// WithSpareKey keeps a service available while its key is silent. A call on the client's
// own key that would fail for its deadline goes out on the spare key, which is paced like
// any other, and kept as secret. Its answer is cached under the client's own key.
//
// If the API turns the spare down, with a 401, 402 or 403, the call fails with a
// [*DeadlineError] that says so, and tells when the client's own key is back. A call with no
// deadline never uses the spare. For more throughput, ask the vendor to raise the key's quota.
func WithSpareKey(key string) Option {
	return func(c *config) error {
		c.spareKey = func() string { return key }
		return nil
	}
}

// spareCredential checks the spare key, once the origin is known.
func spareCredential(c *config, own credential) (credential, error) {
	spare, err := clientCredential(&c.origin, c.spareKey())
	switch {
	case errors.Is(err, errNoKey):
		return spare, errors.New("WithSpareKey: the key is empty")
	case err != nil:
		return spare, fmt.Errorf("WithSpareKey: %w", err)
	case spare.id == own.id:
		return spare, errors.New("WithSpareKey: the key is the client's own")
	}
	return spare, nil
}

// fetchWithSpare fetches on the client's own key, and again on the spare if that has no slot in time.
func (c *call) fetchWithSpare() outcome {
	deadline, hasDeadline := c.req.Context().Deadline()
	c.hasSpare = hasDeadline && wire.CanRewind(c.req)
	own := c.fetch()
	if !c.hasSpare || c.stop.Interrupted(c.req.Context()) != nil {
		return own
	}
	late := own.lateFor(deadline)
	if late == nil {
		return own
	}
	body, err := wire.FreshBody(c.req)
	if err != nil {
		return own
	}
	own.closeBody()

	again := *c.req
	again.Body = body
	second := call{Transport: c.Transport, req: &again, key: c.spare, owner: c.owner, stop: c.stop, waited: own.Waited}
	spare := second.fetch()
	o := better(own, spare, late)
	o.Tally, o.triedSpare = own.Plus(spare.Tally), true
	return o
}

// lateFor returns why o's key cannot serve its call by the deadline, or nil if o has ended
// in another way.
func (o outcome) lateFor(deadline time.Time) *DeadlineError {
	if late, ok := o.Cause.(*DeadlineError); ok && !late.byMeter { //nolint:errorlint // a wrapped one is another call's
		return late
	}
	if o.Last.Response == nil {
		return nil
	}
	now := time.Now()
	a := readAnswer(o.Last.Response, now)
	if a.Outcome == ledger.Refused && (gate.Caller{Deadline: deadline}).TooLate(now.Add(a.Wait), gate.MinTimeLeft) {
		return &DeadlineError{RetryAt: now.Add(a.Wait), wait: a.Wait}
	}
	return nil
}

// better picks what to tell a caller whose own key was late.
func better(own, spare outcome, late *DeadlineError) outcome {
	if resp := spare.Last.Response; resp != nil {
		if !turnsKeyDown(resp.StatusCode) {
			return spare
		}
		// Handed on, this would pass for the own key's, and stop a pool.
		spare.closeBody()
		late.spareFailure = statusText(resp.StatusCode)
		return outcome{Result: share.Result{Cause: late}}
	}
	spareLate, ok := errors.AsType[*DeadlineError](spare.Cause)
	if !ok {
		return spare
	}
	// Neither key has a slot, so name the time of the one that will have it first.
	if own.Last.Response != nil || late.RetryAt.Before(spareLate.RetryAt) {
		return own
	}
	spareLate.spareFailure, spareLate.lastFailure = spareLate.lastFailure, late.lastFailure
	return spare
}

// turnsKeyDown reports a status that is about the key or its account, and not about the request.
func turnsKeyDown(status int) bool {
	return status >= http.StatusUnauthorized && status <= http.StatusForbidden
}

// closeBody lets go of a response's connection. What is held of its body stays readable.
func (o outcome) closeBody() {
	if o.Last.Response != nil && !o.shared {
		wire.Close(o.Last.Response.Body)
	}
}
