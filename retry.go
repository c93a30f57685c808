package unifapi

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/wire"
)

const (
	minBackoff, maxBackoff = time.Second, 30 * time.Second
	// http2RepeatGap is the time between two repeats on HTTP/2.
	http2RepeatGap = 50 * time.Millisecond
)

// run makes the job's attempts, and returns the last. An error is why one that was due could
// not be made.
func (j *job) run() (share.Attempt, error) {
	defer func() {
		if j.sends == 0 {
			wire.Close(j.req.Body)
		}
	}()
	r := retrier{job: j}
	r.try()
	if r.again {
		return r.loop()
	}
	return r.last.Attempt, r.cause
}

// retrier is a job on its way through its attempts.
type retrier struct {
	*job
	tries int
	// last is the latest attempt. If that could not be made, it is zero and cause says why.
	last  attempt
	cause error
	// again is true if a retry is to follow, once the job has waited until backoffEnd.
	again      bool
	backoffEnd time.Time
	// skipped is the time that a replay would have waited so far.
	skipped time.Duration
}

// try makes an attempt, and decides what follows it.
func (r *retrier) try() {
	r.tries++
	r.last, r.cause = r.attemptAndRepeat()
	r.again = r.cause == nil && r.prepareRetry()
}

// loop makes the retries of a job whose first try has failed, on go-retryablehttp's loop.
// That only ever sees a blank request and response, since it would drain a real response,
// and follow its redirect.
func (r retrier) loop() (share.Attempt, error) {
	begun := false
	try := roundTripFunc(func(*http.Request) (*http.Response, error) {
		if begun {
			r.try()
		}
		begun = true
		return &http.Response{Body: http.NoBody}, nil
	})
	loop := retryablehttp.Client{
		HTTPClient: &http.Client{Transport: try},
		RetryMax:   r.maxRetries,
		CheckRetry: func(context.Context, *http.Response, error) (bool, error) { return r.again, nil },
		Backoff:    func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return time.Until(r.backoffEnd) },
	}
	// A pool's stop ends the loop's waits, but not an attempt that has been sent.
	waits, release := r.stop.Bind(r.ctx)
	defer release()
	blank := (&http.Request{URL: new(url.URL)}).WithContext(waits)
	if _, err := loop.Do(&retryablehttp.Request{Request: blank}); err != nil { //nolint:bodyclose // it is blank
		return share.Attempt{}, r.stop.Interrupted(r.ctx)
	}
	return r.last.Attempt, r.cause
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// prepareRetry reports whether the last attempt is retried, and if so sets that up.
func (r *retrier) prepareRetry() bool {
	a := r.last
	wait, ok := r.retryWait(a)
	if !ok || r.tries > r.maxRetries || wait > r.maxHold || !wire.CanRewind(r.req) || r.ctx.Err() != nil {
		return false
	}
	event := Event{Kind: EventRetry, Wait: wait, Err: a.Err}
	if a.Response != nil {
		event.StatusCode = a.Response.StatusCode
		wire.Close(a.Response.Body) // what is held of it stays readable
	}
	// If the whole key is paused, the job waits in the queue.
	keyPaused := a.answer.Outcome == ledger.Refused
	retry := share.Retry{At: a.ended.Add(r.skipped + wait), Needs: gate.MinTimeLeft, Backoff: wait > 0 && !keyPaused}
	if !r.party.Retrying(a.Attempt, retry) {
		return false
	}
	if r.playing {
		r.skipped += wait
	} else if retry.Backoff {
		r.backoffEnd = retry.At
	}
	// The job at the front is the first to try the key after a pause, and so the likeliest to
	// be refused. A last attempt goes to the back, so that others take that risk.
	lastTry := r.tries == r.maxRetries && r.tries > 1
	if a.answer.Outcome == ledger.SourceRefused || keyPaused && lastTry {
		r.place = 0
	}
	r.reporter().emit(event)
	return true
}

// retryWait reports whether a failed in a way that is retried, and how long to wait first.
func (r *retrier) retryWait(a attempt) (wait time.Duration, ok bool) {
	if a.Response == nil {
		if r.retryServerErrors { // otherwise only the gate backs the job's lane off
			wait = r.jitteredBackoff()
		}
		return wait, a.failure != nil && a.failure.Reach == wire.Unopened
	}
	switch {
	case !r.retries(a.Response.StatusCode):
		return 0, false
	case a.answer.Wait == ledger.Unknown:
		return r.jitteredBackoff(), true
	}
	return max(a.answer.Wait, minBackoff), true
}

// retries reports whether a response with this status is of a kind that is retried.
func (c *config) retries(status int) bool {
	transient := status == http.StatusInternalServerError || status == http.StatusServiceUnavailable
	return status == http.StatusTooManyRequests || transient && c.retryServerErrors
}

func (r *retrier) jitteredBackoff() time.Duration {
	half := retryablehttp.DefaultBackoff(minBackoff, maxBackoff, r.tries-1, nil) / 2
	return half + rand.N(half)
}

// attemptAndRepeat makes an attempt. If its request was dropped, it also makes the one repeat
// that net/http would have made, which does not count as a retry.
func (j *job) attemptAndRepeat() (attempt, error) {
	a, err := j.sendOnce(nil)
	dropped := a.failure != nil && a.failure.Dropped
	if !dropped || !wire.CanRewind(j.req) || !j.party.Retrying(a.Attempt, share.Retry{At: a.ended}) {
		return a, err
	}
	if a.failure.HTTP2 {
		j.spaceRepeat()
	}
	return j.sendOnce(a.failure)
}

// spaceRepeat waits for a repeat's turn, unless that would take over half of the time left.
// A new HTTP/2 connection does not yet know the server's limit on streams, and the server
// resets those over it. So repeats that went together would be reset too.
func (j *job) spaceRepeat() {
	ctx, cancel := context.WithTimeout(j.ctx, halt.TimeLeft(j.party.FirstDue().Due())/2)
	defer cancel()
	ctx, release := j.stop.Bind(ctx)
	defer release()
	_ = j.http2Repeats.Wait(ctx) // the gate reports a job that has ended
}
