package unifapi_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

// batching makes our own client with batching on.
var batching = sim.Unifapi(unifapi.WithBatching())

func TestLookupsAMinute(t *testing.T) {
	rig.Long(t)
	today := func(s sim.Lookups) float64 { s.Count = 540; return s.Run(sim.Unifapi()).PerMinute() }
	for name, c := range map[string]struct {
		sim.Lookups
		least, ofToday float64
	}{
		"1,000 workers":                 {sim.Lookups{Workers: 1000}, 5800, 0},
		"10,000 workers":                {sim.Lookups{Workers: 10_000}, 5800, 0},
		"1,000 workers, missing, work":  {sim.Lookups{Workers: 1000, Missing: 0.02, Work: 100 * ms}, 5800, 0},
		"10,000 workers, missing, work": {sim.Lookups{Workers: 10_000, Missing: 0.02, Work: 100 * ms}, 5800, 0},
		"64 workers":                    {sim.Lookups{Workers: 64}, 2900, 0},
		"64 workers, work":              {sim.Lookups{Workers: 64, Work: 100 * ms}, 2500, 0},
		"one worker":                    {sim.Lookups{Workers: 1, Count: 540}, 0, 0.97},
		"40 arrivals a second":          {sim.Lookups{Workers: 10_000, Count: 24_000, Arrivals: 25 * ms}, 2150, 0},
		"no batch operation":            {sim.Lookups{Workers: 1000, Count: 1080, Batches: unifapitest.Batches{Unsupported: true}}, 0, 0.75},
		"no batch operation, 64":        {sim.Lookups{Workers: 64, Count: 540, Batches: unifapitest.Batches{Unsupported: true}}, 0, 0.75},
		"drops after 20":                {sim.Lookups{Workers: 1000, Count: 10_000, Batches: unifapitest.Batches{DropAfter: 20}}, 900, 0},
		"rejects over 20":               {sim.Lookups{Workers: 1000, Count: 5000, Batches: unifapitest.Batches{RejectOver: 20}}, 200, 0},
		"fails for a missing name":      {sim.Lookups{Workers: 1000, Count: 3000, Missing: 0.02, Batches: unifapitest.Batches{FailOnMissing: true}}, 120, 0},
		"drops at random":               {sim.Lookups{Workers: 1000, Count: 10_000, Missing: 0.02, Batches: unifapitest.Batches{DropRate: 0.1}}, 900, 0},
		"reorders, recases, bills all":  {sim.Lookups{Workers: 1000, Count: 10_000, Missing: 0.02, Batches: unifapitest.Batches{Reorder: true, UpperCase: true, BillMissing: true}}, 5800, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				c.Seed = *rig.Seed
				got := c.Run(batching)
				if c.ofToday > 0 {
					c.least = c.ofToday * today(c.Lookups)
				}
				t.Logf("%.0f a minute in %d calls", got.PerMinute(), got.Counts.Served)
				if got.PerMinute() < c.least || got.Wrong > 0 || got.Counts.Refused > 0 || got.Credits != float64(got.Counts.Charged) {
					t.Errorf("want %.0f a minute; %d were wrong or lost, callers saw %v credits, and the server saw %+v", c.least, got.Wrong, got.Credits, got.Counts)
				}
			})
		})
	}
}

// spied is a stand-in whose client notes each request that reaches it.
type spied struct {
	*unifapitest.Server
	mu   sync.Mutex
	urls []string
}

func newSpied(config unifapitest.Config) *spied {
	config.Latency = 200 * ms
	return &spied{Server: unifapitest.NewMemoryServer(config)}
}

func (s *spied) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.urls = append(s.urls, req.URL.RequestURI())
	s.mu.Unlock()
	return s.Transport().RoundTrip(req)
}

func (s *spied) client(opts ...unifapi.Option) *http.Client {
	return s.Client(append(opts, unifapi.WithTransport(s), unifapi.WithBatching())...)
}

