package unifapi_test

import (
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
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

const sound = `{"request_id":"r", "data":{ "id":"1" },"billing":{"credits_charged":3,"records_charged":1,"other":1}}`

func TestACacheHit(t *testing.T) {
	bubble(t, "takes no quota and no wait, and is free, until it is too old", func(t *testing.T) {
		store := &sim.Store{Skew: time.Hour}
		s := newScript(reply{header: quota(60, 0).header + "\nContent-Type: application/json\nSet-Cookie: a=1", body: sound})
		if got := get(t.Context(), s.client(unifapi.WithCache(store, time.Hour)), "/a?b=1&c=2"); got.body != sound {
			t.Errorf("the miss got %+v", got)
		}
		time.Sleep(30 * sec)
		client := s.client(unifapi.WithCache(store, time.Minute))
		resp, err := client.Get("/a?c=2&b=1")
		want := strings.Replace(sound, `3,"records_charged":1`, `0,"records_charged":0`, 1)
		if got := finish(resp, err); got.body != want || fmt.Sprint(resp.Header) != fmt.Sprintf("map[Age:[30] Content-Length:[%d] Content-Type:[application/json]]", len(want)) {
			t.Errorf("the hit got %+v with %v", got, resp.Header)
		}
		time.Sleep(30 * sec)
		get(t.Context(), client, "/a?b=1&c=2")
		getAs(t.Context(), client, "another-key", "/a?b=1&c=2")
		s.wantSends(t, 0, 60*sec, 60*sec)
	})
	for control, sends := range map[string][2]int{ // after the request, and after a plain one 50 s later
		"max-age=30": {1, 2}, "max-age=10": {2, 2}, "MAX-AGE=\"0\"": {2, 2}, "a, No-Cache": {2, 2}, "no-store": {2, 3}, "max-age=99999999999": {1, 2},
	} {
		bubble(t, "obeys "+control, func(t *testing.T) {
			s := newScript(reply{body: sound})
			client := s.client(unifapi.WithCache(new(sim.Store), time.Minute))
			inTurn(t, client, 1)
			time.Sleep(20 * sec)
			begin(t.Context(), client, "/x", "Cache-Control: "+control)().want(t, 200)
			first := len(s.sends())
			time.Sleep(50 * sec)
			if inTurn(t, client, 1); [2]int{first, len(s.sends())} != sends {
				t.Errorf("got %d and %d sends", first, len(s.sends()))
			}
		})
	}
}

func TestWhatIsCached(t *testing.T) {
	for r, kept := range map[reply]bool{
		{body: sound}: true,
		{body: compressed("gzip", sound), header: "Content-Encoding: gzip"}:    true,
		{body: `{"data":[],"pagination":{"has_more":true,"next_cursor":"a"}}`}: true,
		{status: 404, body: `{"error":{"type":"not_found"}}`}:                  true,
		{status: 404, body: "<html>"}:                                          false,
		{status: 400, body: `{"error":{"type":"invalid_id"}}`}:                 false,
		{status: 206, body: sound}:                                             false,
		{body: sound[:40]}:                                                     false,
		{body: "<html>"}:                                                       false,
		{body: `{"data":null}`}:                                                false,
		{body: `{"data":{},"error":{}}`}:                                       false,
		{body: `{"data":[],"pagination":{"has_more":true}}`}:                   false,
		{body: `{"data":[1],"billing":{"truncated_due_to_balance":true}}`}:     false,
		{body: `{"data":"` + testKey + `"}`}:                                   false,
	} {
		bubble(t, fmt.Sprintf("%d %.40q", r.status, r.body), func(t *testing.T) {
			s := newScript(r)
			client := s.client(unifapi.WithCache(new(sim.Store), time.Hour))
			for range 2 {
				finish(client.Post("/x", "", strings.NewReader("{}"))).want(t, max(r.status, 200))
			}
			if (len(s.sends()) == 1) != kept {
				t.Errorf("got %d sends", len(s.sends()))
			}
		})
	}
	bubble(t, "a batch's records are, and a 404 that it only implies is not", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client(unifapi.WithCache(new(sim.Store), time.Hour))
		missing := numbered("/x/users/404404%d", 1, 5)
		together(t, client, numbered("/x/users/%d", 2, 1000)...)
		together(t, client, append(missing, "/x/users/1")...)
		s.urls = nil
		for _, url := range append(missing, "/x/users/1") {
			get(t.Context(), client, url)
		}
		if len(s.urls) != 2 || slices.Contains(s.urls, "/x/users/1") {
			t.Errorf("after three checks, the server was asked for %q", s.urls)
		}
	})
}

func TestEachAnswerIsBoughtOnce(t *testing.T) {
	bubble(t, "by callers who come at any moment", func(t *testing.T) {
		s, store := newSpied(unifapitest.Config{}), &sim.Store{Latency: 30 * ms}
		client := s.Client(unifapi.WithCache(store, time.Hour))
		var wg sync.WaitGroup
		for range 400 {
			wg.Go(func() {
				get(t.Context(), client, "/x/users/1").want(t, 200)
				if entry, _ := store.Peek(); entry == nil || strings.Contains(string(entry), unifapitest.Key) {
					t.Errorf("when the caller saw its answer, the store held %q", entry)
				}
			})
			time.Sleep(ms)
		}
		wg.Wait()
		wantServed(t, s.Server, 1)
	})
}

