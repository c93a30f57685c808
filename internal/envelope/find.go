package envelope

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"

	"github.com/tidwall/gjson"
)

// These functions look for one part of a body without decoding the rest. The body may be
// a success or a failure, and need not be complete.

// find returns a member of the envelope, or else of its error.
func find(body []byte, name string) gjson.Result {
	if found := gjson.GetBytes(body, name); found.Type != gjson.Null {
		return found
	}
	return gjson.GetBytes(body, "error."+name)
}

// FindReceipt returns as much of a receipt as body holds.
func FindReceipt(body []byte) Receipt {
	r := Receipt{RequestID: find(body, "request_id").Str}
	_ = json.Unmarshal([]byte(find(body, "billing").Raw), &r.Billing) // whatever fits is worth having
	return r
}

// Bill is what one attempt cost.
type Bill struct {
	Credits float64
	Records int
	// Lost is true if the attempt may have been billed, but no bill arrived.
	Lost bool
	// Balance is the account's, if HasBalance.
	Balance    float64
	HasBalance bool
}

// ReadBill tells what a response's attempt cost. If the body states no charge, the API's own
// errors are free, as are a redirect and a 429. The bill of any other response is lost.
func ReadBill(status int, body []byte, whole bool) (b Bill) {
	if billing := find(body, "billing"); gjson.Valid(billing.Raw) {
		b.Balance, b.HasBalance = number(billing.Get("balance_remaining"))
		if credits, ok := number(billing.Get("credits_charged")); ok && credits >= 0 {
			b.Credits, b.Records = credits, int(billing.Get("records_charged").Int())
			return b
		}
	}
	ownError := status/100 != 2 && IsOwnError(body)
	free := ownError || status/100 == 3 || status == http.StatusTooManyRequests
	b.Lost = !free || !whole || bytes.Contains(body, []byte("credits_charged"))
	return b
}

func number(r gjson.Result) (float64, bool) {
	if r.Type != gjson.Number || math.IsInf(r.Num, 0) || math.IsNaN(r.Num) {
		return 0, false
	}
	return r.Num, true
}

// CountRows returns how many rows body has, and reports whether it is a page or a batch at
// all, and not a single record.
func CountRows(body []byte) (rows int, ok bool) {
	data := gjson.GetBytes(body, "data")
	for _, list := range []gjson.Result{data, data.Get("results"), data.Get("items")} {
		if list.IsArray() {
			return int(list.Get("#").Int()), true
		}
	}
	return 0, false
}

// IsOwnError reports whether body is one of the API's errors, and not a gateway's.
func IsOwnError(body []byte) bool { return gjson.GetBytes(body, "error.type").Type == gjson.String }
