package unifapi

import (
	"errors"

	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// DecodeError reports a 2xx response that could not be read or decoded. The
// call was probably paid for, so the error keeps what came back.
type DecodeError struct {
	// Body is the raw response, as far as it was read.
	Body []byte
	// RequestID and Billing are set if that much of the body made sense.
	RequestID string
	Billing   Billing
	Err       error
}

// Error gives the cause, without the body.
func (e *DecodeError) Error() string { return "unifapi: cannot decode the response: " + e.Err.Error() }

// Unwrap returns Err.
func (e *DecodeError) Unwrap() error { return e.Err }

// envelope is what surrounds the data of a success.
type envelope struct {
	requestID  string
	billing    Billing
	pagination Pagination
}

// decodeEnvelope goes over body once, and has readData decode the data. It
// reads the billing even if the data does not fit.
func decodeEnvelope(body []byte, readData func(*jsonwalk.Walker)) (envelope, error) {
	d := jsonwalk.New(body)
	var e envelope
	hasData := false
	d.Object(func(name string) {
		switch name {
		case "data":
			hasData = true
			readData(d)
		case "request_id":
			d.Value(&e.requestID)
		case "billing":
			d.Value(&e.billing)
		case "pagination":
			d.Value(&e.pagination)
		default:
			d.Skip()
		}
	})
	if !hasData {
		d.Fail(errors.New(`it has no "data"`))
	}
	return e, d.Finish()
}
