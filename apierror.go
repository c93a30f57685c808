package unifapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/wire"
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
	// Batched is true if this was the answer to a whole batch under [WithBatching]. It then
	// says nothing about this lookup's own record.
	Batched bool

	retryAt time.Time // zero if the response did not say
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
	if isSuccess(resp.StatusCode) {
		return nil
	}
	if a := annotationOf(resp); a != nil {
		e := newError(resp, a.body, a.sent())
		e.Batched = a.batched
		return e
	}
	return newError(resp, wire.Hold(context.Background(), resp, wire.MaxSmall), nil)
}

// newError makes an error of a failed response, and hides each key that its request sent.
func newError(resp *http.Response, body wire.Body, sent http.Header) *Error {
	e := &Error{StatusCode: resp.StatusCode, Body: bytes.Clone(apikey.Hide(body.Data, sent))}
	now := time.Now()
	if wait := readAnswer(resp, now).Wait; wait != ledger.Unknown {
		e.retryAt = now.Add(wait)
	}

	var parsed envelope.Envelope[json.RawMessage]
	_ = json.Unmarshal(e.Body, &parsed) // whatever fits is worth having
	if api := parsed.Failure; api != nil {
		e.Type, e.Message, e.Issues = api.Type, api.Message, api.Issues
		e.RequestID, e.Billing = api.RequestID, newBilling(api.Billing)
	}
	if text := bytes.TrimSpace(e.Body); e.Message == "" && !bytes.HasPrefix(text, []byte("<")) {
		e.Message = fmt.Sprintf("%.200s", text)
	}
	e.Message = cmp.Or(e.Message, http.StatusText(e.StatusCode))
	return e
}

func isSuccess(status int) bool { return status >= 200 && status < 300 }

func statusText(status int) string { return fmt.Sprint(status, " ", http.StatusText(status)) }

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
	var sent http.Header
	if a := annotationOf(resp); a != nil {
		sent = a.sent()
	}
	body = apikey.Hide(body, sent)
	receipt := envelope.FindReceipt(body)
	return &DecodeError{
		Body: body, RequestID: receipt.RequestID, Billing: newBilling(receipt.Billing),
		Err: apikey.HideInError(cause, sent),
	}
}

// annotation is what the transport notes about a response, so that an error can be made of
// it later. It travels in the context of the response's Request, as the Body may be wrapped
// or replaced on the way to the caller.
type annotation struct {
	// key and header hold the keys that were sent, which a server may quote.
	key     credential
	header  http.Header
	body    wire.Body // if it was held, as a failure's always is
	batched bool      // see Error.Batched
}

type annotationKey struct{}

// typedKey marks the context of a typed call, which may make an error even of a success.
type typedKey struct{}

// annotate sets resp's Request to req, which has no key added. It adds the annotation if an
// error can be made of resp.
func annotate(resp *http.Response, req *http.Request, a annotation) {
	resp.Request = req
	if !isSuccess(resp.StatusCode) || req.Context().Value(typedKey{}) != nil {
		a.header = req.Header
		resp.Request = req.WithContext(context.WithValue(req.Context(), annotationKey{}, new(a)))
	}
}

// annotationOf returns nil for a response that did not come through a Transport.
func annotationOf(resp *http.Response) *annotation {
	if resp.Request == nil {
		return nil
	}
	a, _ := resp.Request.Context().Value(annotationKey{}).(*annotation)
	return a
}

func (a *annotation) sent() http.Header { return a.key.addTo(a.header) }