func TestABadCacheIsAMiss(t *testing.T) {
	for name, damage := range map[string]func(entry string) string{
		"junk":           func(string) string { return "\xff" },
		"cut":            func(e string) string { return e[:len(e)-1] },
		"a changed byte": func(e string) string { return strings.Replace(e, `"1"`, `"2"`, 1) },
		"a later format": func(e string) string { return strings.Replace(e, `"version":1`, `"version":2`, 1) },
	} {
		bubble(t, name, func(t *testing.T) {
			s, store := newScript(reply{body: sound}), new(sim.Store)
			client := s.client(unifapi.WithCache(store, time.Hour))
			inTurn(t, client, 1)
			entry, _ := store.Peek()
			store.Overwrite([]byte(damage(string(entry))))
			if inTurn(t, client, 2); (len(s.sends()) == 3) != (name == "a later format") || len(s.sends()) < 2 {
				t.Errorf("got %d sends", len(s.sends()))
			}
		})
	}
	for fault, most := range map[sim.Fault]time.Duration{sim.Down: 0, sim.Hung: sec} {
		bubble(t, fmt.Sprint("fault ", fault), func(t *testing.T) {
			var reported atomic.Int32
			s, store := newScript(reply{body: sound}), new(sim.Store)
			client := s.client(unifapi.WithCache(store, time.Hour), unifapi.WithHook(func(e unifapi.Event) {
				if e.Kind == unifapi.EventCacheError && e.Err != nil {
					reported.Add(1)
				}
			}))
			store.SetFault(fault)
			for range 10 {
				inTurn(t, client, 1)
				time.Sleep(10 * sec)
			}
			if lost := time.Since(s.start) - 100*sec; lost > most || reported.Load() == 0 {
				t.Errorf("the calls waited %v, and %d errors were reported", lost, reported.Load())
			}
			store.SetFault(sim.Healthy)
			for range 4 {
				inTurn(t, client, 1)
				time.Sleep(sec)
			}
			if len(s.sends()) > 12 {
				t.Errorf("the cache did not come back: %d sends", len(s.sends()))
			}
		})
	}
	bubble(t, "a hung store leaves a hurried call its time, and a cancelled one returns at once", func(t *testing.T) {
		s, store := newScript(reply{body: sound, after: 200 * ms}), new(sim.Store)
		store.SetFault(sim.Hung)
		client := s.client(unifapi.WithCache(store, time.Hour))
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := begin(ctx, client, "/y")
		cancel()
		wantUnsentAtOnce(t, cancelled, context.Canceled)
		getWithin(400*ms, client).want(t, 200)
		time.Sleep(time.Minute)
	})
}

func TestBadCacheOptions(t *testing.T) {
	for _, opt := range []unifapi.Option{unifapi.WithCache(nil, sec), unifapi.WithCache((*sim.Store)(nil), sec), unifapi.WithCache(new(sim.Store), 0)} {
		if err := get(t.Context(), newScript().client(opt), "/x").err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "WithCache") {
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
		s := newScript(reply{body: sound})
		req := request(t.Context(), http.MethodPost, "/seo/keywords/ideas?a=b", strings.NewReader(`{"keywords":["tea"]}`))
		req.Header.Set("Accept", "application/json")
		if got := finish(s.client(unifapi.WithCache(store, time.Hour)).Do(req)); string(got.parse().Data) != `{ "id":"1" }` || len(s.sends()) > 0 {
			t.Errorf("got %+v after %d sends", got, len(s.sends()))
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
				wg.Go(func() { get(t.Context(), client, url).want(t, 200) })
			}
			wg.Wait()
		})
	}
	wantServed(t, server, 3)
}

func TestBatchingOnTheWire(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		api := unifapitest.NewMemoryServer(unifapitest.Config{})
		server := httptest.NewUnstartedServer(gzhttp.GzipHandler(api))
		server.EnableHTTP2 = http2
		server.StartTLS()
		client := unifapi.NewClient(testKey, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport),
			unifapi.WithPrivatePacer(), unifapi.WithBatching(), unifapi.WithCache(new(sim.Store), time.Hour))
		for range 2 {
			var wg sync.WaitGroup
			for i, url := range append(numbered("/x/users/%d", 1, 200), numbered("/tiktok/videos/%d", 201, 40)...) {
				wg.Go(func() {
					req := request(t.Context(), http.MethodGet, url, nil)
					req.Header = parseHeader(fmt.Sprint("Accept-Encoding: gzip\nTraceparent: ", i))
					if got := finish(client.Do(req)); !strings.Contains(string(got.parse().Data), fmt.Sprintf(`"id":"%d"`, i+1)) {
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
