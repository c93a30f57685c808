// Package paging decides what a listing asks for next, and when it must stop. It is plain
// data and functions, and does no I/O.
//
// A [Get] or a [Post] builds the request for a position, and reads the answer as a [Step].
// A [Guard] checks each step against the earlier ones, and gives the next position.
// Positions are strings, which users store as unifapi.Page.Next.
//
// No error quotes the server's text, which could hold the key.
package paging

import (
	"crypto/sha256"
	"errors"
)

// Step is what one page shows about its listing: that it ends here, that it cannot go on,
// or where it goes on.
type Step struct {
	// Last is true if the page completes the listing.
	Last bool
	// Broken, if set, says why there is no way to the rows after this page.
	Broken error
	// next is the position of the next page.
	next string

	// cursor is the cursor or token that asked for this page, and nextCursor the one in
	// next. Either may be empty.
	cursor, nextCursor string
	// unconfirmed is true if nothing in the answer showed that the operation pages.
	unconfirmed bool

	rows int
	// digest identifies the rows. It is a function because it reads the whole answer again.
	digest func() digest
	// wrongRows, if set, says why the rows are not those that were asked for.
	wrongRows error
}

func broken(reason string) Step { return Step{Broken: errors.New(reason)} }

// digest decodes a JSON value, even null, as a hash of its text. It stays zero if the
// value is absent.
type digest [sha256.Size]byte

func (d *digest) UnmarshalJSON(text []byte) error {
	*d = sha256.Sum256(text)
	return nil
}
