package share

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/operation"
)

const (
	// A batch joins the queue when no lookup has joined it for quietTime and no other
	// of its kind is under way, and else after maxCollecting.
	quietTime, maxCollecting = 20 * time.Millisecond, time.Second
	// These take their place while a batch is so small that it would pay its operation's
	// minimum for records that it lacks.
	quietBelowMinimum, maxBelowMinimum = 200 * time.Millisecond, 10 * time.Second
	// trialEvery is how often a batch of two is tried once batches have shrunk to one.
	trialEvery = 50
	// maxBatchers is how many batchers are kept before the idle ones are forgotten.
	maxBatchers = 1000
)

// batcher collects lookups of one kind into groups, and learns how the server treats
// their batches.
type batcher struct {
	table *Table
	form  *operation.BatchForm

	// collecting is the group that new lookups join. It takes them until it is full or has
	// its slot, so a silence fills it at no cost.
	collecting *Group
	// opened is when that group was made, and active when a lookup last came or a job ended.
	opened, active time.Time
	timer          *time.Timer
	running        int // jobs that have started and not ended

	sizing
	absences
}

func (t *Table) batcherFor(r Request) *batcher {
	if b := t.batchers[r.Kind]; b != nil {
		return b
	}
	if t.batchers == nil {
		t.batchers = map[Hash]*batcher{}
	}
	if len(t.batchers)%maxBatchers == 0 {
		maps.DeleteFunc(t.batchers, func(_ Hash, b *batcher) bool { return b.collecting == nil && b.running == 0 })
	}
	b := &batcher{table: t, form: r.Form, sizing: sizing{size: r.Form.Max}}
	t.batchers[r.Kind] = b
	return b
}

// collect has an item join the next batch, if it is still wanted.
func (b *batcher) collect(it *Item) {
	it.dismissStopped()
	if !it.wanted() {
		return
	}
	b.active = time.Now()
	if b.collecting == nil {
		b.collecting, b.opened = b.table.newGroup(b, ordinary), b.active
	}
	b.collecting.add(it)
	b.review()
}

// groupApart returns a group, which no others join, for those of items that are still wanted.
// It is nil if none is.
func (b *batcher) groupApart(p purpose, items ...*Item) *Group {
	g := b.table.newGroup(b, p)
	for _, it := range items {
		it.dismissStopped()
		if it.wanted() {
			g.add(it)
		}
	}
	if g.members == 0 {
		return nil
	}
	return g
}

// sendApart starts the job of such a group.
func (b *batcher) sendApart(p purpose, items ...*Item) {
	if g := b.groupApart(p, items...); g != nil {
		g.start()
	}
}

// review starts the collecting group's job if its time has come, or sets the timer for that.
func (b *batcher) review() {
	g := b.collecting
	if g == nil {
		return
	}
	wait := b.timeToCollect(g)
	switch {
	case g.ctx != nil: // it is in the queue already
	case wait <= 0 || len(g.items) >= b.size:
		b.stopTimer()
		g.start()
	case b.timer != nil:
		b.timer.Reset(wait)
	default:
		b.timer = time.AfterFunc(wait, func() {
			b.table.mu.Lock()
			defer b.table.mu.Unlock()
			b.review()
		})
	}
	if len(g.items) >= b.form.Max {
		b.stopCollecting(g)
	}
}

// timeToCollect is how much longer g waits for lookups before it joins the queue.
func (b *batcher) timeToCollect(g *Group) time.Duration {
	now := time.Now()
	quiet, longest := quietTime, maxCollecting
	if float64(len(g.items)) < b.form.Minimum {
		quiet, longest = quietBelowMinimum, maxBelowMinimum
	}
	wait := longest - now.Sub(b.opened)
	switch {
	case b.running == 0:
		wait = min(wait, quiet-now.Sub(b.active))
	case b.form.Minimum > 0 && len(g.items) < b.size/2: // the running ones' callers may soon fill it
		wait = math.MaxInt64 // until noteEnd reviews it
	}
	if c := g.findFirstDue(); !c.Due().IsZero() {
		wait = min(wait, c.HarmlessUntil().Sub(now))
	}
	return wait
}

// stopCollecting keeps new lookups out of g.
func (b *batcher) stopCollecting(g *Group) {
	if b.collecting == g {
		b.collecting = nil
		b.stopTimer()
	}
}

func (b *batcher) stopTimer() {
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
}

// trim fixes the items of a group that has its slot. Those past most, or past the size
// that batches may now have, move to another group.
func (b *batcher) trim(g *Group, most int) {
	wasCollecting := b.collecting == g
	b.stopCollecting(g)
	g.allowed = b.nextSize()
	// Records that were left out before go first, where a server's cap would spare them.
	slices.SortStableFunc(g.items, func(x, y *Item) int { return y.timesLeftOut - x.timesLeftOut })
	n := max(min(g.allowed, most), 1)
	if len(g.items) <= n {
		return
	}
	rest := b.table.newGroup(b, g.purpose, g.items[n:]...)
	g.items, g.members, g.stale = g.items[:n:n], g.members-rest.members, true
	rest.search = g.search
	rest.start()
	if wasCollecting {
		b.collecting = rest
	}
}

// noteStart notes the start of a job.
func (b *batcher) noteStart(g *Group) {
	b.running++
	if g.purpose == check {
		b.checksRunning++
	}
	if g.search != nil {
		g.search.parts++
	}
}

// noteEnd notes the end of a job. Its callers are about to come back for more, so the
// collecting group waits for them.
func (b *batcher) noteEnd(g *Group) {
	b.running--
	b.active = time.Now()
	if b.form.Minimum > 0 && b.running == 0 {
		b.opened = b.active // its time to collect starts anew, so that those callers can fill it
	}
	if g.purpose == check {
		b.checksRunning--
		b.reviewAbsent()
	}
	if g.search != nil {
		g.search.notePartEnded()
	}
	b.review()
}

// sizing finds how large batches can be. The server may have no batch form, or a lower
// cap than it states, or may reject a whole batch for one bad value.
type sizing struct {
	size int
	// worked is set once a batch has succeeded, and shrank once size has fallen after that.
	worked, shrank bool
	lastRejected   bool
	singles        int // calls made at size 1
}

// nextSize is the most that the next call may ask for.
func (s *sizing) nextSize() int {
	if s.size > 1 {
		return s.size
	}
	s.singles++
	if s.singles%trialEvery == 1 {
		return 2
	}
	return 1
}

// noteSuccess lets batches double, or grow by a quarter once that has gone wrong.
func (s *sizing) noteSuccess(g *Group, most int) {
	grown := 2 * len(g.values)
	if s.shrank {
		grown = len(g.values) + max(len(g.values)/4, 1)
	}
	s.size = min(max(s.size, grown), most)
	s.worked, s.lastRejected = true, false
}

// noteRejection shrinks the size. Until a batch has worked, each rejection halves it, so a
// server with no batch form soon gets single calls.
//
// After that, a rejection more likely means one bad value, and the size falls only to half of
// what the rejected batch was allowed. So ten batches of 100 that fail together leave it at
// 50. The halves that then search those batches for their bad values leave it alone.
func (s *sizing) noteRejection(g *Group) {
	switch {
	case !s.lastRejected && len(g.values) <= s.size/4: // one small batch says nothing about the size
	case !s.worked:
		s.size = max(s.size/2, 1)
	case g.purpose != half:
		s.size, s.shrank = max(min(s.size, g.allowed/2), 1), true
	}
	s.lastRejected = true
}
