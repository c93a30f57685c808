package paging

import (
	"crypto/sha256"
	"errors"
	"fmt"
)

// Each page costs money, so one pass over a listing buys a limited number.
const (
	// maxPages is the limit for any listing. At 60 calls a minute, it is nearly
	// three hours of the whole quota.
	maxPages = 10_000
	// maxDoubtfulPages is how many pages in a row may show no progress.
	maxDoubtfulPages = 100
)

// Guard stops one pass over a listing if it loops or does not end. Give it each page's
// step: first to [Guard.CheckRows], and then to [Guard.Advance].
type Guard struct {
	seenRows, usedCursors map[digest]bool
	pages                 int
	doubtful              int // pages in a row that showed no progress
}

// NewGuard returns a guard that has seen no page.
func NewGuard() *Guard {
	return &Guard{seenRows: map[digest]bool{}, usedCursors: map[digest]bool{}}
}

// CheckRows fails if a page's rows must not be yielded, because they are not those that
// were asked for, or because an earlier page had them too.
func (g *Guard) CheckRows(s Step) error {
	g.pages++
	onlyPage := s.Last && g.pages == 1 // it cannot be a repeat, so it needs no digest
	if s.wrongRows != nil || s.rows == 0 || onlyPage {
		return s.wrongRows
	}
	rows := s.digest()
	if g.seenRows[rows] {
		return errors.New("the server sent the same page again")
	}
	g.seenRows[rows] = true
	return nil
}

// Advance returns the position that follows the page at position at, or "" after the last
// page. With an error the pass must stop, and the position is where another can resume.
func (g *Guard) Advance(at string, s Step) (string, error) {
	g.usedCursors[sha256.Sum256([]byte(s.cursor))] = true
	if s.rows == 0 || s.unconfirmed {
		g.doubtful++
	} else {
		g.doubtful = 0
	}
	switch {
	case s.Broken != nil:
		return at, s.Broken
	case s.Last:
		return "", nil
	case s.nextCursor != "" && g.usedCursors[sha256.Sum256([]byte(s.nextCursor))]:
		return at, errors.New("the server sent a cursor that was already used")
	case g.doubtful >= maxDoubtfulPages:
		return s.next, fmt.Errorf(
			"%d pages in a row were empty, or had no total, offset or token to show that the operation pages", g.doubtful)
	case g.pages >= maxPages:
		return s.next, fmt.Errorf(
			"it reached the limit of %d pages; to buy more, resume from the last page's Next", g.pages)
	}
	return s.next, nil
}
