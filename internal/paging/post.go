package paging

import (
	"encoding/json"
	"fmt"

	"github.com/tidwall/sjson"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

// Post is the listing of a POST operation whose rows are of type T. It pages by offset, or
// by a token once the server sends one. A Post learns from each page, so each pass over
// the listing needs its own copy of the value from [NewPost].
type Post[T any] struct {
	body   []byte // as the caller gave it
	fields bodyFields
	op     operation.Facts
	// start is the position in the caller's body, and here that of the page being fetched.
	start, here position
	// total is the highest total that any page stated. If a later page states a lower one,
	// the rows that were promised earlier are still expected.
	total *envelope.Count
	// reached is the offset after the last page. If the listing began at the
	// caller's token, it is unknownOffset until the server states an offset.
	reached int
}

// PostData is the data in the answer of a POST operation.
type PostData[T any] struct {
	Results []T             `json:"results"`
	Total   *envelope.Count `json:"total_count"`
	Offset  *envelope.Count `json:"offset"`
	pageTokens
}

// NewPost returns the listing for a caller's body, which is JSON. If the operation is
// known not to page, the body gets no offset.
func NewPost[T any](body []byte, op operation.Facts) (Post[T], error) {
	fields, start, err := splitBody(body)
	return Post[T]{body: body, fields: fields, op: op, start: start, reached: unknownOffset}, err
}

// Seek moves to position at, or to the start if at is "", and returns the body that asks
// for the page there. The body is nil if the listing is known to end before that position.
// wanted is how many more rows are wanted, or 0 for all.
func (l *Post[T]) Seek(at string, wanted int) ([]byte, error) {
	l.here = l.start
	if at != "" {
		here, err := parsePosition(at)
		if err != nil {
			return nil, err
		}
		l.here = here
		l.op.Unpaged = l.op.Unpaged && here.token == "" // a token from the server shows that it pages
	}
	size, err := pageSize(l.op, string(l.fields[l.op.Page.Param]), wanted)
	if err != nil {
		return nil, err
	}
	l.here = l.here.withSize(size, l.op.Page.Most)
	body := l.body
	switch {
	case !l.op.Unpaged:
		body = l.here.body(l.fields)
	case l.here.offset > l.start.offset: // resumed after the operation's only answer
		return nil, nil
	}
	if l.here.size == 0 {
		return body, nil
	}
	return sjson.SetBytes(body, l.op.Page.Param, l.here.size)
}

// Step reads the answer for the position of the last [Post.Seek]. The answer's body has
// been decoded into data, and hasMore tells whether its envelope promised another page.
//
// Step reports false if the answer has no "results" and should have. They may be absent
// only where a total shows that no rows are left.
func (l *Post[T]) Step(data *PostData[T], hasMore bool, body []byte) (s Step, ok bool) {
	l.count(data)
	s = l.follow(data, hasMore)
	s.cursor, s.rows = l.here.token, len(data.Results)
	s.digest = func() digest {
		var answer struct{ Data struct{ Results digest } }
		_ = json.Unmarshal(body, &answer) // it has been decoded once already
		return answer.Data.Results
	}
	if s.rows > 0 && l.here.token == "" && data.Offset != nil && int(*data.Offset) != l.here.offset {
		s.wrongRows = fmt.Errorf("the server answered offset %d with the rows from %d", l.here.offset, *data.Offset)
	}
	noneLeft := s.Last && l.total != nil
	return s, data.Results != nil || noneLeft || s.digest() != digest{} // the digest tells null from absent
}

// count updates total and reached with a page.
func (l *Post[T]) count(data *PostData[T]) {
	if data.Total != nil && (l.total == nil || *data.Total > *l.total) {
		l.total = data.Total
	}
	if l.here.offset != unknownOffset {
		l.reached = l.here.offset
	} else if data.Offset != nil {
		l.reached = max(l.reached, int(*data.Offset))
	}
	if l.reached != unknownOffset {
		l.reached += len(data.Results)
	}
}

// follow decides what follows a page that has been counted.
func (l *Post[T]) follow(data *PostData[T], hasMore bool) Step {
	empty := len(data.Results) == 0
	next := l.here.advance(len(data.Results), data.pageTokens)
	if empty && next.token == l.here.token {
		next = position{offset: next.offset} // the token was only echoed, and leads nowhere new
	}
	hasToken := next.token != ""

	// next.offset is our own count, while reached may rest on an offset that the server
	// stated beside a token, which may only echo the request. So reached can make us expect
	// more rows, but only next.offset can end the listing or ask for a page.
	totalReached := l.total != nil && next.offset != unknownOffset && next.offset == int(*l.total)
	belowTotal := l.total != nil && l.reached != unknownOffset && l.reached < int(*l.total)
	promised := hasMore || belowTotal || empty && hasToken
	// An operation's only answer may lack rows if it fills a size that we lowered.
	filled := 0 < l.here.size && l.here.size < l.op.Page.Most && len(data.Results) >= l.here.size

	switch {
	case totalReached && !promised:
		return Step{Last: true}
	case l.op.Unpaged && (promised || hasToken || filled):
		return broken("the server has more, but the operation is not known to page")
	case hasToken:
		return Step{next: next.String(), nextCursor: next.token}
	case !promised && (l.op.Unpaged || empty || l.here.token != ""):
		return Step{Last: true}
	case empty:
		return broken("the server has more, but sent no rows and no new token")
	case next.offset == unknownOffset:
		return broken("the server has more, but sent no token")
	}
	return Step{next: next.String(), unconfirmed: !belowTotal && data.Offset == nil}
}
