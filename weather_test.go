package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
	"golang.org/x/time/rate"
)

// weather is [sim.Scenario.Outage] with the tests' seed.
func weather(server *unifapitest.Server, from, to time.Duration, bad *script) http.RoundTripper {
	return sim.Scenario{Seed: *seed}.Outage(server.Transport(), from, to, bad)
}

func TestOutages(t *testing.T) {
	badGateway := reply{status: http.StatusBadGateway, after: 20 * ms}
	for name, c := range map[string]struct {
		bad        reply
		from, long time.Duration
		mostFailed int
	}{
		"connections are refused for 7 s":        {dialFailure, 120 * sec, 7 * sec, 0},
		"connections are refused for 5 minutes":  {dialFailure, 120 * sec, 300 * sec, 5},
		"connections are refused from the start": {dialFailure, 0, 300 * sec, 5},
		"a gateway fails for 5 minutes":          {badGateway, 120 * sec, 300 * sec, 90},
		"a gateway fails from the start":         {badGateway, 0, 300 * sec, 30},
	} {
		bubble(t, name, func(t *testing.T) {
			server, bad := sim.Scenario{Rule: unifapitest.Strict, Seed: *seed}.Server(), newScript(c.bad)
			var before, after atomic.Int64
			time.AfterFunc(c.from+c.long, func() { before.Store(int64(server.Counts().Served)) })
			time.AfterFunc(c.from+c.long+70*sec, func() { after.Store(int64(server.Counts().Served)) })
			failed, _ := sim.Job(t.Context(), server.Client(unifapi.WithTransport(weather(server, c.from, c.from+c.long, bad))))
			if resumed := after.Load() - before.Load(); failed > c.mostFailed || len(bad.sends()) > 90 || resumed < 55 || server.Counts().Refused > 0 {
				t.Errorf("%d failed, %d were sent into the outage, %d were served in the 70 s after it, and the server saw %+v",
					failed, len(bad.sends()), resumed, server.Counts())
			}
		})
	}
	bubble(t, "probes go 1, 2, 4 … 30 s apart", func(t *testing.T) {
		bad := newScript(dialFailure)
		client := bad.client(unifapi.WithTransport(weather(quietServer(), 0, time.Hour, bad)), unifapi.WithMaxRetries(7))
		if err := get(t.Context(), client, "/x").err; !errors.Is(err, unifapi.ErrNotSent) || !errors.Is(err, dialFailure.err) {
			t.Errorf("got %v", err)
		}
		bad.wantSends(t, 0, sec, 3*sec, 7*sec, 15*sec, 31*sec, 61*sec, 91*sec)
	})
	bubble(t, "a retry keeps within its deadline", func(t *testing.T) {
		bad := newScript(dialFailure)
		err := getWithin(5*sec, bad.client(unifapi.WithTransport(weather(quietServer(), 0, time.Hour, bad)))).err
		if bad.wantSends(t, 0, sec, 3*sec); !errors.Is(err, unifapi.ErrNotSent) || !errors.Is(err, dialFailure.err) || time.Since(bad.start) != 3*sec {
			t.Errorf("got %v after %v", err, time.Since(bad.start))
		}
	})
	bubble(t, "a mock's failures stay instant", func(t *testing.T) {
		for _, r := range []reply{{status: 500}, {err: io.ErrUnexpectedEOF}, dialFailure} {
			s := newScript(r)
			for client := s.client(); len(s.sends()) < 20; {
				get(t.Context(), client, "/x")
			}
			if time.Since(s.start) != 0 {
				t.Errorf("%+v took %v", r, time.Since(s.start))
			}
		}
	})
	bubble(t, "callers that give up are no outage", func(t *testing.T) {
		s := newScript(quota(600, 599), reply{after: time.Hour})
		client := s.client(unifapi.WithAttemptTimeout(3 * sec))
		inTurn(t, client, 1)
		for range 12 {
			getWithin(sec, client)
			get(t.Context(), client, "/x")
		}
		if len(s.sends()) != 25 || time.Since(s.start) != 48*sec {
			t.Errorf("%d sends took %v", len(s.sends()), time.Since(s.start))
		}
	})
	for want, bad := range map[string]reply{"401 Unauthorized": {status: 401}, "502 Bad Gateway": badGateway, "connection refused": dialFailure} {
		bubble(t, "a service's errors name "+want, func(t *testing.T) {
			server := quietServer()
			client := server.Client(unifapi.WithTransport(weather(server, sec, time.Hour, newScript(bad))))
			inTurn(t, client, 1)
			early := 0
			for range 200 {
				time.Sleep(sec)
				if err := getWithin(2*sec, client).err; err != nil {
					if early++; !strings.Contains(err.Error(), want) {
						t.Fatalf("got %v", err)
					}
				}
			}
			if early == 0 {
				t.Error("no call failed early")
			}
		})
	}
}