func (s *spied) want(t *testing.T, urls ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.urls, urls) {
		t.Errorf("the server was asked for %q, want %q", s.urls, urls)
	}
}

// together makes GETs that wait at the same time, and returns their outcomes in order.
func together(t *testing.T, client *http.Client, urls ...string) (outcomes []rig.Outcome) {
	var waits []func() rig.Outcome
	for _, url := range urls {
		waits = append(waits, rig.Begin(t.Context(), client, url))
	}
	for _, wait := range waits {
		outcomes = append(outcomes, wait())
	}
	return outcomes
}

func numbered(format string, from, n int) (urls []string) {
	for i := range n {
		urls = append(urls, fmt.Sprintf(format, from+i))
	}
	return urls
}

const byName = "/x/users/by/username/"

func TestBatchForms(t *testing.T) {
	for batch, singles := range map[string][]string{
		"/x/users?ids=1,2":                   {"/x/users/1", "/x/users/2"},
		"/x/users/by?usernames=ada,Bob":      {byName + "ada", byName + "Bob"},
		"/x/tweets?ids=1,2&tweet.fields=a,b": {"/x/tweets/1?tweet.fields=a,b", "/x/tweets/2?tweet.fields=a%2Cb"},
		"/tiktok/videos/batch":               {"/tiktok/videos/1", "/tiktok/videos/2"},
	} {
		rig.Bubble(t, batch, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			for i, got := range together(t, s.client(), singles...) {
				alone := rig.Get(t.Context(), s.Client(), singles[i]).Parse()
				if p := got.Parse(); got.Status != 200 || string(p.Data) != string(alone.Data) || p.RequestID != alone.RequestID || got.Credits() != 1 {
					t.Errorf("got %+v, and alone %s", got, alone.Data)
				}
			}
			s.want(t, batch)
		})
	}
	rig.Bubble(t, "what cannot be batched goes as it is", func(t *testing.T) {
		urls := []string{"/x/users/007", "/x/users/1,2", byName + "a-b", byName + "sixteen_letters_", "/x/users/1?other=1", "/x/users/2?other=1", "/tiktok/videos/1?expansions=a", "/x/tweets/1?expansions=a", "/x/tweets/2?expansions=b"}
		s := newSpied(unifapitest.Config{})
		together(t, s.client(), urls...)
		slices.Sort(s.urls)
		s.want(t, slices.Sorted(slices.Values(urls))...)
	})
	rig.Bubble(t, "under a base URL with a path, a record stays byte for byte", func(t *testing.T) {
		const record = `{ "id":9007199254740993, "a":"<\u0041>" }`
		s := rig.NewScript(rig.Reply{Header: "Content-Encoding: gzip", Body: rig.Compressed("gzip", `{"data":[{"id":"2"},`+record+`],"billing":{"credits_charged":10.5,"records_charged":2}}`)})
		got := together(t, s.Client(unifapi.WithBatching(), unifapi.WithBaseURL("http://h/v%201")), "/x/users/9007199254740993", "/x/users/2")
		if string(got[0].Parse().Data) != record || got[0].Credits()+got[1].Credits() != 10.5 || s.Sends()[0].URL.String() != "http://h/v%201/x/users?ids=9007199254740993,2" {
			t.Errorf("got %+v from %v", got, s.Sends()[0].URL)
		}
	})
}

