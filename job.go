package unifapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/spend"
	"github.com/unifapi/unifapi/internal/tape"
	"github.com/unifapi/unifapi/internal/wire"
)

// maxErrorBodyWait is the longest that an attempt waits for the body of a failed response.
const maxErrorBodyWait = 5 * time.Second

var errBodyStalled = errors.New("unifapi: the body of a failed response stalled")

// job gets one answer from the API, for one caller or many. It is the lower of the transport's
// two layers, beneath [call]. Each of its attempts goes:
//
//	acquire a slot and credits → build the request → write → release → read the bill
//
// One goroutine runs it. retry.go decides which attempts to make.
type job struct {
	*Transport
	ctx   context.Context
	party share.Party
	req   *http.Request // as its first caller made it
	key   credential
	stop  *halt.Signal         // of a lone caller's pool; a group watches its members' own
	form  *operation.BatchForm // set if the party's requests are lookups
	// shared is true if the response is for several callers, and must be read into memory.
	shared bool

	place gate.Place
	sends int
	// method and path are those of the last batch that was sent, if one was.
	method, path string
}

// attempt is what came of sending a request once.
type attempt struct {
	share.Attempt
	// failure tells how far a request got that has no response.
	failure *wire.Failure
	// answer is what a response meant for the budget, and ended when it came.
	answer ledger.Answer
	ended  time.Time
}

// readBill tells what a cost. It is billable unless it was never written, or drew a 429 that
// shows no charge.
func (a attempt) readBill() (bill envelope.Bill, billable bool) {
	if a.Response == nil {
		arrived := a.failure.Reach == wire.Arrived
		return envelope.Bill{Lost: arrived}, arrived
	}
	status := a.Response.StatusCode
	bill = envelope.ReadBill(status, a.Body.Data, a.Body.Err == nil)
	return bill, status != http.StatusTooManyRequests || bill.Lost || bill.Credits > 0
}

// mayBeOneRecordsFault reports a 5xx of the API's own, or a data source's 429. A gateway's
// error is not one, and may have been billed in full.
func (a attempt) mayBeOneRecordsFault() bool {
	status := a.Response.StatusCode
	if status == http.StatusTooManyRequests {
		return a.answer.Quota.Remaining > 0
	}
	return status >= 500 && envelope.IsOwnError(a.Body.Data)
}

// sendOnce sends the request, when the quota and the spend limit allow. repeatOf is the
// dropped request that it repeats, or nil. An error means that no attempt could be made.
func (j *job) sendOnce(repeatOf *wire.Failure) (a attempt, err error) {
	reserve, err := j.newReserve()
	if err != nil {
		return attempt{}, err
	}
	a.Bill.Lost = true // this stands if a hook or the base panics
	if j.meter != nil {
		defer func() { j.meter.books.Settle(reserve, a.Bill) }()
	}
	a, err = j.send(reserve, repeatOf)
	if err != nil {
		return attempt{}, err
	}
	resp := a.Response
	if resp != nil && j.needsBody(resp) {
		a.Body = j.readBody(a)
	}
	a.Bill, a.Billable = a.readBill()
	if resp == nil {
		return a, nil
	}
	a.Divisible = j.form != nil && a.mayBeOneRecordsFault() && a.answer.Wait <= j.maxHold
	a.NotBefore = a.ended.Add(max(a.answer.Wait, 0))
	if isSuccess(resp.StatusCode) && a.Body.Err == nil && reserve.MayHaveCut(a.Body.Data, a.Bill) {
		a.CutBy = string(reserve.Bound())
	}
	a.OverCap = resp.StatusCode == http.StatusPaymentRequired && reserve.CausedRefusal(a.Body.Data)
	if resp.StatusCode == http.StatusPaymentRequired && reserve.MayHaveRunOut(a.Body.Data, a.Bill) {
		wire.Close(resp.Body)
		refusal := newError(resp, a.Body, j.key.addTo(j.req.Header))
		a.Response = nil
		a.Err = fmt.Errorf("%w; with what is left as its cap, the call got: %w", reserve.CloseBooks(), refusal)
	}
	return a, nil
}

