package unifapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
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
	r := &reserve{meter: s.meter, divisible: c.flight != nil && c.flight.form != nil}
	if s.meter.Limit > 0 {
		if r.wanted, err = s.reserveFor(req); err != nil {
			closeBody(req.Body)
			return nil, err
		}
		c.reserve = r // the pace stage takes it with the slot
	}

	b := bill{missing: true} // this stands if the base panics
	defer func() {
		c.credits, c.capped = c.credits+b.credits, r.cap > 0 && b.credits >= r.cap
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
	body, whole := readAhead(req.Context(), resp)
	b = findBill(resp.StatusCode, body, whole)
	if r.lowered() && b.credits >= r.cap && whole && envelope.HoldsRows(body) {
		markCut(resp, body)
	}
	return resp, nil
}

// reserveFor is the most that a request may cost.
func (s meterStage) reserveFor(req *http.Request) (float64, error) {
	text := req.Header.Get(maxCreditsHeader)
	if text == "" {
		return cmp.Or(s.meter.PerCall, defaultPerCall), nil
	}
	own, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(own > 0) || math.IsInf(own, 0) {
		return 0, fmt.Errorf("the request's %s, %.20q, is not a positive number", maxCreditsHeader, text)
	}
	return own, nil
}

// withCap returns req with the header that tells the vendor the most that it may cost.
func withCap(req *http.Request, credits float64) *http.Request {
	capped := *req
	capped.Header = cloneHeader(req.Header)
	capped.Header.Set(maxCreditsHeader, strconv.FormatFloat(credits, 'f', -1, 64))
	return &capped
}

// readAhead moves resp's body into memory, and returns it without its Content-Encoding.
// The caller of resp still reads the same bytes, and meets the same error, as it would have.
func readAhead(ctx context.Context, resp *http.Response) (body []byte, whole bool) {
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, false
	}
	source := resp.Body
	if !isSuccess(resp.StatusCode) { // a 429 whose body stalls must not hold its retry up
		patience := errorBodyWait
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline)/2)
		}
		defer time.AfterFunc(patience, func() { closeBody(source) }).Stop()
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
