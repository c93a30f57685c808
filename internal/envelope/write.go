package envelope

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Success returns the body of an answer that holds data, byte for byte.
func Success(r Receipt, data json.RawMessage) []byte {
	id, _ := json.Marshal(r.RequestID)
	billing, _ := json.Marshal(r.Billing) // it was decoded from JSON
	return fmt.Appendf(nil, `{"request_id":%s,"data":%s,"billing":%s}`, id, data, billing)
}

// Body returns the body of the answer that reports f.
func (f Failure) Body() []byte {
	body, _ := json.Marshal(map[string]Failure{"error": f}) // it was decoded from JSON
	return body
}

// Rebill returns body with other charges in its billing, and all else as it was.
func Rebill(body []byte, credits float64, records int) []byte {
	return setBilling(setBilling(body, "credits_charged", credits), "records_charged", records)
}

// MarkTruncated returns body as that of a page that the balance cut short.
func MarkTruncated(body []byte) []byte { return setBilling(body, "truncated_due_to_balance", true) }

// setBilling sets a member of the billing of a success or a failure, in a copy of body.
// Anything but a whole JSON object comes back unchanged.
func setBilling[T float64 | int | bool](body []byte, name string, value T) []byte {
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) || !json.Valid(body) {
		return body
	}
	path := "billing." + name
	if gjson.GetBytes(body, "error").IsObject() && !gjson.GetBytes(body, "billing").Exists() {
		path = "error." + path
	}
	if edited, err := sjson.SetBytes(body, path, value); err == nil {
		return edited
	}
	return body
}
