package har

import (
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// gjson reads strings and package json reads bytes, and a copy from one to the other
// could take 256 MiB. Sharing is safe, because nothing changes a file's bytes once read.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
func asBytes(s string) []byte  { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// textOf is a string's text, "" for null, and any other value as written. It is a copy,
// so that it does not keep the whole file in memory.
func textOf(value gjson.Result) string {
	if value.Type == gjson.Number {
		return strings.Clone(value.Raw)
	}
	return strings.Clone(value.String())
}

// numberOf is the value of a number, even of one in quotes, and 0 for anything else.
func numberOf(value gjson.Result) float64 {
	n, _ := strconv.ParseFloat(value.String(), 64)
	return n
}

// unquote returns the text of a valid JSON string. It makes one copy at most, where gjson makes two.
func unquote(quoted string) []byte {
	var text unquoted
	_ = json.Unmarshal(asBytes(quoted), &text)
	return text
}

type unquoted []byte

func (u *unquoted) UnmarshalText(text []byte) error {
	*u = text
	return nil
}

// pairs yields the names and values of a HAR list, [{"name":"a","value":1}], or of an
// object in its place, {"a":1}. If a value is an array, its name repeats for each element.
func pairs(list gjson.Result) iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		if list.Type != gjson.JSON {
			return
		}
		for key, value := range list.All() {
			if list.IsArray() {
				key, value = value.Get("name"), value.Get("value")
			}
			name, elements := textOf(key), slices.Values([]gjson.Result{value})
			if value.IsArray() {
				elements = value.Values()
			}
			for element := range elements {
				if !yield(name, element) {
					return
				}
			}
		}
	}
}
