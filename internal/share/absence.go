package share

import (
	"slices"
	"time"
)

// The vendor does not say that the records which a batch leaves out are the ones that do not
// exist. So such a record is asked for in further batches, which costs next to nothing, until
// so many in a row have left it out that it counts as absent. It is then asked for alone, as a
// check. Once enough checks have found nothing, absent records are answered with no check.
const (
	// Enough is firstChecks, or fewerChecks once batches have delivered minDelivered records.
	firstChecks, fewerChecks, minDelivered = 20, 3, 100
)

// absences is what a batcher has learned about the records that its batches leave out.
type absences struct {
	// longestOmission is the most batches in a row that have left out a record which then came.
	longestOmission int
	// distrusted is set for good once a check has found its record.
	distrusted                             bool
	delivered, checksPassed, checksRunning int
	// absent has a pause for each absent item, which waits to see what the running checks show.
	absent []*pause
}

// absence is what batches have shown about one item.
type absence struct {
	timesLeftOut int
	// doubtful is true if one of those batches proves nothing, since it may have been cut short, or
	// have had this item's record in another spelling.
	doubtful  bool
	lastBatch batchPart
}

// noteFound notes that a batch has brought an item's record.
func (b *batcher) noteFound(it *Item) {
	b.delivered++
	b.longestOmission = max(b.longestOmission, it.timesLeftOut)
}

// learnFromSingle learns from a record that was asked for alone.
func (b *batcher) learnFromSingle(g *Group, a Attempt) {
	if g.purpose != check || a.Response == nil {
		return
	}
	switch exists, known := b.form.Exists(a.Response.StatusCode, a.Body.Data); {
	case exists:
		b.distrusted = true
	case known:
		b.checksPassed++
	}
}

// noteLeftOut decides what follows for an item that a batch left out.
func (b *batcher) noteLeftOut(it *Item, doubtful bool) {
	it.timesLeftOut++
	it.doubtful = it.doubtful || doubtful
	absent := it.timesLeftOut >= 2*b.longestOmission+2
	switch {
	case !absent && it.hasTimeForTwoCalls():
		b.collect(it)
	case !absent || it.doubtful:
		b.sendApart(ordinary, it)
	default:
		b.absent = append(b.absent, b.table.pause([]*Item{it}, func(items []*Item) { b.sendApart(check, items...) }))
	}
}

// hasTimeForTwoCalls reports whether every member has three times as long left as its last
// attempt took: enough for another batch and a single call, with time to spare.
func (it *Item) hasTimeForTwoCalls() bool {
	return !slices.ContainsFunc(it.members, func(m *member) bool { return m.TooLate(time.Now(), 3*m.lastTook) })
}

// reviewAbsent answers or asks for the absent items, as far as the checks allow.
func (b *batcher) reviewAbsent() {
	owed := firstChecks - b.checksPassed
	if b.delivered >= minDelivered {
		owed = fewerChecks - b.checksPassed
	}
	for len(b.absent) > 0 && (b.distrusted || owed <= 0 || b.checksRunning < owed) {
		items := b.absent[0].end()
		b.absent[0], b.absent = nil, b.absent[1:]
		for _, it := range items {
			switch {
			case !it.wanted():
			case b.distrusted:
				b.sendApart(ordinary, it)
			case owed > 0:
				b.sendApart(check, it)
			case it.timesLeftOut < 2*b.longestOmission+2: // batches have since left others out for longer
				b.collect(it)
			default:
				it.inferMissing()
			}
		}
	}
}
