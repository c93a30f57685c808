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
		{Result{Sign: Reachable, Mock: true}, ""},
	} {
		if h.noteResult(time.Time{}, Slot{}, step.result); h.lastFailure != step.want {
			t.Errorf("step %d: got %q, want %q", i, h.lastFailure, step.want)
		}
	}
}

func TestHiddenLimit(t *testing.T) {
	type step struct {
		at        time.Duration
		retry     bool
		got, want ledger.Outcome
	}
	var (
		alone, pauses           = step{0, false, ledger.SourceRefused, ledger.SourceRefused}, step{0, false, ledger.SourceRefused, ledger.Refused}
		retryAlone, retryPauses = step{0, true, ledger.SourceRefused, ledger.SourceRefused}, step{0, true, ledger.SourceRefused, ledger.Refused}
		served, retryServed     = step{0, false, ledger.Answered, ledger.Answered}, step{0, true, ledger.Answered, ledger.Answered}
		dropped                 = step{0, false, ledger.Dropped, ledger.Dropped}
	)
	after := func(d time.Duration, s step) step { s.at = d; return s }
	for name, steps := range map[string][]step{
		"the third refusal in a row pauses the key": {alone, alone, dropped, pauses, pauses},
		"an answer breaks the row":                  {alone, alone, served, alone, alone, pauses},
		"retries neither count nor break it":        {alone, retryAlone, retryAlone, retryServed, alone, pauses},
		"inputs that always fail pause nothing":     {alone, alone, pauses, retryAlone, served, retryAlone, alone},
		"a retry that gets through confirms it":     {alone, alone, pauses, retryServed, served, retryPauses, pauses},
		"it is kept for three minutes after the last refusal": {
			alone, alone, pauses, retryServed, after(179*sec, retryPauses), after(358*sec, retryPauses), after(538*sec, retryAlone),
		},
	} {
		var h hiddenLimit
		for i, s := range steps {
			if got := h.judge(time.Unix(0, 0).Add(s.at), s.retry, s.got); got != s.want {
				t.Errorf("%s, step %d: got outcome %v, want %v", name, i, got, s.want)
			}
		}
	}
}
