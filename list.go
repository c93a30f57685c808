package unifapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// maxEmptyPages is how many pages in a row may have no rows and promise more.
const maxEmptyPages = 100

// ErrBrokenPaging is matched by the error that ends a listing whose server
// repeats a cursor or a page, promises more with no cursor, or sends 100 empty
// pages in a row. Rows may be missing.
var ErrBrokenPaging = errors.New("unifapi: the listing cannot go on")

// Page is one page of a listing.
type Page[T any] struct {
	Items     []T
	RequestID string
	Billing   Billing
	// Next is where the listing resumes, as the from argument of [Pages] or
	// [PostPages]. If this page failed or was cut short, Next leads to it again.
	Next string
	// Last is true on the page that completes the listing.
	Last bool
}

// List yields the items of a paged GET operation, and fetches each page only
// when it is needed. Paths, decoding and errors are as for [Get].
//
// An error is the last thing yielded, after all the rows in hand. A listing
// that ends without one is complete; see [ErrTruncated] and [ErrBrokenPaging].
func List[T any](ctx context.Context, c *http.Client, path string, query url.Values) iter.Seq2[T, error] {
	return items(Pages[T](ctx, c, path, query, ""))
}

// Pages is [List] page by page, for a job that counts its credits or resumes.
// It starts at from, which is an earlier [Page.Next], or "" for the beginning.
//
// The page beside an error has no items, but has Next and any billing.
func Pages[T any](ctx context.Context, c *http.Client, path string, query url.Values, from string) iter.Seq2[Page[T], error] {
	name := "cursor"
	if strings.HasPrefix(strings.TrimPrefix(path, "/"), "x/") {
		name = "pagination_token"
	}
	base := url.Values{}
	maps.Copy(base, query)
	from = cmp.Or(from, base.Get(name), base.Get("cursor"))
	base.Del(name)
	base.Del("cursor")

	return pages(from, func(at string) (f fetched[T], err error) {
		op := operation{method: http.MethodGet, path: path, query: base}
		if at != "" {
			op.query = maps.Clone(base)
			op.query.Set(name, at)
		}
		f.envelope, err = op.do(ctx, c, func(d *jsonwalk.Walker) { f.raw = d.Value(&f.items) })
		f.next, f.cursor, f.last = f.pagination.NextCursor, f.pagination.NextCursor, !f.pagination.HasMore
		return f, err
	})
}

// fetched is a page as the server sent it.
type fetched[T any] struct {
	envelope
	items []T
	raw   []byte // the items' JSON
	next  string
	// cursor is the part of next that the server chose.
	cursor string
	last   bool
}

// pages follows a listing from one position to the next, and guards against
// loops and silent ends.
func pages[T any](from string, fetch func(at string) (fetched[T], error)) iter.Seq2[Page[T], error] {
	return func(yield func(Page[T], error) bool) {
		g := pagingGuard{seed: maphash.MakeSeed(), seen: map[uint64]bool{}}
		if from != "" {
			g.firstSight([]byte(from))
		}
		for at := from; ; {
			f, err := fetch(at)
			page := Page[T]{RequestID: f.requestID, Billing: f.billing, Next: at}
			only := f.last && at == from // such a page needs no guard
			if err == nil && !only && len(f.items) > 0 && !g.firstSight(f.raw) {
				err = fmt.Errorf("%w: the server sent the same page again", ErrBrokenPaging)
			}
			if err != nil {
				yield(page, err)
				return
			}

			page.Items = f.items
			switch {
			case f.billing.TruncatedDueToBalance:
				err = ErrTruncated
			case f.last:
				page.Next, page.Last = "", true
			default:
				if err = g.checkStep(f.cursor, len(f.items)); err == nil {
					page.Next = f.next
				}
			}
			if !yield(page, nil) || page.Last {
				return
			}
			if err != nil {
				yield(Page[T]{Next: at}, err)
				return
			}
			at = f.next
		}
	}
}

// pagingGuard remembers, as hashes, the pages and cursors of one listing.
type pagingGuard struct {
	seed  maphash.Seed
	seen  map[uint64]bool
	empty int // pages in a row
}

func (g *pagingGuard) firstSight(text []byte) bool {
	hash := maphash.Bytes(g.seed, text)
	seen := g.seen[hash]
	g.seen[hash] = true
	return !seen
}

// checkStep says why a listing must not go on from a page of so many rows.
func (g *pagingGuard) checkStep(next string, rows int) error {
	if g.empty++; rows > 0 {
		g.empty = 0
	}
	switch {
	case next == "":
		return fmt.Errorf("%w: the server has more, but sent no cursor", ErrBrokenPaging)
	case !g.firstSight([]byte(next)):
		return fmt.Errorf("%w: the server sent the cursor %q again", ErrBrokenPaging, next)
	case g.empty >= maxEmptyPages:
		return fmt.Errorf("%w: the server sent %d empty pages in a row", ErrBrokenPaging, g.empty)
	}
	return nil
}

func items[T any](pages iter.Seq2[Page[T], error]) iter.Seq2[T, error] {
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
