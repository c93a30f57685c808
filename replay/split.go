package replay

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"unicode/utf8"
)

// split yields the elements of a JSON array, or the names and values of an object
// in turn. The second value is false for a part that the end of text cuts off. It
// does not validate the JSON.
// Unlike a json.Decoder, it copies nothing, which matters for a body of 200 MiB.
func split(text rawValue) iter.Seq2[rawValue, bool] {
	return func(yield func(rawValue, bool) bool) {
		start, depth, inString := 1, 0, false
		for i := start; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\\':
				i++
			case c == '"':
				inString = !inString
			case inString:
			case c == '{' || c == '[':
				depth++
			case (c == '}' || c == ']') && depth > 0:
				depth--
			case c == '}' || c == ']':
				if last := bytes.TrimSpace(text[start:i]); len(last) > 0 {
					yield(last, true)
				}
				return
			case (c == ',' || c == ':') && depth == 0:
				if !yield(bytes.TrimSpace(text[start:i]), true) {
					return
				}
				start = i + 1
			}
		}
		if start < len(text) {
			yield(bytes.TrimSpace(text[start:]), false)
		}
	}
}

// members yields the names and values of a JSON object, and nothing for any
// other value.
func members(object rawValue) iter.Seq2[string, rawValue] {
	return func(yield func(string, rawValue) bool) {
		if !object.startsWith('{') {
			return
		}
		var name rawValue
		for part := range split(object) {
			if name == nil {
				name = part
				continue
			}
			if !yield(name.String(), part) {
				return
			}
			name = nil
		}
	}
}

// rawValue is a JSON value of any type. It is a slice of the file, which nothing
// changes, so it needs no copy.
type rawValue []byte

func (v *rawValue) UnmarshalJSON(text []byte) error {
	*v = text
	return nil
}

func (v rawValue) startsWith(c byte) bool { return len(v) > 0 && v[0] == c }

func (v rawValue) isNull() bool { return len(v) == 0 || string(v) == "null" }

// member returns the value of that name, or nil.
func (v rawValue) member(name string) rawValue {
	for found, value := range members(v) {
		if found == name {
			return value
		}
	}
	return nil
}

// bytes is the text of a string, nothing for null, and else the value as written.
func (v rawValue) bytes() []byte {
	var text unquoted
	switch {
	case v.isNull():
		return nil
	case len(v) > 1 && v[0] == '"' && bytes.IndexByte(v, '\\') < 0:
		return v[1 : len(v)-1]
	case v[0] == '"' && utf8.Valid(v) && json.Unmarshal(v, &text) == nil:
		return text
	}
	return v
}

func (v rawValue) String() string { return string(v.bytes()) }

// number is the value of a number, also of one in quotes, and else 0.
func (v rawValue) number() float64 {
	n, _ := strconv.ParseFloat(v.String(), 64)
	return n
}

// unquoted takes a JSON string's text without the copy that a string would be.
type unquoted []byte

func (u *unquoted) UnmarshalText(text []byte) error {
	*u = text
	return nil
}
