package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMeterCounts(t *testing.T) {
	billed503 := rig.Reply{Status: 503, Body: `{"error":{"type":"a","billing":{"credits_charged":2}}}`}
	for name, c := range map[string]struct {
		replies []rig.Reply
		spent   float64
		held    bool
	}{
		"a body that nobody reads":   {[]rig.Reply{rig.Billed(1.5)}, 1.5, false},
		"a compressed one":           {[]rig.Reply{{Header: "Content-Encoding: br", Body: rig.Compressed("br", rig.Billed(3).Body)}}, 3, false},
		"a record's own billing":     {[]rig.Reply{{Body: `{"data":{"billing":{"credits_charged":9}},"billing":{"credits_charged":1}}`}}, 1, false},
		"a billed 503 and its retry": {[]rig.Reply{billed503, rig.Billed(1)}, 3, false},
		"the API's own error":        {[]rig.Reply{{Status: 404, Body: `{"error":{"type":"not_found"}}`}}, 0, false},
		"a 429, and no connection":   {[]rig.Reply{rig.Refusal("1"), rig.DialFailure, rig.Billed(1)}, 1, false},
		"a bill before the break":    {[]rig.Reply{{Body: `{"billing":{"credits_charged":4},"data":[`}}, 4, false},
		"a 200 with no billing":      {[]rig.Reply{{Body: `{"data":{}}`}}, 0, true},
		"a bill that breaks off":     {[]rig.Reply{{Body: `{"data":{},"billing":{"credits_charged":4`}}, 0, true},
		"a bill that makes no sense": {[]rig.Reply{rig.Billed(-5)}, 0, true},
		"a gateway's error":          {[]rig.Reply{{Status: 504, Body: "<html>"}}, 0, true},
		"a connection that was lost": {[]rig.Reply{{Err: io.ErrUnexpectedEOF}}, 0, true},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			meter, s := &unifapi.Meter{Limit: 100, PerCall: 100}, rig.NewScript(append(c.replies, rig.Billed(0))...)
			var done unifapi.Event
			client := s.Client(unifapi.WithMeter(meter), unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) { done = e }))
			resp, err := client.Get("/x")
			if meter.Spent() != c.spent || done.Credits != c.spent || s.Open.Load() != 0 {
				t.Errorf("spent %v, and the event says %v", meter.Spent(), done.Credits)
			}
			if got := rig.Finish(resp, err); got.Body != c.replies[len(c.replies)-1].Body {
				t.Errorf("the caller read %+v", got)
			}
			err = rig.Get(t.Context(), client, "/x").Err
			if held := errors.Is(err, unifapi.ErrSpendLimit); held != c.held || held && (!errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "100 are unconfirmed")) {
				t.Errorf("the next call got %v", err)
			}
		})
	}
	rig.Bubble(t, "with no limit, it sends no header, and tells the balance", func(t *testing.T) {
		meter, s := new(unifapi.Meter), rig.NewScript(rig.Billed(2))
		_, before := meter.Balance()
		rig.InTurn(t, s.Client(unifapi.WithMeter(meter)), 1)
		rig.InTurn(t, s.Client(unifapi.WithMeter(meter), unifapi.WithBatching()), 1)
		if balance, ok := meter.Balance(); before || !ok || balance != 7 || meter.Spent() != 4 || s.Sends()[0].Header.Get("X-Unifapi-Max-Credits") != "" {
			t.Errorf("spent %v of %v, and sent %v", meter.Spent(), balance, s.Sends()[0].Header)
		}
	})
	rig.Bubble(t, "the reserve is PerCall, the request's own cap, or what is left", func(t *testing.T) {
		s := rig.NewScript(rig.Billed(10))
		client := s.Client(unifapi.WithMeter(&unifapi.Meter{Limit: 1015.5}))
		var caps []string
		for _, header := range []string{"A: 1", "X-Unifapi-Max-Credits: 30", "A: 1"} {
			rig.Begin(t.Context(), client, "/x", header)().Want(t, 200)
			caps = append(caps, s.Sends()[len(caps)].Header.Get("X-Unifapi-Max-Credits"))
		}
		if err := rig.Begin(t.Context(), client, "/x", "X-Unifapi-Max-Credits: lots")().Err; !slices.Equal(caps, []string{"1000", "30", "995"}) || !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("sent the caps %q, and then got %v", caps, err)
		}
	})
}

// videos asks for a page that costs so many credits.
func videos(ctx context.Context, client *http.Client, credits int) error {
	_, err := unifapi.Get[[]any](ctx, client, "/tiktok/search/videos", url.Values{"limit": {fmt.Sprint(credits)}})
	return err
}

