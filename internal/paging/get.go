package paging

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"strconv"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

// Get is the listing of a GET operation. Its positions are the server's cursors, and ""
// for the first page.
type Get struct {
	// Start is the cursor in the caller's query, if there is one.
	Start string

	query url.Values // without a cursor
	op    operation.Facts
}

// NewGet returns the listing for a caller's query. The query may hold a cursor under any
// of the operation's names for one, but requests use the first of those names.
func NewGet(query url.Values, op operation.Facts) Get {
	l := Get{query: url.Values{}, op: op}
	maps.Copy(l.query, query)
	for _, name := range op.CursorParams() {
		l.Start = cmp.Or(l.Start, l.query.Get(name))
		l.query.Del(name)
	}
	return l
}

// Query returns the query that asks for the page at cursor. wanted is how many more rows
// are wanted, or 0 for all.
func (l Get) Query(cursor string, wanted int) (url.Values, error) {
	query := maps.Clone(l.query)
	if cursor != "" {
		query.Set(l.op.CursorParams()[0], cursor)
	}
	size, err := pageSize(l.op, query.Get(l.op.Page.Param), wanted)
	if size > 0 {
		query.Set(l.op.Page.Param, strconv.Itoa(size))
	}
	return query, err
}

// Step reads the answer to the query for cursor. The answer's body has been decoded into
// that many rows, and p.
func (Get) Step(cursor string, rows int, p *envelope.Pagination, body []byte) Step {
	s := followCursor(cursor, p)
	s.cursor, s.rows = cursor, rows
	s.digest = func() digest {
		var answer struct{ Data digest }
		_ = json.Unmarshal(body, &answer) // it has been decoded once already
		return answer.Data
	}
	return s
}

// followCursor decides what follows the page at cursor.
func followCursor(cursor string, p *envelope.Pagination) Step {
	switch {
	case p == nil && cursor == "": // the operation does not page
		return Step{Last: true}
	case p == nil || p.HasMore == nil && p.NextCursor == "":
		return broken("the server did not say whether there is more")
	case !p.More():
		return Step{Last: true}
	case p.NextCursor == "":
		return broken("the server has more, but sent no cursor")
	}
	return Step{next: p.NextCursor, nextCursor: p.NextCursor}
}
