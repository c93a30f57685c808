package unifapi_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestLearning(t *testing.T) {
	rig.Bubble(t, "unanswered calls are followed after 1, 2, 4 s", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 50).Late(10 * sec))
		rig.Start(t, s.Client(), 6)()
		s.WantSends(t, 0, sec, 3*sec, 7*sec, 10*sec, 10*sec)
	})
	rig.Bubble(t, "a plain mock turns pacing off, until a quota comes", func(t *testing.T) {
		s := rig.NewScript(append(slices.Repeat([]rig.Reply{{After: 100 * ms}}, 200), rig.Quota(60, 0))...)
		client := s.Client()
		if rig.Start(t, client, 200)(); time.Since(s.Start) != 200*ms {
			t.Errorf("took %v", time.Since(s.Start))
		}
		if rig.InTurn(t, client, 2); time.Since(s.Start) < 60*sec {
			t.Error("the quota was ignored")
		}
	})
	for _, header := range []string{"RateLimit-Remaining: -1", "X-RateLimit-Limit: 60", "Age: 30"} {
		rig.Bubble(t, "a 200 with only "+header+" is no plain mock", func(t *testing.T) {
			s := rig.NewScript(rig.Reply{Header: header}, rig.Quota(60, 0).Late(100*ms))
			rig.Start(t, s.Client(), 3)()
			s.WantSends(t, 0, 0, 100*ms+60*sec+rig.Margin)
		})
	}
	rig.Bubble(t, "a gateway's 502 teaches nothing", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms})
		gateway := rig.NewScript(rig.Reply{Status: 502})
		client := server.Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/0" {
				time.Sleep(100 * ms)
				return gateway.RoundTrip(req)
			}
			return server.Transport().RoundTrip(req)
		})))
		rig.StartInOrder(t, client, 101)()
		rig.WantServed(t, server, 100)
	})
}

func TestCounting(t *testing.T) {
	rig.Bubble(t, "waits for the reset, then runs at the new quota", func(t *testing.T) {
		s := rig.NewScript(
			rig.Reply{Header: "RateLimit-Limit: 2\nRateLimit-Remaining: 1"},
			rig.Reply{Header: "RateLimit-Remaining: 0\nRateLimit-Reset: 1"},
			rig.Reply{Header: "RateLimit-Limit: 100\nRateLimit-Remaining: 99"})
		rig.InTurn(t, s.Client(), 6)
		s.WantSends(t, 0, 0, sec+rig.Margin, sec+rig.Margin, sec+rig.Margin, sec+rig.Margin)
	})
	rig.Bubble(t, "a higher count that arrives late leaves the key closed", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 5), rig.Quota(60, 4).Late(2*sec), rig.Quota(60, 0))
		client := s.Client(unifapi.WithTaper(0))
		rig.StartInOrder(t, client, 3)()
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 0, 0, 60*sec+rig.Margin)
	})
	rig.Bubble(t, "an old round's 0 leaves the key open", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 1), rig.Quota(60, 0).Late(70*sec), rig.Quota(60, 59))
		client := s.Client()
		rig.StartInOrder(t, client, 3)()
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 0, 65*sec, 70*sec)
	})
	rig.Bubble(t, "a dropped call stays counted", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(3, 2), rig.Quota(3, 1).Late(2*sec), rig.Reply{Err: io.ErrUnexpectedEOF}, rig.Quota(3, 2))
		client := s.Client()
		rig.StartInOrder(t, client, 3)()
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 0, 0, 65*sec)
	})
	rig.Bubble(t, "a call that never left costs nothing", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(2, 1), rig.DialFailure, rig.Quota(2, 0))
		rig.StartInOrder(t, s.Client(unifapi.WithTaper(0), unifapi.WithMaxRetries(0)), 3)()
		s.WantSends(t, 0, 0, sec)
	})
	rig.Bubble(t, "a reset just before our own", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms, Handler: rig.OKHandler})
		client := server.Client()
		began := time.Now()
		rig.InTurn(t, client, 1)
		time.Sleep(60100*ms - time.Since(began))
		rig.InTurn(t, client, 1)
		time.Sleep(61*sec - time.Since(began))
		rig.Start(t, client, 60)()
		rig.WantServed(t, server, 62)
	})
	rig.Bubble(t, "a keyless 404 leaves the quota alone", func(t *testing.T) {
		client := rig.NewScript(rig.Quota(600, 599), rig.Quota(60, 60).As(404)).Client()
		rig.StartInOrder(t, client, 2)()
		if got := rig.Snapshot(client); got.Limit != 600 || got.Remaining != 598 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestQuotaChanges(t *testing.T) {
	rig.Bubble(t, "raised, while every call takes 70 s", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 10, Latency: 70 * sec, Handler: rig.OKHandler})
		began := time.Now()
		time.AfterFunc(3*time.Minute, func() { server.SetQuota(60) })
		rig.Start(t, server.Client(), 300)()
		if rig.WantServed(t, server, 300); time.Since(began) > 13*time.Minute {
			t.Errorf("took %v; at the old quota it takes over 30 minutes", time.Since(began))
		}
	})
	rig.Bubble(t, "lowered", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms, Handler: rig.OKHandler})
		client := server.Client()
		time.AfterFunc(30*sec, func() { server.SetQuota(10) })
		rig.Start(t, client, 200)()
		if got := server.Counts(); got.Refused > 50 || rig.Snapshot(client).Limit != 10 {
			t.Errorf("the server saw %+v, and the client %+v", got, rig.Snapshot(client))
		}
	})
}

