package unifapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/unifapi/unifapi/internal/envelope"
)

// ErrTruncated reports that the balance ran out and a page is incomplete. The
// rows that were paid for are returned with it, or yielded before it. If it was a
// [Meter] that cut the page, the error also matches [ErrSpendLimit].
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
	// HasMore is also true if the server sent a cursor and no has_more.
	HasMore    bool   `json:"has_more"`
	NextCursor string `json:"next_cursor"`
}

// DecodeError reports a 2xx response that could not be read or decoded, or that
// holds no data. The call was probably paid for, so the error keeps what came
// back, with the API key hidden.
type DecodeError struct {
	// Body is the decompressed response, as far as it was read. Of a response
	// over the size limit, it is at most the first MiB.
	Body []byte
	// RequestID and Billing are set if that much of the body made sense.
	RequestID string
	Billing   Billing
	Err       error
}

// Error gives the cause, without the body.
func (e *DecodeError) Error() string {
	return fmt.Sprintf("unifapi: cannot decode the response: %.500s", e.Err)
}

// Unwrap returns Err.
func (e *DecodeError) Unwrap() error { return e.Err }

// newDecodeError hides the key in all that it takes from the server. That
// includes cause, which may quote the body.
func newDecodeError(resp *http.Response, body []byte, cause error) *DecodeError {
	if text := string(withoutKey(resp, []byte(cause.Error()))); text != cause.Error() {
		cause = errors.New(text) // wrapping would keep the key within reach
	}
	receipt := envelope.FindReceipt(body)
	return &DecodeError{
		Body:      withoutKey(resp, body),
		RequestID: string(withoutKey(resp, []byte(receipt.RequestID))),
		Billing:   Billing(receipt.Billing),
		Err:       cause,
	}
}
