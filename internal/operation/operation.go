// Package operation is the table of what the library knows about the API's
// operations.
package operation

import (
	"encoding/json"
	"strings"
)

// Facts describes one operation. The zero value fits most operations, and is
// assumed for those that the table does not list.
type Facts struct {
	// Unpaged is true for a POST that has data.results but takes no offset, so
	// that its one answer is all there is.
	Unpaged bool
	// Samples is true for an operation that people repeat to get another answer.
	Samples bool
	// SamplesWith names a member of the body that makes the operation such a one.
	SamplesWith string

	cursorParams []string
}

// CursorParams returns the query parameter in which a GET takes its cursor,
// and then the other names under which a caller may have given that cursor.
// The slice must not be changed.
func (f Facts) CursorParams() []string {
	if f.cursorParams == nil {
		return []string{"cursor"}
	}
	return f.cursorParams
}

var unpaged, samples = Facts{Unpaged: true}, Facts{Samples: true}

// table is searched in order. A path that ends in * matches as a prefix, and an empty
// method matches any.
var table = []struct {
	method, path string
	facts        Facts
}{
	{"GET", "x/*", Facts{cursorParams: []string{"pagination_token", "next_token", "cursor"}}},

	{"", "geo/answers", samples},
	{"", "tiktok/feed/recommended", samples},
	{"", "instagram/explore", samples},
	{"", "instagram/reels/recommended", samples},
	{"", "reddit/feed/home", samples},

	{"POST", "events/search", unpaged},
	{"POST", "hotels/search", unpaged},
	{"POST", "local/search", unpaged},
	{"POST", "maps/search", unpaged},
	{"POST", "news/search", unpaged},
	{"", "geo/serp", Facts{Unpaged: true, Samples: true}},
	{"POST", "geo/keywords/search-volume", unpaged},
	{"POST", "geo/mentions/cross-aggregated-metrics", unpaged},
	{"POST", "geo/mentions/top-domains", unpaged},
	{"POST", "geo/mentions/top-pages", unpaged},
	{"", "seo/serp", Facts{Unpaged: true, SamplesWith: "include_ai_overview"}},
	{"POST", "seo/backlinks/bulk-*", unpaged},
	{"POST", "seo/competitors/bulk-traffic", unpaged},
	{"POST", "seo/competitors/domain-rank-overview", unpaged},
	{"POST", "seo/competitors/historical-bulk-traffic", unpaged},
	{"POST", "seo/competitors/historical-rank-overview", unpaged},
	{"POST", "seo/competitors/historical-serps", unpaged},
	{"POST", "seo/keywords/autocomplete", unpaged},
	{"POST", "seo/keywords/difficulty", unpaged},
	{"POST", "seo/keywords/history", unpaged},
	{"POST", "seo/keywords/intent", unpaged},
	{"POST", "seo/keywords/overview", unpaged},
}

// IsSample reports whether a request is one that people repeat to get another answer,
// so that no two of them are the same.
func IsSample(method, path, query string, body []byte) bool {
	f := Lookup(method, path)
	if f.SamplesWith == "" {
		return f.Samples
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(body, &members) // any other body has no such member
	value := string(members[f.SamplesWith])
	return value != "" && value != "false" && value != "null" || strings.Contains(query, f.SamplesWith)
}

// Family names the operations that take about as long as each other: those whose paths
// have the same first two segments.
func Family(path string) string {
	path = strings.TrimPrefix(path, "/")
	_, rest, _ := strings.Cut(path, "/")
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		return path[:len(path)-len(rest)+i]
	}
	return path
}

// Lookup returns the facts about an operation. The path is relative to the
// API's base URL, with or without its first slash, and has no query.
func Lookup(method, path string) Facts {
	path = strings.Trim(path, "/")
	for _, row := range table {
		prefix, isPrefix := strings.CutSuffix(row.path, "*")
		if (row.method == method || row.method == "") && (path == row.path || isPrefix && strings.HasPrefix(path, prefix)) {
			return row.facts
		}
	}
	return Facts{}
}
