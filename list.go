package unifapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/jsonbody"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/paging"
)

// ErrBrokenPaging is matched by the error that ends a listing which may be
// missing rows. The server repeated a cursor or a page, contradicted itself,
// gave no way to go on, sent 100 pages in a row that showed no progress, or had
// not finished after 10,000 pages.
var ErrBrokenPaging = errors.New("unifapi: the listing cannot go on")

// Page is one page of a listing.
type Page[T any] struct {
	Items     []T
	RequestID string
	Billing   Billing
	// Next is where the listing resumes, as the from argument of [Pages] or
	// [PostPages]. If this page failed, was cut short or has rows beyond
	// [WithMaxRows], Next leads to it again.
	Next string
	// Last is true on the page that completes the listing.
	Last bool
}

// List yields the items of a paged GET operation, and fetches each page only
// when it is needed. Paths, decoding and errors are as for [Get].
//
// An error is the last thing yielded, after all the rows in hand. A listing
// that ends without one is complete, or has reached [WithMaxRows]; see
// [ErrTruncated] and [ErrBrokenPaging].
func List[T any](
	ctx context.Context, c *http.Client, path string, query url.Values, opts ...CallOption,
) iter.Seq2[T, error] {
	return pageItems(Pages[T](ctx, c, path, query, "", opts...))
}

// Pages is [List] page by page, for a job that counts its credits or resumes.
// It starts at from, which is an earlier [Page.Next], or "" for the beginning.
//
// The page beside an error has no items, but has Next and any billing.
func Pages[T any](
	ctx context.Context, c *http.Client, path string, query url.Values, from string, opts ...CallOption,
) iter.Seq2[Page[T], error] {
	listing := paging.NewGet(query, operation.Lookup(http.MethodGet, path))
	fetch := func(cursor string, wanted int) (fetchedPage[T], error) {
		pageQuery, err := listing.Query(cursor, wanted)
		if err != nil {
			return fetchedPage[T]{}, notSent(err)
		}
		r := typedRequest{method: http.MethodGet, path: path, query: pageQuery, opts: opts, isPage: true}
		a, err := fetchAnswer[[]T](ctx, c, r)
		if err != nil {
			if e, ok := errors.AsType[*url.Error](err); ok && cursor != "" {
				e.URL, _, _ = strings.Cut(e.URL, "?") // the cursor is the server's text, and could hold the key
			}
			return fetchedPage[T]{}, err
		}
		step := listing.Step(cursor, len(*a.Data), a.Pagination, a.body)
		return fetchedPage[T]{Receipt: a.Receipt, resp: a.resp, items: *a.Data, step: step}, nil
	}
	return func(yield func(Page[T], error) bool) {
		followPages(cmp.Or(from, listing.Start), opts, fetch, yield)
	}
}

// PostList is [List] for POST operations: it yields the items of data.results.
// The body is a JSON object, as for [Post], and its "limit" sets the size of a
// page.
//
// It pages by "offset", or by a token once the server sends one, until the
// server shows that there is no more. An operation that is known not to page,
// such as /news/search, gets one call with no offset added.
func PostList[T any](ctx context.Context, c *http.Client, path string, body any, opts ...CallOption) iter.Seq2[T, error] {
	return pageItems(PostPages[T](ctx, c, path, body, "", opts...))
}

// PostPages is [Pages] for the operations of [PostList]. To resume, pass the
// same body again.
func PostPages[T any](
	ctx context.Context, c *http.Client, path string, body any, from string, opts ...CallOption,
) iter.Seq2[Page[T], error] {
	var unread paging.Post[T]
	encoded, err := jsonbody.Encode(body)
	if err == nil {
		unread, err = paging.NewPost[T](encoded, operation.Lookup(http.MethodPost, path))
	}
	if err != nil {
		return func(yield func(Page[T], error) bool) { yield(Page[T]{Next: from}, notSent(err)) }
	}
	r := typedRequest{method: http.MethodPost, path: path, opts: opts, isPage: true}
	return func(yield func(Page[T], error) bool) {
		listing := unread // each pass starts afresh
		fetch := func(at string, wanted int) (fetchedPage[T], error) {
			return fetchPostPage(ctx, c, r, &listing, at, wanted)
		}
		followPages(from, opts, fetch, yield)
	}
}