func TestBatchFaults(t *testing.T) {
	rig.Bubble(t, "another order and case, and one missing", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Batches: unifapitest.Batches{Reorder: true, UpperCase: true}})
		got := together(t, s.client(), byName+"ada", byName+"missing", byName+"bob")
		if !strings.Contains(got[0].Body, `"ADA"`) || got[1].Status != 404 || got[1].Parse().Error.Type != "not_found" || !strings.Contains(got[2].Body, `"BOB"`) {
			t.Errorf("got %+v", got)
		}
	})
	for name, base := range map[string]sim.RoundTripFunc{
		"boom": func(*http.Request) (*http.Response, error) { panic("boom") },
		"unexpected EOF": func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.MultiReader(strings.NewReader(`{"data":[{"id":"1"}`), iotest.ErrReader(io.ErrUnexpectedEOF)))}, nil
		},
	} {
		rig.Bubble(t, "every member is released with "+name, func(t *testing.T) {
			client := rig.NewScript().Client(unifapi.WithBatching(), unifapi.WithTransport(base))
			for _, got := range together(t, client, numbered("/x/users/%d", 1, 100)...) {
				if got.Err == nil || !strings.Contains(got.Err.Error(), name) || errors.Is(got.Err, unifapi.ErrNotSent) {
					t.Fatalf("got %+v", got)
				}
			}
		})
	}
	rig.Bubble(t, "a failure of every part is everybody's answer, and the bills are shared", func(t *testing.T) {
		s := rig.NewScript(rig.Reply{Status: 502, Body: `{"error":{"type":"upstream_error","billing":{"credits_charged":5}}}`})
		var credits float64
		for _, got := range together(t, s.Client(unifapi.WithBatching()), numbered("/x/users/%d", 1, 3)...) {
			got.Want(t, 502)
			credits += got.Credits()
		}
		if credits != 25 || len(s.Sends()) != 5 {
			t.Errorf("%d calls showed %v credits", len(s.Sends()), credits)
		}
	})
	rig.Bubble(t, "a redirect of the batch is not handed to its members", func(t *testing.T) {
		s := rig.NewScript(redirect("/elsewhere"), rig.Reply{Body: "own"})
		for _, got := range together(t, s.Client(unifapi.WithBatching()), "/x/users/1", "/x/users/2") {
			got.Want(t, 200)
		}
		if sends := s.Sends(); len(sends) != 3 || !strings.HasPrefix(sends[2].URL.Path, "/x/users/") {
			t.Errorf("got %d sends", len(sends))
		}
	})
	rig.Bubble(t, "batches grow back after a bad id", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Batches: unifapitest.Batches{FailOnMissing: true}})
		client := s.client()
		got := together(t, client, "/x/users/404404", "/x/users/1")
		got[0].Want(t, 404)
		got[1].Want(t, 200)
		if together(t, client, numbered("/x/users/%d", 1, 3000)...); s.Counts().Served > 40 {
			t.Errorf("the server saw %+v", s.Counts())
		}
	})
	rig.Bubble(t, "the balance cuts a batch short", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Credits: 3})
		var statuses []int
		for _, got := range together(t, s.client(), numbered("/x/users/%d", 1, 5)...) {
			if statuses = append(statuses, got.Status); got.Parse().Billing.TruncatedDueToBalance {
				t.Errorf("got %s", got.Body)
			}
		}
		if !slices.Equal(statuses, []int{200, 200, 200, 402, 402}) || s.Counts().Served != 1 {
			t.Errorf("got %v in %d calls", statuses, s.Counts().Served)
		}
	})
}

// silent returns a client whose key has just begun a silence.
func silent(t *testing.T) (*spied, *http.Client) {
	s := newSpied(unifapitest.Config{Quota: 1})
	client := s.client()
	rig.Get(t.Context(), client, "/first")
	s.urls = nil
	return s, client
}

