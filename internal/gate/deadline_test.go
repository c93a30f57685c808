package gate

import (
	"strconv"
	"testing"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

func TestLateCalls(t *testing.T) {
	play(t, "a call needs a second after a silence", new(Local),
		call{result: spent},
		call{within: 61 * sec, want: "late 0s, retry 1m0.05s"},
		call{within: 61100 * ms, want: "sent 1m0.05s"})
	spaced := lane(sec, 0)
	play(t, "even one that is yet to begin", new(Local),
		call{lane: spaced, result: left(1, 2)},
		call{lane: spaced, result: left(0, 2), want: "sent 1s"},
		call{lane: spaced, within: 60500 * ms, want: "late 0s, retry 1m0s"})
	play(t, "a call needs as long as its own operation takes", new(Local),
		call{operation: "slow", takes: 4 * sec, result: spent},
		call{at: 10 * sec, operation: "slow", within: 57 * sec, want: "late 10s, retry 1m4.05s"},
		call{at: 10 * sec, operation: "quick", within: 57 * sec, want: "sent 1m4.05s"})
	play(t, "a wait of under a twentieth of its time fails no call", new(Local),
		call{operation: "slow", takes: 4 * sec, result: spent},
		call{at: 64 * sec, operation: "slow", within: 900 * ms, want: "late 1m4s, retry 1m4.05s"},
		call{at: 64 * sec, operation: "slow", within: 2 * sec, want: "sent 1m4.05s"})
	play(t, "the calls ahead count", new(Local),
		call{result: spent},
		call{result: spent, want: "sent 1m0.05s"},
		call{within: 100 * sec, want: "late 0s, retry 2m0.05s"})
	play(t, "those that have left do not", new(Local),
		call{result: spent},
		call{cancelAt: sec, want: "cancelled 1s"},
		call{at: 2 * sec, within: 100 * sec, want: "sent 1m0.05s"})
	slow := lane(10*sec, 0)
	play(t, "so do the intervals ahead", Unlimited{},
		call{lane: slow},
		call{lane: slow, want: "sent 10s"},
		call{lane: slow, within: 15 * sec, want: "late 0s, retry 20s"},
		call{lane: slow, at: sec, within: 24 * sec, want: "sent 20s"})
	play(t, "so does the next probe", Unlimited{},
		call{result: unreachable},
		call{within: 500 * ms, want: "late 0s, retry 1s"})
	play(t, "a probe fails every waiter that cannot last until the next", Unlimited{},
		call{result: unreachable},
		call{result: unreachable, want: "sent 1s"},
		call{want: "sent 3s"},
		call{within: 2500 * ms, want: "late 1s, retry 3s"})
	play(t, "a call that left from behind is not taken for one ahead", new(Local),
		call{result: spent},
		call{result: spent, takes: sec, want: "sent 1m0.05s"},
		call{result: spent, want: "sent 2m1.1s"},
		call{within: 181500 * ms, want: "late 1m1.05s, retry 3m1.1s"},
		call{cancelAt: sec, want: "cancelled 1s"})
	play(t, "a call leaves just before its deadline", new(distant),
		call{within: 500 * ms, want: "late 475ms, retry 475ms"})
	play(t, "a pause fails every waiter that it makes late, at once", new(Local),
		call{result: spent},
		call{takes: sec, result: func() Result { r := refused(5 * time.Minute); r.Answer.Quota.Limit = 1; return r }(), want: "sent 1m0.05s"},
		call{want: "sent 6m1.1s"},
		call{within: 5 * time.Minute, want: "late 1m1.05s, retry 6m1.1s"})
	play(t, "so does a limit, once it is known", new(Local),
		call{takes: 100 * ms, result: left(1, 2)},
		call{takes: sec, result: left(0, 2), want: "sent 100ms"},
		call{want: "sent 1m1.15s"},
		call{within: 30 * sec, want: "late 100ms, retry 1m0.1s"})
	play(t, "a call that hoped for room from an answer is told when the round ends", new(Local),
		call{result: left(2, 3)},
		call{takes: 30 * sec},
		call{takes: 30 * sec},
		call{within: 5 * sec, want: "late 0s, retry 1m0.05s"})
}

func TestUrgentCalls(t *testing.T) {
	play(t, "wait for the first answer for a twentieth of their time, and pass those with no deadline", new(Local),
		call{takes: 900 * ms, result: left(59, 60)},
		call{want: "sent 900ms"},
		call{within: 2 * sec, takes: sec, want: "sent 100ms"})
	tapered := &Lane{Spacer: &taper{evenly{interval: 10 * sec}}}
	play(t, "pass a call that the taper holds", new(Local),
		call{lane: tapered, result: left(59, 60)},
		call{lane: tapered, want: "sent 12s"},
		call{lane: tapered, within: 3 * sec, want: "sent 2s"})
	play(t, "do not pass in an outage", sluggish{},
		call{result: unreachable, want: "sent 1s"},
		call{at: 1500 * ms, takes: 5 * sec, want: "sent 3s"},
		call{at: 1500 * ms, within: 8 * sec, want: "sent 6s"})
}

// taper spaces only the calls that are not urgent.
type taper struct{ evenly }

func (t *taper) Gap(_ ledger.View, urgent bool) time.Duration {
	if urgent {
		return 0
	}
	return t.interval
}

func TestTiming(t *testing.T) {
	since := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	w := &waiter{Request: Request{Lane: new(Lane)}, Caller: Caller{Since: since, Deadline: since.Add(100 * sec)}}
	for name, c := range map[string]struct {
		outcome        ledger.Outcome
		took           []time.Duration
		urgent, cutoff time.Duration
	}{
		"nothing is known":         {ledger.Answered, nil, 5 * sec, 99975 * ms},
		"a quick operation":        {ledger.Answered, []time.Duration{100 * ms}, 99 * sec, 99900 * ms},
		"a mock is timed too":      {ledger.Unmetered, []time.Duration{10 * sec}, 80 * sec, 90 * sec},
		"a failure is not":         {ledger.Dropped, []time.Duration{10 * sec}, 5 * sec, 99975 * ms},
		"a slower answer counts":   {ledger.Answered, []time.Duration{2 * sec, 10 * sec}, 80 * sec, 90 * sec},
		"a faster one counts less": {ledger.Answered, []time.Duration{10 * sec, 2 * sec}, 82 * sec, 91 * sec},
	} {
		timing := timing{heldAt: since}
		for _, took := range c.took {
			timing.note("", took, c.outcome)
		}
		if urgent, cutoff := timing.urgentAt(w).Sub(since), w.Cutoff(timing.needs(w, w.Caller, false)).Sub(since); urgent != c.urgent || cutoff != c.cutoff {
			t.Errorf("%s: urgent at %v and cut off at %v, want %v and %v", name, urgent, cutoff, c.urgent, c.cutoff)
		}
	}
}

func TestTimingIsBounded(t *testing.T) {
	var timing timing
	for i := range 10 * maxOperations {
		timing.note(strconv.Itoa(i), sec, ledger.Answered)
	}
	if len(timing.latency) > maxOperations+1 {
		t.Errorf("%d operations are kept", len(timing.latency))
	}
}
