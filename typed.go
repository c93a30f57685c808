package unifapi

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/jsonbody"
)

// Get calls a GET operation with a client from [NewClient], and decodes its
// data into T. A number that is decoded into an any becomes a
// [encoding/json.Number], so that ids above 2^53 survive.
//
// The path is already escaped: put each value in it through [url.PathEscape].
// A path with a '?', a '#', or an empty, "." or ".." segment is refused unsent.
//
// A status other than 2xx is an [*Error]. A body that has no data, holds an
// error, does not fit T or is over 64 MiB is a [*DecodeError]. A page that the
// balance cut short is returned together with [ErrTruncated]; with any other
// error the response is nil.
func Get[T any](ctx context.Context, c *http.Client, path string, query url.Values, opts ...CallOption) (*Response[T], error) {
	return fetchResponse[T](ctx, c, typedRequest{method: http.MethodGet, path: path, query: query, opts: opts})
}

// Post is [Get] for a POST operation. It sends body as JSON; pass JSON that is
// already encoded as a [encoding/json.RawMessage]. A nil body is sent as {}.
//
// A body that encoding/json would turn into something else is refused unsent.
// That is a string, or anything that is or holds an [io.Reader], a []byte,
// [url.Values], invalid UTF-8 or a struct with only unexported fields.
//
// A 301, 302 or 303 is an [*Error], as following it would drop the body.
func Post[T any](ctx context.Context, c *http.Client, path string, body any, opts ...CallOption) (*Response[T], error) {
	encoded, err := jsonbody.Encode(body)
	if err != nil {
		return nil, notSent(err)
	}
	return fetchResponse[T](ctx, c, typedRequest{method: http.MethodPost, path: path, body: encoded, opts: opts})
}

func fetchResponse[T any](ctx context.Context, c *http.Client, r typedRequest) (*Response[T], error) {
	a, err := fetchAnswer[T](ctx, c, r)
	if err != nil {
		return nil, err
	}
	resp := &Response[T]{Data: *a.Data, RequestID: a.RequestID, Billing: Billing(a.Billing)}
	if p := a.Pagination; p != nil {
		resp.Pagination = Pagination{HasMore: p.More(), NextCursor: p.NextCursor}
	}
	if resp.Billing.TruncatedDueToBalance {
		return resp, truncationError(a.resp)
	}
	return resp, nil
}

// typedAnswer is a decoded envelope, and the response that it came from.
type typedAnswer[T any] struct {
	envelope.Envelope[T]
	resp *http.Response // closed
	body []byte
}

// fetchAnswer makes one call. If it succeeds, the answer has data.
func fetchAnswer[T any](ctx context.Context, c *http.Client, r typedRequest) (typedAnswer[T], error) {
	req, err := r.build(ctx)
	if err != nil {
		return typedAnswer[T]{}, notSent(err)
	}
	resp, err := doTyped(c, req)
	if err != nil {
		return typedAnswer[T]{}, err
	}
	defer closeBody(resp.Body)
	if failure := responseError(resp); failure != nil {
		return typedAnswer[T]{}, failure
	}

	a := typedAnswer[T]{resp: resp}
	if a.body, err = envelope.Read(resp); err == nil {
		a.Envelope, err = envelope.Decode[T](a.body)
	}
	if err != nil {
		return typedAnswer[T]{}, newDecodeError(resp, a.body, err)
	}
	return a, nil
}

// typedRequest is what a typed call, or one page of a listing, asks for.
type typedRequest struct {
	method, path string
	query        url.Values
	body         []byte // JSON, or nil for none
	opts         []CallOption
	isPage       bool // each page gets an Idempotency-Key of its own
}

func (r typedRequest) build(ctx context.Context) (*http.Request, error) {
	address, err := target(r.path, r.query)
	if err != nil {
		return nil, err
	}
	var body io.Reader
	if r.body != nil {
		body = bytes.NewReader(r.body)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	if r.body != nil {
		req.Header["Content-Type"] = []string{"application/json"}
	}
	for _, opt := range r.opts {
		if err := opt.apply(req.Header); err != nil {
			return nil, err
		}
	}
	if r.isPage {
		deriveIdempotencyKey(req.Header, address, r.body)
	}
	return req, nil
}
