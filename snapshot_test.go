package unifapi_test

import (
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestSnapshot(t *testing.T) {
	rig.Bubble(t, "follows a round", func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 900 * ms, Handler: rig.OKHandler}).Client()
		if got := rig.Snapshot(client); got != (unifapi.Snapshot{}) || got.Estimate(100) != 0 {
			t.Errorf("before any call: %+v", got)
		}
		wait := rig.Start(t, client, 70)
		time.Sleep(1600 * ms)
		got := rig.Snapshot(client)
		if got.Limit != 60 || got.Remaining != 0 || got.Queued != 10 || got.InFlight != 59 || time.Until(got.Reset).Truncate(sec) != 60*sec {
			t.Errorf("at the end of a round: %+v", got)
		}
		if huge := got.Estimate(math.MaxInt); huge < 24*time.Hour {
			t.Errorf("an endless job takes %v", huge)
		}
		wait()
		time.Sleep(time.Hour)
		if got := rig.Snapshot(client); got.Remaining != 60 || !got.Reset.IsZero() {
			t.Errorf("after a silence: %+v", got)
		}
	})
}

func TestEstimate(t *testing.T) {
	rig.Bubble(t, "is not misled by light traffic", func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 50 * ms, Handler: rig.OKHandler}).Client()
		for i := range 70 {
			rig.InTurn(t, client, 1)
			if got := rig.Snapshot(client).Estimate(1000); got < 15*time.Minute || got > 19*time.Minute {
				t.Errorf("after %d calls, 1,000 more take %v", i+1, got)
			}
			time.Sleep(30 * sec)
		}
	})
	rig.Bubble(t, "counts a hold", func(t *testing.T) {
		client := rig.NewScript(rig.Refusal("300")).Client(unifapi.WithMaxRetries(0))
		if rig.Get(t.Context(), client, "/x"); rig.Snapshot(client).Estimate(1) < 300*sec {
			t.Errorf("one call takes %v", rig.Snapshot(client).Estimate(1))
		}
	})
	for _, workers := range []int{1, 8, 64, 1000} {
		rig.Bubble(t, fmt.Sprint(workers, " workers"), func(t *testing.T) {
			began := time.Now()
			ends := map[time.Duration]time.Duration{} // the predicted end, by when it was predicted
			var client *http.Client
			sends := make(chan struct{}, 1000)
			done := make(chan sim.Result)
			go func() {
				done <- sim.Scenario{Workers: workers, Seed: *rig.Seed}.Run(func(network http.RoundTripper) *http.Client {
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
				s := rig.Snapshot(client)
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

func TestLoadSnapshot(t *testing.T) {
	rig.Bubble(t, "shows what another process has spent, with no call", func(t *testing.T) {
		store, s := &sim.Store{Skew: time.Hour}, rig.NewScript(rig.Quota(60, 41))
		transport := unifapi.NewTransport(rig.Key, unifapi.WithStore(store))
		before, _ := transport.LoadSnapshot(t.Context())
		rig.InTurn(t, s.Client(unifapi.WithStore(store)), 1)
		time.Sleep(10 * sec)
		got, err := transport.LoadSnapshot(t.Context())
		if err != nil || before.Known || !got.Known || got.Remaining != 41 || got.Age.Round(ms) != 10*sec || time.Until(got.Reset).Round(sec) != 50*sec {
			t.Errorf("got %+v and %v", got, err)
		}
		store.SetFault(sim.Down)
		if _, err := transport.LoadSnapshot(t.Context()); err == nil {
			t.Error("a store that is down gave no error")
		}
	})
}

func TestASnapshotSaysWhatItKnows(t *testing.T) {
	rig.Bubble(t, "and how old that is", func(t *testing.T) {
		store, s := unifapi.WithStore(new(sim.Store)), rig.NewScript(rig.Quota(60, 0))
		client, fresh := s.Client(store), s.Client(store)
		rig.InTurn(t, client, 1)
		time.Sleep(20 * sec)
		before := rig.Snapshot(fresh)
		rig.GetWithin(2*sec, fresh)
		time.Sleep(5 * sec)
		if a, b := rig.Snapshot(client), rig.Snapshot(fresh); before.Known || !a.Known || a.Age.Round(ms) != 25*sec || !b.Known || b.Age != 5*sec {
			t.Errorf("got %+v, %+v and %+v", before, a, b)
		}
	})
}

func TestLookingChangesNothing(t *testing.T) {
	rig.Bubble(t, "after a reset that was shorter than the window", func(t *testing.T) {
		s := rig.NewScript(rig.Reply{Header: "RateLimit-Policy: \"k\";q=30;w=60\nRateLimit: \"k\";r=0;t=5", After: 200 * ms})
		client := s.Client(unifapi.WithTaper(0))
		rig.InTurn(t, client, 1)
		time.Sleep(10 * sec)
		rig.Snapshot(client)
		time.Sleep(time.Minute)
		began := time.Now()
		if rig.Start(t, client, 30)(); time.Since(began) != 200*ms {
			t.Errorf("the burst took %v", time.Since(began))
		}
	})
}
