package unifapi_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

// batching makes our own client with batching on.
var batching = sim.Unifapi(unifapi.WithBatching())

func TestLookupsAMinute(t *testing.T) {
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
				c.Seed = *seed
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

// begin starts a GET, lets it join whatever it joins, and returns a wait for its outcome.
func begin(ctx context.Context, client *http.Client, url string, header ...string) func() outcome {
	done := make(chan outcome, 1)
	go func() {
		req := request(ctx, http.MethodGet, url, nil)
		req.Header = parseHeader(strings.Join(header, "\n"))
		done <- finish(client.Do(req))
	}()
	synctest.Wait()
	return sync.OnceValue(func() outcome { return <-done })
}

// together makes GETs that wait at the same time, and returns their outcomes in order.
func together(t *testing.T, client *http.Client, urls ...string) (outcomes []outcome) {
	var waits []func() outcome
	for _, url := range urls {
		waits = append(waits, begin(t.Context(), client, url))
	}
	for _, wait := range waits {
		outcomes = append(outcomes, wait())
	}
	return outcomes
}

// parsed is the parts of an outcome's envelope.
type parsed struct {
	RequestID string `json:"request_id"`
	Data      json.RawMessage
	Billing   unifapi.Billing
	Error     struct {
		Type    string
		Billing unifapi.Billing
	}
}

func (o outcome) parse() (p parsed) {
	_ = json.Unmarshal([]byte(o.body), &p)
	return p
}

func (o outcome) credits() float64 {
	return o.parse().Billing.CreditsCharged + o.parse().Error.Billing.CreditsCharged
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
		bubble(t, batch, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			for i, got := range together(t, s.client(), singles...) {
				alone := get(t.Context(), s.Client(), singles[i]).parse()
				if p := got.parse(); got.status != 200 || string(p.Data) != string(alone.Data) || p.RequestID != alone.RequestID || got.credits() != 1 {
					t.Errorf("got %+v, and alone %s", got, alone.Data)
				}
			}
			s.want(t, batch)
		})
	}
	bubble(t, "what cannot be batched goes as it is", func(t *testing.T) {
		urls := []string{"/x/users/007", "/x/users/1,2", byName + "a-b", byName + "sixteen_letters_", "/x/users/1?other=1", "/x/users/2?other=1", "/tiktok/videos/1?expansions=a", "/x/tweets/1?expansions=a", "/x/tweets/2?expansions=b"}
		s := newSpied(unifapitest.Config{})
		together(t, s.client(), urls...)
		slices.Sort(s.urls)
		s.want(t, slices.Sorted(slices.Values(urls))...)
	})
	bubble(t, "under a base URL with a path, a record stays byte for byte", func(t *testing.T) {
		const record = `{ "id":9007199254740993, "a":"<\u0041>" }`
		s := newScript(reply{header: "Content-Encoding: gzip", body: compressed("gzip", `{"data":[{"id":"2"},`+record+`],"billing":{"credits_charged":10.5,"records_charged":2}}`)})
		got := together(t, s.client(unifapi.WithBatching(), unifapi.WithBaseURL("http://h/v%201")), "/x/users/9007199254740993", "/x/users/2")
		if string(got[0].parse().Data) != record || got[0].credits()+got[1].credits() != 10.5 || s.sends()[0].URL.String() != "http://h/v%201/x/users?ids=9007199254740993,2" {
			t.Errorf("got %+v from %v", got, s.sends()[0].URL)
		}
	})
}

