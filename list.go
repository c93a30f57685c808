package unifapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

// List yields the items of a paged GET operation, and fetches each page only
// when it is needed. Paths, decoding and errors are as for [Get].
//
// An error is the last thing yielded, after all the rows in hand. A listing
// that ends without one is complete; see [ErrTruncated] and [ErrBrokenPaging].
func List[T any](ctx context.Context, c *http.Client, path string, query url.Values, opts ...CallOption) iter.Seq2[T, error] {
	return pageItems(Pages[T](ctx, c, path, query, "", opts...))
}

// Pages is [List] page by page, for a job that counts its credits or resumes.
// It starts at from, which is an earlier [Page.Next], or "" for the beginning.
//
// The page beside an error has no items, but has Next and any billing.
func Pages[T any](ctx context.Context, c *http.Client, path string, query url.Values, from string, opts ...CallOption) iter.Seq2[Page[T], error] {
	cursorParams := operation.Lookup(http.MethodGet, path).CursorParams()
	base := url.Values{}
	maps.Copy(base, query)
	for _, name := range cursorParams {
		from = cmp.Or(from, base.Get(name))
		base.Del(name)
	}

	fetch := func(cursor string) (fetchedPage[T], error) {
		r := typedRequest{method: http.MethodGet, path: path, query: base, opts: opts, isPage: true}
		if cursor != "" {
			r.query = maps.Clone(base)
			r.query.Set(cursorParams[0], cursor)
		}
		a, err := fetchAnswer[[]T](ctx, c, r)
		if err != nil {
			if e, ok := errors.AsType[*url.Error](err); ok && cursor != "" {
				e.URL, _, _ = strings.Cut(e.URL, "?") // the cursor is the server's text, and could hold the key
			}
			return fetchedPage[T]{}, err
		}
		return fetchedPage[T]{
			Receipt: a.Receipt, resp: a.resp, items: *a.Data, cursor: cursor, pageStep: cursorStep(cursor, a.Pagination),
			digest: func() jsonDigest { return dataDigest(a.body) },
		}, nil
	}
	return func(yield func(Page[T], error) bool) { followPages(from, fetch, yield) }
}

// cursorStep decides what follows the page that was asked for with cursor.
func cursorStep(cursor string, p *envelope.Pagination) pageStep {
	switch {
	case p == nil && cursor == "": // the operation does not page
		return pageStep{last: true}
	case p == nil || p.HasMore == nil && p.NextCursor == "":
		return pageStep{broken: brokenPaging("the server did not say whether there is more")}
	case !p.More():
		return pageStep{last: true}
	case p.NextCursor == "":
		return pageStep{broken: brokenPaging("the server has more, but sent no cursor")}
	}
	return pageStep{next: p.NextCursor, nextCursor: p.NextCursor}
}

func dataDigest(body []byte) jsonDigest {
	var answer struct{ Data jsonDigest }
	_ = json.Unmarshal(body, &answer) // it has been decoded once already
	return answer.Data
}