// fetchedPage is a page as the server sent it.
type fetchedPage[T any] struct {
	envelope.Receipt
	resp  *http.Response // closed
	items []T
	step  paging.Step
}

// fetchPostPage sends r with the body that asks for the page at position at.
func fetchPostPage[T any](
	ctx context.Context, c *http.Client, r typedRequest, listing *paging.Post[T], at string, wanted int,
) (fetchedPage[T], error) {
	body, err := listing.Seek(at, wanted)
	if err != nil {
		return fetchedPage[T]{}, notSent(err)
	}
	if body == nil {
		return fetchedPage[T]{step: paging.Step{Last: true}}, nil
	}
	r.body = body
	a, err := fetchAnswer[paging.PostData[T]](ctx, c, r)
	if err != nil {
		return fetchedPage[T]{}, err
	}
	step, ok := listing.Step(a.Data, a.Pagination.More(), a.body)
	f := fetchedPage[T]{Receipt: a.Receipt, resp: a.resp, items: a.Data.Results, step: step}
	switch {
	case f.items == nil && step.Broken != nil && !f.Billing.TruncatedDueToBalance:
		return f, newDecodeError(a.resp, a.body, brokenPaging(step.Broken))
	case !ok:
		return f, newDecodeError(a.resp, a.body, errors.New(`its data has no "results"`))
	}
	return f, nil
}

// followPages makes one pass over a listing, and yields its pages. fetch is told how many
// more rows are wanted, or 0 if the page's size should stay as it is.
func followPages[T any](
	at string, opts []CallOption, fetch func(at string, wanted int) (fetchedPage[T], error),
	yield func(Page[T], error) bool,
) {
	guard := paging.NewGuard()
	left, askCaller := listingOptions(opts) // left is 0 if there is no limit on the rows
	for {
		wanted := left
		if askCaller != nil {
			if n := askCaller(); n > 0 && (left == 0 || n < left) {
				wanted = n
			}
		}
		f, err := fetch(at, wanted)
		if err == nil {
			err = brokenPaging(guard.CheckRows(f.step))
		}
		page := Page[T]{RequestID: f.RequestID, Billing: newBilling(f.Billing), Next: at}
		if err != nil {
			if e, ok := errors.AsType[*Error](err); ok {
				page.RequestID, page.Billing = e.RequestID, e.Billing
			} else if e, ok := errors.AsType[*DecodeError](err); ok {
				page.RequestID, page.Billing = e.RequestID, e.Billing
			}
			yield(page, err)
			return
		}

		// The rows are good. Any error from here on is yielded after them.
		page.Items = f.items
		switch {
		case left > 0 && len(f.items) > left:
			page.Items = f.items[:left]
		case f.Billing.TruncatedDueToBalance:
			err = truncationError(f.resp)
		default:
			at, err = guard.Advance(at, f.step)
			err = brokenPaging(err)
			page.Next, page.Last = at, f.step.Last && err == nil
		}
		enough := left > 0 && len(page.Items) == left // what stops the next page no longer matters
		if !yield(page, nil) || page.Last || enough {
			return
		}
		if err != nil {
			yield(Page[T]{Next: at}, err)
			return
		}
		left = max(left-len(page.Items), 0)
	}
}

// brokenPaging returns [ErrBrokenPaging] with a reason from package paging, or nil for nil.
func brokenPaging(reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrBrokenPaging, reason.Error())
}

// pageItems yields the items of pages, and then any error.
func pageItems[T any](pages iter.Seq2[Page[T], error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, err := range pages {
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if err != nil {
				var none T
				yield(none, err)
			}
		}
	}
}
