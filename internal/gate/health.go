package gate

import (
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

const (
	// maxFailures is how many failures in a row make an outage.
	maxFailures = 10
	// During an outage calls are sent singly, at gaps that double between these.
	minProbeGap, maxProbeGap = time.Second, 30 * time.Second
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
	// Failing is a call that was dropped, or that got a 5xx with no quota.
	Failing
	// Unreachable is a call whose connection did not open.
	Unreachable
)

// health backs a lane off while its calls cannot reach the API.
type health struct {
	failures    int // in a row
	lastFailure string
	// These are set during an outage. A probe is a call that is sent during one.
	probeGap  time.Duration
	nextProbe time.Time
	probesOut int
}

// inOutage reports whether the lane is backing off. An outage is forgotten once a probe has
// been due for maxProbeGap with no call to send, as it may be over by then.
func (h *health) inOutage(now time.Time) bool { return now.Before(h.nextProbe.Add(maxProbeGap)) }

// closedUntil is the time until which the outage is certain to hold calls. It is zero while
// a probe is in flight, as that probe may end the outage at any moment.
func (h *health) closedUntil() time.Time {
	if h.probesOut > 0 {
		return time.Time{}
	}
	return h.nextProbe
}

// noteSend reports whether the call is a probe.
func (h *health) noteSend(now time.Time) bool {
	if !h.inOutage(now) {
		return false
	}
	h.probeGap = min(2*h.probeGap, maxProbeGap)
	h.nextProbe = now.Add(h.probeGap)
	h.probesOut++
	return true
}

func (h *health) noteResult(now time.Time, probe bool, r Result) {
	if probe {
		h.probesOut--
	}
	if r.Sign == Reachable || r.Failure != "" {
		h.lastFailure = r.Failure
	}
	if r.Sign == Failing {
		h.failures++
	}
	switch {
	case r.Sign == Reachable:
		h.failures = 0
		// The late answer to a call from before an outage does not show that it is over.
		if probe {
			h.probeGap, h.nextProbe = 0, time.Time{}
		}
	case h.inOutage(now):
	case r.Sign == Unreachable || r.Sign == Failing && h.failures >= maxFailures:
		h.probeGap, h.nextProbe = minProbeGap, now.Add(minProbeGap)
	}
}
