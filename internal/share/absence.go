package share

import (
	"net/http"
	"slices"
	"time"
)

// The vendor does not say that the records which a batch leaves out are the ones that do not
// exist. So such a record is asked for in a second batch, and then alone. The last step is
// skipped once checksNeeded records were missing when asked for alone too, and batches have
// delivered minDelivered records with no sign of dropping any.
const (
	checksNeeded, minDelivered = 3, 100
	// minDeliveredForEmpty is minDelivered for a second batch that had no records at all.
	minDeliveredForEmpty = 1000
)

// absences is what a batcher has learned about the records that its batches leave out.
type absences struct {
	// distrusted is set for good once such a record has turned up after all.
	distrusted                             bool
	delivered, checksPassed, checksRunning int
	// parked were left out twice, and wait to see what the running checks show.
	parked []*Item
}

// absence is what batches have shown about one item.
type absence struct {
	timesLeftOut int
	// doubtful is true if one of those batches was odd in other ways too.
	doubtful  bool
	lastBatch batchPart
	parkedAt  *batcher // nil unless it is parked
}

// noteFound notes that a batch has brought an item's record.
func (b *batcher) noteFound(it *Item) {
	b.delivered++
	b.distrusted = b.distrusted || it.timesLeftOut > 0
}

// learnFromSingle learns from a record that was asked for alone.
func (b *batcher) learnFromSingle(g *Group, it *Item, a Attempt) {
	switch {
	case a.Response == nil:
	case a.Response.StatusCode == http.StatusOK && it.timesLeftOut > 0:
		b.distrusted = true
	case a.Response.StatusCode == http.StatusNotFound && g.purpose == check:
		b.checksPassed++
	}
}

// noteLeftOut handles an item that a batch left out. The batch is evidence if it had no
// record that nobody asked for, and either had others or was expected to have none.
func (b *batcher) noteLeftOut(it *Item, evidence bool) {
	it.timesLeftOut++
	it.doubtful = it.doubtful || !evidence
	switch {
	case it.timesLeftOut == 1 && it.hasTimeForTwoCalls():
		b.collect(it)
	case it.timesLeftOut == 1 || it.doubtful || b.delivered < minDelivered:
		b.sendApart(ordinary, it)
	default:
		it.parkedAt = b
		b.parked = append(b.parked, it)
	}
}

// hasTimeForTwoCalls reports whether every member has three times as long left as its last
// attempt took: enough for a second batch and a single call, with time to spare.
func (it *Item) hasTimeForTwoCalls() bool {
	return !slices.ContainsFunc(it.members, func(m *member) bool { return m.TooLate(time.Now(), 3*m.lastTook) })
}

// reviewParked answers or asks for the parked items, as far as the checks allow.
func (b *batcher) reviewParked() {
	b.parked = slices.DeleteFunc(b.parked, func(it *Item) bool {
		it.parkedAt = nil
		it.dismissStopped()
		// Nothing watches the clock for a parked item, so only callers with no limit can be parked.
		hurried := slices.ContainsFunc(it.members, func(m *member) bool { return !m.Due().IsZero() })
		switch {
		case !it.wanted():
		case b.distrusted:
			b.sendApart(ordinary, it)
		case b.checksPassed >= checksNeeded:
			it.infer(http.StatusNotFound, "not_found", "Two batches that asked for this record came back without it.")
		case b.checksPassed+b.checksRunning < checksNeeded || hurried:
			b.sendApart(check, it)
		default:
			it.parkedAt = b
		}
		return it.parkedAt == nil
	})
}
