// Package envelope reads and decodes the JSON object in which the API wraps
// the data of an answer, together with its billing.
package envelope

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Billing is what a call cost.
type Billing struct {
	CreditsCharged        float64 `json:"credits_charged"`
	RecordsCharged        Count   `json:"records_charged"`
	BalanceRemaining      float64 `json:"balance_remaining"`
	CreditsRequired       float64 `json:"credits_required,omitempty"`
	TruncatedDueToBalance bool    `json:"truncated_due_to_balance"`
}

// Count is a whole number, which JSON may also spell as 100.0 or 1e2.
type Count int

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Count) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	n, err := strconv.ParseFloat(string(text), 64)
	if err != nil || n != math.Trunc(n) || math.Abs(n) > 1<<53 {
		return fmt.Errorf("the count %.30s is not a whole number", text)
	}
	*c = Count(n)
	return nil
}

// Pagination says whether more pages follow.
type Pagination struct {
	// HasMore is nil if the server did not say.
	HasMore    *bool  `json:"has_more"`
	NextCursor string `json:"next_cursor"`
}

// More reports whether the server promised another page: with has_more, or
// else by sending a cursor. A nil Pagination promises none.
func (p *Pagination) More() bool {
	switch {
	case p == nil:
		return false
	case p.HasMore == nil:
		return p.NextCursor != ""
	}
	return *p.HasMore
}

// Receipt identifies a call and says what it cost.
type Receipt struct {
	RequestID string  `json:"request_id"`
	Billing   Billing `json:"billing"`
}

// Failure is the API's account of a call that failed.
type Failure struct {
	Receipt
	Type    string            `json:"type"`
	Message string            `json:"message"`
	Issues  []json.RawMessage `json:"issues,omitempty"`
}

// Envelope is an answer whose data is a T. A member that is absent or null
// leaves its pointer nil.
type Envelope[T any] struct {
	Receipt
	Data       *T          `json:"data"`
	Pagination *Pagination `json:"pagination"`
	Failure    *Failure    `json:"error"`
}

// Decode decodes a successful answer. It fails unless the answer has data and
// no error. The text of its error may quote body.
func Decode[T any](body []byte) (Envelope[T], error) {
	var e Envelope[T]
	err := unmarshal(body, &e)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		mismatch.Field = strings.TrimPrefix(mismatch.Field, "data.") // name it as a field of T
	}
	switch {
	case e.Failure != nil && e.Failure.Message == "":
		err = errors.New(`it holds an "error"`)
	case e.Failure != nil:
		err = fmt.Errorf("it holds an error of type %q: %q", e.Failure.Type, e.Failure.Message)
	case err == nil && e.Data == nil:
		err = errors.New(`its "data" is missing or null`)
	}
	return e, err
}
