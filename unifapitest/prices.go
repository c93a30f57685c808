package unifapitest

import (
	"net/http"
	"path"
	"strings"
)

// terms is what an operation costs, and how large its pages are.
type terms struct {
	// rate is the credits for a record, and minimum for a call.
	rate, minimum int
	// pageSize is the default. maxPageSize is 0 where none is stated.
	pageSize, maxPageSize int
}

func (t terms) price(records int) int { return max(t.rate*records, t.minimum) }

// priceList is the vendor's of June 2026, and is searched in order. It is written apart from
// the client's table, so that a mistake in one shows against the other. Where the vendor
// states no default page size, it has a made-up one.
var priceList = []struct {
	// paths are patterns for path.Match, parted by spaces. One that ends in a slash is a prefix.
	method, paths string
	terms         terms
}{
	{"GET", "/x/users /x/users/by /x/tweets", terms{rate: 1}},
	{"GET", "/x/", terms{1, 1, 10, 100}},
	{"GET", "/tiktok/", terms{1, 1, 20, 50}},
	{"GET", "/linkedin/ /instagram/ /reddit/ /threads/ /youtube/", terms{1, 1, 20, 0}},
	{"POST", "/seo/serp", terms{1, 10, 10, 200}},
	{"POST", "/seo/", terms{1, 50, 100, 1000}},
	{"POST", "/geo/mentions/search", terms{1, 500, 100, 1000}},
	{"POST", "/events/search /local/search /maps/search /news/search", terms{1, 10, 100, 700}},
	{"GET", "/hacker-news/stories/*", terms{0, 0, 100, 500}},
	{"GET", "/hacker-news/stories/*/items", terms{0, 0, 20, 50}},
	{"GET", "/hacker-news/ /email/", terms{}},
	{"POST", "/hacker-news/ /email/", terms{}},
}

// termsOf returns the terms on which s serves r.
func (s *Server) termsOf(r *http.Request) terms {
	t := terms{rate: 1}
	if s.config.VendorPrices {
		t = listedTerms(r)
	}
	t.rate *= s.config.PriceFactor
	t.minimum = max(t.minimum, s.config.MinCredits) * s.config.PriceFactor
	return t
}

func listedTerms(r *http.Request) terms {
	if a, ok := arrays[r.URL.Path]; ok {
		return terms{rate: 1, minimum: a.minimum}
	}
	for _, row := range priceList {
		for pattern := range strings.FieldsSeq(row.paths) {
			matches, _ := path.Match(pattern, r.URL.Path) // the patterns are well formed
			isBelow := strings.HasSuffix(pattern, "/") && strings.HasPrefix(r.URL.Path, pattern)
			if row.method == r.Method && (matches || isBelow) {
				return row.terms
			}
		}
	}
	return terms{rate: 1}
}
