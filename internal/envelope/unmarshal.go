package envelope

import (
	"bytes"
	"encoding/json"
	"reflect"
	"sync"
)

// unmarshal is [json.Unmarshal], except that a number decoded into an any stays
// exact. Only a [json.Decoder] can do that, and it copies its input, so it is
// used only for the types that need it.
func unmarshal[T any](text []byte, v *T) error {
	if !needsDecoder(reflect.TypeFor[T]()) {
		return json.Unmarshal(text, v)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(v); err != nil {
		return err
	}
	if len(bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n")) > 0 {
		return json.Unmarshal(text, new(struct{})) // for its error about the trailing text
	}
	return nil
}

var decoderNeeded sync.Map // from reflect.Type to bool

func needsDecoder(t reflect.Type) bool {
	needed, known := decoderNeeded.Load(t)
	if !known {
		needed = holdsAny(t, map[reflect.Type]bool{})
		decoderNeeded.Store(t, needed)
	}
	return needed.(bool)
}

// holdsAny reports whether decoding into a t can reach an interface value.
func holdsAny(t reflect.Type, visited map[reflect.Type]bool) bool {
	if visited[t] {
		return false
	}
	visited[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsAny(t.Elem(), visited)
	case reflect.Struct:
		for field := range t.Fields() {
			if (field.IsExported() || field.Anonymous) && holdsAny(field.Type, visited) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}
