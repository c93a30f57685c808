package unifapi

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/http"

	"github.com/unifapi/unifapi/internal/jsonbody"
	"github.com/unifapi/unifapi/internal/operation"
)

// PostList is [List] for POST operations: it yields the items of data.results.
// The body is a JSON object, as for [Post], and its "limit" sets the size of a
// page.
//
// It pages by "offset", or by a token once the server sends one, until the
// server shows that there is no more. An operation that is known not to page,
// such as /news/search, gets one call with the body as it was given.
func PostList[T any](ctx context.Context, c *http.Client, path string, body any, opts ...CallOption) iter.Seq2[T, error] {
	return pageItems(PostPages[T](ctx, c, path, body, "", opts...))
}

// PostPages is [Pages] for the operations of [PostList]. To resume, pass the
// same body again.
func PostPages[T any](ctx context.Context, c *http.Client, path string, body any, from string, opts ...CallOption) iter.Seq2[Page[T], error] {
	var fields bodyFields
	var start position
	encoded, bodyErr := jsonbody.Encode(body)
	if bodyErr == nil {
		fields, start, bodyErr = splitBody(encoded)
	}
	return func(yield func(Page[T], error) bool) {
		if bodyErr != nil {
			yield(Page[T]{Next: from}, notSent(bodyErr))
			return
		}
		l := postListing[T]{
			request: typedRequest{method: http.MethodPost, path: path, body: encoded, opts: opts, isPage: true},
			unpaged: operation.Lookup(http.MethodPost, path).Unpaged,
			fields:  fields,
			start:   start,
			reached: unknownOffset,
		}
		followPages(from, func(at string) (fetchedPage[T], error) { return l.fetch(ctx, c, at) }, yield)
	}
}

// postListing is one pass over a POST operation's pages.
type postListing[T any] struct {
	request typedRequest // with the body as it was given
	unpaged bool
	fields  bodyFields
	start   position
	// total is the highest one stated. A total that falls does not show that the
	// rows promised earlier have all come.
	total *int
	// reached is the offset after the last page. If the listing began at the
	// caller's token, it is unknownOffset until the server states an offset.
	reached int
}

// postData is the data of a POST operation's page.
type postData[T any] struct {
	Results []T  `json:"results"`
	Total   *int `json:"total_count"`
	Offset  *int `json:"offset"`
	pageTokens
}

func (l *postListing[T]) fetch(ctx context.Context, c *http.Client, at string) (f fetchedPage[T], err error) {
	here := l.start
	if at != "" {
		if here, err = parsePosition(at); err != nil {
			return f, notSent(err)
		}
		l.unpaged = l.unpaged && here.token == "" // a token from the server shows that it pages
	}
	r := l.request
	switch {
	case !l.unpaged:
		r.body = here.body(l.fields)
	case here.offset > l.start.offset: // resumed after the operation's only answer
		f.last = true
		return f, nil
	}
	a, err := fetchAnswer[postData[T]](ctx, c, r)
	if err != nil {
		return f, err
	}

	data := a.Data
	l.count(here, data)
	f = fetchedPage[T]{
		Receipt: a.Receipt, resp: a.resp, items: data.Results, cursor: here.token, pageStep: l.step(here, data, a.Pagination.More()),
		digest: func() jsonDigest { return resultsDigest(a.body) },
	}
	// An answer may lack "results" only where a total shows that no rows are left.
	noneExpected := f.last && l.total != nil
	switch {
	case data.Results == nil && f.broken != nil && !f.Billing.TruncatedDueToBalance:
		return f, newDecodeError(a.resp, a.body, f.broken)
	case data.Results == nil && !noneExpected && f.digest() == jsonDigest{}:
		return f, newDecodeError(a.resp, a.body, errors.New(`its data has no "results"`))
	case data.Offset != nil && here.token == "" && len(f.items) > 0 && *data.Offset != here.offset:
		return f, brokenPaging("the server answered offset %d with the rows from %d", here.offset, *data.Offset)
	}
	return f, nil
}

// count updates total and reached with the page at here.
func (l *postListing[T]) count(here position, data *postData[T]) {
	if data.Total != nil && (l.total == nil || *data.Total > *l.total) {
		l.total = data.Total
	}
	if here.offset != unknownOffset {
		l.reached = here.offset
	} else if data.Offset != nil {
		l.reached = max(l.reached, *data.Offset)
	}
	if l.reached != unknownOffset {
		l.reached += len(data.Results)
	}
}

// step decides what follows the page at here. hasMore is the envelope's own
// promise of another page.
func (l *postListing[T]) step(here position, data *postData[T], hasMore bool) pageStep {
	empty := len(data.Results) == 0
	next := here.advance(len(data.Results), data.pageTokens)
	if empty && next.token == here.token {
		next = position{offset: next.offset} // the token was only echoed, and leads nowhere new
	}
	hasToken := next.token != ""

	// An offset that the server states beside a token may only echo the request. It
	// is reason enough to expect more rows, but not to end the listing or to page by.
	totalReached := l.total != nil && next.offset != unknownOffset && next.offset == *l.total
	belowTotal := l.total != nil && l.reached != unknownOffset && l.reached < *l.total
	promised := hasMore || belowTotal || empty && hasToken

	switch {
	case totalReached && !promised:
		return pageStep{last: true}
	case l.unpaged && (promised || hasToken):
		return pageStep{broken: brokenPaging("the server has more, but the operation is not known to page")}
	case hasToken:
		return pageStep{next: next.String(), nextCursor: next.token}
	case !promised && (l.unpaged || empty || here.token != ""):
		return pageStep{last: true}
	case empty:
		return pageStep{broken: brokenPaging("the server has more, but sent no rows and no new token")}
	case next.offset == unknownOffset:
		return pageStep{broken: brokenPaging("the server has more, but sent no token")}
	}
	return pageStep{next: next.String(), unconfirmed: !belowTotal && data.Offset == nil}
}

func resultsDigest(body []byte) jsonDigest {
	var answer struct{ Data struct{ Results jsonDigest } }
	_ = json.Unmarshal(body, &answer) // it has been decoded once already
	return answer.Data.Results
}
