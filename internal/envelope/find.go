package envelope

import (
	"bytes"
	"encoding/json"

	"github.com/tidwall/gjson"
)

// These functions look for one part of a body without decoding the rest. The body may be
// a success or a failure, and need not be complete.

// find decodes a member of the envelope, or else of its error, into v.
func find[T any](body []byte, name string, v *T) error {
	found := gjson.GetBytes(body, name)
	if found.Type == gjson.Null {
		found = gjson.GetBytes(body, "error."+name)
	}
	return json.Unmarshal([]byte(found.Raw), v)
}

// FindReceipt returns as much of a receipt as body holds.
func FindReceipt(body []byte) (r Receipt) {
	_ = find(body, "request_id", &r.RequestID) // whatever fits is worth having
	_ = find(body, "billing", &r.Billing)
	return r
}

// Bill is what a body says about money. A number that it does not state is nil.
type Bill struct {
	Credits *float64 `json:"credits_charged"`
	Balance *float64 `json:"balance_remaining"`
	// OwnError is true for one of the API's errors, and not a gateway's.
	OwnError bool `json:"-"`
}

// FindBill returns the bill in body. One that is malformed states nothing.
func FindBill(body []byte) (b Bill) {
	if find(body, "billing", &b) != nil || b.Credits != nil && *b.Credits < 0 {
		b = Bill{}
	}
	b.OwnError = b.Credits == nil && gjson.GetBytes(body, "error.type").Type == gjson.String
	return b
}

// ShowsNoCharge reports whether a whole body states no charge, or a charge of 0.
func ShowsNoCharge(body []byte) bool {
	switch bytes.Count(body, []byte("credits_charged")) {
	case 0:
		return true
	case 1:
		credits := FindBill(body).Credits
		return credits != nil && *credits == 0
	}
	return false
}

// HoldsRows reports whether body is a page or a batch, which can be cut short, and not a
// single record.
func HoldsRows(body []byte) bool {
	data := gjson.GetBytes(body, "data")
	return data.IsArray() || data.Get("results").IsArray() || data.Get("items").IsArray() || gjson.GetBytes(body, "billing.records_charged").Int() > 1
}
