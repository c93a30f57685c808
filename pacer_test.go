package unifapi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func wantDeadlineError(t *testing.T, err error, retryAt time.Time) {
	t.Helper()
	typed, ok := errors.AsType[*unifapi.DeadlineError](err)
	timeout, _ := errors.AsType[net.Error](err)
	if !ok || !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, unifapi.ErrNotSent) || !timeout.Timeout() {
		t.Errorf("got %v, want an unsent DeadlineError", err)
	} else if typed.RetryAt.Sub(retryAt).Abs() > sec {
		t.Errorf("RetryAt is %v, want about %v", typed.RetryAt, retryAt)
	}
}

func wantServed(t *testing.T, server *unifapitest.Server, served int) {
	t.Helper()
	if got := server.Counts(); got.Served != served || got.Refused > 0 {
		t.Errorf("the server saw %+v, want %d served and none refused", got, served)
	}
}

// startInOrder begins n calls, each once the one before has been sent or queued.
func startInOrder(t *testing.T, client *http.Client, n int) (wait func()) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { get(t.Context(), client, "/"+strconv.Itoa(i)) })
		synctest.Wait()
	}
	return wg.Wait
}

func TestLearning(t *testing.T) {
	bubble(t, "unanswered calls are followed after 1, 2, 4 s", func(t *testing.T) {
		s := newScript(quota(60, 50).late(10 * sec))
		start(t, s.client(), 6)()
		s.wantSends(t, 0, sec, 3*sec, 7*sec, 10*sec, 10*sec)
	})
	bubble(t, "a plain mock turns pacing off, until a quota comes", func(t *testing.T) {
		s := newScript(append(slices.Repeat([]reply{{after: 100 * ms}}, 200), quota(60, 0))...)
		client := s.client()
		if start(t, client, 200)(); time.Since(s.start) != 200*ms {
			t.Errorf("took %v", time.Since(s.start))
		}
		if inTurn(t, client, 2); time.Since(s.start) < 60*sec {
			t.Error("the quota was ignored")
		}
	})
	for _, header := range []string{"RateLimit-Remaining: -1", "X-RateLimit-Limit: 60", "Age: 30"} {
		bubble(t, "a 200 with only "+header+" is no plain mock", func(t *testing.T) {
			s := newScript(reply{header: header}, quota(60, 0).late(100*ms))
			start(t, s.client(), 3)()
			s.wantSends(t, 0, 0, 100*ms+60*sec+margin)
		})
	}
	bubble(t, "a gateway's 502 teaches nothing", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms})
		gateway := newScript(reply{status: 502})
		client := server.Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/0" {
				time.Sleep(100 * ms)
				return gateway.RoundTrip(req)
			}
			return server.Transport().RoundTrip(req)
		})))
		startInOrder(t, client, 101)()
		wantServed(t, server, 100)
	})
}

func TestCounting(t *testing.T) {
	bubble(t, "waits for the reset, then runs at the new quota", func(t *testing.T) {
		s := newScript(
			reply{header: "RateLimit-Limit: 2\nRateLimit-Remaining: 1"},
			reply{header: "RateLimit-Remaining: 0\nRateLimit-Reset: 1"},
			reply{header: "RateLimit-Limit: 100\nRateLimit-Remaining: 99"})
		inTurn(t, s.client(), 6)
		s.wantSends(t, 0, 0, sec+margin, sec+margin, sec+margin, sec+margin)
	})
	bubble(t, "a higher count that arrives late leaves the key closed", func(t *testing.T) {
		s := newScript(quota(60, 5), quota(60, 4).late(2*sec), quota(60, 0))
		client := s.client(unifapi.WithTaper(0))
		startInOrder(t, client, 3)()
		inTurn(t, client, 1)
		s.wantSends(t, 0, 0, 0, 60*sec+margin)
	})
	bubble(t, "an old round's 0 leaves the key open", func(t *testing.T) {
		s := newScript(quota(60, 1), quota(60, 0).late(70*sec), quota(60, 59))
		client := s.client()
		startInOrder(t, client, 3)()
		inTurn(t, client, 1)
		s.wantSends(t, 0, 0, 65*sec, 70*sec)
	})
	bubble(t, "a dropped call stays counted", func(t *testing.T) {
		s := newScript(quota(3, 2), quota(3, 1).late(2*sec), reply{err: io.ErrUnexpectedEOF}, quota(3, 2))
		client := s.client()
		startInOrder(t, client, 3)()
		inTurn(t, client, 1)
		s.wantSends(t, 0, 0, 0, 65*sec)
	})
	bubble(t, "a call that never left costs nothing", func(t *testing.T) {
		s := newScript(quota(2, 1), dialFailure, quota(2, 0))
		startInOrder(t, s.client(unifapi.WithTaper(0), unifapi.WithMaxRetries(0)), 3)()
		s.wantSends(t, 0, 0, sec)
	})
	bubble(t, "a reset just before our own", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms, Handler: okHandler})
		client := server.Client()
		began := time.Now()
		inTurn(t, client, 1)
		time.Sleep(60100*ms - time.Since(began))
		inTurn(t, client, 1)
		time.Sleep(61*sec - time.Since(began))
		start(t, client, 60)()
		wantServed(t, server, 62)
	})
	bubble(t, "a keyless 404 leaves the quota alone", func(t *testing.T) {
		client := newScript(quota(600, 599), quota(60, 60).as(404)).client()
		startInOrder(t, client, 2)()
		if got := snapshot(client); got.Limit != 600 || got.Remaining != 598 {
			t.Errorf("got %+v", got)
		}
	})
}

var okHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestQuotaChanges(t *testing.T) {
	bubble(t, "raised, while every call takes 70 s", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 10, Latency: 70 * sec, Handler: okHandler})
		began := time.Now()
		time.AfterFunc(3*time.Minute, func() { server.SetQuota(60) })
		start(t, server.Client(), 300)()
		if wantServed(t, server, 300); time.Since(began) > 13*time.Minute {
			t.Errorf("took %v; at the old quota it takes over 30 minutes", time.Since(began))
		}
	})
	bubble(t, "lowered", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms, Handler: okHandler})
		client := server.Client()
		time.AfterFunc(30*sec, func() { server.SetQuota(10) })
		start(t, client, 200)()
		if got := server.Counts(); got.Refused > 50 || snapshot(client).Limit != 10 {
			t.Errorf("the server saw %+v, and the client %+v", got, snapshot(client))
		}
	})
}

func TestOtherLimiters(t *testing.T) {
	for name, reset := range map[string]func(h http.Header) int{
		"next token": func(http.Header) int { return 1 },
		"full":       func(h http.Header) int { n, _ := strconv.Atoi(h.Get("RateLimit-Remaining")); return 60 - n },
	} {
		bubble(t, "a bucket with X-RateLimit fields, reset at "+name, func(t *testing.T) {
			scenario := sim.Scenario{Rule: unifapitest.Bucket, Median: 1500 * ms, Seed: *seed}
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
	bubble(t, "a hidden limit of 10 a second loses no call", func(t *testing.T) {
		hidden, refuser := rate.NewLimiter(10, 10), newScript(refusal("1").late(50*ms))
		got := sim.Scenario{Calls: 300, Seed: *seed}.Run(func(network http.RoundTripper) *http.Client {
			return sim.Unifapi()(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
				if !hidden.Allow() {
					return refuser.RoundTrip(req)
				}
				return network.RoundTrip(req)
			}))
		})
		if got.Lost > 0 || len(refuser.sends()) == 0 {
			t.Errorf("%d lost, %d refused", got.Lost, len(refuser.sends()))
		}
	})
}

func TestPause(t *testing.T) {
	bubble(t, "holds the queue; then the retry goes alone, and then the rest", func(t *testing.T) {
		s := newScript(refusal("2").late(100*ms), quota(600, 599).late(500*ms))
		startInOrder(t, s.client(), 51)()
		sends := s.sends()
		if retry := sends[1]; retry.at < 2100*ms || retry.URL.Path != "/0" || sends[2].at != retry.at+500*ms || sends[51].at != sends[2].at {
			t.Errorf("sent %s at %v, and the rest from %v to %v", retry.URL.Path, retry.at, sends[2].at, sends[51].at)
		}
	})
	bubble(t, "Retry-After wins over the reset of a spent quota", func(t *testing.T) {
		s := newScript(reply{status: 503, header: "Retry-After: 120\nRateLimit: \"k\";r=0;t=5"}, reply{})
		client := s.client()
		get(t.Context(), client, "/x").want(t, 503)
		inTurn(t, client, 1)
		s.wantSends(t, 0, 120*sec+margin)
	})
	bubble(t, "only grows", func(t *testing.T) {
		s := newScript(quota(60, 59), refusal("1").late(2*sec), refusal("300"), reply{})
		client := s.client(unifapi.WithMaxRetries(0))
		startInOrder(t, client, 3)()
		if inTurn(t, client, 1); s.sends()[3].at < 300*sec || s.sends()[3].at > 304*sec {
			t.Errorf("the hold ended at %v", s.sends()[3].at)
		}
	})
}

func TestQueue(t *testing.T) {
	bubble(t, "is first in, first out, and a cancelled waiter costs nothing", func(t *testing.T) {
		s := newScript(quota(60, 0), quota(60, 59))
		client := s.client(unifapi.WithMinInterval(ms))
		inTurn(t, client, 1)
		ctx, cancel := context.WithCancel(t.Context())
		for range 100 {
			go func() {
				if err := get(ctx, client, "/cancelled").err; !errors.Is(err, context.Canceled) || !errors.Is(err, unifapi.ErrNotSent) {
					t.Errorf("got %v", err)
				}
			}()
		}
		synctest.Wait()
		wait := startInOrder(t, client, 40)
		cancel()
		wait()
		for i, send := range s.sends()[1:] {
			if send.URL.Path != "/"+strconv.Itoa(i) || send.at > 61*sec {
				t.Errorf("send %d was %s, at %v", i, send.URL.Path, send.at)
			}
		}
	})
}

func TestDeadlines(t *testing.T) {
	bubble(t, "a waiter deep in the queue fails as soon as the hold is known", func(t *testing.T) {
		s := newScript(quota(60, 0).late(500*ms), quota(60, 59))
		client := s.client()
		wait := startInOrder(t, client, 5)
		if wantDeadlineError(t, getWithin(30*sec, client).err, s.start.Add(60*sec)); time.Since(s.start) != 500*ms {
			t.Errorf("failed after %v", time.Since(s.start))
		}
		wait()
	})
	bubble(t, "a spent round is known before its answers", func(t *testing.T) {
		s := newScript(quota(3, 2), quota(3, 1).late(20*sec))
		client := s.client(unifapi.WithTaper(0))
		wait := startInOrder(t, client, 3)
		if wantDeadlineError(t, getWithin(5*sec, client).err, s.start.Add(60*sec)); time.Since(s.start) != 0 {
			t.Errorf("failed after %v", time.Since(s.start))
		}
		wait()
	})
	bubble(t, "but not while an answer may still show room", func(t *testing.T) {
		client := newScript(quota(3, 2).late(2*sec), quota(3, 1), quota(3, 0)).client()
		wait := startInOrder(t, client, 2)
		getWithin(5*sec, client).want(t, 200)
		wait()
	})
	bubble(t, "a call that waits on such an answer learns when the round ends", func(t *testing.T) {
		s := newScript(quota(3, 2).late(160*sec), quota(3, 1))
		client := s.client()
		wait := startInOrder(t, client, 2)
		time.Sleep(2 * sec)
		wantDeadlineError(t, getWithin(10*sec, client).err, s.start.Add(66*sec))
		wantDeadlineError(t, getWithin(66500*ms-time.Since(s.start), client).err, s.start.Add(66*sec))
		wait()
	})
	bubble(t, "a new round needs a second to spare", func(t *testing.T) {
		s := newScript(quota(60, 0))
		client := s.client()
		getWithin(100*ms, client).want(t, 200)
		wantDeadlineError(t, getWithin(60900*ms, client).err, s.start.Add(60*sec))
		getWithin(61100*ms, client).want(t, 200)
	})
	bubble(t, "also when the call is held up after the round has opened", func(t *testing.T) {
		s := newScript(refusal("5"), quota(60, 59).late(900*ms))
		client := s.client()
		wait := startInOrder(t, client, 1)
		wantDeadlineError(t, getWithin(6500*ms, client).err, s.start.Add(6*sec))
		wait()
	})
	bubble(t, "the typed error survives Client.Timeout behind a slow first call", func(t *testing.T) {
		s := newScript(refusal("1"), reply{after: time.Minute})
		client := s.client()
		wait := startInOrder(t, client, 1)
		time.Sleep(1100 * ms)
		hurried := *client
		hurried.Timeout = 500 * ms
		wantDeadlineError(t, get(t.Context(), &hurried, "/x").err, s.start.Add(1500*ms))
		wait()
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
		bubble(t, c.name, func(t *testing.T) {
			var replies []reply
			for i := range 60 {
				replies = append(replies, quota(60, 59-i))
			}
			s := newScript(replies...)
			inTurn(t, s.client(c.opt), 60)
			sends := s.sends()
			if last := sends[59].at; last < c.least || last > c.most || last-sends[58].at < sends[50].at-sends[49].at-time.Microsecond {
				t.Errorf("sent the last at %v, the one before at %v", last, sends[58].at)
			}
		})
	}
}

func TestSharing(t *testing.T) {
	// The second bubble's clock starts before the first one's ended.
	for range 2 {
		bubble(t, "clients share a key's pacer, and keys share nothing", func(t *testing.T) {
			s := newScript(quota(60, 0))
			for _, key := range []string{"shared", "apart", " shared\n"} {
				inTurn(t, unifapi.NewClient(key, unifapi.WithTransport(s), unifapi.WithBaseURL("http://sharing.test")), 1)
			}
			s.wantSends(t, 0, 0, 60*sec+margin)
			time.Sleep(time.Hour)
			for _, key := range []string{"shared", "apart"} {
				inTurn(t, unifapi.NewClient(key, unifapi.WithTransport(s), unifapi.WithBaseURL("http://sharing.test")), 1)
			}
		})
	}
	bubble(t, "idle pacers go away, and a held one stays", func(t *testing.T) {
		header := parseHeader("RateLimit-Remaining: 59")
		held := newScript(refusal("600"))
		client := held.client(unifapi.WithMaxRetries(0), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/held" {
				return held.RoundTrip(req)
			}
			return &http.Response{StatusCode: http.StatusOK, Header: header}, nil
		})))
		get(t.Context(), client, "/held").want(t, 429)
		for i := range 100_000 {
			getAs(t.Context(), client, strconv.Itoa(i), "/x")
		}
		time.Sleep(2 * time.Minute)
		if getAs(t.Context(), client, "last", "/x"); unifapi.PacerCount(client) != 2 {
			t.Errorf("%d pacers are left", unifapi.PacerCount(client))
		}
		if err := getWithin(time.Minute, client).err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("the hold was lost: %v", err)
		}
	})
}