func TestTheLimitHolds(t *testing.T) {
	for _, refuses := range []bool{false, true} {
		config := unifapitest.Config{Latency: 200 * ms, RefuseOverCap: refuses}
		for _, limit := range []float64{1000, 5000} {
			rig.Bubble(t, fmt.Sprint("when dear calls follow cheap ones in a pool ", limit, refuses), func(t *testing.T) {
				server, meter := unifapitest.NewMemoryServer(config), &unifapi.Meter{Limit: limit}
				client := server.Client(unifapi.WithMeter(meter))
				var last error
				for r := range pool.Map(t.Context(), slices.Values(append(slices.Repeat([]int{1}, 200), slices.Repeat([]int{45}, 200)...)),
					func(ctx context.Context, credits int) (any, error) { return nil, videos(ctx, client, credits) }) {
					if last = r.Err; r.Err != nil && !errors.Is(r.Err, unifapi.ErrSpendLimit) {
						t.Errorf("input %d got %v", r.Index, r.Err)
					}
				}
				if spent := meter.Spent(); spent > limit || spent <= limit-45 || spent != float64(server.Counts().Charged) || !errors.Is(last, pool.ErrStopped) {
					t.Errorf("spent %v, the server saw %+v, and the run ended in %v", spent, server.Counts(), last)
				}
			})
		}
		for _, c := range []struct{ limit, cost, served int }{{1, 1, 1}, {30, 45, 0}} {
			rig.Bubble(t, fmt.Sprint("when 64 calls start at once ", c, refuses), func(t *testing.T) {
				server, meter := unifapitest.NewMemoryServer(config), &unifapi.Meter{Limit: float64(c.limit)}
				client := server.Client(unifapi.WithMeter(meter))
				errs := make([]error, 64)
				var wg sync.WaitGroup
				for i := range errs {
					wg.Go(func() {
						if c.cost > 1 {
							errs[i] = videos(t.Context(), client, c.cost)
						} else {
							_, errs[i] = unifapi.Get[User](t.Context(), client, "/x/users/1", nil)
						}
					})
				}
				wg.Wait()
				errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, unifapi.ErrSpendLimit) })
				if got := server.Counts(); got.Served != 1 || got.Charged > c.limit || len(errs) != c.served || errors.Join(errs...) != nil {
					t.Errorf("the server saw %+v, and the other errors are %v", got, errs)
				}
			})
		}
		rig.Bubble(t, fmt.Sprint("to the credit, in batches ", refuses), func(t *testing.T) {
			server, meter := unifapitest.NewMemoryServer(config), &unifapi.Meter{Limit: 250, PerCall: 60}
			served := 0
			for _, got := range together(t, server.Client(unifapi.WithMeter(meter), unifapi.WithBatching()), numbered("/x/users/%d", 1, 400)...) {
				if got.Status == 200 && !got.Parse().Billing.TruncatedDueToBalance {
					served++
				} else if !errors.Is(got.Err, unifapi.ErrSpendLimit) || !errors.Is(got.Err, unifapi.ErrNotSent) {
					t.Fatalf("got %+v", got)
				}
			}
			if served != 250 || server.Counts().Charged != 250 || server.Counts().Served != 5 {
				t.Errorf("%d were served, and the server saw %+v", served, server.Counts())
			}
		})
	}
	rig.Bubble(t, "a page at a lowered cap is cut, and is not cached; other answers are still served", func(t *testing.T) {
		server, cache := unifapitest.NewMemoryServer(unifapitest.Config{}), unifapi.WithCache(new(sim.Store), time.Hour)
		client := server.Client(unifapi.WithMeter(&unifapi.Meter{Limit: 30}), cache)
		whole := videos(t.Context(), client, 10)
		rows, err := collect(t, unifapi.List[any](t.Context(), client, "/tiktok/search/videos", url.Values{"limit": {"50"}}))
		if len(rows) != 20 || !errors.Is(err, unifapi.ErrSpendLimit) || !errors.Is(err, unifapi.ErrTruncated) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %d rows and %v", len(rows), err)
		}
		if err := errors.Join(whole, videos(t.Context(), client, 10), videos(t.Context(), server.Client(cache), 50)); err != nil || server.Counts().Charged != 80 {
			t.Errorf("got %v, and the server saw %+v", err, server.Counts())
		}
	})
}

func TestBadMeters(t *testing.T) {
	for want, meters := range map[string][]*unifapi.Meter{
		"nil": {nil}, "Limit": {{Limit: -1}, {Limit: math.NaN()}}, "PerCall": {{PerCall: -1}, {PerCall: math.NaN()}, {PerCall: math.Inf(1)}},
	} {
		for _, meter := range meters {
			if err := rig.Get(t.Context(), rig.NewScript().Client(unifapi.WithMeter(meter)), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error about %s", err, want)
			}
		}
	}
}

