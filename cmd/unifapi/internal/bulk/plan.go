package bulk

import (
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"
)

const (
	// A job with batches has workers for this many, to keep them full at the documented quota.
	batchesAtOnce = 10
	// A worker takes about 25 KiB, so more than the most would take a million rows past 200 MiB.
	minBatchWorkers, maxBatchWorkers = 1000, 3000

	callWorkers = 64 // for a job with no batches: few, so that a stop leaves few listings half read
)

// turn is when a run makes a row's call. Calls that have failed before go last, so that they cannot
// hold up the others.
type turn byte

const (
	never turn = iota
	firstTry
	retry turn = math.MaxUint8
)

// turnOf returns the turn of a call that is due. Listings go in the order of the updates that last
// read them, so that updates which keep running out of credits still get to each one.
func (j *Job) turnOf(s state) turn {
	switch {
	case s.failure != nil && s.failure.Type != cutShort:
		return retry
	case s.listing == nil:
		return firstTry
	}
	recent := j.journal.updates[max(len(j.journal.updates)-int(retry-firstTry-1), 0):]
	readIn, _ := slices.BinarySearch(recent, s.listing.topRead())
	return firstTry + turn(readIn)
}

// Workers is how many of the job's requests may be under way at once.
func (j *Job) Workers() int {
	if j.batchSize == 1 {
		return callWorkers
	}
	wanted := min(max(batchesAtOnce*j.batchSize, minBatchWorkers), maxBatchWorkers)
	return wanted - wanted%j.batchSize // so that no batch is left part full
}

// survey compares the input with the journal. It gives each row its turn, counts the rows that need
// no call, and adds up the cost of the others. lastWrite is when an earlier run last wrote the journal.
func (j *Job) survey(lastWrite time.Time) error {
	j.turns = make([]turn, j.Rows)
	j.tally.start(j.options.Resume, j.wasFinished)
	pick := func(c *call) (bool, error) {
		if c.Flaw != nil {
			j.tally.noteFlaw(c.Flaw.Type)
		}
		if j.sharers[c.Index] == 0 {
			return false, nil
		}
		s, err := j.stateOf(*c)
		j.tally.noteFound(*c, int(j.sharers[c.Index]), s, lastWrite)
		if err != nil || !s.due {
			return false, err
		}
		j.turns[c.Index] = j.turnOf(s)
		if j.turns[c.Index] == retry {
			c.info.BatchKind += " again"
		}
		if s.strikes > 0 { // it goes alone
			c.info.BatchSize, c.info.BatchKind = 1, ""
		}
		if s.listing == nil || c.info.BatchSize > 1 {
			return true, nil
		}
		j.addListingCost(*c, s.listing)
		return false, nil
	}
	return j.eachBatch(pick, func(batch []call) error {
		j.Cost.AddCall(batch[0].info, len(batch))
		return nil
	})
}

func (j *Job) addListingCost(c call, l *listing) {
	rows, smallPages := 0, 0
	updated := len(l.passes) > 1 && slices.Contains(l.incomplete(), len(l.passes)-1) ||
		l.oldest.offset != 0 && l.topRead() < l.UpdateFrom
	if l.Limit > 0 && !updated {
		rows = l.leftOfLimit()
	}
	if l.wanted(0) < rows {
		smallPages = bits.Len(uint(c.info.PageSize / firstPageSize))
	}
	j.Cost.AddListing(c.info, rows, smallPages)
}

// eachBatch calls visit with the calls that pick accepts, in groups that can each go as one batch.
// It looks about as far ahead as the workers reach. So lookups that lie far apart in the input, or
// between those of other kinds, still start together.
func (j *Job) eachBatch(pick func(*call) (bool, error), visit func([]call) error) error {
	var window []call
	flush := func() error {
		slices.SortStableFunc(window, func(a, b call) int { return strings.Compare(a.info.BatchKind, b.info.BatchKind) })
		for rest := window; len(rest) > 0; {
			n := 1
			for n < min(len(rest), rest[0].info.BatchSize) && rest[n].info.BatchKind == rest[0].info.BatchKind {
				n++
			}
			if err := visit(rest[:n]); err != nil {
				return err
			}
			rest = rest[n:]
		}
		window = window[:0]
		return nil
	}
	err := j.eachCall(func(c call) error {
		if picked, err := pick(&c); err != nil || !picked {
			return err
		}
		window = append(window, c)
		if len(window) < j.Workers() {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
