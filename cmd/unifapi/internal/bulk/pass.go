package bulk

import (
	"time"

	"github.com/tidwall/gjson"
)

const (
	// maxPinned rows at the top of a listing may be out of order. Below them, minOrdered must run
	// newest first before the rest is taken to. By chance, 10 do so once in 3.6 million times.
	maxPinned, minOrdered = 3, 10
	// firstPageSize is that of a pass which may stop at a date. Each next page is twice as large.
	firstPageSize = 20
)

// page is a listing's record, with the dates of its rows in place of the rows.
type page struct {
	record
	hasData bool
	dates   []time.Time // zero for a row that has none
}

func newPage(r record) page {
	p := page{record: r, hasData: r.Data != nil}
	for _, row := range gjson.ParseBytes(r.Data).ForEach {
		p.dates = append(p.dates, dateOf(row))
	}
	p.Data = nil
	return p
}

// pass is one reading of a listing from its top, as far down as it has come.
type pass struct {
	// floor is the date down to which an update must read. It is zero for a listing's first pass.
	floor time.Time
	// began is the offset of the last record that asked for the top.
	began int64
	last  record
	pages []int64 // the offsets of those that stay
	// interim is the offset of a page that leads nowhere, as when it was cut short, or else 0. The next
	// page replaces it.
	interim int64
	next    string
	ended   bool // it has read the listing's last page
	// firm sums up the pages that stay, and sight also an interim page that was not cut short.
	firm sight
	sight
}

// sight sums up the rows of some pages.
type sight struct {
	rows, undated int
	aboveFloor    int
	newest        time.Time
	// top and bottom are the first and the last date below the pinned rows.
	top, bottom time.Time
	unordered   bool
}

func (p *pass) add(pg page) {
	if len(p.pages) == 0 {
		p.began = pg.offset
	}
	p.last = pg.record
	if !pg.hasData {
		return
	}
	p.sight, p.interim = p.firm, pg.offset
	if pg.Error != nil {
		return
	}
	for _, date := range pg.dates {
		p.addRow(date, pg.At)
	}
	if !pg.Pending || pg.Next != p.next {
		p.pages, p.firm, p.interim = append(p.pages, pg.offset), p.sight, 0
		p.next, p.ended = pg.Next, !pg.Pending
	}
}

// addRow adds a row that was bought at a Unix time, or 0 if that is not known.
func (p *pass) addRow(date time.Time, bought int64) {
	p.rows++
	if date.IsZero() {
		p.undated++
		return
	}
	// A date in the future would hide all new rows until then. A day allows for any clock's error.
	if bought == 0 || date.Before(time.Unix(bought, 0).AddDate(0, 0, 1)) {
		p.newest = later(p.newest, date)
	}
	if date.After(p.floor) {
		p.aboveFloor++
	}
	switch {
	case p.rows-p.undated <= maxPinned:
		return
	case p.top.IsZero():
		p.top = date
	case date.After(p.bottom):
		p.unordered = true
	}
	p.bottom = date
}

// reached reports whether the pass has all the rows from a date on, or all rows if that is zero.
func (p *pass) reached(date time.Time) bool {
	newestFirst := !p.unordered && p.rows-p.undated >= maxPinned+minOrdered && p.bottom.Before(p.top)
	return p.ended || newestFirst && p.bottom.Before(date)
}
