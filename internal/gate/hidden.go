package gate

import (
	"slices"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// hiddenLimitMemory is how long a hidden limit is remembered.
	hiddenLimitMemory = 3 * time.Minute
	// maxRowGap is the most time between two refusals of one row. Calls that are further
	// apart have met no limit on their rate.
	maxRowGap = 30 * time.Second
	// briefWait is the longest wait for which pausing the key costs little.
	briefWait = 5 * time.Second
)

// hiddenLimit detects a limit on the key that the headers do not show. A 429 with quota
// left normally comes from a data source, and holds only its own call. But a hidden limit
// is assumed, and the key paused, if three first attempts that were sent in a row are all
// refused with quota left.
type hiddenLimit struct {
	sent int // first attempts so far
	// refused holds the numbers of the latest first attempts that were refused with quota
	// left.
	refused     []int
	lastRefused time.Time
	// until is when the limit is forgotten.
	until time.Time
}

// number returns a first attempt's place in the order of sending, and 0 for a retry.
func (h *hiddenLimit) number(retry bool) int {
	if retry {
		return 0
	}
	h.sent++
	return h.sent
}

// judge returns the outcome of the call with this number, as the budget should see it.
func (h *hiddenLimit) judge(now time.Time, n int, a ledger.Answer) ledger.Outcome {
	if a.Outcome != ledger.SourceRefused {
		return a.Outcome
	}
	if n > 0 {
		if now.Sub(h.lastRefused) > maxRowGap {
			h.refused = nil
		}
		h.lastRefused = now
		h.refused = append(h.refused[max(len(h.refused)-64, 0):], n)
		was := func(offset int) bool { return slices.Contains(h.refused, n+offset) }
		if was(-2) && was(-1) || was(-1) && was(1) || was(1) && was(2) {
			h.until = now.Add(hiddenLimitMemory)
			return ledger.Refused
		}
	}
	// Retries that did not pause the key would run into the limit together.
	if now.Before(h.until) && a.Wait <= briefWait {
		return ledger.Refused
	}
	return a.Outcome
}
