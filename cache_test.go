package unifapi_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestACacheHit(t *testing.T) {
	rig.Bubble(t, "takes no quota and no wait, and is free, until it is too old", func(t *testing.T) {
		store := &sim.Store{Skew: time.Hour}
		s := rig.NewScript(rig.Reply{Header: rig.Quota(60, 0).Header + "\nContent-Type: application/json\nSet-Cookie: a=1", Body: rig.Sound})
		if got := rig.Get(t.Context(), s.Client(unifapi.WithCache(store, time.Hour)), "/a?b=1&c=2"); got.Body != rig.Sound {
			t.Errorf("the miss got %+v", got)
		}
		time.Sleep(30 * sec)
		client := s.Client(unifapi.WithCache(store, time.Minute))
		resp, err := client.Get("/a?c=2&b=1")
		want := strings.Replace(rig.Sound, `3,"records_charged":1`, `0,"records_charged":0`, 1)
		if got := rig.Finish(resp, err); got.Body != want || fmt.Sprint(resp.Header) != fmt.Sprintf("map[Age:[30] Content-Length:[%d] Content-Type:[application/json]]", len(want)) {
			t.Errorf("the hit got %+v with %v", got, resp.Header)
		}
		time.Sleep(30 * sec)
		rig.Get(t.Context(), client, "/a?b=1&c=2")
		rig.GetAs(t.Context(), client, "another-key", "/a?b=1&c=2")
		s.WantSends(t, 0, 60*sec, 60*sec)
	})
	for control, sends := range map[string][2]int{ // after the request, and after a plain one 50 s later
		"max-age=30": {1, 2}, "max-age=10": {2, 2}, "MAX-AGE=\"0\"": {2, 2}, "a, No-Cache": {2, 2}, "no-store": {2, 3}, "max-age=99999999999": {1, 2},
	} {
		rig.Bubble(t, "obeys "+control, func(t *testing.T) {
			s := rig.NewScript(rig.Reply{Body: rig.Sound})
			client := s.Client(unifapi.WithCache(new(sim.Store), time.Minute))
			rig.InTurn(t, client, 1)
			time.Sleep(20 * sec)
			rig.Begin(t.Context(), client, "/x", "Cache-Control: "+control)().Want(t, 200)
			first := len(s.Sends())
			time.Sleep(50 * sec)
			if rig.InTurn(t, client, 1); [2]int{first, len(s.Sends())} != sends {
				t.Errorf("got %d and %d sends", first, len(s.Sends()))
			}
		})
	}
}

func TestWhatIsCached(t *testing.T) {
	for r, kept := range map[rig.Reply]bool{
		{Body: rig.Sound}: true,
		{Body: rig.Compressed("gzip", rig.Sound), Header: "Content-Encoding: gzip"}: true,
		{Body: `{"data":[],"pagination":{"has_more":true,"next_cursor":"a"}}`}:      true,
		{Status: 404, Body: `{"error":{"type":"not_found"}}`}:                       true,
		{Status: 404, Body: "<html>"}:                                               false,
		{Status: 400, Body: `{"error":{"type":"invalid_id"}}`}:                      false,
		{Status: 206, Body: rig.Sound}:                                              false,
		{Body: rig.Sound[:40]}:                                                      false,
		{Body: "<html>"}:                                                            false,
		{Body: `{"data":null}`}:                                                     false,
		{Body: `{"data":{},"error":{}}`}:                                            false,
		{Body: `{"data":[],"pagination":{"has_more":true}}`}:                        false,
		{Body: `{"data":[1],"billing":{"truncated_due_to_balance":true}}`}:          false,
		{Body: `{"data":"` + rig.Key + `"}`}:                                        false,

		{Body: rig.Sound, Header: "Cache-Control: no-store"}:                                     false,
		{Body: rig.Sound, Header: "Cache-Control: private\nCache-Control: max-age=5,\tNo-Store"}: false,
		{Status: 404, Body: `{"error":{"type":"not_found"}}`, Header: "Cache-Control: no-store"}: false,
		{Body: rig.Sound, Header: "Cache-Control: private, x-no-store"}:                          true,
	} {
		rig.Bubble(t, fmt.Sprintf("%d %.40q", r.Status, r.Body), func(t *testing.T) {
			s := rig.NewScript(r)
			client := s.Client(unifapi.WithCache(new(sim.Store), time.Hour))
			for range 2 {
				rig.Finish(client.Post("/x", "", strings.NewReader("{}"))).Want(t, max(r.Status, 200))
			}
			if (len(s.Sends()) == 1) != kept {
				t.Errorf("got %d sends", len(s.Sends()))
			}
		})
	}
	rig.Bubble(t, "the records of a batch that says no-store are not", func(t *testing.T) {
		api, store := unifapitest.NewMemoryServer(unifapitest.Config{}), new(sim.Store)
		noStore := sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := api.Transport().RoundTrip(req)
			if err == nil {
				resp.Header.Set("Cache-Control", "no-store")
			}
			return resp, err
		})
		client := api.Client(unifapi.WithTransport(noStore), unifapi.WithBatching(), unifapi.WithCache(store, time.Hour))
		for range 2 {
			together(t, client, numbered("/x/users/%d", 1, 200)...)
		}
		if got := api.Counts(); got.Charged != 400 || got.Served > 200 {
			t.Errorf("the server saw %+v", got)
		}
	})
	rig.Bubble(t, "a batch's records are, and a 404 that it only implies is not", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client(unifapi.WithCache(new(sim.Store), time.Hour))
		missing := numbered("/x/users/404404%d", 1, 5)
		together(t, client, numbered("/x/users/%d", 2, 1000)...)
		together(t, client, append(missing, "/x/users/1")...)
		s.urls = nil
		for _, url := range append(missing, "/x/users/1") {
			rig.Get(t.Context(), client, url)
		}
		if len(s.urls) != 2 || slices.Contains(s.urls, "/x/users/1") {
			t.Errorf("after three checks, the server was asked for %q", s.urls)
		}
	})
}

