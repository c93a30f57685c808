// Package jsonbody encodes a request body as JSON. It refuses the values that
// encoding/json would silently turn into something else.
package jsonbody

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

var errInvalidUTF8 = errors.New("it has text that is not valid UTF-8")

// Encode returns body as JSON. A nil body becomes {}.
func Encode(body any) ([]byte, error) {
	encoded, err := json.Marshal(body)
	if err == nil { // so body has no cycle, and check will end
		err = check(reflect.ValueOf(body))
	}
	switch {
	case err != nil:
	case !utf8.Valid(encoded):
		err = errInvalidUTF8
	case string(encoded) == "null" && (body == nil || reflect.ValueOf(body).IsZero()):
		return []byte("{}"), nil
	case encoded[0] != '{' && encoded[0] != '[':
		err = errors.New("it is not a JSON object or array: pass a struct, a map or a json.RawMessage")
	}
	if err != nil {
		return nil, fmt.Errorf("encoding the request body: %w", err)
	}
	return encoded, nil
}

// check visits the values that encoding/json visits, and reports the first that
// it would not encode faithfully.
func check(v reflect.Value) error {
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	if v.Kind() == reflect.Interface {
		return check(v.Elem())
	}
	if v.CanInterface() {
		receiver := v
		if v.CanAddr() && v.Kind() != reflect.Pointer {
			receiver = v.Addr()
		}
		switch value := receiver.Interface().(type) {
		case json.Marshaler:
			return nil
		case encoding.TextMarshaler:
			text, _ := value.MarshalText() // json.Marshal has reported any error
			return check(reflect.ValueOf(string(text)))
		case io.Reader:
			return fmt.Errorf("the content of a %s would not be sent: read it, and pass a json.RawMessage", v.Type())
		case url.Values, *url.Values:
			return errors.New("url.Values would send each value as an array: pass a struct or a map")
		}
	}

	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errInvalidUTF8
		}
	case reflect.Pointer:
		return check(v.Elem())
	case reflect.Struct:
		return checkStruct(v)
	case reflect.Map, reflect.Slice, reflect.Array:
		if v.Kind() == reflect.Slice && v.Type().Elem() == reflect.TypeFor[byte]() && v.Len() > 0 {
			return errors.New("a []byte would be sent as base64: pass JSON as a json.RawMessage, and text as a string")
		}
		for key, element := range v.Seq2() {
			if err := errors.Join(check(key), check(element)); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkStruct(v reflect.Value) error {
	f := fields{depthOf: map[string]int{}}
	if err := f.visit(v, nil); err != nil {
		return err
	}
	if f.unexported && len(f.depthOf) == 0 {
		return fmt.Errorf("a %s has no exported fields, and would be sent as {}", v.Type())
	}
	return nil
}

// fields collects the fields of a struct and of the structs embedded in it.
type fields struct {
	depthOf    map[string]int // the least depth of embedding for each JSON name
	unexported bool           // whether there is an unexported field
}

// visit adds the fields of v, which is embedded in the structs outer.
func (f *fields) visit(v reflect.Value, outer []reflect.Type) error {
	if slices.Contains(outer, v.Type()) {
		return nil // encoding/json ignores a struct that is embedded in itself
	}
	depth := len(outer)
	var embedded []reflect.Value
	for field, value := range v.Fields() {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		embedsStruct := field.Anonymous && reflect.Indirect(value).Kind() == reflect.Struct
		switch {
		case tag == "-", field.Anonymous && value.Kind() == reflect.Pointer && value.IsNil():
			continue
		case embedsStruct && name == "":
			embedded = append(embedded, reflect.Indirect(value))
			continue
		case !field.IsExported() && !embedsStruct:
			if tag != "" {
				return fmt.Errorf("the field %s has a json tag, but is unexported and would not be sent", field.Name)
			}
			f.unexported = true
			continue
		case name == "":
			name = field.Name
		}

		switch other, taken := f.depthOf[name]; {
		case taken && other == depth:
			return fmt.Errorf("two fields have the JSON name %q, so at least one would not be sent", name)
		case taken && other < depth:
			continue // overridden on purpose by an outer field
		}
		f.depthOf[name] = depth
		if value.IsZero() && slices.Contains(strings.Split(options, ","), "omitzero") {
			continue
		}
		if err := check(value); err != nil {
			return fmt.Errorf("in the field %s: %w", field.Name, err)
		}
	}
	for _, value := range embedded {
		if err := f.visit(value, append(outer, v.Type())); err != nil {
			return err
		}
	}
	return nil
}