func TestTheMeterAndSharedCalls(t *testing.T) {
	rig.Bubble(t, "a batch that costs its cap does not buy its missing records for ever", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms, Batches: unifapitest.Batches{BillMissing: true}})
		client := server.Client(unifapi.WithBatching(), unifapi.WithMeter(&unifapi.Meter{Limit: 1e6, PerCall: 100}))
		if together(t, client, append(numbered("/x/users/404404%d", 1, 4), numbered("/x/users/%d", 1, 2000)...)...); server.Counts().Charged != 2008 {
			t.Errorf("the server saw %+v", server.Counts())
		}
	})
	rig.Bubble(t, "a missing record with a near deadline is not cut off", func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 700 * ms}).Client(unifapi.WithBatching())
		ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
		defer cancel()
		a, b, c := rig.Begin(ctx, client, "/x/users/4044041"), rig.Begin(ctx, client, "/x/users/4044042"), rig.Begin(ctx, client, "/x/users/1")
		a().Want(t, 404)
		b().Want(t, 404)
		c().Want(t, 200)
	})
	rig.Bubble(t, "a page that PerCall may have cut is an error, and is not cached", func(t *testing.T) {
		server, cache := unifapitest.NewMemoryServer(unifapitest.Config{}), unifapi.WithCache(new(sim.Store), time.Hour)
		err := errors.Join(videos(t.Context(), server.Client(cache, unifapi.WithMeter(&unifapi.Meter{Limit: 999, PerCall: 30})), 50), videos(t.Context(), server.Client(cache), 50))
		if !errors.Is(err, unifapi.ErrTruncated) || errors.Is(err, unifapi.ErrSpendLimit) || server.Counts().Charged != 80 {
			t.Errorf("got %v, and the server saw %+v", err, server.Counts())
		}
	})
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		rig.Bubble(t, "a retry does not hide the limit", func(t *testing.T) {
			s := rig.NewScript(rig.Refusal("1"), rig.Reply{Status: 402, Body: `{"error":{"type":"insufficient_credits"}}`})
			if err := rig.Get(t.Context(), s.Client(opt, unifapi.WithMeter(&unifapi.Meter{Limit: 50})), "/x").Err; !errors.Is(err, unifapi.ErrSpendLimit) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// keepCalling repeats call, from three workers that start apart, until stop is called.
func keepCalling(t *testing.T, call func(ctx context.Context, worker int) rig.Outcome) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	for i := range 3 {
		workers.Go(func() {
			time.Sleep(time.Duration(i) * 70 * ms)
			for err := error(nil); err == nil; {
				err = call(ctx, i).Err
			}
		})
	}
	return func() { cancel(); workers.Wait() }
}

func TestTheMeterIsFair(t *testing.T) {
	config := unifapitest.Config{Latency: 100 * ms, Quota: 6000}
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithStore(&sim.Store{Latency: 20 * ms})} {
		rig.Bubble(t, "small reserves on other keys do not keep a large one out", func(t *testing.T) {
			client := unifapitest.NewMemoryServer(config).Client(opt, unifapi.WithMeter(&unifapi.Meter{Limit: 1000}))
			defer time.Sleep(5 * time.Minute) // for the store's last work
			defer keepCalling(t, func(ctx context.Context, worker int) rig.Outcome {
				req := rig.Request(ctx, "GET", "/x/users/1", nil)
				req.Header.Set("X-Unifapi-Max-Credits", "1")
				req.Header.Set("Authorization", "Bearer key-of-worker-"+strconv.Itoa(worker))
				return rig.Finish(client.Do(req))
			})()
			time.Sleep(sec)
			began := time.Now()
			if rig.Get(t.Context(), client, "/x/users/9").Want(t, 200); time.Since(began) > 300*ms {
				t.Errorf("took %v", time.Since(began))
			}
		})
	}
	rig.Bubble(t, "a wait for it does not shorten the deadlines of a client without it", func(t *testing.T) {
		server, store := unifapitest.NewMemoryServer(config), unifapi.WithStore(&sim.Store{Latency: 60 * ms})
		onKey := func(opts ...unifapi.Option) *http.Client {
			return unifapi.NewClient(unifapitest.Key, append(opts, store, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Transport()))...)
		}
		job, service := onKey(unifapi.WithMeter(&unifapi.Meter{Limit: 1900})), onKey()
		rig.Get(t.Context(), service, "/x").Want(t, 404)
		defer time.Sleep(5 * time.Minute) // for the store's last work
		defer keepCalling(t, func(ctx context.Context, _ int) rig.Outcome { return rig.Get(ctx, job, "/x/users/1") })()
		for range 50 {
			time.Sleep(337 * ms)
			if err := rig.GetWithin(900*ms, service).Err; err != nil {
				t.Fatal(err)
			}
		}
	})
}