func TestEachAnswerIsBoughtOnce(t *testing.T) {
	rig.Bubble(t, "by callers who come at any moment", func(t *testing.T) {
		s, store := newSpied(unifapitest.Config{}), &sim.Store{Latency: 30 * ms}
		client := s.Client(unifapi.WithCache(store, time.Hour))
		var wg sync.WaitGroup
		for range 400 {
			wg.Go(func() {
				rig.Get(t.Context(), client, "/x/users/1").Want(t, 200)
				if entry, _ := store.Peek(); entry == nil || strings.Contains(string(entry), unifapitest.Key) {
					t.Errorf("when the caller saw its answer, the store held %q", entry)
				}
			})
			time.Sleep(ms)
		}
		wg.Wait()
		rig.WantServed(t, s.Server, 1)
	})
}

func TestABadCacheIsAMiss(t *testing.T) {
	for name, damage := range map[string]func(entry string) string{
		"junk":           func(string) string { return "\xff" },
		"cut":            func(e string) string { return e[:len(e)-1] },
		"a changed byte": func(e string) string { return strings.Replace(e, `"1"`, `"2"`, 1) },
		"a later format": func(e string) string { return strings.Replace(e, `"version":1`, `"version":2`, 1) },
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			s, store := rig.NewScript(rig.Reply{Body: rig.Sound}), new(sim.Store)
			client := s.Client(unifapi.WithCache(store, time.Hour))
			rig.InTurn(t, client, 1)
			entry, _ := store.Peek()
			store.Overwrite([]byte(damage(string(entry))))
			if rig.InTurn(t, client, 2); (len(s.Sends()) == 3) != (name == "a later format") || len(s.Sends()) < 2 {
				t.Errorf("got %d sends", len(s.Sends()))
			}
		})
	}
	for fault, most := range map[sim.Fault]time.Duration{sim.Down: 0, sim.Hung: sec} {
		rig.Bubble(t, fmt.Sprint("fault ", fault), func(t *testing.T) {
			var reported atomic.Int32
			s, store := rig.NewScript(rig.Reply{Body: rig.Sound}), new(sim.Store)
			client := s.Client(unifapi.WithCache(store, time.Hour), unifapi.WithHook(func(e unifapi.Event) {
				if e.Kind == unifapi.EventCacheError && e.Err != nil {
					reported.Add(1)
				}
			}))
			store.SetFault(fault)
			for range 10 {
				rig.InTurn(t, client, 1)
				time.Sleep(10 * sec)
			}
			if lost := time.Since(s.Start) - 100*sec; lost > most || reported.Load() == 0 {
				t.Errorf("the calls waited %v, and %d errors were reported", lost, reported.Load())
			}
			store.SetFault(sim.Healthy)
			for range 4 {
				rig.InTurn(t, client, 1)
				time.Sleep(sec)
			}
			if len(s.Sends()) > 12 {
				t.Errorf("the cache did not come back: %d sends", len(s.Sends()))
			}
		})
	}
	rig.Bubble(t, "a hung store leaves a hurried call its time, and a cancelled one returns at once", func(t *testing.T) {
		s, store := rig.NewScript(rig.Reply{Body: rig.Sound, After: 200 * ms}), new(sim.Store)
		store.SetFault(sim.Hung)
		client := s.Client(unifapi.WithCache(store, time.Hour))
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := rig.Begin(ctx, client, "/y")
		cancel()
		rig.WantUnsentAtOnce(t, cancelled, context.Canceled)
		rig.GetWithin(400*ms, client).Want(t, 200)
		time.Sleep(time.Minute)
	})
}

func TestBadCacheOptions(t *testing.T) {
	for _, opt := range []unifapi.Option{unifapi.WithCache(nil, sec), unifapi.WithCache((*sim.Store)(nil), sec), unifapi.WithCache(new(sim.Store), 0)} {
		if err := rig.Get(t.Context(), rig.NewScript().Client(opt), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "WithCache") {
			t.Errorf("got %v", err)
		}
	}
}

