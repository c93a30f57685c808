package envelope

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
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

// Rebill returns body with other charges in its billing, and all else as it was. A
// body that is not an envelope comes back unchanged.
func Rebill(body []byte, credits float64, records int) []byte {
	return editBilling(body, func(billing []byte) []byte {
		billing = SetMember(billing, "credits_charged", strconv.AppendFloat(nil, credits, 'f', -1, 64))
		return SetMember(billing, "records_charged", strconv.AppendInt(nil, int64(records), 10))
	})
}

// editBilling replaces the billing of a success or a failure, or adds one.
func editBilling(body []byte, edit func(billing []byte) []byte) []byte {
	if failure := member(body, "error"); bytes.HasPrefix(failure, []byte("{")) && member(body, "billing") == nil {
		return SetMember(body, "error", editBilling(failure, edit))
	}
	billing := member(body, "billing")
	if !bytes.HasPrefix(billing, []byte("{")) {
		billing = []byte("{}")
	}
	return SetMember(body, "billing", edit(billing))
}

// SetMember returns a copy of a JSON object with value under name. Anything that is
// not a whole object comes back unchanged.
func SetMember(object []byte, name string, value []byte) []byte {
	start, end, ok := findMember(object, name)
	if !ok {
		return object
	}
	if start == end {
		value = slices.Concat([]byte(strconv.Quote(name)+":"), value)
		if !bytes.HasSuffix(bytes.TrimSpace(object[:start]), []byte("{")) {
			value = slices.Concat([]byte(","), value)
		}
	}
	return slices.Concat(object[:start], value, object[end:])
}

// member returns the value under name in a JSON object, or nil.
func member(object []byte, name string) []byte {
	if start, end, _ := findMember(object, name); start < end {
		return object[start:end]
	}
	return nil
}

// findMember returns where the value under name lies in a JSON object. If there is
// none, start and end are both at the closing brace.
func findMember(object []byte, name string) (start, end int, ok bool) {
	d := json.NewDecoder(bytes.NewReader(object))
	if open, _ := d.Token(); open != json.Delim('{') {
		return 0, 0, false
	}
	for d.More() {
		key, _ := d.Token()
		var value json.RawMessage
		if d.Decode(&value) != nil {
			return 0, 0, false
		}
		if end = int(d.InputOffset()); key == name {
			return end - len(value), end, true
		}
	}
	_, err := d.Token()
	end = int(d.InputOffset()) - 1
	return end, end, err == nil
}