func TestASourcesRefusal(t *testing.T) {
	for name, bad := range map[string]func(int) bool{
		"spread out": func(n int) bool { return n%100 == 50 },
		"together":   func(n int) bool { return n >= 100 && n < 110 },
	} {
		bubble(t, "holds up no other input: "+name, func(t *testing.T) {
			server := sim.RefusingSource(bad)
			client := server.Client(unifapi.WithTransport(sim.Scenario{Seed: *seed}.Network(server.Transport())))
			if failed, took := sim.Job(t.Context(), client); failed != 10 || took > 20*time.Minute || server.Counts().Refused > 0 {
				t.Errorf("%d failed, the others took %v, and the server saw %+v", failed, took, server.Counts())
			}
		})
	}
	bubble(t, "fails no other call of a service", func(t *testing.T) {
		client := sim.RefusingSource(func(n int) bool { return n == 1 }).Client()
		var bad sync.WaitGroup
		bad.Go(func() { get(t.Context(), client, "/1").want(t, 429) })
		for range 40 {
			time.Sleep(10 * sec)
			getWithin(2*sec, client).want(t, 200)
		}
		bad.Wait()
	})
	for _, perSecond := range []int{4, 8, 20} {
		for _, counted := range []bool{true, false} {
			bubble(t, fmt.Sprint("a hidden limit of ", perSecond, " a second loses no call; counted: ", counted), func(t *testing.T) {
				hidden, server := rate.NewLimiter(rate.Limit(perSecond), perSecond), sim.Scenario{Seed: *seed}.Server()
				refuser := newScript(refusal("1\n" + quota(60, 30).header))
				client := server.Client(unifapi.WithTransport(sim.Scenario{Seed: *seed}.Network(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
					if hidden.Allow() {
						return server.Transport().RoundTrip(req)
					} else if !counted {
						return refuser.RoundTrip(req)
					}
					req = req.Clone(req.Context())
					req.URL.Path = "/-1" // which is answered at once
					resp, err := server.Transport().RoundTrip(req)
					if resp.StatusCode == http.StatusOK {
						resp.StatusCode = http.StatusTooManyRequests
						resp.Header.Set("Retry-After", "1")
					}
					return resp, err
				}))))
				if failed, took := sim.Job(t.Context(), client); failed > 0 {
					t.Errorf("%d failed in %v", failed, took)
				}
			})
		}
	}
}

