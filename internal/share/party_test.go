package share

import (
	"testing"
	"time"
)

func TestEveryKindOfPartyTreatsOneCallerAlike(t *testing.T) {
	for name, c := range map[string]struct {
		ask
		refusals    int
		queue, dial time.Duration
		want        string
	}{
		"an answer":                  {want: "1s 200, 1 sent, 1 credits, billable"},
		"a retry":                    {refusals: 1, want: "12s 200, 2 sent, 1 credits, billable"},
		"no time for the retry":      {ask{within: 12 * sec}, 1, 0, 0, "1s 429, 1 sent, 0 credits"},
		"just time for it":           {ask{within: 12*sec + ms}, 1, 0, 0, "12s 200, 2 sent, 1 credits, billable"},
		"waits add up":               {ask{maxWait: 19 * sec}, 2, 0, 0, "12s 429, 2 sent, 0 credits"},
		"time in flight is no wait":  {ask{maxWait: 20*sec + ms}, 2, 0, 0, "23s 200, 3 sent, 1 credits, billable"},
		"cancelled in the queue":     {ask{cancelAfter: sec}, 0, time.Minute, 0, "1s context canceled, 0 sent, 0 credits"},
		"cancelled while dialling":   {ask{cancelAfter: sec}, 0, 0, time.Minute, "1s context canceled, 1 sent, 0 credits"},
		"cancelled in flight":        {ask{cancelAfter: 5 * ms}, 0, 0, 0, "5ms context canceled, 1 sent, 0 credits, billable"},
		"cancelled during a backoff": {ask{cancelAfter: 5 * sec}, 1, 0, 0, "5s 429, context canceled, 1 sent, 0 credits"},
		"cancelled during the retry": {ask{cancelAfter: 11500 * ms}, 1, 0, 0, "11.5s context canceled, 2 sent, 0 credits, billable"},
		"stopped in flight":          {ask{stopAfter: 5 * ms}, 0, 0, 0, "1s 200, 1 sent, 1 credits, billable"},
	} {
		for _, party := range []string{"lone", "private", "shared", "shared, running to its answer"} {
			inWorld(t, name+", "+party, func(t *testing.T, w *world) {
				w.refuseFirst(c.refusals)
				w.queue, w.dial, w.RunToAnswer = c.queue, c.dial, party == "shared, running to its answer"
				c.lone, c.solo = party == "lone", party == "private"
				want(t, w.call(c.ask), c.want)
			})
		}
	}
}

func TestWaitedLeavesOutTheTimeInFlight(t *testing.T) {
	for _, lone := range []bool{false, true} {
		inWorld(t, "two queues and a backoff", func(t *testing.T, w *world) {
			w.refuseFirst(1)
			w.queue = 3 * sec
			if r := w.await(ask{lone: lone}); r.Waited != 16*sec {
				t.Errorf("waited %v", r.Waited)
			}
		})
	}
}
