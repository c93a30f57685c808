package integration

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// fate is what happens to a call after the pacer has let it go.
type fate int

const (
	answered      fate = iota
	answerDropped      // counted, and then the connection drops
	answerBare         // counted, and then a gateway strips the quota
	neverCounted       // lost on the way
	neverOpened
)

// plan is one call of a random history.
type plan struct {
	Gap      time.Duration // since the call before
	Transit  time.Duration // until it reaches the limiter
	Latency  time.Duration // from there until its answer
	Patience time.Duration // until the caller cancels; 0 for never
	Fate     fate
}

// durations draws from 0 to one of the bounds, in milliseconds.
func durations(bounds ...time.Duration) *rapid.Generator[time.Duration] {
	return rapid.Custom(func(t *rapid.T) time.Duration {
		bound := rapid.SampledFrom(bounds).Draw(t, "bound")
		d := time.Duration(rapid.Int64Range(0, int64(bound/ms)).Draw(t, "ms")) * ms
		if rapid.Bool().Draw(t, "near the bound") {
			return bound - d
		}
		return d
	})
}

var plans = rapid.Custom(func(t *rapid.T) plan {
	return plan{
		Gap:      durations(0, 0, 0, sec, 10*sec, 61*sec, 66*sec, 200*sec).Draw(t, "gap"),
		Transit:  durations(40*ms, 40*ms, 4999*ms).Draw(t, "transit"),
		Latency:  durations(300*ms, 300*ms, 5*sec, 61*sec, 160*sec).Draw(t, "latency"),
		Patience: durations(0, 0, 0, 0, sec, 100*sec).Draw(t, "patience"),
		Fate:     rapid.SampledFrom([]fate{answered, answered, answered, answered, answered, answerDropped, answerBare, neverCounted, neverOpened}).Draw(t, "fate"),
	}
})

// rapid's default of 100 histories is too few to measure how many are excused.
func init() { _ = flag.Set("rapid.checks", "500") }

// A lone process may be refused if the vendor lowers the quota, if a request
// takes over 5 s to reach the limiter, or if the budget runs out before the
// first usable answer. The histories here leave out the first two. Few allow the
// third, and one in which it happens is excused from the check for refusals.
func TestLoneProcessIsNeverRefusedOrStalled(t *testing.T) {
	rig.Long(t)
	var histories, excused int
	rapid.Check(t, func(t *rapid.T) {
		config := unifapitest.Config{
			Rule:    rapid.SampledFrom(vendorRules).Draw(t, "rule"),
			Quota:   rapid.SampledFrom([]int{1, 2, 3, 5, 10, 60}).Draw(t, "quota"),
			Handler: rig.OKHandler,
		}
		history := rapid.SliceOfN(plans, 20, 150).Draw(t, "history")
		raiseAt := durations(time.Hour).Draw(t, "raise at")
		raiseBy := rapid.IntRange(0, 10).Draw(t, "raise by")
		mayRunOut := !slices.Contains(rapid.SliceOfN(rapid.Bool(), 5, 5).Draw(t, "may run out"), false) // one in 32
		rapid.SyncTest(t, func(t *rapid.T) {
			server := unifapitest.NewMemoryServer(config)
			defer time.AfterFunc(raiseAt, func() { server.SetQuota(config.Quota + raiseBy) }).Stop()
			w := &world{server: server, history: history, quota: config.Quota, mayRunOut: mayRunOut}
			client := server.Client(unifapi.WithTransport(w), unifapi.WithMaxRetries(0))

			var calls sync.WaitGroup
			for i, p := range history {
				time.Sleep(p.Gap)
				calls.Go(func() {
					// Each call ahead can cost a round, or six if it is refused.
					began, enough := time.Now(), time.Duration(i+2)*130*sec+160*sec
					ctx, cancel := context.WithTimeout(context.Background(), 6*enough)
					defer cancel()
					if p.Patience > 0 {
						defer time.AfterFunc(p.Patience, cancel).Stop()
					}
					got := rig.Get(ctx, client, "/"+strconv.Itoa(i))
					if errors.Is(got.Err, context.DeadlineExceeded) || time.Since(began) > enough && !w.excused.Load() {
						t.Errorf("call %d stalled: %v", i, got.Err)
					}
				})
				synctest.Wait() // so that the calls queue in the order of the history
			}
			calls.Wait()
			w.travelling.Wait()
			if refused := server.Counts().Refused; refused > 0 && !w.excused.Load() {
				t.Errorf("%d calls were refused", refused)
			}
			if histories++; w.excused.Load() {
				excused++
			}
		})
	})
	if t.Logf("%d of %d histories were excused", excused, histories); 20*excused >= histories {
		t.Error("want under 5%")
	}
}

// world carries each call to the server as its plan says. A call goes on
// travelling after its caller has given up.
type world struct {
	server     *unifapitest.Server
	history    []plan
	quota      int
	travelling sync.WaitGroup
	// Unless mayRunOut is set, a client that has had no usable answer gets one at once
	// to the last call that the quota allows.
	mayRunOut bool

	blindSends        atomic.Int32 // made before the first usable answer
	informed, excused atomic.Bool
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	i, _ := strconv.Atoi(path.Base(req.URL.Path))
	p := w.history[i]
	if p.Fate == neverOpened {
		return nil, rig.DialFailure.Err
	}
	if !w.informed.Load() {
		switch sends := int(w.blindSends.Add(1)); {
		case sends > w.quota:
			w.excused.Store(true)
		case sends == w.quota && !w.mayRunOut:
			p = plan{Fate: answered}
		}
	}
	answers := make(chan *http.Response, 1)
	w.travelling.Go(func() {
		defer close(answers)
		time.Sleep(p.Transit)
		if p.Fate != neverCounted {
			resp, _ := w.server.Transport().RoundTrip(req.WithContext(context.Background()))
			time.Sleep(p.Latency)
			answers <- resp
		}
	})
	select {
	case <-req.Context().Done():
		return nil, req.Context().Err()
	case resp := <-answers:
		switch p.Fate {
		case answered:
			w.informed.Store(true)
			return resp, nil
		case answerBare:
			return &http.Response{StatusCode: http.StatusBadGateway}, nil
		default:
			return nil, io.ErrUnexpectedEOF
		}
	}
}

func TestACountFromBeforeARaiseIsNotTheNewest(t *testing.T) {
	rig.Bubble(t, "anchored", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1, Handler: rig.OKHandler})
		time.AfterFunc(sec/2, func() { server.SetQuota(5) })
		w := &world{server: server, history: []plan{{Latency: 3 * sec}, {}, {Transit: 4 * sec}}}
		client := server.Client(unifapi.WithTransport(w), unifapi.WithTaper(0))
		rig.StartInOrder(t, client, 3)()
		w.history = []plan{{Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}}
		rig.StartInOrder(t, client, 5)()
		rig.WantServed(t, server, 8)
	})
}
