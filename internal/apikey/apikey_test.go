package apikey

import (
	"net/http"
	"testing"
)

func TestHideFindsEachSpelling(t *testing.T) {
	header := http.Header{"Authorization": {"Bearer abc/def-123"}}
	for text, want := range map[string]string{
		`<abc/def-123>`:       `<REDACTED>`,
		`<abc\/def%2D123>`:    `<REDACTED>`,
		`<abc&#47;def-123>`:   `<REDACTED>`,
		`<\u0061bc/def-123>`:  `<REDACTED>`,
		`<abc/d%2565f-12%33>`: `<REDACTED>`,
		`<abc def 123>`:       `<abc def 123>`,
		`<%61bc>`:             `<%61bc>`,
	} {
		if got := string(Hide([]byte(text), header)); got != want {
			t.Errorf("%s became %s, want %s", text, got, want)
		}
	}
}

func TestATextWithNoKeyCostsNoPattern(t *testing.T) {
	header, text := http.Header{"Authorization": {"Bearer abc/def-123"}}, []byte(`{"data":{"id":"123"}}`)
	if allocations := testing.AllocsPerRun(10, func() { Quoted(text, header) }); allocations > 20 {
		t.Errorf("%v allocations", allocations)
	}
}