func TestMembersLeave(t *testing.T) {
	rig.Bubble(t, "unsent and not bought, while the batch waits", func(t *testing.T) {
		s, client := silent(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := rig.Begin(ctx, client, "/x/users/1")
		stop, stopped := rig.GetInPool(t, client, "/x/users/2")
		patient := rig.Begin(t.Context(), client, "/x/users/3")
		time.Sleep(10 * sec)
		cancel()
		rig.WantUnsentAtOnce(t, cancelled, context.Canceled)
		stop()
		rig.WantUnsentAtOnce(t, stopped, pool.ErrStopped)
		ctx, cancel = context.WithTimeout(t.Context(), 30*sec)
		defer cancel()
		hurried := rig.Begin(ctx, client, "/x/users/4")
		rig.WantUnsentAtOnce(t, hurried, context.DeadlineExceeded)
		rig.WantDeadlineError(t, hurried().Err, time.Now().Add(50*sec))
		rig.Begin(t.Context(), client, "/x/users/5")().Want(t, 200)
		patient().Want(t, 200)
		s.want(t, "/x/users?ids=3,5")
	})
	rig.Bubble(t, "the last takes the call with it", func(t *testing.T) {
		s, client := silent(t)
		ctx, cancel := context.WithCancel(t.Context())
		wait := rig.Begin(ctx, client, "/x/users/1")
		time.Sleep(sec)
		cancel()
		wait()
		time.Sleep(time.Hour)
		s.want(t)
	})
	rig.Bubble(t, "once it is out, a cancelled one is not unsent and a stopped one is served", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := rig.Begin(ctx, client, "/x/users/1")
		stop, stopped := rig.GetInPool(t, client, "/x/users/2")
		time.Sleep(100 * ms)
		cancel()
		stop()
		if err := cancelled().Err; !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		if got := stopped(); got.Status != 200 || got.Credits() != 2 {
			t.Errorf("got %+v", got)
		}
	})
	rig.Bubble(t, "a 429 is returned to the hurried, and sends the stopped away unsent", func(t *testing.T) {
		s := rig.NewScript(rig.Refusal("30").Late(200*ms), rig.Reply{Body: `{"data":{"id":"3"}}`})
		client := s.Client(unifapi.WithBatching())
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		hurried := rig.Begin(ctx, client, "/x/users/1")
		stop, stopped := rig.GetInPool(t, client, "/x/users/2")
		patient := rig.Begin(t.Context(), client, "/x/users/3")
		time.Sleep(100 * ms)
		stop()
		time.Sleep(120 * ms)
		hurried().Want(t, 429)
		rig.WantUnsentAtOnce(t, stopped, pool.ErrStopped)
		if patient().Want(t, 200); s.Sends()[1].URL.Path != "/x/users/3" {
			t.Errorf("the retry was for %v", s.Sends()[1].URL)
		}
	})
	rig.Bubble(t, "a near deadline does not wait for the batch under way", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 59).Late(5*sec), rig.Reply{After: 300 * ms})
		client := s.Client(unifapi.WithBatching())
		slow := rig.Begin(t.Context(), client, "/x/users/1")
		time.Sleep(100 * ms)
		ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
		defer cancel()
		rig.Begin(ctx, client, "/x/users/2")().Want(t, 200)
		slow()
	})
}

