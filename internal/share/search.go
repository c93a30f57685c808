package share

import "github.com/unifapi/unifapi/internal/gate"

// A search of a batch with more than maxUnprobed records sends so many probes.
const maxUnprobed, probes = 100, 2

// search looks for the records that made a batch fail. It tries the batch in parts, and judges
// them once all have ended. If some part did not fail, each that did is searched in turn. If all
// failed, the search goes on to its next round, and after the last the API is taken to be down.
//
// So one bad record fails alone, and an outage costs seven calls a batch, or nine a large one.
type search struct {
	batcher                *batcher
	round                  round
	parts, ended, failures int
	// failed holds the items that have no verdict yet.
	failed []failedPart
}

// round is which parts a search tries.
type round int

const (
	halves round = iota
	quarters
	// singles are probes of one record each. The quarters of a large batch may each have a bad
	// record, even if only one in a hundred is bad.
	singles
)

type failedPart struct {
	pause   *pause
	attempt Attempt
}

// searchFrom starts a search of items, whose batch has ended in failure.
func (b *batcher) searchFrom(items []*Item, failure Attempt) {
	(&search{batcher: b}).tryHalves(items, failure)
}

func (s *search) tryHalves(items []*Item, failure Attempt) {
	s.try(items[:len(items)/2], failure)
	s.try(items[len(items)/2:], failure)
}

// try starts a job for part of a batch that has failed. That failure is the result of any member
// who cannot wait for the job.
func (s *search) try(part []*Item, failure Attempt) {
	retry := Retry{At: failure.NotBefore, Needs: gate.MinTimeLeft, Backoff: true}
	if g := s.batcher.groupApart(half, part...); g != nil && g.awaitRetry(failure, retry) {
		g.search = s
		g.start()
	}
}

// keep holds a part that has failed until the others have ended. A part that cannot wait is searched
// by itself, unless all four quarters have failed already.
func (s *search) keep(items []*Item, failure Attempt) {
	p := s.batcher.table.pause(items, func(items []*Item) {
		if s.round == singles {
			failAll(items, failure)
		} else {
			s.batcher.searchFrom(items, failure)
		}
	})
	s.failed = append(s.failed, failedPart{p, failure})
}

// notePartEnded judges the parts, if that was the last.
func (s *search) notePartEnded() {
	s.ended++
	if s.ended < s.parts {
		return
	}
	size := 0
	for _, part := range s.failed {
		size += len(part.pause.items)
	}
	next := &search{batcher: s.batcher, round: s.round + 1}
	for _, part := range s.failed {
		items := part.pause.end()
		switch {
		case s.failures < s.parts:
			s.batcher.searchFrom(items, part.attempt)
		case next.round == quarters:
			next.tryHalves(items, part.attempt)
		case next.round == singles && size > maxUnprobed:
			next.probe(items, part.attempt)
		default:
			failAll(items, part.attempt)
		}
	}
}

// failAll gives items a failure whose bill has been divided already.
func failAll(items []*Item, failure Attempt) {
	for _, it := range items {
		it.deliver(failure)
	}
}

// probe tries some of items alone, if the search has probes left, and keeps the others.
func (s *search) probe(items []*Item, failure Attempt) {
	for len(items) > 0 && s.parts < probes {
		s.try(items[:1], failure)
		items = items[1:]
	}
	s.keep(items, failure)
}
