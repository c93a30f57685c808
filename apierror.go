package unifapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/ledger"
)

// Error is a response with a status other than 2xx, from the API or from a
// gateway before it. The vendor can bill such a call.
type Error struct {
	StatusCode int
	// Type is the API's name for the failure, such as "not_found". New types may
	// appear, and it is empty if the body was not the API's.
	Type string
	// Message is the API's, or else the start of a plain body or the status text.
	Message   string
	RequestID string
	// Issues are the details of a validation error, as the API sent them.
	Issues  []json.RawMessage
	Billing Billing
	// Body is the response's body, decompressed, up to 1 MiB.
	Body []byte

	retryAt time.Time // zero if the response did not say
	partial bool      // the body could not be read whole
}

// Error is one line with the status, type, message, issues and request id.
func (e *Error) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("unifapi: %d %s", e.StatusCode, e.Type)) + ": " + e.Message
	if len(e.Issues) > 0 {
		text += fmt.Sprintf(" %.500s", fmt.Sprintf("%s", e.Issues))
	}
	if e.RequestID != "" {
		text += " (request " + e.RequestID + ")"
	}
	return strings.Join(strings.Fields(text), " ")
}

// CheckResponse returns nil for a 2xx response and an [*Error] for any other,
// as [Get] would. The body stays readable, and the caller still closes it. It
// also works after the body has been read, as generated code does.
func CheckResponse(resp *http.Response) error {
	if e := responseError(resp); e != nil {
		return e
	}
	return nil
}

func responseError(resp *http.Response) *Error {
	if isSuccess(resp.StatusCode) {
		return nil
	}
	e := &Error{StatusCode: resp.StatusCode}
	now := time.Now()
	if wait := readAnswer(resp, now).Wait; wait != ledger.Unknown {
		e.retryAt = now.Add(wait)
	}
	body, err := errorBody(resp)
	e.Body, e.partial = withoutKey(resp, body), err != nil

	var parsed envelope.Envelope[json.RawMessage]
	_ = json.Unmarshal(e.Body, &parsed) // whatever fits is worth having
	if api := parsed.Failure; api != nil {
		e.Type, e.Message, e.RequestID, e.Issues, e.Billing = api.Type, api.Message, api.RequestID, api.Issues, Billing(api.Billing)
	}
	if text := bytes.TrimSpace(e.Body); e.Message == "" && !bytes.HasPrefix(text, []byte("<")) {
		e.Message = fmt.Sprintf("%.200s", text)
	}
	e.Message = cmp.Or(e.Message, http.StatusText(e.StatusCode))
	return e
}

// free reports whether the response shows that its call cost nothing.
func (e *Error) free() bool { return !e.partial && envelope.ShowsNoCharge(e.Body) }

func isSuccess(status int) bool { return status >= 200 && status < 300 }

// RetryAfter tells how long to wait before making a failed call again. It
// reports true for a 429, for any other [*Error] that came with Retry-After,
// and for a [*DeadlineError].
func RetryAfter(err error) (wait time.Duration, ok bool) {
	var at time.Time
	if e, ok := errors.AsType[*DeadlineError](err); ok {
		at = e.RetryAt
	} else if e, ok := errors.AsType[*Error](err); ok {
		at = e.retryAt
	}
	return max(time.Until(at), 0), !at.IsZero()
}