func TestMerging(t *testing.T) {
	const url = "/tiktok/search/videos?q=a&limit=5"
	for _, how := range []string{"cancels", "is stopped"} {
		rig.Bubble(t, "the first caller "+how+", and a third comes while the call is out", func(t *testing.T) {
			s, client := silent(t)
			leave, first := rig.GetInPool(t, client, url)
			if how == "cancels" {
				ctx, cancel := context.WithCancel(t.Context())
				leave()
				first()
				leave, first = cancel, rig.Begin(ctx, client, url)
			}
			second := rig.Begin(t.Context(), client, "/tiktok/search/videos?limit=5&q=%61", "Traceparent: 1", "Accept-Encoding: gzip")
			leave()
			rig.WantUnsentAtOnce(t, first, context.Canceled)
			time.Sleep(60100 * ms)
			third := rig.Begin(t.Context(), client, url, "User-Agent: other")
			if a, b := second(), third(); a.Status != 200 || string(a.Parse().Data) != string(b.Parse().Data) || a.Credits()*b.Credits() != 0 || a.Credits()+b.Credits() != 5 {
				t.Errorf("got %+v and %+v", a, b)
			}
			s.want(t, url)
		})
	}
	for _, header := range []string{
		"Authorization: Bearer other", "X-API-Key: other", "Accept: text/csv", "Accept-Language: de",
	} {
		rig.Bubble(t, "not with another "+header, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			client := s.client()
			plain, other := rig.Begin(t.Context(), client, "/x/users/1"), rig.Begin(t.Context(), client, "/x/users/1", header)
			plain()
			other()
			s.want(t, "/x/users/1", "/x/users/1")
		})
	}
	for _, header := range []string{"Idempotency-Key: a", "Cookie: a=1", "Range: bytes=0-", "If-None-Match: a", "X-Unifapi-Max-Credits: 9"} {
		rig.Bubble(t, "never with "+header, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			client := s.client()
			a, b := rig.Begin(t.Context(), client, "/x/users/1", header), rig.Begin(t.Context(), client, "/x/users/1", header)
			a()
			b()
			s.want(t, "/x/users/1", "/x/users/1")
		})
	}
	for _, c := range []struct {
		path, a, b string
		calls      int
	}{
		{"/seo/serp", `{"a":1,"b":2}`, `{ "b":2.0, "a":1 }`, 1},
		{"/seo/serp", `{"a":1}`, `{"a":2}`, 2},
		{"/seo/serp", `{"include_ai_overview":true}`, `{"include_ai_overview":true}`, 2},
		{"/geo/answers", `{}`, `{}`, 2},
	} {
		rig.Bubble(t, fmt.Sprint(c), func(t *testing.T) {
			s := rig.NewScript(rig.Refusal("1").Late(sec), rig.Reply{After: sec})
			client := s.Client(unifapi.WithBatching())
			var wg sync.WaitGroup
			for _, body := range []string{c.a, c.b} {
				wg.Go(func() {
					rig.Finish(client.Post(c.path, "application/json", &rig.SpyBody{Reader: strings.NewReader(body)})).Want(t, 200)
				})
				synctest.Wait()
			}
			if wg.Wait(); len(s.Sends()) != c.calls+1 || s.Sends()[0].Body != c.a || s.Sends()[1].Body == "" {
				t.Errorf("got %d sends", len(s.Sends()))
			}
		})
	}
	rig.Bubble(t, "not one after the other", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		rig.Get(t.Context(), client, url)
		rig.Get(t.Context(), client, url)
		s.want(t, url, url)
	})
}

func TestInspect(t *testing.T) {
	inspect := func(path string, query url.Values, body []byte) unifapi.RequestInfo {
		info, err := unifapi.Inspect(path, query, body)
		if err != nil {
			t.Fatal(err)
		}
		return info
	}
	// The hash is that of "GET /x/users/1?\n", and must never change.
	if got := inspect("x/users/%31", nil, nil); hex.EncodeToString(got.Hash[:4]) != "6cc06dc8" || got.BatchSize != 100 || got.Sample {
		t.Errorf("got %x, %+v", got.Hash, got)
	}
	a, b, c := inspect("/geo/serp", nil, []byte(`{"a":1,"b":2}`)), inspect("/geo/serp", nil, []byte(`{"b":2, "a":1}`)), inspect("/geo/serp", nil, []byte(`{}`))
	if a != b || a.Hash == c.Hash || !a.Sample || a.BatchSize != 1 {
		t.Errorf("got %+v, %+v and %+v", a, b, c)
	}
	if _, err := unifapi.Inspect("/x/../y", nil, nil); err == nil {
		t.Error("a path with .. gave no error")
	}
}