// send waits for a slot, writes the request, and tells the gate how that ended.
func (j *job) send(reserve *spend.Reserve, repeatOf *wire.Failure) (a attempt, err error) {
	p, lane := j.pacers.acquire(pacerID{j.key.id, j.source}, j.lane)
	defer p.release()
	defer j.announce(p)
	slot, err := p.gate.Acquire(j.ctx, j.slotRequest(lane, reserve))
	if err != nil {
		return attempt{}, err
	}
	reserve.Admitted()
	exchange := wire.NewExchange(j.attemptTimeout, repeatOf)
	req, err := j.build(exchange, reserve)
	if err != nil {
		p.gate.Release(slot, gate.Result{Answer: ledger.Answer{Outcome: ledger.Unsent}})
		return attempt{}, err
	}

	result := gate.Result{Answer: ledger.Answer{Outcome: ledger.Dropped}} // this stands if a hook or the base panics
	defer func() { a.answer = j.releaseSlot(p, slot, result, exchange) }()
	ctx := j.ctx
	if j.sends > 0 {
		ctx = tape.MarkRetry(ctx)
	}
	j.sends++
	j.reporter().emit(Event{Kind: EventSend, Wait: slot.Queued})
	a.Response, a.failure = exchange.Do(ctx, wire.OrDefault(j.base), &req) //nolint:bodyclose // it is returned
	a.ended = time.Now()
	if a.failure == nil {
		result = responseResult(a.Response, a.ended)
	} else {
		result = failureResult(a.failure, repeatOf != nil)
		a.Err = a.failure.Err
	}
	result.Mock = !exchange.Traced()
	if a.failure != nil && a.failure.Reach == wire.Declined {
		return attempt{}, a.Err
	}
	return a, nil
}

func (j *job) slotRequest(lane *gate.Lane, reserve *spend.Reserve) gate.Request {
	r := gate.Request{
		Lane: lane, Place: &j.place, Retry: j.sends > 0, Party: j.party, Stop: j.stop,
		Operation: operation.Family(strings.TrimPrefix(j.req.URL.Path, j.origin.base.Path)),
	}
	if reserve != nil {
		r.Permit = reserve
	}
	if len(j.hooks) > 0 {
		r.OnWait = func(atLeast time.Duration) { j.reporter().emit(Event{Kind: EventWait, Wait: atLeast}) }
	}
	return r
}

// build returns the request for the callers who are still there, now that it has its slot.
// A batch asks for no more records than its reserve pays for.
func (j *job) build(exchange *wire.Exchange, reserve *spend.Reserve) (http.Request, error) {
	req := *j.req
	req.Header, req.RequestURI = j.key.addTo(req.Header), ""
	values, err := j.party.Sending(exchange, reserve.ApplyTo(req.Header))
	reserve.SizeUp()
	switch {
	case err != nil:
	case j.form != nil:
		j.askFor(values, &req)
	case j.sends > 0:
		req.Body, err = wire.FreshBody(j.req)
	}
	return req, err
}

// askFor makes a lookup's request into the one that looks all of values up.
func (j *job) askFor(values []string, req *http.Request) {
	body, _ := wire.CopyBody(j.req) // it is in memory
	lookup, _ := j.origin.operationRequest(j.req, body)
	r, u, base := j.form.Request(lookup, values), *req.URL, &j.origin.base
	u.Path, u.RawPath, u.RawQuery = base.Path+r.Path, base.EscapedPath()+r.Path, r.Query
	req.Method, req.URL = r.Method, &u
	wire.SetBody(req, r.Body)
	if len(r.Body) > 0 {
		req.Header.Set("Content-Type", "application/json")
	}
	j.method, j.path = r.Method, u.RawPath
}

// needsBody reports whether resp's body is read into memory. A failure's always is, since it
// says whether the call was billed, and must outlast a retry.
func (j *job) needsBody(resp *http.Response) bool {
	if isSuccess(resp.StatusCode) {
		return j.shared || j.meter != nil
	}
	return resp.StatusCode != http.StatusSwitchingProtocols
}

// readBody reads the body of a's response into memory.
func (j *job) readBody(a attempt) wire.Body {
	ctx, limit := j.ctx, wire.MaxLarge
	if !isSuccess(a.Response.StatusCode) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(j.ctx, j.errorBodyWait(a), errBodyStalled)
		defer cancel()
		limit = wire.MaxSmall
	}
	body := wire.Hold(ctx, a.Response, limit)
	if j.shared {
		wire.Close(a.Response.Body)
	}
	return body
}

// errorBodyWait is how long to wait for the body of a's failed response. It is less if a body
// that stalls would hold up a retry, or leave a caller no time for the spare key.
func (j *job) errorBodyWait(a attempt) time.Duration {
	status, caller := a.Response.StatusCode, j.party.FirstDue()
	wait := max(a.answer.Wait, minBackoff)
	switch {
	case j.retries(status) && j.sends <= j.maxRetries && !caller.TooLate(a.ended.Add(wait), gate.MinTimeLeft):
		return min(wait, maxErrorBodyWait)
	case status == http.StatusTooManyRequests && caller.HasFallback:
		return min(halt.TimeLeft(caller.Deadline)/4, maxErrorBodyWait)
	}
	return maxErrorBodyWait
}

func (j *job) reporter() reporter {
	return reporter{config: &j.config, req: j.req, key: j.key, sends: j.sends, method: j.method, path: j.path}
}
