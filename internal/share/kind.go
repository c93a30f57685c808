package share

import (
	"maps"
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/operation"
)

const (
	// A batch joins the queue when no lookup has joined it for quietTime and no other
	// of its kind is under way, and after maxCollecting in any case.
	quietTime, maxCollecting = 20 * time.Millisecond, time.Second
	// trialEvery is how often a batch of two is tried once batches have shrunk to one.
	trialEvery = 50
	// maxKinds is how many kinds are remembered before the idle ones are forgotten.
	maxKinds = 1000
)

// kind is the lookups that can go in one batch, and what has been learned about how
// the server treats their batches.
type kind struct {
	table *Table
	form  *operation.BatchForm

	// open is the flight that new lookups join. It stays open until it is full or has
	// its slot, so a silence fills it at no cost.
	open           *Flight
	opened, active time.Time // when it was made, and when a lookup last came or went
	timer          *time.Timer
	underWay       int // flights that have been launched and have not finished

	sizing
	absences
}

// schedule finds a flight for an item.
func (t *Table) schedule(it *Item) {
	if it.Form == nil {
		t.newFlight(nil, ordinary, it).launch()
		return
	}
	k := t.kinds[it.Kind]
	if k == nil {
		if t.kinds == nil {
			t.kinds = map[Key]*kind{}
		}
		if len(t.kinds)%maxKinds == 0 {
			maps.DeleteFunc(t.kinds, func(_ Key, k *kind) bool { return k.open == nil && k.underWay == 0 })
		}
		k = &kind{table: t, form: it.Form, sizing: sizing{size: it.Form.Max}}
		t.kinds[it.Kind] = k
	}
	k.collect(it)
}

// collect adds an item to the open flight.
func (k *kind) collect(it *Item) {
	k.active = time.Now()
	if k.open == nil {
		k.open, k.opened = k.table.newFlight(k, ordinary), k.active
	}
	k.open.add(it)
	k.review()
}

// review launches the open flight if its time has come, or sets the timer for that.
func (k *kind) review() {
	f := k.open
	if f == nil {
		return
	}
	due := []time.Time{k.opened.Add(maxCollecting)}
	if k.underWay == 0 {
		due = append(due, k.active.Add(quietTime))
	}
	if c := f.mostPressed(); !c.Due().IsZero() {
		due = append(due, c.HarmlessUntil())
	}
	wait := time.Until(slices.MinFunc(due, time.Time.Compare))
	switch {
	case f.cancel != nil: // it is in the queue already
	case wait <= 0 || len(f.items) >= k.size:
		k.stopTimer()
		f.launch()
	case k.timer != nil:
		k.timer.Reset(wait)
	default:
		k.timer = time.AfterFunc(wait, func() {
			k.table.mu.Lock()
			defer k.table.mu.Unlock()
			k.review()
		})
	}
	if len(f.items) >= k.form.Max {
		k.close(f)
	}
}

// close keeps new lookups out of a flight.
func (k *kind) close(f *Flight) {
	if k.open == f {
		k.open = nil
		k.stopTimer()
	}
}

func (k *kind) stopTimer() {
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
}

// trim closes a flight that has its slot, and moves what it cannot carry to another.
func (k *kind) trim(f *Flight, limit int) {
	wasOpen := k.open == f
	k.close(f)
	f.allowed = k.next()
	// Records that were left out before go first, where a server's cap would spare them.
	slices.SortStableFunc(f.items, func(a, b *Item) int { return b.absent - a.absent })
	n := max(min(f.allowed, limit), 1)
	if len(f.items) <= n {
		return
	}
	rest := k.table.newFlight(k, f.role, f.items[n:]...)
	f.items, f.members, f.stale = f.items[:n:n], f.members-rest.members, true
	if rest.launch(); wasOpen {
		k.open = rest
	}
}

// finished notes the end of a flight. Its callers are about to come back for more, so
// the open flight waits for them.
func (k *kind) finished(f *Flight) {
	k.underWay--
	k.active = time.Now()
	if f.role == check {
		k.checksOut--
		k.resolveParked()
	}
	k.review()
}

// sizing finds how large a kind's batches can be. The server may have no batch form, or
// a lower cap, or may fail a whole batch for one bad value.
type sizing struct {
	size int
	// worked is set once a batch has succeeded, and bumped once one has failed since.
	worked, bumped bool
	failing        bool // the last batch was rejected
	singles        int  // calls made at size 1
}

// next is the most that the next call may ask for.
func (s *sizing) next() int {
	if s.size > 1 {
		return s.size
	}
	if s.singles++; s.singles%trialEvery == 1 {
		return 2
	}
	return 1
}

// succeeded lets batches double, or grow by a quarter once that has gone wrong.
func (s *sizing) succeeded(f *Flight, most int) {
	grown := 2 * f.sent
	s.worked, s.failing = true, false
	if s.bumped {
		grown = f.sent + max(f.sent/4, 1)
	}
	s.size = min(max(s.size, grown), most)
}

// rejected halves the size. If batches are known to work, then batches that failed
// together count as one, and the search of a failed one for its bad value as none.
func (s *sizing) rejected(f *Flight) {
	again := s.failing
	s.failing = true
	switch {
	case !again && f.sent <= s.size/4: // one small batch says nothing about the size
	case !s.worked:
		s.size = max(s.size/2, 1)
	case f.role != half:
		s.size, s.bumped = max(min(s.size, f.allowed/2), 1), true
	}
}
