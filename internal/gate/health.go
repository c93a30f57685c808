package gate

import (
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// maxFailures is how many failures in a row make an outage.
	maxFailures = 10
	// During an outage calls go one at a time, at gaps that double between these.
	minProbeGap, maxProbeGap = time.Second, 30 * time.Second
	// maxSourceRefusals is how many first attempts in a row may be refused with quota
	// left before that is taken for a limit on the key that its headers do not show.
	maxSourceRefusals = 3
	hiddenLimitMemory = 3 * time.Minute
)

// Result is how a slot's call ended.
type Result struct {
	Answer ledger.Answer
	Sign   Sign
	// Mock is true if the call was not seen to use a network.
	Mock bool
	// Failure describes a failure that other calls may be suffering from, for the
	// errors of those that give up in the queue.
	Failure string
}

// Sign is what one call shows about whether the API can be reached.
type Sign uint8

const (
	// NoSign is a call that shows nothing, such as one that was cancelled.
	NoSign Sign = iota
	// Reachable is a call that the API answered.
	Reachable
	// Failing is a call that was dropped, or that only a gateway answered.
	Failing
	// Unreachable is a call whose connection did not open.
	Unreachable
)

// health backs the whole key off when calls are failing for a common cause.
type health struct {
	failures    int // in a row
	lastFailure string
	sawQuota    bool
	// These are zero unless there is an outage.
	probeGap  time.Duration
	nextProbe time.Time
}

func (h *health) inOutage() bool { return h.probeGap > 0 }

// noteSend reports whether the call is a probe.
func (h *health) noteSend(now time.Time) bool {
	if h.inOutage() {
		h.probeGap = min(2*h.probeGap, maxProbeGap)
		h.nextProbe = now.Add(h.probeGap)
	}
	return h.inOutage()
}

func (h *health) noteResult(now time.Time, s Slot, r Result) {
	// A test's canned failures must stay instant.
	if h.sawQuota = h.sawQuota || r.Answer.HasQuota(); r.Mock && !h.sawQuota && r.Sign != Reachable {
		r.Sign = NoSign
	}
	if r.Sign == Reachable || r.Failure != "" {
		h.lastFailure = r.Failure
	}
	if r.Sign == Failing {
		h.failures++
	}
	switch {
	case r.Sign == Reachable:
		// The late answer to a call from before an outage does not show that it is over.
		if h.failures = 0; s.probe {
			h.probeGap, h.nextProbe = 0, time.Time{}
		}
	case h.inOutage():
	case r.Sign == Unreachable || h.failures >= maxFailures:
		h.probeGap, h.nextProbe = minProbeGap, now.Add(minProbeGap)
	}
}

// hiddenLimit tells a data source's 429s, which hold only their own calls, from those
// of a limit on the key that its headers do not show, which must pause the key.
type hiddenLimit struct {
	streak int // of first attempts that were refused with quota left
	// suspected is until when the last such streak is remembered.
	suspected time.Time
	// confirmed is set if a retry got through meanwhile, so the inputs were not to blame.
	confirmed bool
}

// judge returns a call's outcome as the budget should see it.
func (h *hiddenLimit) judge(now time.Time, retry bool, outcome ledger.Outcome) ledger.Outcome {
	refused, answered := outcome == ledger.SourceRefused, outcome == ledger.Answered
	h.confirmed = now.Before(h.suspected) && (h.confirmed || retry && answered)
	switch {
	case retry:
	case refused:
		h.streak++
	case answered:
		h.streak = 0
	}
	if refused && (h.confirmed || !retry && h.streak >= maxSourceRefusals) {
		h.suspected = now.Add(hiddenLimitMemory)
		return ledger.Refused
	}
	return outcome
}
