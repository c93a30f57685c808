package bulk

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// goal is which rows of each listing a run wants. The zero value wants them all.
type goal struct {
	Limit int       `json:"limit,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// UpdateFrom is set with --new. It is the journal's size when the update began, so a listing
	// is up to date if its top was read after that offset. Limit then bounds only first passes.
	UpdateFrom int64 `json:"update_from,omitempty"`
}

// listing is what the journal holds of one listing, seen against a goal.
//
// Its first pass reads down as far as the goal asks, and can be taken further later. Each other
// pass is an update: it reads down to the newest date that the listing had, and so leaves no gap.
type listing struct {
	goal
	passes []*pass
	// newest is the latest date with no gap below it, and added how many rows the updates have put
	// above the first pass. An update changes them only once it has caught up.
	newest time.Time
	added  int
	// oldest is the first record that has rows. Its offset is 0 if there is none.
	oldest record
}

// readListing reads the listing whose last record is last.
func (j *journal) readListing(last record, g goal) (*listing, error) {
	var pages []page
	for r := last; r.offset != 0; {
		pages = append(pages, newPage(r))
		if r.Before == 0 {
			break
		}
		var err error
		if r, err = j.at(r.Before); err != nil {
			return nil, err
		}
	}
	l := &listing{goal: g, passes: []*pass{{}}}
	for _, pg := range slices.Backward(pages) {
		l.add(pg)
	}
	return l, nil
}

func (l *listing) add(pg page) {
	p := l.pass(pg.Pass)
	p.add(pg)
	if pg.hasData && l.oldest.offset == 0 {
		l.oldest = pg.record
	}
	if pg.Pass == 0 {
		l.newest = later(l.newest, p.newest)
	} else if p.reached(p.floor) {
		l.newest, l.added = later(l.newest, p.newest), l.added+p.aboveFloor
	}
}

// pass returns the nth pass, which it begins if it is new.
func (l *listing) pass(n int) *pass {
	for n >= len(l.passes) {
		// With no newest date, as when all are in the future, it need go no deeper than the first pass.
		l.passes = append(l.passes, &pass{floor: cmp.Or(l.newest, l.Since, l.passes[0].bottom)})
	}
	return l.passes[max(n, 0)]
}

// incomplete returns the numbers of the passes that have not gone far enough.
func (l *listing) incomplete() (numbers []int) {
	if n := len(l.passes) - 1; n > 0 && !l.passes[n].reached(l.passes[n].floor) {
		numbers = append(numbers, n)
	}
	if first := l.passes[0]; !first.reached(l.Since) && (l.Limit == 0 || first.rows+l.added < l.Limit) {
		numbers = append(numbers, 0)
	}
	return numbers
}

// due returns the number of the pass that needs the next page, or -1 if there is nothing to buy.
func (l *listing) due() int {
	if rows, undated := l.countRows(); l.needsDates() && rows > 0 && undated == rows {
		return -1
	}
	for _, n := range l.incomplete() {
		// Each update tries once more what had failed for good, as an account may have come back.
		if last := l.passes[n].last; last.Error == nil || last.Pending || last.offset < l.UpdateFrom {
			return n
		}
	}
	if l.topRead() < l.UpdateFrom {
		return len(l.passes)
	}
	return -1
}

// topRead returns the offset of the last record that asked for the listing's top.
func (l *listing) topRead() int64 { return l.passes[len(l.passes)-1].began }

// leftOfLimit returns how many more rows the first pass must buy to reach the limit.
func (l *listing) leftOfLimit() int { return l.Limit - l.passes[0].firm.rows - l.added }

// wanted returns how many rows to ask of the nth pass's next page.
func (l *listing) wanted(n int) int {
	p, wanted := l.pass(n), math.MaxInt
	if n == 0 && l.Limit > 0 {
		wanted = l.leftOfLimit()
	}
	if (n > 0 || !l.Since.IsZero()) && !p.unordered {
		wanted = min(wanted, p.rows+firstPageSize)
	}
	return wanted
}

func (l *listing) needsDates() bool { return !l.Since.IsZero() || l.UpdateFrom > 0 }

func (l *listing) countRows() (rows, undated int) {
	for _, p := range l.passes {
		rows, undated = rows+p.rows, undated+p.undated
	}
	return rows, undated
}

func (l *listing) state() state {
	rows, undated := l.countRows()
	s := state{due: l.due() >= 0, held: l.oldest, works: rows > undated || rows > 0 && !l.needsDates()}
	if n := l.incomplete(); len(n) > 0 {
		s.failure = cmp.Or(l.passes[n[0]].last.Error, l.passes[n[len(n)-1]].last.Error)
	}
	if !s.due && s.failure == nil && undated > 0 && l.needsDates() {
		s.failure = &failure{Type: noDate, Message: fmt.Sprintf(
			"--since and --new need a date in one of %s, and %d of %d rows have none that can be read",
			strings.Join(dateFields, ", "), undated, rows)}
	}
	return s
}

// eachRow calls visit with the rows that the goal asks for, those of the last pass first. It
// holds one page at a time. Where dates count, a row that several pages have is visited once.
func (l *listing) eachRow(j *journal, visit func(gjson.Result) error) error {
	left := math.MaxInt
	if l.Limit > 0 && l.UpdateFrom == 0 {
		left = l.Limit
	}
	once, seed, seen := l.needsDates() || len(l.passes) > 1, maphash.MakeSeed(), map[uint64]bool{}
	for _, p := range slices.Backward(l.passes) {
		for _, offset := range append(slices.Clone(p.pages), p.interim) {
			if offset == 0 || left == 0 {
				continue
			}
			r, err := j.at(offset)
			if err != nil {
				return err
			}
			for _, row := range gjson.ParseBytes(r.Data).ForEach {
				if once {
					id := maphash.String(seed, cmp.Or(row.Get("id").String(), row.Raw))
					if seen[id] || !l.shows(p, row) {
						continue
					}
					seen[id] = true
				}
				if err := visit(row); err != nil {
					return err
				}
				left--
				if left == 0 {
					break
				}
			}
		}
	}
	return nil
}

// shows reports whether a row of p belongs in the output. An update buys some rows that are not above its floor.
// One of those counts only if its id shows that it is new, and the first pass has left no gap above it.
func (l *listing) shows(p *pass, row gjson.Result) bool {
	date := dateOf(row)
	switch hasID := row.Get("id").Exists(); {
	case date.IsZero():
	case hasID && date.Before(p.floor) && !l.passes[0].ended, !hasID && !date.After(p.floor):
		return false
	}
	return l.Since.IsZero() || !date.Before(l.Since)
}
