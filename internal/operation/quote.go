package operation

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// MaxPrice is the most that any known call costs, and so the price of one that is not known.
const MaxPrice = 1000

// Tariff is what an operation charges, in credits.
type Tariff struct {
	// Rate is for each record, and Minimum for a call.
	Rate, Minimum float64
}

// For is the price of a call that returns so many records.
func (t Tariff) For(records int) float64 { return max(t.Rate*float64(records), t.Minimum) }

// Quote is what a request can cost.
type Quote struct {
	// Operation tells operations apart, whatever ids are in their paths. It is empty if the
	// price is not known, and the rest is then zero.
	Operation string
	Tariff    Tariff
	// Records is the most that the request asks for, or 0 if that is not known.
	Records int
	// OverMost is true if the request asks for more than the largest known page, as with 500
	// rows of X's 100. Records is then 100, but a page of 100 may not be all that it asked for.
	OverMost bool
}

// Known reports whether the table has the request's price.
func (q Quote) Known() bool { return q.Operation != "" }

// Price is the most that the request can cost.
func (q Quote) Price() float64 {
	if !q.Known() {
		return MaxPrice
	}
	return q.Tariff.For(q.Records)
}

// Quote looks r's price up.
func (r Request) Quote() Quote {
	f := Lookup(r.Method, r.Path)
	q := Quote{Operation: f.pattern, Tariff: f.Tariff}
	switch {
	case f.single:
		q.Records = 1
		return q
	case f.list != "":
		q.Records = r.count(f.list)
	case f.Page.Param != "":
		size := cmp.Or(r.pageSize(f.Page), f.Page.Most)
		q.Records, q.OverMost = min(size, f.Page.Most), size > f.Page.Most
	}
	if q.Records == 0 && !f.free {
		return Quote{}
	}
	if !f.Named() {
		q.Operation = withoutIDs(r.Path)
	}
	return q
}

// LargestPage returns the most rows that a page of r's listing can have: its own page size, or else
// the operation's largest. It is 0 if the operation is not known to take a size.
func (r Request) LargestPage() int {
	p := Lookup(r.Method, r.Path).Page
	if p.Param == "" {
		return 0
	}
	p.Default = p.Most
	return min(cmp.Or(r.pageSize(p), p.Most), p.Most)
}

// count returns how many values a parameter lists.
func (r Request) count(param string) int {
	if r.Method != http.MethodGet {
		return int(gjson.GetBytes(r.Body, param+".#").Int())
	}
	query, _ := url.ParseQuery(r.Query) // a pair that does not parse has no values
	return len(strings.FieldsFunc(strings.Join(query[param], ","), func(r rune) bool { return r == ',' }))
}

// pageSize returns how many rows r asks for, or 0 if that is not plain.
func (r Request) pageSize(p PageSize) int {
	query, err := url.ParseQuery(r.Query)
	sizes := query[p.Param]
	for name, size := range gjson.ParseBytes(r.Body).ForEach {
		if name.Str == p.Param {
			sizes = append(sizes, size.String())
		}
	}
	switch {
	case err != nil || len(sizes) > 1:
		return 0
	case len(sizes) == 0:
		return p.Default
	}
	n, _ := strconv.Atoi(sizes[0])
	return max(n, 0)
}

// withoutIDs returns path with {id} for each segment that has a digit.
func withoutIDs(path string) string {
	segments := strings.Split(strings.Trim(path, "/"), "/")
	for i, segment := range segments {
		if strings.ContainsAny(segment, "0123456789") {
			segments[i] = "{id}"
		}
	}
	return strings.Join(segments, "/")
}
