package unifapi_test

import (
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestSnapshot(t *testing.T) {
	bubble(t, "follows a round", func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 900 * ms, Handler: okHandler}).Client()
		if got := snapshot(client); got != (unifapi.Snapshot{}) || got.Estimate(100) != 0 {
			t.Errorf("before any call: %+v", got)
		}
		wait := start(t, client, 70)
		time.Sleep(1600 * ms)
		got := snapshot(client)
		if got.Limit != 60 || got.Remaining != 0 || got.Queued != 10 || got.InFlight != 59 || time.Until(got.Reset).Truncate(sec) != 60*sec {
			t.Errorf("at the end of a round: %+v", got)
		}
		if huge := got.Estimate(math.MaxInt); huge < 24*time.Hour {
			t.Errorf("an endless job takes %v", huge)
		}
		wait()
		time.Sleep(time.Hour)
		if got := snapshot(client); got.Remaining != 60 || !got.Reset.IsZero() {
			t.Errorf("after a silence: %+v", got)
		}
	})
}

func TestEstimate(t *testing.T) {
	bubble(t, "is not misled by light traffic", func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 50 * ms, Handler: okHandler}).Client()
		for i := range 70 {
			inTurn(t, client, 1)
			if got := snapshot(client).Estimate(1000); got < 15*time.Minute || got > 19*time.Minute {
				t.Errorf("after %d calls, 1,000 more take %v", i+1, got)
			}
			time.Sleep(30 * sec)
		}
	})
	bubble(t, "counts a hold", func(t *testing.T) {
		client := newScript(refusal("300")).client(unifapi.WithMaxRetries(0))
		if get(t.Context(), client, "/x"); snapshot(client).Estimate(1) < 300*sec {
			t.Errorf("one call takes %v", snapshot(client).Estimate(1))
		}
	})
	for _, workers := range []int{1, 8, 64, 1000} {
		bubble(t, fmt.Sprint(workers, " workers"), func(t *testing.T) {
			began := time.Now()
			ends := map[time.Duration]time.Duration{} // the predicted end, by when it was predicted
			var client *http.Client
			sends := make(chan struct{}, 1000)
			done := make(chan sim.Result)
			go func() {
				done <- sim.Scenario{Workers: workers, Seed: *seed}.Run(func(network http.RoundTripper) *http.Client {
					client = sim.Unifapi(unifapi.WithHook(func(e unifapi.Event) {
						if e.Kind == unifapi.EventSend {
							sends <- struct{}{}
						}
					}))(network)
					return client
				})
			}()
			sends <- <-sends // the client exists now
			for range 120 {
				time.Sleep(7 * sec)
				s := snapshot(client)
				ends[time.Since(began)] = time.Since(began) + s.Estimate(1000-len(sends)-s.Queued)
			}
			end := (<-done).Elapsed
			for at, predicted := range ends {
				if (predicted - end).Abs() > (end-at)/10 {
					t.Errorf("at %v it predicted an end at %v, which came at %v", at, predicted, end)
				}
			}
		})
	}
}
