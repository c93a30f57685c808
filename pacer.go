package unifapi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/operation"
)

const (
	// minTaperGap is the shortest taper gap that is kept. A timer would overshoot a shorter
	// one many times over.
	minTaperGap = time.Millisecond
	// These bound how long a call waits for its answer to reach the store.
	minStoreWait, maxStoreWait = 50 * time.Millisecond, 1050 * time.Millisecond
)

// paceStage sends a request when its key's gate allows, and tells the gate the result.
type paceStage struct {
	pacers   *registry
	source   budgetSource
	lane     laneSettings
	basePath string
	next     stage
}

func (s *paceStage) do(c *call, req *http.Request) (resp *http.Response, err error) {
	p, lane := s.pacers.acquire(pacerID{c.key.id, s.source}, s.lane)
	defer p.release()
	defer p.announce(c)
	queued := time.Now()
	request := gate.Request{
		Lane: lane, Place: &c.place, Retry: c.sends > 0, Stop: c.stop,
		Caller:    c.caller(),
		Operation: operation.Family(req.Method, strings.TrimPrefix(req.URL.Path, s.basePath)),
		OnWait:    func(atLeast time.Duration) { c.emit(Event{Kind: EventWait, Wait: atLeast}) },
	}
	if c.flight != nil {
		request.Party = c.flight
	}
	if c.reserve != nil {
		request.Permit = c.reserve
	}
	slot, err := p.gate.Acquire(req.Context(), request)
	c.waited += time.Since(queued)
	if err != nil {
		closeBody(req.Body)
		return nil, deadlineError(err)
	}
	credits := math.Inf(1)
	if c.reserve != nil {
		c.reserve.admitted()
		credits = c.reserve.cap
		req = withCap(req, credits)
	}
	if c.flight != nil {
		if req, err = c.flight.board(req, credits); err != nil {
			p.gate.Release(slot, gate.Result{Answer: ledger.Answer{Outcome: ledger.Unsent}})
			return nil, err
		}
		c.req = req
	}

	sent := time.Now()
	result := gate.Result{Answer: ledger.Answer{Outcome: ledger.Dropped}} // this stands if a hook or the base panics
	defer func() {
		// A short MaxHold is one client's choice, and must not shorten the hold for others.
		result.Answer.MaxHold = max(s.lane.maxHold, defaultMaxHold)
		var stored <-chan struct{}
		c.answer, stored = p.gate.Release(slot, result)
		awaitStored(req.Context(), stored, s.lane.attemptTimeout-time.Since(sent))
		if resp != nil && resp.StatusCode == http.StatusTooManyRequests {
			c.emit(Event{Kind: EventRefusal, StatusCode: resp.StatusCode, Wait: result.Answer.Wait})
		}
	}()
	c.sends++
	c.emit(Event{Kind: EventSend, Wait: sent.Sub(queued)})
	if resp, err = s.next(c, req); err == nil {
		result = answered(resp)
	} else if failure, ok := errors.AsType[*sendError](err); ok {
		result = failed(failure, c.repeating != nil)
	}
	result.Mock = !c.traced
	return resp, err
}

// answered is what a response means for the gate.
func answered(resp *http.Response) gate.Result {
	r := gate.Result{Answer: readAnswer(resp, time.Now()), Sign: gate.Reachable}
	status := resp.StatusCode
	if status >= 500 && !r.Answer.HasQuota() {
		r.Sign = gate.Failing
	}
	if status >= 500 || status >= http.StatusUnauthorized && status <= http.StatusForbidden {
		r.Failure = fmt.Sprint(status, " ", http.StatusText(status))
	}
	return r
}

// failed is what a request with no response means for the gate.
func failed(e *sendError, isRepeat bool) gate.Result {
	var r gate.Result
	if !e.arrived {
		r.Answer.Outcome = ledger.Unsent
	}
	_, timedOut := errors.AsType[attemptTimeoutError](e)
	switch {
	case e.unopened && (!e.interrupted || timedOut):
		r.Sign, r.Failure = gate.Unreachable, e.Error()
	case e.interrupted || e.dropped && !isRepeat: // a first drop is routine, and is repeated
	case e.arrived:
		r.Sign, r.Failure = gate.Failing, e.Error()
	}
	return r
}

// awaitStored waits for a call's answer to reach the store, so that the answer is not lost
// if the process exits right after the call. But a slow store must not cost the caller its
// response, so this takes at most half of the time that the call has left.
func awaitStored(ctx context.Context, stored <-chan struct{}, left time.Duration) {
	if stored == nil {
		return
	}
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline))
	}
	wait, cancelled := min(left/2, maxStoreWait), ctx.Done()
	if ctx.Err() != nil || left <= 0 { // there is no response to lose
		wait, cancelled = minStoreWait, nil
	}
	select {
	case <-stored:
	case <-cancelled:
	case <-time.After(wait):
	}
}

// laneSettings are the options that decide a client's lane. Clients with equal settings
// share one.
type laneSettings struct {
	taper                             float64
	interval, maxHold, attemptTimeout time.Duration
	// base is the base transport, so that a broken one holds up only its own clients. If it
	// cannot be compared with ==, the client's Transport stands in for it.
	base http.RoundTripper
	// meter can hold the lane too.
	meter *Meter
}

// spacer is the gate.Spacer of a lane. Its limiter holds one token, which a call
// spends and which comes back over the gap that is due.
type spacer struct {
	laneSettings
	limiter *rate.Limiter
}

func (s laneSettings) newLane() *gate.Lane {
	return &gate.Lane{Spacer: spacer{s, rate.NewLimiter(rate.Inf, 1)}, Interval: s.interval, Slow: s.taper > defaultTaper, MaxHold: s.maxHold}
}

func (s spacer) Gap(v ledger.View, urgent bool) time.Duration {
	if taper := v.TaperGap(s.taper); taper >= minTaperGap && !urgent {
		return max(taper, s.interval)
	}
	return s.interval
}

func (s spacer) Delay(now time.Time, gap time.Duration) time.Duration {
	if gap == 0 {
		return 0
	}
	s.limiter.SetLimitAt(now, rate.Every(gap))
	return time.Duration((1 - s.limiter.TokensAt(now)) * float64(gap))
}

func (s spacer) Spend(now time.Time) {
	if s.limiter.TokensAt(now) > 0.999 { // a call that needed no gap must not run up a debt
		s.limiter.ReserveN(now, 1)
	}
}
