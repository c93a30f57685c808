package unifapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
)

const (
	// cutHeader marks a response whose page may have been cut by a meter's lowered cap.
	cutHeader = "X-Unifapi-Cut-By-Spend-Limit"
	// errorBodyWait is how long the meter waits for the body of a failure.
	errorBodyWait = 5 * time.Second
)

// meterStage reserves credits for each send, and counts its bill.
type meterStage struct {
	meter *Meter
	next  stage
}

func (s meterStage) do(c *call, req *http.Request) (resp *http.Response, err error) {
	var r *reserve
	if s.meter.Limit > 0 {
		if r, err = s.reserve(c, req); err != nil {
			closeBody(req.Body)
			return nil, err
		}
		capped := *req
		capped.Header = cloneHeader(req.Header)
		capped.Header.Set(maxCreditsHeader, strconv.FormatFloat(r.cap, 'f', -1, 64))
		req, c.cap = &capped, r.cap
	}

	b := bill{missing: true} // this stands if the base panics
	defer func() {
		c.credits, c.capped = c.credits+b.credits, r != nil && b.credits >= r.cap
		if closed := s.meter.settle(r, b); closed != nil {
			refusal := responseError(resp)
			resp, err = nil, fmt.Errorf("%w; with what is left as its cap, the call got: %w", closed, refusal)
		}
	}()
	if resp, err = s.next(c, req); err != nil {
		failure, sent := errors.AsType[*sendError](err)
		b.missing = sent && failure.arrived
		return nil, err
	}
	body, whole := readAhead(resp)
	b = findBill(resp.StatusCode, body, whole)
	if r != nil && r.lowered() && b.credits >= r.cap && whole && envelope.HoldsRows(body) {
		markCut(resp, body)
	}
	return resp, nil
}

// reserve waits until the meter has room for a send.
func (s meterStage) reserve(c *call, req *http.Request) (*reserve, error) {
	var own float64
	if text := req.Header.Get(maxCreditsHeader); text != "" {
		var err error
		if own, err = strconv.ParseFloat(strings.TrimSpace(text), 64); err != nil || !(own > 0) || math.IsInf(own, 0) {
			return nil, fmt.Errorf("the request's %s, %.20q, is not a positive number", maxCreditsHeader, text)
		}
	}
	r := s.meter.request(own, c.flight != nil && c.flight.form != nil)
	select {
	case <-r.decided:
		return r, r.err
	default:
	}

	ctx, since := req.Context(), time.Now()
	defer func() { c.waited += time.Since(since) }()
	c.backedOff = cmp.Or(c.backedOff, since)
	c.emit(Event{Kind: EventWait})
	// A call leaves while an answer could still have come in time. The members of a shared
	// call each leave by themselves.
	var late <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok && c.flight == nil {
		left := time.Until(deadline)
		late = time.After(left - min(left/2, gate.MinTimeLeft))
	}
	var err error
	select {
	case <-r.decided:
		return r, r.err
	case <-late:
		err = &DeadlineError{RetryAt: time.Now()}
	case <-ctx.Done():
	case <-c.stop.Done():
	}
	_ = s.meter.settle(r, bill{}) // nothing was sent, so nothing can close it
	return nil, cmp.Or(err, c.stop.Interrupted(ctx))
}

// readAhead moves resp's body into memory, and returns it without its Content-Encoding.
// The caller of resp still reads the same bytes, and meets the same error, as it would have.
func readAhead(resp *http.Response) (body []byte, whole bool) {
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, false
	}
	source := resp.Body
	if !isSuccess(resp.StatusCode) { // a 429 whose body stalls must not hold its retry up
		defer time.AfterFunc(errorBodyWait, func() { closeBody(source) }).Stop()
	}
	raw, err := envelope.ReadRaw(source, resp.ContentLength)
	if errors.Is(err, envelope.ErrTooLarge) {
		resp.Body = readCloser{io.MultiReader(bytes.NewReader(raw), source), source.Close}
		return nil, false
	}
	closeBody(source)
	if resp.Body = memoryBody(raw, err); len(resp.Header["Content-Encoding"]) == 0 {
		return raw, err == nil
	}
	body, err = envelope.Read(&http.Response{Header: resp.Header, Body: memoryBody(raw, err)})
	return body, err == nil
}

// findBill reads what a response says that its call cost.
func findBill(status int, body []byte, whole bool) bill {
	stated := envelope.FindBill(body)
	b := bill{balance: stated.Balance, refused: status == http.StatusPaymentRequired}
	if stated.Credits != nil {
		b.credits = *stated.Credits
		return b
	}
	// With no charge stated, the API's own errors are free, as are a redirect and a 429.
	free := stated.OwnError || status/100 == 3 || status == http.StatusTooManyRequests
	b.missing = isSuccess(status) || !free || !whole || !envelope.ShowsNoCharge(body)
	return b
}

// markCut makes a page read as one that the balance cut short, so that no reader and no
// cache takes it for whole.
func markCut(resp *http.Response, body []byte) {
	body = envelope.MarkTruncated(body)
	resp.Header = cloneHeader(resp.Header)
	resp.Header.Del("Content-Encoding")
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Header.Set(cutHeader, "1")
	resp.Body, resp.ContentLength = memoryBody(body, nil), int64(len(body))
}

// truncationError is the error that comes with a page that was cut short.
func truncationError(resp *http.Response) error {
	if resp.Header.Get(cutHeader) != "" {
		return cutByLimit{}
	}
	return ErrTruncated
}

type cutByLimit struct{}

func (cutByLimit) Error() string   { return ErrSpendLimit.Error() + ", so the page may be incomplete" }
func (cutByLimit) Unwrap() []error { return []error{ErrSpendLimit, ErrTruncated} }
