package unifapi

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"net/http"

	"github.com/unifapi/unifapi/internal/envelope"
)

// Each page costs money, so one pass over a listing buys a limited number.
const (
	// maxPages is the limit for any listing. At 60 calls a minute, it is nearly
	// three hours of the whole quota.
	maxPages = 10_000
	// maxDoubtfulPages is how many pages in a row may show no progress.
	maxDoubtfulPages = 100
)

// ErrBrokenPaging is matched by the error that ends a listing which may be
// missing rows. The server repeated a cursor or a page, contradicted itself,
// gave no way to go on, sent 100 pages in a row that showed no progress, or had
// not finished after 10,000 pages.
var ErrBrokenPaging = errors.New("unifapi: the listing cannot go on")

// brokenPaging gives the reason for [ErrBrokenPaging]. The reason must not
// quote the server's text, which could hold the key.
func brokenPaging(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBrokenPaging, fmt.Sprintf(format, args...))
}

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

// fetchedPage is a page as the server sent it.
type fetchedPage[T any] struct {
	envelope.Receipt
	resp  *http.Response // closed
	items []T
	// digest identifies the items' JSON. It costs another pass over the body.
	digest func() jsonDigest
	// cursor is the cursor or token that the page was asked for with, if any.
	cursor string
	pageStep
}

// pageStep is what follows a page: the end, a failure or another page.
type pageStep struct {
	last   bool
	broken error
	// next is the next page's position, and nextCursor the cursor or token in it.
	next, nextCursor string
	// unconfirmed is true if nothing in the answer showed that the operation pages.
	unconfirmed bool
}

// followPages yields a listing's pages, from one position to the next.
func followPages[T any](from string, fetch func(at string) (fetchedPage[T], error), yield func(Page[T], error) bool) {
	guard := pagingGuard{pages: map[jsonDigest]bool{}, cursors: map[jsonDigest]bool{}}
	for at, count := from, 1; ; count++ {
		f, err := fetch(at)
		onlyPage := f.last && count == 1 // it cannot be a repeat, so it needs no digest
		if err == nil && !onlyPage && len(f.items) > 0 {
			err = guard.checkRows(f.digest())
		}
		page := Page[T]{RequestID: f.RequestID, Billing: Billing(f.Billing), Next: at}
		if err != nil {
			if e, ok := errors.AsType[*Error](err); ok {
				page.RequestID, page.Billing = e.RequestID, e.Billing
			} else if e, ok := errors.AsType[*DecodeError](err); ok {
				page.RequestID, page.Billing = e.RequestID, e.Billing
			}
			yield(page, err)
			return
		}

		page.Items = f.items
		switch {
		case f.Billing.TruncatedDueToBalance:
			err = truncationError(f.resp)
		case f.broken != nil:
			err = f.broken
		case f.last:
			page.Next, page.Last = "", true
		default:
			if err = guard.checkCursor(f.cursor, f.nextCursor); err == nil {
				page.Next = f.next
				err = guard.checkLimits(count, len(f.items) == 0 || f.unconfirmed)
			}
		}
		if !yield(page, nil) || page.Last {
			return
		}
		if at = page.Next; err != nil {
			yield(Page[T]{Next: at}, err)
			return
		}
	}
}

// pagingGuard stops a listing that loops or does not end.
type pagingGuard struct {
	pages, cursors map[jsonDigest]bool // those seen so far
	doubtful       int                 // pages in a row that showed no progress
}

// checkRows fails on rows that an earlier page had too.
func (g *pagingGuard) checkRows(rows jsonDigest) error {
	if g.pages[rows] {
		return brokenPaging("the server sent the same page again")
	}
	g.pages[rows] = true
	return nil
}

// checkCursor notes the cursor that was used, and fails if next was used before.
func (g *pagingGuard) checkCursor(used, next string) error {
	g.cursors[sha256.Sum256([]byte(used))] = true
	if next != "" && g.cursors[sha256.Sum256([]byte(next))] {
		return brokenPaging("the server sent a cursor that was already used")
	}
	return nil
}

func (g *pagingGuard) checkLimits(pages int, doubtful bool) error {
	if doubtful {
		g.doubtful++
	} else {
		g.doubtful = 0
	}
	switch {
	case g.doubtful >= maxDoubtfulPages:
		return brokenPaging("%d pages in a row were empty, or had no total, offset or token to show that the operation pages", g.doubtful)
	case pages >= maxPages:
		return brokenPaging("it reached the limit of %d pages; to buy more, resume from the last page's Next", pages)
	}
	return nil
}

// jsonDigest decodes a JSON value, even null, as a hash of its text. It stays
// zero if the value is absent.
type jsonDigest [sha256.Size]byte

func (d *jsonDigest) UnmarshalJSON(text []byte) error {
	*d = sha256.Sum256(text)
	return nil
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