func TestOtherLimiters(t *testing.T) {
	for name, reset := range map[string]func(h http.Header) int{
		"next token": func(http.Header) int { return 1 },
		"full":       func(h http.Header) int { n, _ := strconv.Atoi(h.Get("RateLimit-Remaining")); return 60 - n },
	} {
		rig.Bubble(t, "a bucket with X-RateLimit fields, reset at "+name, func(t *testing.T) {
			scenario := sim.Scenario{Rule: unifapitest.Bucket, Median: 1500 * ms, Seed: *rig.Seed}
			got := scenario.Run(func(network http.RoundTripper) *http.Client {
				return sim.Unifapi()(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
					sent := time.Now().Unix() + 1
					resp, err := network.RoundTrip(req)
					h := resp.Header
					resp.Header = http.Header{
						"Date": h["Date"], "X-Ratelimit-Limit": h["Ratelimit-Limit"], "X-Ratelimit-Remaining": h["Ratelimit-Remaining"],
						"X-Ratelimit-Reset": {strconv.FormatInt(sent+int64(reset(h)), 10)},
					}
					return resp, err
				}))
			})
			if share := got.Share(scenario.Limit()); len(got.Refusals) >= 10 || got.Lost > 0 || share < 0.9 {
				t.Errorf("%d refused, %d lost, share %.3f", len(got.Refusals), got.Lost, share)
			}
		})
	}
	rig.Bubble(t, "a hidden limit of 10 a second loses no call", func(t *testing.T) {
		hidden, refuser := rate.NewLimiter(10, 10), rig.NewScript(rig.Refusal("1").Late(50*ms))
		got := sim.Scenario{Calls: 300, Seed: *rig.Seed}.Run(func(network http.RoundTripper) *http.Client {
			return sim.Unifapi()(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
				if !hidden.Allow() {
					return refuser.RoundTrip(req)
				}
				return network.RoundTrip(req)
			}))
		})
		if got.Lost > 0 || len(refuser.Sends()) == 0 {
			t.Errorf("%d lost, %d refused", got.Lost, len(refuser.Sends()))
		}
	})
}

func TestSpacing(t *testing.T) {
	for _, c := range []struct {
		name        string
		opt         unifapi.Option
		least, most time.Duration // from the first send to the sixtieth
	}{
		{"default", unifapi.WithPrivatePacer(), 550 * ms, 600 * ms},
		{"gentle", unifapi.WithTaper(0.25), 14 * sec, 15 * sec},
		{"capped", unifapi.WithMinInterval(sec), 59 * sec, 59*sec + ms},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			var replies []rig.Reply
			for i := range 60 {
				replies = append(replies, rig.Quota(60, 59-i))
			}
			s := rig.NewScript(replies...)
			rig.InTurn(t, s.Client(c.opt), 60)
			sends := s.Sends()
			if last := sends[59].At; last < c.least || last > c.most || last-sends[58].At < sends[50].At-sends[49].At-time.Microsecond {
				t.Errorf("sent the last at %v, the one before at %v", last, sends[58].At)
			}
		})
	}
}

