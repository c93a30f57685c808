package unifapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// decodeEnvelope goes over body once, and has readData decode the data.
func decodeEnvelope(body []byte, readData func(*decoder)) (envelope, error) {
	d := &decoder{json: json.NewDecoder(bytes.NewReader(body)), body: body}
	d.json.UseNumber()
	var e envelope
	hasData := false
	d.object(func(name string) {
		switch name {
		case "data":
			hasData = true
			readData(d)
		case "request_id":
			d.value(&e.requestID)
		case "billing":
			d.value(&e.billing)
		case "pagination":
			d.value(&e.pagination)
		default:
			d.skip()
		}
	})
	if !hasData {
		d.fail(errors.New(`it has no "data"`))
	}
	if _, err := d.json.Token(); !errors.Is(err, io.EOF) {
		d.fail(errors.New("there is more after the envelope"))
	}
	return e, d.err
}

// decoder walks a JSON text member by member, which shows both the value and
// the raw bytes of each at the cost of one decoding. It keeps the first error,
// and goes on past a value of the wrong type so as to reach the billing.
type decoder struct {
	json *json.Decoder
	body []byte
	err  error
}

func (d *decoder) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	d.err = cmp.Or(d.err, err)
}

// value decodes the next value into v, and returns its raw bytes.
func (d *decoder) value(v any) []byte {
	start := d.json.InputOffset()
	d.fail(d.json.Decode(v))
	return bytes.TrimLeft(d.body[start:d.json.InputOffset()], ": \t\r\n")
}

func (d *decoder) skip() { d.value(new(json.RawMessage)) }

// object calls member for each member of the next value, which must be an
// object. It must read or skip that member's value.
func (d *decoder) object(member func(name string)) {
	if next := bytes.TrimLeft(d.body[d.json.InputOffset():], ": \t\r\n"); !bytes.HasPrefix(next, []byte("{")) {
		d.fail(fmt.Errorf("expected a JSON object at byte %d", len(d.body)-len(next)))
		d.skip()
		return
	}
	for {
		token, err := d.json.Token()
		if d.fail(err); err != nil || token == json.Delim('}') {
			return
		}
		if name, ok := token.(string); ok {
			member(name)
		}
	}
}
