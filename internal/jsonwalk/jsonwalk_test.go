package jsonwalk

import (
	"encoding/json"
	"strings"
	"testing"
)

// A Walker is reused, and must carry nothing over from one text to the next.
func TestOneTextAfterAnother(t *testing.T) {
	values := []string{`12`, `"a"`, `{"b":[1]}`, `true`, `"` + strings.Repeat("x", 5000) + `"`}
	for _, space := range []string{"", "\n", strings.Repeat(" ", 9000)} {
		for _, want := range values {
			var bare, member json.RawMessage
			w := New([]byte(want + space))
			raw := w.Value(&bare)
			if err := w.Finish(); err != nil || string(raw) != want || string(bare) != want {
				t.Errorf("%.20s alone gave %.20s and %v", want, raw, err)
			}
			w = New([]byte(`{"k": ` + want + `}` + space))
			w.Object(func(string) { raw = w.Value(&member) })
			if err := w.Finish(); err != nil || string(raw) != want || string(member) != want {
				t.Errorf("%.20s as a member gave %.20s and %v", want, raw, err)
			}
		}
	}
}