func TestBatchFaults(t *testing.T) {
	bubble(t, "another order and case, and one missing", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Batches: unifapitest.Batches{Reorder: true, UpperCase: true}})
		got := together(t, s.client(), byName+"ada", byName+"missing", byName+"bob")
		if !strings.Contains(got[0].body, `"ADA"`) || got[1].status != 404 || got[1].parse().Error.Type != "not_found" || !strings.Contains(got[2].body, `"BOB"`) {
			t.Errorf("got %+v", got)
		}
	})
	for name, base := range map[string]sim.RoundTripFunc{
		"boom": func(*http.Request) (*http.Response, error) { panic("boom") },
		"unexpected EOF": func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.MultiReader(strings.NewReader(`{"data":[{"id":"1"}`), iotest.ErrReader(io.ErrUnexpectedEOF)))}, nil
		},
	} {
		bubble(t, "every member is released with "+name, func(t *testing.T) {
			client := newScript().client(unifapi.WithBatching(), unifapi.WithTransport(base))
			for _, got := range together(t, client, numbered("/x/users/%d", 1, 100)...) {
				if got.err == nil || !strings.Contains(got.err.Error(), name) || errors.Is(got.err, unifapi.ErrNotSent) {
					t.Fatalf("got %+v", got)
				}
			}
		})
	}
	bubble(t, "a failure is everybody's answer, and its bill is shared", func(t *testing.T) {
		s := newScript(reply{status: 502, body: `{"error":{"type":"upstream_error","billing":{"credits_charged":5}}}`})
		var credits float64
		for _, got := range together(t, s.client(unifapi.WithBatching()), numbered("/x/users/%d", 1, 3)...) {
			got.want(t, 502)
			credits += got.credits()
		}
		if credits != 5 || len(s.sends()) != 1 {
			t.Errorf("%d calls showed %v credits", len(s.sends()), credits)
		}
	})
	bubble(t, "a redirect of the batch is not handed to its members", func(t *testing.T) {
		s := newScript(redirect("/elsewhere"), reply{body: "own"})
		for _, got := range together(t, s.client(unifapi.WithBatching()), "/x/users/1", "/x/users/2") {
			got.want(t, 200)
		}
		if sends := s.sends(); len(sends) != 3 || !strings.HasPrefix(sends[2].URL.Path, "/x/users/") {
			t.Errorf("got %d sends", len(sends))
		}
	})
	bubble(t, "batches grow back after a bad id", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Batches: unifapitest.Batches{FailOnMissing: true}})
		client := s.client()
		got := together(t, client, "/x/users/404404", "/x/users/1")
		got[0].want(t, 404)
		got[1].want(t, 200)
		if together(t, client, numbered("/x/users/%d", 1, 3000)...); s.Counts().Served > 40 {
			t.Errorf("the server saw %+v", s.Counts())
		}
	})
	bubble(t, "the balance cuts a batch short", func(t *testing.T) {
		s := newSpied(unifapitest.Config{Credits: 3})
		var statuses []int
		for _, got := range together(t, s.client(), numbered("/x/users/%d", 1, 5)...) {
			if statuses = append(statuses, got.status); got.parse().Billing.TruncatedDueToBalance {
				t.Errorf("got %s", got.body)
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
	get(t.Context(), client, "/first")
	s.urls = nil
	return s, client
}

func wantUnsentAtOnce(t *testing.T, wait func() outcome, cause error) {
	t.Helper()
	began := time.Now()
	if err := wait().err; !errors.Is(err, cause) || !errors.Is(err, unifapi.ErrNotSent) || time.Since(began) > 20*ms {
		t.Errorf("got %v after %v", err, time.Since(began))
	}
}

// getInPool makes a GET in a pool, and returns a way to stop it and a wait for its outcome.
func getInPool(t *testing.T, client *http.Client, url string) (stop func(), wait func() outcome) {
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan outcome, 1)
	go func() {
		for r := range pool.Map(ctx, slices.Values([]string{url}), func(ctx context.Context, url string) (outcome, error) { return get(ctx, client, url), nil }) {
			done <- r.Value
		}
	}()
	synctest.Wait()
	return stop, func() outcome { return <-done }
}

func TestMembersLeave(t *testing.T) {
	bubble(t, "unsent and not bought, while the batch waits", func(t *testing.T) {
		s, client := silent(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := begin(ctx, client, "/x/users/1")
		stop, stopped := getInPool(t, client, "/x/users/2")
		patient := begin(t.Context(), client, "/x/users/3")
		time.Sleep(10 * sec)
		cancel()
		wantUnsentAtOnce(t, cancelled, context.Canceled)
		stop()
		wantUnsentAtOnce(t, stopped, pool.ErrStopped)
		ctx, cancel = context.WithTimeout(t.Context(), 30*sec)
		defer cancel()
		hurried := begin(ctx, client, "/x/users/4")
		wantUnsentAtOnce(t, hurried, context.DeadlineExceeded)
		wantDeadlineError(t, hurried().err, time.Now().Add(50*sec))
		begin(t.Context(), client, "/x/users/5")().want(t, 200)
		patient().want(t, 200)
		s.want(t, "/x/users?ids=3,5")
	})
	bubble(t, "the last takes the call with it", func(t *testing.T) {
		s, client := silent(t)
		ctx, cancel := context.WithCancel(t.Context())
		wait := begin(ctx, client, "/x/users/1")
		time.Sleep(sec)
		cancel()
		wait()
		time.Sleep(time.Hour)
		s.want(t)
	})
	bubble(t, "once it is out, a cancelled one is not unsent and a stopped one is served", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := begin(ctx, client, "/x/users/1")
		stop, stopped := getInPool(t, client, "/x/users/2")
		time.Sleep(100 * ms)
		cancel()
		stop()
		if err := cancelled().err; !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		if got := stopped(); got.status != 200 || got.credits() != 2 {
			t.Errorf("got %+v", got)
		}
	})
	bubble(t, "a 429 is returned to the hurried, and sends the stopped away unsent", func(t *testing.T) {
		s := newScript(refusal("30").late(200*ms), reply{body: `{"data":{"id":"3"}}`})
		client := s.client(unifapi.WithBatching())
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		hurried := begin(ctx, client, "/x/users/1")
		stop, stopped := getInPool(t, client, "/x/users/2")
		patient := begin(t.Context(), client, "/x/users/3")
		time.Sleep(100 * ms)
		stop()
		time.Sleep(120 * ms)
		hurried().want(t, 429)
		wantUnsentAtOnce(t, stopped, pool.ErrStopped)
		if patient().want(t, 200); s.sends()[1].URL.Path != "/x/users/3" {
			t.Errorf("the retry was for %v", s.sends()[1].URL)
		}
	})
	bubble(t, "a near deadline does not wait for the batch under way", func(t *testing.T) {
		s := newScript(quota(60, 59).late(5*sec), reply{after: 300 * ms})
		client := s.client(unifapi.WithBatching())
		slow := begin(t.Context(), client, "/x/users/1")
		time.Sleep(100 * ms)
		ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
		defer cancel()
		begin(ctx, client, "/x/users/2")().want(t, 200)
		slow()
	})
}

func TestMerging(t *testing.T) {
	const url = "/tiktok/search/videos?q=a&limit=5"
	for _, how := range []string{"cancels", "is stopped"} {
		bubble(t, "the first caller "+how+", and a third comes while the call is out", func(t *testing.T) {
			s, client := silent(t)
			leave, first := getInPool(t, client, url)
			if how == "cancels" {
				ctx, cancel := context.WithCancel(t.Context())
				leave()
				first()
				leave, first = cancel, begin(ctx, client, url)
			}
			second := begin(t.Context(), client, "/tiktok/search/videos?limit=5&q=%61", "Traceparent: 1", "Accept-Encoding: gzip")
			leave()
			wantUnsentAtOnce(t, first, context.Canceled)
			time.Sleep(60100 * ms)
			third := begin(t.Context(), client, url, "User-Agent: other")
			if a, b := second(), third(); a.status != 200 || string(a.parse().Data) != string(b.parse().Data) || a.credits()*b.credits() != 0 || a.credits()+b.credits() != 5 {
				t.Errorf("got %+v and %+v", a, b)
			}
			s.want(t, url)
		})
	}
	for _, header := range []string{
		"Authorization: Bearer other", "X-API-Key: other", "Accept: text/csv", "Accept-Language: de",
	} {
		bubble(t, "not with another "+header, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			client := s.client()
			plain, other := begin(t.Context(), client, "/x/users/1"), begin(t.Context(), client, "/x/users/1", header)
			plain()
			other()
			s.want(t, "/x/users/1", "/x/users/1")
		})
	}
	for _, header := range []string{"Idempotency-Key: a", "Cookie: a=1", "Range: bytes=0-", "If-None-Match: a", "X-Unifapi-Max-Credits: 9"} {
		bubble(t, "never with "+header, func(t *testing.T) {
			s := newSpied(unifapitest.Config{})
			client := s.client()
			a, b := begin(t.Context(), client, "/x/users/1", header), begin(t.Context(), client, "/x/users/1", header)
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
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			s := newScript(refusal("1").late(sec), reply{after: sec})
			client := s.client(unifapi.WithBatching())
			var wg sync.WaitGroup
			for _, body := range []string{c.a, c.b} {
				wg.Go(func() {
					finish(client.Post(c.path, "application/json", &spyBody{Reader: strings.NewReader(body)})).want(t, 200)
				})
				synctest.Wait()
			}
			if wg.Wait(); len(s.sends()) != c.calls+1 || s.sends()[0].body != c.a || s.sends()[1].body == "" {
				t.Errorf("got %d sends", len(s.sends()))
			}
		})
	}
	bubble(t, "not one after the other", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		get(t.Context(), client, url)
		get(t.Context(), client, url)
		s.want(t, url, url)
	})
}
