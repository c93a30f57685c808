// Package jsonwalk goes through a JSON text member by member, which shows both
// the value and the raw bytes of each at the cost of one decoding.
package jsonwalk

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Walker reads one JSON text. It keeps the first error, and goes on past a
// value of the wrong type. Numbers decoded into an any stay exact.
type Walker struct {
	decoder *json.Decoder
	source  bytes.Reader
	// before is how much of earlier texts the decoder has read.
	before int64
	text   []byte
	err    error
}

// On a small text, a new decoder's buffers cost a tenth of the decoding.
const maxReused = 64 << 10

var walkers = sync.Pool{New: func() any {
	w := new(Walker)
	w.decoder = json.NewDecoder(&w.source)
	w.decoder.UseNumber()
	return w
}}

// New returns a Walker at the start of text.
func New(text []byte) *Walker {
	w := walkers.Get().(*Walker)
	w.text = text
	w.source.Reset(text)
	return w
}

// Err returns the first error so far.
func (w *Walker) Err() error { return w.err }

// Fail records err, unless it is nil or another came first.
func (w *Walker) Fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	w.err = cmp.Or(w.err, err)
}

// Finish checks that the text ends here, and returns the first error. The Walker
// must not be used again.
func (w *Walker) Finish() error {
	if len(bytes.TrimLeft(w.text[w.offset():], " \t\r\n")) > 0 {
		w.Fail(errors.New("there is more after the JSON value"))
	}
	if w.err != nil || len(w.text) > maxReused {
		return w.err
	}
	w.before += int64(len(w.text) - w.source.Len())
	w.text = nil
	w.source.Reset(nil)
	walkers.Put(w)
	return nil
}

// Value decodes the next value into v, and returns its raw bytes.
func (w *Walker) Value(v any) []byte {
	start := w.next()
	w.Fail(w.decoder.Decode(v))
	return w.text[start:max(start, w.offset())]
}

// Skip passes over the next value.
func (w *Walker) Skip() { w.Value(new(json.RawMessage)) }

// Object calls member for each member of the next value, which must be an
// object. It must read or skip that member's value.
func (w *Walker) Object(member func(name string)) {
	for ok := w.open('{', "object"); ok; {
		token, err := w.decoder.Token()
		w.Fail(err)
		var name string
		if name, ok = token.(string); ok {
			member(name)
		}
	}
}

// Array calls element for each element of the next value, which must be an
// array, until there is an error. It must read or skip that element.
func (w *Walker) Array(element func()) {
	if w.open('[', "array") {
		for w.err == nil && w.decoder.More() {
			element()
		}
		_, err := w.decoder.Token()
		w.Fail(err)
	}
}

// open enters the next value if it starts with bracket, and else skips it.
func (w *Walker) open(bracket byte, kind string) bool {
	if at := w.next(); at == len(w.text) || w.text[at] != bracket {
		w.Fail(fmt.Errorf("expected a JSON %s at byte %d", kind, at))
		w.Skip()
		return false
	}
	_, err := w.decoder.Token()
	w.Fail(err)
	return err == nil
}

// next is the offset of the next value.
func (w *Walker) next() int {
	return len(w.text) - len(bytes.TrimLeft(w.text[w.offset():], ":, \t\r\n"))
}

// offset is how far the text has been decoded. Space that ended an earlier text
// may still lie ahead of the decoder.
func (w *Walker) offset() int { return int(max(w.decoder.InputOffset()-w.before, 0)) }
