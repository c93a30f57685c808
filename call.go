package unifapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// maxResponse is the largest response body that a typed call reads.
const maxResponse = 64 << 20

var errTooLarge = errors.New("it is over the limit of 64 MiB; ask for a smaller page, or use the http.Client directly")

// ErrTruncated reports that the balance ran out and a page is incomplete. The
// rows that were paid for are returned with it, or yielded before it.
var ErrTruncated = errors.New("unifapi: the balance ran out, so the page is incomplete")

// Response is a successful answer.
type Response[T any] struct {
	Data       T
	RequestID  string
	Billing    Billing
	Pagination Pagination
}

// Billing is what a call cost.
type Billing struct {
	CreditsCharged   float64 `json:"credits_charged"`
	RecordsCharged   int     `json:"records_charged"`
	BalanceRemaining float64 `json:"balance_remaining"`
	// CreditsRequired is the price of a call that got a 402.
	CreditsRequired float64 `json:"credits_required,omitempty"`
	// TruncatedDueToBalance is true on a page that comes with [ErrTruncated].
	TruncatedDueToBalance bool `json:"truncated_due_to_balance"`
}

// Pagination says whether more pages follow. [List] and [Pages] follow it.
type Pagination struct {
	HasMore    bool   `json:"has_more"`
	NextCursor string `json:"next_cursor"`
}

// Get calls a GET operation with a client from [NewClient], and decodes its
// data into T. A number that is decoded into an any becomes a [json.Number], so
// that ids above 2^53 survive.
//
// The path is already escaped: put each value in it through [url.PathEscape].
// A path with a '?', a '#', or an empty, "." or ".." segment is refused unsent.
//
// A status other than 2xx is an [*Error]. A body that does not fit T, or is
// over 64 MiB, is a [*DecodeError]. A page that the balance cut short is
// returned together with [ErrTruncated]; with any other error the response is nil.
func Get[T any](ctx context.Context, c *http.Client, path string, query url.Values) (*Response[T], error) {
	return fetch[T](ctx, c, operation{method: http.MethodGet, path: path, query: query})
}

// Post is [Get] for a POST operation. It sends body as JSON; pass JSON that is
// already encoded as a [json.RawMessage]. A nil body is sent as {}.
func Post[T any](ctx context.Context, c *http.Client, path string, body any) (*Response[T], error) {
	encoded, err := encodeBody(body)
	if err != nil {
		return nil, err
	}
	return fetch[T](ctx, c, operation{method: http.MethodPost, path: path, body: encoded})
}

func encodeBody(body any) ([]byte, error) {
	encoded, err := json.Marshal(body)
	switch {
	case err != nil:
		return nil, notSent(fmt.Errorf("encoding the request body: %w", err))
	case string(encoded) == "null":
		return []byte("{}"), nil
	case encoded[0] == '"':
		return nil, notSent(errors.New("the request body encodes as a JSON string: pass a struct, a map or a json.RawMessage"))
	}
	return encoded, nil
}

func fetch[T any](ctx context.Context, c *http.Client, op operation) (*Response[T], error) {
	var r Response[T]
	e, err := op.do(ctx, c, func(d *jsonwalk.Walker) { d.Value(&r.Data) })
	if err != nil {
		return nil, err
	}
	r.RequestID, r.Billing, r.Pagination = e.requestID, e.billing, e.pagination
	if r.Billing.TruncatedDueToBalance {
		return &r, ErrTruncated
	}
	return &r, nil
}

// operation is one typed call.
type operation struct {
	method, path string
	query        url.Values
	body         []byte
}

// do makes the call, and has readData decode the envelope's data. Even with an
// error, the envelope holds what is known of the request id and the billing.
func (op operation) do(ctx context.Context, c *http.Client, readData func(*jsonwalk.Walker)) (envelope, error) {
	req, err := op.request(ctx)
	if err != nil {
		return envelope{}, notSent(err)
	}
	resp, err := c.Do(req)
	if err != nil {
		return envelope{}, err
	}
	defer closeBody(resp.Body)
	if failure := responseError(resp); failure != nil {
		return envelope{requestID: failure.RequestID, billing: failure.Billing}, failure
	}

	body, readErr := readBody(resp)
	e, err := decodeEnvelope(body, readData) // even part of a body may hold the billing
	if err = cmp.Or(readErr, err); err != nil {
		return e, &DecodeError{Body: body, RequestID: e.requestID, Billing: e.billing, Err: err}
	}
	return e, nil
}

func (op operation) request(ctx context.Context) (*http.Request, error) {
	url, err := target(op.path, op.query)
	if err != nil {
		return nil, err
	}
	var body io.Reader
	if op.body != nil {
		body = bytes.NewReader(op.body)
	}
	req, err := http.NewRequestWithContext(ctx, op.method, url, body)
	if err != nil {
		return nil, err
	}
	if op.body != nil {
		req.Header["Content-Type"] = []string{"application/json"}
	}
	return req, nil
}

// readBody returns as much of the body as it read, with an error too.
func readBody(resp *http.Response) ([]byte, error) {
	if resp.ContentLength > maxResponse {
		return nil, errTooLarge
	}
	var body bytes.Buffer
	body.Grow(int(max(resp.ContentLength, 0)) + bytes.MinRead)
	n, err := body.ReadFrom(io.LimitReader(resp.Body, maxResponse+1))
	if n > maxResponse {
		err = errTooLarge
	}
	return body.Bytes(), err
}
