package gate

import (
	"slices"
	"testing"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

var (
	unreachable = Result{Answer: ledger.Answer{Outcome: ledger.Unsent}, Sign: Unreachable}
	failing     = Result{Sign: Failing}
	reachable   = Result{Sign: Reachable}
)

func TestOutages(t *testing.T) {
	var probes []call
	for _, at := range []string{"0s", "1s", "3s", "7s", "15s", "31s", "1m1s", "1m31s"} {
		probes = append(probes, call{result: unreachable, want: "sent " + at})
	}
	play(t, "probes go 1, 2, 4 … 30 s apart", Unlimited{}, probes...)
	play(t, "a probe that is answered ends it", Unlimited{},
		call{result: unreachable},
		call{result: reachable, takes: 100 * ms, want: "sent 1s"},
		call{want: "sent 1.1s"},
		call{want: "sent 1.1s"})
	play(t, "a late answer from before it does not", Unlimited{},
		call{result: reachable, takes: 100 * ms},
		call{result: unreachable},
		call{want: "sent 1s"})

	nine := slices.Repeat([]call{{result: failing}}, 9)
	play(t, "ten failures in a row start one", Unlimited{}, slices.Concat(nine, []call{{result: failing}, {want: "sent 1s"}})...)
	play(t, "an answer breaks the row", Unlimited{}, slices.Concat(nine, []call{{result: reachable}}, nine, []call{{}})...)
	play(t, "a call that shows nothing neither counts nor breaks it", Unlimited{},
		slices.Concat(nine, []call{{}, {result: failing}, {want: "sent 1s"}})...)

	mock := call{result: Result{Sign: Unreachable, Mock: true}}
	play(t, "a mock starts none", Unlimited{}, mock, call{})
	play(t, "unless the key has shown a quota", Unlimited{}, call{result: left(59, 60)}, call{}, mock, call{want: "sent 1s"})
}

func TestLastFailure(t *testing.T) {
	var h health
	for i, step := range []struct {
		result Result
		want   string
	}{
		{Result{Sign: Failing, Failure: "502"}, "502"},
		{Result{Sign: NoSign}, "502"},
		{Result{Sign: Reachable, Failure: "401"}, "401"},
		{Result{Sign: Reachable}, ""},
	} {
		if h.noteResult(time.Time{}, false, step.result); h.lastFailure != step.want {
			t.Errorf("step %d: got %q, want %q", i, h.lastFailure, step.want)
		}
	}
}

func TestHiddenLimit(t *testing.T) {
	// A step is the 429 of the first attempt that was sent as this number, or of a retry if 0.
	type step struct {
		at, wait time.Duration
		number   int
		pauses   bool
	}
	row := []step{{number: 1}, {number: 2}, {number: 3, pauses: true}}
	for name, steps := range map[string][]step{
		"the third in a row pauses the key":     append(row, step{number: 4, wait: time.Minute, pauses: true}),
		"in whatever order they are answered":   {{number: 1}, {number: 3}, {number: 2, pauses: true}},
		"or backwards":                          {{number: 3}, {number: 2}, {number: 1, pauses: true}},
		"a call between them breaks the row":    {{number: 1}, {number: 2}, {number: 4}, {number: 5}},
		"so does half a minute":                 {{number: 1}, {number: 2}, {at: 31 * sec, number: 3}},
		"retries do not count":                  {{number: 1}, {}, {}, {number: 2}},
		"afterwards, brief waits pause the key": append(row, step{wait: 5 * sec, pauses: true}, step{wait: 6 * sec}, step{number: 9, pauses: true}),
		"for three minutes":                     append(row, step{at: 179 * sec, pauses: true}, step{at: 180 * sec}),
	} {
		var h hiddenLimit
		for i, s := range steps {
			if got := h.judge(time.Unix(0, 0).Add(s.at), s.number, ledger.Answer{Outcome: ledger.SourceRefused, Wait: s.wait}); (got == ledger.Refused) != s.pauses {
				t.Errorf("%s, step %d: got outcome %v", name, i, got)
			}
		}
	}
}