func TestNoCallIsHeldUntilItIsCutOff(t *testing.T) {
	slow := func(latency time.Duration) *unifapitest.Server {
		return unifapitest.NewMemoryServer(unifapitest.Config{Latency: latency, Handler: okHandler})
	}
	for _, c := range []struct{ latency, deadline time.Duration }{{1200 * ms, 2 * sec}, {20 * sec, 30 * sec}, {300 * ms, 400 * ms}} {
		for _, calls := range []int{15, 60} {
			bubble(t, fmt.Sprintf("a fresh client gets %d calls: %v", calls, c), func(t *testing.T) {
				client := slow(c.latency).Client()
				var wg sync.WaitGroup
				for range calls {
					wg.Go(func() { getWithin(c.deadline, client).want(t, 200) })
				}
				wg.Wait()
			})
		}
	}
	bubble(t, "the taper gives way", func(t *testing.T) {
		client := slow(200 * ms).Client(unifapi.WithTaper(0.5))
		inTurn(t, client, 1)
		var wg sync.WaitGroup
		for range 59 {
			wg.Go(func() { getWithin(2*sec, client).want(t, 200) })
		}
		wg.Wait()
	})
	bubble(t, "a slow operation needs more than a second after a silence", func(t *testing.T) {
		server := slow(10 * sec)
		client := server.Client()
		start(t, client, 60)()
		opens := snapshot(client).Reset
		wantDeadlineError(t, getWithin(time.Until(opens)+5*sec, client).err, opens)
		getWithin(time.Until(opens)+11*sec, client).want(t, 200)
		wantServed(t, server, 61)
	})
	for _, warm := range []int{0, 60} {
		bubble(t, fmt.Sprint("behind 940 others, a call fails at once and tells its wait; ", warm), func(t *testing.T) {
			client := quietServer().Client()
			start(t, client, warm)()
			wait := start(t, client, 1000-warm)
			synctest.Wait()
			began := time.Now()
			err := getWithin(5*time.Minute, client).err
			if after, _ := unifapi.RetryAfter(err); time.Since(began) > 200*ms || after.Round(time.Minute) != 16*time.Minute {
				t.Errorf("got %v after %v", err, time.Since(began))
			}
			getWithin(17*time.Minute, client).want(t, 200)
			wait()
		})
	}
}

// onOneKey returns clients that share a pacer, one for each option.
func onOneKey(base http.RoundTripper, opts ...unifapi.Option) (clients []*http.Client) {
	// A store is part of a pacer's identity, so a new one keeps other tests out.
	store := unifapi.WithStore(new(sim.Store))
	for _, opt := range opts {
		clients = append(clients, unifapi.NewClient(testKey, unifapi.WithTransport(base), store, opt))
	}
	return clients
}

func TestOneClientsOptionsAffectNoOther(t *testing.T) {
	plain := unifapi.WithMaxRetries(5)
	for name, opt := range map[string]unifapi.Option{"WithMinInterval": unifapi.WithMinInterval(10 * sec), "WithTaper": unifapi.WithTaper(1)} {
		bubble(t, name, func(t *testing.T) {
			clients := onOneKey(quietServer().Transport(), opt, plain)
			start(t, clients[1], 48)()
			wait := start(t, clients[0], 6)
			synctest.Wait()
			began := time.Now()
			if inTurn(t, clients[1], 1); time.Since(began) > 300*ms {
				t.Errorf("the other client took %v", time.Since(began))
			}
			if wait(); time.Since(began) < 10*sec {
				t.Errorf("the option had no effect: %v", time.Since(began))
			}
		})
	}
	bubble(t, "WithMaxHold in a silence", func(t *testing.T) {
		server := quietServer()
		clients := onOneKey(server.Transport(), unifapi.WithMaxHold(5*sec), plain)
		start(t, clients[0], 61)()
		start(t, clients[1], 61)()
		wantServed(t, server, 122)
	})
	for name, c := range map[string]struct {
		first, second unifapi.Option
		want          time.Duration
	}{
		"a short WithMaxHold, for another": {unifapi.WithMaxHold(5 * sec), plain, 600 * sec},
		"a long WithMaxHold, for another":  {unifapi.WithMaxHold(time.Hour), plain, 600 * sec},
		"a short WithMaxHold, for itself":  {plain, unifapi.WithMaxHold(2 * time.Minute), 120 * sec},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newScript(refusal("7200"), reply{})
			clients := onOneKey(s, c.first, c.second)
			get(t.Context(), clients[0], "/x").want(t, 429)
			inTurn(t, clients[1], 1)
			s.wantSends(t, 0, c.want)
		})
	}
}

