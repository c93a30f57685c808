package operation_test

import (
	"testing"

	"github.com/unifapi/unifapi/internal/operation"
)

func TestLookup(t *testing.T) {
	for _, c := range []struct {
		method, path, cursor string
		unpaged              bool
	}{
		{"POST", "/news/search", "cursor", true},
		{"GET", "/news/search", "cursor", false},
		{"POST", "/news/search/more", "cursor", false},
		{"POST", "seo/backlinks/bulk-ranks", "cursor", true},
		{"POST", "/seo/backlinks/anchors", "cursor", false},
		{"GET", "/x/users/1/tweets", "pagination_token", false},
		{"GET", "/xing/users", "cursor", false},
	} {
		if got := operation.Lookup(c.method, c.path); got.Unpaged != c.unpaged || got.CursorParams()[0] != c.cursor {
			t.Errorf("%s %s: got %+v", c.method, c.path, got)
		}
	}
}