// What the first release with a cache stored must keep being a hit.
func TestCacheFormat1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, err := os.ReadFile("testdata/cache-version1.txt")
		name, entry, _ := strings.Cut(string(file), "\n")
		store := new(sim.Store)
		if _, _, swapErr := store.Swap(t.Context(), name, nil, []byte(entry), time.Hour); errors.Join(err, swapErr) != nil {
			t.Fatal(err, swapErr)
		}
		s := rig.NewScript(rig.Reply{Body: rig.Sound})
		req := rig.Request(t.Context(), http.MethodPost, "/seo/keywords/ideas?a=b", strings.NewReader(`{"keywords":["tea"]}`))
		req.Header.Set("Accept", "application/json")
		if got := rig.Finish(s.Client(unifapi.WithCache(store, time.Hour)).Do(req)); string(got.Parse().Data) != `{ "id":"1" }` || len(s.Sends()) > 0 {
			t.Errorf("got %+v after %d sends", got, len(s.Sends()))
		}
	})
}

func TestRecordingsIgnoreBatchingAndTheCache(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.har")
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	t.Setenv("UNIFAPI_API_KEY", "a-key-for-this-test-alone")
	for _, mode := range []string{"1", ""} {
		t.Setenv("UNIFAPI_RECORD", mode)
		t.Run("record="+mode, func(t *testing.T) {
			client := replay.Client(t, path, replay.WithUpstream(server.Transport()),
				replay.WithClientOptions(unifapi.WithBatching(), unifapi.WithCache(new(sim.Store), time.Hour), unifapi.WithPrivatePacer()))
			var wg sync.WaitGroup
			for _, url := range []string{"/x/users/1", "/x/users/1", "/x/users/2"} {
				wg.Go(func() { rig.Get(t.Context(), client, url).Want(t, 200) })
			}
			wg.Wait()
		})
	}
	rig.WantServed(t, server, 3)
}

func TestBatchingOnTheWire(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		api := unifapitest.NewMemoryServer(unifapitest.Config{})
		server := httptest.NewUnstartedServer(gzhttp.GzipHandler(api))
		server.EnableHTTP2 = http2
		server.StartTLS()
		client := unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport),
			unifapi.WithPrivatePacer(), unifapi.WithBatching(), unifapi.WithCache(new(sim.Store), time.Hour))
		for range 2 {
			var wg sync.WaitGroup
			for i, url := range append(numbered("/x/users/%d", 1, 200), numbered("/tiktok/videos/%d", 201, 40)...) {
				wg.Go(func() {
					req := rig.Request(t.Context(), http.MethodGet, url, nil)
					req.Header = rig.ParseHeader(fmt.Sprint("Accept-Encoding: gzip\nTraceparent: ", i))
					if got := rig.Finish(client.Do(req)); !strings.Contains(string(got.Parse().Data), fmt.Sprintf(`"id":"%d"`, i+1)) {
						t.Errorf("%s got %+v", url, got)
					}
				})
			}
			wg.Wait()
		}
		if server.Close(); api.Counts().Charged != 240 || api.Counts().Served > 50 {
			t.Errorf("the server saw %+v", api.Counts())
		}
	}
}

// badWrites is a store whose writes take so long, and then fail, while fail says so.
type badWrites struct {
	sim.Store
	takes time.Duration
	fail  func() bool
}

func (b *badWrites) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if !bytes.Equal(old, next) && b.fail() {
		return nil, time.Time{}, errors.Join(errors.New("the store is full"), halt.Sleep(ctx, b.takes))
	}
	return b.Store.Swap(ctx, name, old, next, ttl)
}

func TestFailedWritesCostNoOtherAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		takes time.Duration
		fail  func(n int64) bool
	}{
		"one fails":   {60 * ms, func(n int64) bool { return n == 50 }},
		"one hangs":   {time.Hour, func(n int64) bool { return n == 50 }},
		"it fills up": {60 * ms, func(n int64) bool { return n > 900 }},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			var writes atomic.Int64
			store := &badWrites{Store: sim.Store{Latency: 10 * ms}, takes: c.takes, fail: func() bool { return c.fail(writes.Add(1)) }}
			s := newSpied(unifapitest.Config{})
			client := s.client(unifapi.WithCache(store, time.Hour))
			for range 2 {
				together(t, client, numbered("/x/users/%d", 1, 1000)...)
			}
			if want := map[bool]int{true: 1100, false: 1001}[name == "it fills up"]; s.Counts().Charged != want {
				t.Errorf("the server saw %+v", s.Counts())
			}
			time.Sleep(time.Minute)
		})
	}
	rig.Bubble(t, "writes that hang are waited for once", func(t *testing.T) {
		s := rig.NewScript(rig.Reply{Body: rig.Sound})
		client := s.Client(unifapi.WithCache(&badWrites{takes: time.Hour, fail: func() bool { return true }}, time.Hour))
		for range 10 {
			rig.InTurn(t, client, 1)
			time.Sleep(3 * sec)
		}
		if time.Since(s.Start) != 31*sec {
			t.Errorf("took %v", time.Since(s.Start))
		}
	})
}