func TestOneMemberSpoilsNothingForTheOthers(t *testing.T) {
	rig.Bubble(t, "by reusing its buffer after it has left", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0))
		client := s.Client(unifapi.WithBatching())
		rig.InTurn(t, client, 1)
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		buffer := bytes.NewBufferString(`{"q":"tea"}`)
		wg.Go(func() {
			rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, "/x", buffer)))
			buffer.Reset()
			buffer.WriteString(`{"q":"gin"}`)
		})
		synctest.Wait()
		wg.Go(func() { rig.Finish(client.Post("/x", "", strings.NewReader(`{"q":"tea"}`))).Want(t, 200) })
		synctest.Wait()
		cancel()
		if wg.Wait(); s.Sends()[1].Body != `{"q":"tea"}` {
			t.Errorf("sent %s", s.Sends()[1].Body)
		}
	})
	t.Run("by its client's Timeout", func(t *testing.T) {
		arrived, left := make(chan struct{}, 2), make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived <- struct{}{}; <-left }))
		defer server.Close()
		client := unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer(), unifapi.WithBatching())
		go func() {
			defer close(left)
			rig.Get(t.Context(), &http.Client{Transport: client.Transport, Timeout: 300 * ms}, "/x")
			time.Sleep(20 * ms)
		}()
		select {
		case <-arrived:
		case <-left:
		}
		rig.Get(t.Context(), client, "/x").Want(t, 200)
	})
	rig.Bubble(t, "by a malformed header", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		bad := rig.Begin(t.Context(), client, "/x/users/1", "X-Request-Id: a\x00")
		together(t, client, "/x/users/2", "/x/users/3")
		bad()
		s.want(t, "/x/users/1", "/x/users?ids=2,3")
	})
	rig.Bubble(t, "by a record of the wrong shape", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		odd := rig.NewScript(rig.Reply{Status: 500, Header: rig.Quota(60, 50).Header, Body: `{"error":{"type":"response_shape_error"}}`})
		client := s.Client(unifapi.WithBatching(), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if strings.Contains(req.URL.String(), "107") {
				return odd.RoundTrip(req)
			}
			return s.RoundTrip(req)
		})))
		for i, got := range together(t, client, numbered("/x/users/%d", 100, 20)...) {
			got.Want(t, map[bool]int{true: 500, false: 200}[i == 7])
		}
	})
}

func TestAServerThatDropsRecordsMakesNoFalse404(t *testing.T) {
	for _, batches := range []unifapitest.Batches{{DropRate: 0.1}, {DropRate: 0.3}, {DropAfter: 2}} {
		rig.Bubble(t, fmt.Sprintf("%+v", batches), func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Batches: batches, Latency: 200 * ms})
			for range 50 {
				client := server.Client(unifapi.WithBatching())
				for round := range 4 {
					for _, got := range together(t, client, append(numbered("/x/users/404404%d", 3*round, 3), numbered("/x/users/%d", 1+4*round, 4)...)...)[3:] {
						got.Want(t, 200)
					}
				}
				time.Sleep(2 * time.Minute)
			}
		})
	}
}

func TestAMemberThatLeavesKeepsTheLastFailure(t *testing.T) {
	rig.Bubble(t, "as a lone call does", func(t *testing.T) {
		s := rig.NewScript(rig.Reply{Status: 503, Header: "Retry-After: 30", Body: `{"error":{"message":"X is down","billing":{"credits_charged":3}}}`}, rig.Billed(1))
		client := s.Client(unifapi.WithBatching(), unifapi.WithServerErrorRetries())
		soon, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		ctx, cancel := context.WithCancel(t.Context())
		hurried, cancelled, patient := rig.Begin(soon, client, "/x/users/1"), rig.Begin(ctx, client, "/x/users/2"), rig.Begin(t.Context(), client, "/x/users/3")
		time.Sleep(sec)
		cancel()
		e, _ := errors.AsType[*unifapi.Error](cancelled().Err)
		if hurried().Status != 503 || hurried().Credits() != 1 || patient().Credits() != 2 || !errors.Is(cancelled().Err, context.Canceled) || e == nil || e.Billing.CreditsCharged != 1 {
			t.Errorf("got %+v, %v and %+v", hurried(), cancelled().Err, patient())
		}
	})
}

