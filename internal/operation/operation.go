// Package operation is the table of what the library knows about the API's operations:
// their prices, page sizes, paging and batch forms, and which of them give samples.
package operation

import (
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// Request is a request to the API. Its Path is escaped and relative to the base URL.
type Request struct {
	Method, Path, Query string
	Body                []byte
}

// Facts describes one operation. The zero value is assumed for those that the table does
// not list.
type Facts struct {
	// Unpaged is true for a POST that has data.results but takes no offset, so
	// that its one answer is all there is.
	Unpaged bool
	// Page is zero if the operation is not known to take a page size.
	Page PageSize
	// Tariff is zero if the operation is free, or if its price is not known.
	Tariff Tariff

	free bool
	// single is true if it returns one record. list names a parameter for each of whose
	// values it returns one.
	single bool
	list   string
	batch  *BatchForm
	// samples is true for an operation that people repeat to get another answer. samplesWith
	// names a member of the body that makes the operation such a one.
	samples      bool
	samplesWith  string
	cursorParams []string
	pattern      string // that matched
}

// PageSize is how an operation is told how many rows to return.
type PageSize struct {
	// Param is in a GET's query, or in a POST's body.
	Param string
	// Default is 0 if it is not known.
	Default, Most int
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

// Named reports whether the table names the operation itself, and not only a prefix of its path.
func (f Facts) Named() bool { return f.pattern != "" && !strings.HasSuffix(f.pattern, "*") }

// byPlatform is the table with one pattern to a row, under the patterns' first segments.
var byPlatform = sync.OnceValue(func() map[string][]row {
	rows := map[string][]row{}
	for _, r := range table {
		for pattern := range strings.FieldsSeq(r.patterns) {
			platform, _, _ := strings.Cut(pattern, "/")
			r.facts.pattern = pattern
			rows[platform] = append(rows[platform], row{r.method, pattern, r.facts})
		}
	}
	return rows
})

// Lookup returns the facts about an operation. The path is relative to the
// API's base URL, with or without its first slash, and has no query.
func Lookup(method, path string) Facts {
	path = strings.Trim(path, "/")
	platform, _, _ := strings.Cut(path, "/")
	rows := byPlatform()[platform]
	for i := range rows {
		if r := &rows[i]; (r.method == method || r.method == "") && matches(r.patterns, path) {
			return r.facts
		}
	}
	return Facts{}
}

func matches(pattern, path string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(path, prefix)
	}
	for want := range strings.SplitSeq(pattern, "/") {
		var segment string
		segment, path, _ = strings.Cut(path, "/")
		isID := want == "{id}" && strings.Trim(segment, "0123456789") == ""
		isName := want == "{name}" && segment != "search"
		if segment == "" || segment != want && !isID && !isName {
			return false
		}
	}
	return path == ""
}

// IsSample reports whether r is a request that people repeat to get another answer,
// so that no two of them are the same.
func (r Request) IsSample() bool {
	f := Lookup(r.Method, r.Path)
	if f.samplesWith == "" {
		return f.samples
	}
	switch gjson.GetBytes(r.Body, f.samplesWith).Type {
	case gjson.Null, gjson.False:
		return strings.Contains(r.Query, f.samplesWith)
	}
	return true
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
