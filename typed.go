package unifapi

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/jsonbody"
	"github.com/unifapi/unifapi/internal/wire"
)

// maxRedirects is the limit of an [http.Client] that has no CheckRedirect.
const maxRedirects = 10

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

func newBilling(b envelope.Billing) Billing {
	return Billing{b.CreditsCharged, int(b.RecordsCharged), b.BalanceRemaining, b.CreditsRequired, b.TruncatedDueToBalance}
}

// Pagination says whether more pages follow. [List] and [Pages] follow it.
type Pagination struct {
	// HasMore is also true if the server sent a cursor and no has_more.
	HasMore    bool   `json:"has_more"`
	NextCursor string `json:"next_cursor"`
}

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
func Get[T any](
	ctx context.Context, c *http.Client, path string, query url.Values, opts ...CallOption,
) (*Response[T], error) {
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
	resp := &Response[T]{Data: *a.Data, RequestID: a.RequestID, Billing: newBilling(a.Billing)}
	if p := a.Pagination; p != nil {
		resp.Pagination = Pagination{HasMore: p.More(), NextCursor: p.NextCursor}
	}
	if resp.Billing.TruncatedDueToBalance {
		return resp, truncationError(a.resp)
	}
	return resp, nil
}

// decoded is an envelope, and the response that it came from.
type decoded[T any] struct {
	envelope.Envelope[T]
	resp *http.Response // closed
	body []byte
}

// fetchAnswer makes one call. If it succeeds, the answer has data.
func fetchAnswer[T any](ctx context.Context, c *http.Client, r typedRequest) (decoded[T], error) {
	req, err := r.build(context.WithValue(ctx, typedKey{}, true))
	if err != nil {
		return decoded[T]{}, notSent(err)
	}
	resp, err := keepingMethod(c).Do(req)
	if err != nil {
		return decoded[T]{}, err
	}
	defer func() { wire.Close(resp.Body) }()
	if err := CheckResponse(resp); err != nil {
		return decoded[T]{}, err
	}

	body := wire.Hold(context.Background(), resp, wire.MaxLarge)
	a, err := decoded[T]{resp: resp, body: body.Data}, body.Err
	if err == nil {
		a.Envelope, err = envelope.Decode[T](a.body)
	}
	if err != nil {
		return decoded[T]{}, newDecodeError(resp, a.body, err)
	}
	return a, nil
}

// keepingMethod returns a copy of c that hands back a redirect which would turn a POST into
// a GET, in place of following it.
func keepingMethod(c *http.Client) *http.Client {
	client := *c
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		switch {
		case next.Method != via[0].Method:
			return http.ErrUseLastResponse
		case c.CheckRedirect != nil:
			return c.CheckRedirect(next, via)
		case len(via) >= maxRedirects:
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}
	return &client
}
