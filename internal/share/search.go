package share

import "github.com/unifapi/unifapi/internal/gate"

// search looks for the records that made a batch fail. It tries the batch in parts, and judges
// them once all have ended:
//
//   - If some part did not fail, each that did is searched in turn.
//   - If both halves failed, each is halved once more.
//   - If all four quarters failed too, the API is taken to be down, and that is their answer.
//
// So one bad record fails alone, and an outage costs seven calls a batch.
type search struct {
	batcher *batcher
	// quarters is true if the parts are halves of halves that both failed.
	quarters               bool
	parts, ended, failures int
	// failed holds the parts that can be divided further.
	failed []failedPart
}

type failedPart struct {
	pause   *pause
	attempt Attempt
}

// searchFrom starts a search of items, whose batch has ended in failure.
func (b *batcher) searchFrom(items []*Item, failure Attempt) {
	(&search{batcher: b}).tryHalves(items, failure)
}

// tryHalves starts a job for each half of items. A member who cannot wait for that, or whose
// job cannot be sent, gets failure.
func (s *search) tryHalves(items []*Item, failure Attempt) {
	retry := Retry{At: failure.NotBefore, Needs: gate.MinTimeLeft, Backoff: true}
	for _, part := range [][]*Item{items[:len(items)/2], items[len(items)/2:]} {
		if g := s.batcher.groupApart(half, part...); g != nil && g.awaitRetry(failure, retry) {
			g.search = s
			g.start()
		}
	}
}

// keep holds a part that has failed until the others have ended.
func (s *search) keep(items []*Item, failure Attempt) {
	p := s.batcher.table.pause(items, func(items []*Item) { s.batcher.searchFrom(items, failure) })
	s.failed = append(s.failed, failedPart{p, failure})
}

// notePartEnded judges the parts, if that was the last.
func (s *search) notePartEnded() {
	s.ended++
	if s.ended < s.parts {
		return
	}
	quarters := &search{batcher: s.batcher, quarters: true}
	for _, part := range s.failed {
		items := part.pause.end()
		switch {
		case s.failures < s.parts:
			s.batcher.searchFrom(items, part.attempt)
		case !s.quarters:
			quarters.tryHalves(items, part.attempt)
		default:
			for _, it := range items {
				it.deliver(part.attempt)
			}
		}
	}
}