func TestSharing(t *testing.T) {
	// The second bubble's clock starts before the first one's ended.
	for range 2 {
		rig.Bubble(t, "clients share a key's pacer, and keys share nothing", func(t *testing.T) {
			s := rig.NewScript(rig.Quota(60, 0))
			for _, key := range []string{"shared", "apart", " shared\n"} {
				rig.InTurn(t, unifapi.NewClient(key, unifapi.WithTransport(s), unifapi.WithBaseURL("http://sharing.test")), 1)
			}
			s.WantSends(t, 0, 0, 60*sec+rig.Margin)
			time.Sleep(time.Hour)
			for _, key := range []string{"shared", "apart"} {
				rig.InTurn(t, unifapi.NewClient(key, unifapi.WithTransport(s), unifapi.WithBaseURL("http://sharing.test")), 1)
			}
		})
	}
	rig.Bubble(t, "idle pacers go away, and a held one stays", func(t *testing.T) {
		header := rig.ParseHeader("RateLimit-Remaining: 59")
		held := rig.NewScript(rig.Refusal("600"))
		client := held.Client(unifapi.WithMaxRetries(0), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/held" {
				return held.RoundTrip(req)
			}
			return &http.Response{StatusCode: http.StatusOK, Header: header}, nil
		})))
		rig.Get(t.Context(), client, "/held").Want(t, 429)
		for i := range 100_000 {
			rig.GetAs(t.Context(), client, strconv.Itoa(i), "/x")
		}
		time.Sleep(2 * time.Minute)
		if rig.GetAs(t.Context(), client, "last", "/x"); unifapi.PacerCount(client) != 2 {
			t.Errorf("%d pacers are left", unifapi.PacerCount(client))
		}
		if err := rig.GetWithin(time.Minute, client).Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("the hold was lost: %v", err)
		}
	})
}

func TestASweepKeepsThePacersThatMatter(t *testing.T) {
	// sweep makes a call with another key, which is when idle pacers are forgotten.
	sweep := func(t *testing.T, client *http.Client) {
		req := rig.Request(t.Context(), http.MethodGet, "/x", nil)
		req.Header.Set("Authorization", "Bearer another-key-0123456789")
		rig.Finish(client.Do(req)).Want(t, 200)
	}
	rig.Bubble(t, "one that holds calls back", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0), rig.Reply{})
		client := s.Client()
		rig.InTurn(t, client, 1)
		time.Sleep(40 * sec)
		sweep(t, client)
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 40*sec, 60050*ms)
	})
	rig.Bubble(t, "one with a call in flight", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0).Late(80*sec), rig.Reply{})
		client := s.Client(unifapi.WithAttemptTimeout(time.Hour))
		wait := rig.Start(t, client, 1)
		time.Sleep(70 * sec)
		sweep(t, client)
		if wait(); rig.Snapshot(client).Limit != 60 {
			t.Errorf("its answer was lost: %+v", rig.Snapshot(client))
		}
	})
	rig.Bubble(t, "the one that is wanted, with what it has learned", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 59).Late(200 * ms))
		client := s.Client()
		rig.InTurn(t, client, 1)
		time.Sleep(time.Hour - 200*ms)
		rig.Start(t, client, 2)()
		s.WantSends(t, 0, time.Hour, time.Hour)
	})
}

func TestNoFailureKeepsAPacerAlive(t *testing.T) {
	failures := []rig.Reply{
		rig.DialFailure, {Err: io.ErrUnexpectedEOF}, {After: 24 * time.Hour}, rig.Refusal("30"),
		{Status: 401}, {Status: 502}, rig.Quota(60, 9).As(503), rig.Quota(60, 0).Late(sec),
	}
	for name, shared := range map[string]bool{"alone": false, "with a store that fails too": true} {
		rig.Bubble(t, name, func(t *testing.T) {
			s, store := rig.NewScript(slices.Repeat(failures, 200)...), &sim.Store{Latency: ms, Skew: time.Hour}
			client := s.Client(unifapi.WithServerErrorRetries())
			if shared {
				client = s.Client(unifapi.WithStore(store))
			}
			var calls sync.WaitGroup
			for i := range 600 {
				store.SetFault([]sim.Fault{sim.Healthy, sim.Down, sim.Slow, sim.Hung}[i/50%4])
				patience := []time.Duration{sec / 2, 20 * sec, time.Hour}[i%3]
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					if i%7 == 0 {
						defer time.AfterFunc(patience/10, cancel).Stop()
					}
					rig.GetAs(ctx, client, strconv.Itoa(i%20), "/x")
				})
				time.Sleep(sec)
			}
			calls.Wait()

			time.Sleep(time.Hour)
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			rig.Get(ctx, client, "/x") // any call has the client sweep
			if left := unifapi.PacerCount(client); left != 1 {
				t.Errorf("%d pacers are left", left)
			}
		})
	}
}