func TestLookingChangesNothing(t *testing.T) {
	bubble(t, "after a reset that was shorter than the window", func(t *testing.T) {
		s := newScript(reply{header: "RateLimit-Policy: \"k\";q=30;w=60\nRateLimit: \"k\";r=0;t=5", after: 200 * ms})
		client := s.client(unifapi.WithTaper(0))
		inTurn(t, client, 1)
		time.Sleep(10 * sec)
		snapshot(client)
		time.Sleep(time.Minute)
		began := time.Now()
		if start(t, client, 30)(); time.Since(began) != 200*ms {
			t.Errorf("the burst took %v", time.Since(began))
		}
	})
}

func TestADistantStore(t *testing.T) {
	for _, deadline := range []time.Duration{100 * ms, 140 * ms, 200 * ms} {
		bubble(t, fmt.Sprint("a call with ", deadline, " to live fails alone"), func(t *testing.T) {
			var seen outages
			server, store := quietServer(), unifapi.WithStore(&sim.Store{Latency: 60 * ms})
			start(t, server.Client(store), 60)()
			client := server.Client(store, seen.hook())
			if err := getWithin(deadline, client).err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
			inTurn(t, client, 1)
			wantServed(t, server, 61)
			seen.want(t)
		})
	}
	for _, rule := range vendorRules {
		bubble(t, fmt.Sprint("12 processes, 100 ms away, ", rule), func(t *testing.T) {
			var seen outages
			scenario := sim.Scenario{Rule: rule, Workers: 120, Replicas: 12, Seed: *seed}
			got := scenario.Run(sim.Unifapi(unifapi.WithStore(&sim.Store{Latency: 100 * ms}), seen.hook()))
			share := got.Share(scenario.Limit())
			if t.Logf("share %.1f%%", 100*share); share < 0.85 || len(got.Refusals) > 0 {
				t.Errorf("%d were refused", len(got.Refusals))
			}
			seen.want(t)
			time.Sleep(time.Minute)
		})
	}
	bubble(t, "a cancelled call returns at once", func(t *testing.T) {
		store := new(sim.Store)
		store.SetFault(sim.Slow)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*ms, cancel)
		began := time.Now()
		if err := get(ctx, quietServer().Client(unifapi.WithStore(store)), "/x").err; !errors.Is(err, unifapi.ErrNotSent) || time.Since(began) != 100*ms {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		time.Sleep(time.Minute)
	})
}

// resending applies one swap, lets something happen, and then runs it again, as a
// Redis client does when a reply is lost.
type resending struct {
	*sim.Store
	between atomic.Pointer[func()]
}

func (r *resending) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	current, now, err := r.Store.Swap(ctx, name, old, next, ttl)
	if string(current) == string(next) && string(old) != string(next) {
		if f := r.between.Swap(nil); f != nil {
			(*f)()
			return r.Store.Swap(ctx, name, old, next, ttl)
		}
	}
	return current, now, err
}

func TestALostReplySettlesOnce(t *testing.T) {
	for _, dropsField := range []bool{false, true} {
		bubble(t, fmt.Sprint("the other process is of an earlier release: ", dropsField), func(t *testing.T) {
			store := &resending{Store: new(sim.Store)}
			// The last of a quota of 3 takes 4 s to be counted, and is answered much later.
			ours, theirs := newScript(quota(3, 2), quota(3, 1).late(sec), quota(3, 2)), newScript(quota(3, 0).late(30*sec))
			client, other := ours.client(unifapi.WithStore(store)), theirs.client(unifapi.WithStore(store.Store))
			inTurn(t, client, 1)
			var wait func()
			time.AfterFunc(sec/2, func() {
				store.between.Store(new(func() {
					wait = start(t, other, 1)
					time.Sleep(100 * ms)
					if entry := store.Overwrite([]byte("x")); dropsField {
						store.Overwrite(regexp.MustCompile(`"earlier":\[.*?\],`).ReplaceAll(entry, nil))
					} else {
						store.Overwrite(entry)
					}
				}))
			})
			inTurn(t, client, 2)
			wait()
			// Had the other's call been freed by our second settling, its answer would be ignored.
			if got := ours.sends()[2].at; got < 66*sec {
				t.Errorf("the next round began at %v", got)
			}
		})
	}
}