func TestInspectTellsWhatAJobNeedsForItsPlan(t *testing.T) {
	type facts struct {
		known, unpaged bool
		pageSize       int
		minPrice       float64
	}
	for request, want := range map[string]facts{
		"/x/users/1":                              {true, false, 0, 1},
		"/x/users/1/tweets":                       {true, false, 100, 1},
		"/x/users/1/tweets?max_results=30":        {true, false, 30, 1},
		"/x/users/1/tweets?max_results=500":       {true, false, 100, 1},
		"/x/users/1/twets":                        {false, false, 100, 1},
		"/tiktok/search/videos":                   {true, false, 50, 1},
		"/unheard/of":                             {},
		`/seo/keywords/ideas {}`:                  {true, false, 1000, 50},
		`/seo/keywords/ideas {"limit":60}`:        {true, false, 60, 50},
		`/seo/keywords/intent {"keywords":["a"]}`: {true, true, 0, 10},
		`/maps/search {}`:                         {true, true, 700, 10},
	} {
		info := inspectRequest(t, request)
		if got := (facts{info.Known, info.Unpaged, info.PageSize, info.MinPrice}); got != want {
			t.Errorf("%s: got %+v, want %+v", request, got, want)
		}
	}
}

func TestBatchKindIsEqualForRequestsThatGoTogether(t *testing.T) {
	const overview = "/seo/keywords/overview "
	kinds := map[string]bool{}
	for _, pair := range [][2]string{
		{"/x/users/1", "/x/users/2"},
		{"/x/users/1?expansions=a", "/x/users/2?expansions=a"},
		{"/x/tweets/1", "/x/tweets/2"},
		{overview + `{"keywords":["a"],"location":"US"}`, overview + `{"location":"US", "keywords":["b"]}`},
		{overview + `{"keywords":["a"],"location":"FR"}`, overview + `{"keywords":["b"],"location":"FR"}`},
		{"/x/users/1/tweets", overview + `{"keywords":["a","b"]}`},
	} {
		a, b := inspectRequest(t, pair[0]), inspectRequest(t, pair[1])
		if a.BatchKind != b.BatchKind || kinds[a.BatchKind] || (a.BatchKind == "") != (a.BatchSize == 1) {
			t.Errorf("%q have the kinds %q and %q", pair, a.BatchKind, b.BatchKind)
		}
		kinds[a.BatchKind] = true
	}
}

// inspectRequest inspects a URL, which a space and a body may follow.
func inspectRequest(t *testing.T, request string) unifapi.RequestInfo {
	t.Helper()
	target, text, isPost := strings.Cut(request, " ")
	var body []byte
	if isPost {
		body = []byte(text)
	}
	u, _ := url.Parse(target)
	info, err := unifapi.Inspect(u.Path, u.Query(), body)
	if err != nil {
		t.Fatal(err)
	}
	return info
}

func TestAnErrorTellsWhetherItWasABatchs(t *testing.T) {
	failing := func(w http.ResponseWriter, _ *http.Request) {
		unifapitest.ReplyError(w, http.StatusBadGateway, "upstream_error", "The source failed.")
	}
	for _, lookups := range []int{1, 40} {
		rig.Bubble(t, fmt.Sprint(lookups, " lookups"), func(t *testing.T) {
			client := newSpied(unifapitest.Config{Quota: 1, Handler: http.HandlerFunc(failing)}).client()
			rig.Get(t.Context(), client, "/first") // so that the lookups wait together
			var wg sync.WaitGroup
			for _, path := range numbered("/x/users/%d", 1, lookups) {
				wg.Go(func() {
					_, err := unifapi.Get[any](t.Context(), client, path, nil)
					if e, ok := errors.AsType[*unifapi.Error](err); !ok || e.Batched != (lookups > 1) {
						t.Errorf("%s gave %#v", path, err)
					}
				})
			}
			wg.Wait()
		})
	}
}
