package livecheck

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/sjson"

	"github.com/unifapi/unifapi/unifapitest"
)

type (
	config   = unifapitest.Config
	batches  = unifapitest.Batches
	verdicts = map[string]verdict
	// twist serves a request in place of the stand-in, which it can call as next.
	twist func(req *http.Request, next http.RoundTripper) (*http.Response, error)
)

type twisted struct {
	twist twist
	next  http.RoundTripper
}

func (t twisted) RoundTrip(req *http.Request) (*http.Response, error) { return t.twist(req, t.next) }

func unchanged(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	return next.RoundTrip(req)
}

// editing changes the answers to the requests whose URL contains part.
func editing(part string, edit func(resp *http.Response, body string) string) twist {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && strings.Contains(req.URL.String(), part) {
			body, _ := io.ReadAll(resp.Body)
			resp.Body = io.NopCloser(strings.NewReader(edit(resp, string(body))))
		}
		return resp, err
	}
}

func setting(part, path, value string) twist {
	return editing(part, func(_ *http.Response, body string) string {
		body, _ = sjson.SetRaw(body, path, value)
		return body
	})
}

func failing(part string, status int) twist {
	return editing(part, func(resp *http.Response, _ string) string {
		resp.StatusCode = status
		key := resp.Request.Header.Get("Authorization")
		return fmt.Sprintf(`{"error":{"type":"some_error","message":"Not for %s."}}`, key)
	})
}

func editingHeader(edit func(http.Header)) twist {
	return editing("", func(resp *http.Response, body string) string {
		edit(resp.Header)
		return body
	})
}

func capOf(req *http.Request) int {
	credits, _ := strconv.Atoi(req.Header.Get(capHeader))
	return credits
}

func ignoringCaps(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	req.Header.Del(capHeader)
	return next.RoundTrip(req)
}

// banning refuses every call after the first refusal.
func banning() twist {
	var refusal http.Header
	return editing("", func(resp *http.Response, body string) string {
		if resp.StatusCode == http.StatusTooManyRequests {
			refusal = resp.Header
		}
		if refusal != nil {
			resp.StatusCode, resp.Header = http.StatusTooManyRequests, refusal
		}
		return body
	})
}

// result is what came of a check of a stand-in.
type result struct {
	verdicts verdicts
	err      error
	report   string
	charged  int
	took     time.Duration
}

// checkStandIn also tests what must hold on any server: the limits, the caps and the key's secrecy.
func checkStandIn(t *testing.T, config config, change twist) (r result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := unifapitest.NewMemoryServer(config)
		transport := twisted{func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if capOf(req) < 1 {
				t.Errorf("%v has no cap", req.URL)
			}
			return change(req, next)
		}, server.Transport()}
		var out bytes.Buffer
		start := time.Now()
		c := &check{base: server.URL, key: unifapitest.Key, transport: transport}
		r.verdicts, r.err = c.run(t.Context(), &out)
		r.report, r.charged, r.took = out.String(), server.Counts().Charged, time.Since(start)
	})
	if r.charged > creditLimit || r.took > timeLimit || strings.Contains(r.report, unifapitest.Key) {
		t.Errorf("the check spent %d credits in %v, and said:\n%s", r.charged, r.took, r.report)
	}
	return r
}

func TestVerdicts(t *testing.T) {
	for name, test := range map[string]struct {
		config config
		twist  twist
		// want holds every verdict but asAssumed.
		want verdicts
	}{
		"as documented": {},
		"no quota headers": {
			twist: editingHeader(func(h http.Header) { clear(h) }),
			want:  verdicts{"headers": wrong, "window": unknown, "silence": unknown, "refusal": unknown},
		},
		"a record for a missing id": {
			twist: setting("ids=", "data.-1", `{"id":"`+missingID+`"}`),
			want:  verdicts{"batch": wrong, "prices": copes},
		},
		"thinner records in a batch": {twist: setting("ids=", "data.0", `{"id":"12"}`), want: verdicts{"batch": wrong}},
		"a forbidden batch":          {twist: failing("ids=", 403), want: verdicts{"batch": wrong}},
		"caps ignored":               {twist: ignoringCaps, want: verdicts{"cap": wrong}},
		"a page cut below its cap": {
			twist: func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				req.Header.Set(capHeader, strings.Replace(req.Header.Get(capHeader), "5", "3", 1))
				return next.RoundTrip(req)
			},
			want: verdicts{"cap": wrong},
		},
		"keywords mixed up": {
			twist: editing("intent", func(_ *http.Response, body string) string {
				if !strings.Contains(body, "green tea") {
					return body
				}
				return strings.NewReplacer("e-mail", "email", "email", "e-mail").Replace(body)
			}),
			want: verdicts{"keywords": wrong},
		},
		"prices doubled": {config: config{PriceFactor: 2}, want: verdicts{"prices": wrong}},
		"Hacker News billed": {
			twist: setting("hacker", "billing.credits_charged", "1"), want: verdicts{"prices": wrong},
		},
		"no bill": {twist: setting("overview", "billing", "null"), want: verdicts{"prices": wrong}},
		"calls count twice": {
			twist: func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				extra, _ := http.NewRequest(http.MethodGet, "http://"+req.URL.Host+target(story), nil)
				extra.Header = req.Header
				_, _ = next.RoundTrip(extra)
				return next.RoundTrip(req)
			},
			want: verdicts{"window": wrong},
		},
		"a window longer than stated": {
			config: config{Window: 70 * time.Second},
			twist: editingHeader(func(h http.Header) {
				for _, name := range []string{"RateLimit", "RateLimit-Policy", "RateLimit-Reset"} {
					h.Set(name, strings.Replace(h.Get(name), "70", "60", 1))
				}
			}),
			want: verdicts{"silence": wrong, "refusal": copes},
		},
		"a ban after a refusal": {twist: banning(), want: verdicts{"refusal": wrong}},

		"a strict window": {config: config{Rule: unifapitest.Strict}, want: verdicts{"refusal": copes}},
		"a fixed window":  {config: config{Rule: unifapitest.Fixed}, want: verdicts{"window": copes}},
		"a bucket": {
			config: config{Rule: unifapitest.Bucket},
			want:   verdicts{"headers": copes, "window": copes, "refusal": unknown},
		},
		"a raised quota": {
			config: config{Quota: 6000}, want: verdicts{"headers": copes, "silence": unknown, "refusal": unknown},
		},
		"a window of an hour": {
			config: config{Window: time.Hour},
			want:   verdicts{"headers": copes, "window": unknown, "silence": unknown, "refusal": unknown},
		},
		"a missing id fails": {config: config{Batches: batches{FailOnMissing: true}}, want: verdicts{"batch": copes}},
		"a missing id is billed": {
			config: config{Batches: batches{BillMissing: true}}, want: verdicts{"batch": copes, "prices": copes},
		},
		"respelled and reordered": {
			config: config{Batches: batches{Respell: true, Reorder: true}}, want: verdicts{"keywords": copes},
		},
		"refused over a cap": {config: config{RefuseOverCap: true}, want: verdicts{"cap": copes}},
		"a call that hangs": {
			twist: func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				if strings.HasSuffix(req.URL.Path, "/tweets") {
					<-req.Context().Done()
				}
				return next.RoundTrip(req)
			},
			want: verdicts{"cap": unknown},
		},
		"the account has gone": {
			twist: failing("/x/users/"+jack, 404), want: verdicts{"batch": unknown, "cap": unknown},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if test.twist == nil {
				test.twist = unchanged
			}
			r := checkStandIn(t, test.config, test.twist)
			want, fails := verdicts{}, false
			for _, q := range questions {
				want[q.name] = cmp.Or(test.want[q.name], asAssumed)
				fails = fails || want[q.name] == wrong
			}
			if !maps.Equal(r.verdicts, want) || (r.err != nil) != fails {
				t.Errorf("want %v, got the error %v and:\n%s", test.want, r.err, r.report)
			}
		})
	}
}

// A slow server with a strict window that ignores caps is the worst that the first lines promise for.
func TestPromisedCostAndTime(t *testing.T) {
	worstCase := 0
	slow := config{Rule: unifapitest.Strict, Latency: 300 * time.Millisecond}
	r := checkStandIn(t, slow, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		worstCase += capOf(req)
		return ignoringCaps(req, next)
	})
	t.Logf("%d credits, with caps of %d in all, in %v", r.charged, worstCase, r.took)
	if r.charged >= 100 || worstCase >= creditLimit || r.took > 5*time.Minute {
		t.Error("that is more than was promised")
	}
}

func TestRaisedPricesStayWithinTheLimit(t *testing.T) {
	for _, factor := range []int{3, 4, 7, 10, 25, 100, 300} {
		for _, change := range []twist{unchanged, ignoringCaps} {
			if r := checkStandIn(t, config{PriceFactor: factor}, change); r.verdicts["prices"] != wrong {
				t.Errorf("prices %d times ours went unnoticed:\n%s", factor, r.report)
			}
		}
	}
}

func TestLostBillsCountAtTheirCaps(t *testing.T) {
	caps := 0
	r := checkStandIn(t, config{Quota: 110}, editing("", func(resp *http.Response, body string) string {
		if resp.StatusCode == http.StatusOK { // the API's own errors are free
			caps += capOf(resp.Request)
		}
		body, _ = sjson.Delete(body, "billing")
		return body
	}))
	if caps != creditLimit || !strings.Contains(r.report, "could pass the limit") {
		t.Errorf("the caps came to %d:\n%s", caps, r.report)
	}
}

func TestBadKeyFails(t *testing.T) {
	r := checkStandIn(t, config{Keys: []string{"another"}}, unchanged)
	if r.err == nil || !strings.Contains(r.report, "401 unauthorized") {
		t.Errorf("got the error %v and:\n%s", r.err, r.report)
	}
}

func TestOnlyTheFlagGoesLive(t *testing.T) {
	const key = "a-key-from-the-environment"
	server := unifapitest.NewServer(config{Quota: 20, Window: time.Second, Keys: []string{key}})
	defer server.Close()
	report := func(live bool) string {
		var out bytes.Buffer
		checkAssumptions(t, live, &out)
		return out.String()
	}
	t.Setenv("UNIFAPI_API_KEY", "")
	t.Setenv("UNIFAPI_BASE_URL", "")
	plain := report(false)

	t.Setenv("UNIFAPI_API_KEY", key)
	t.Setenv("UNIFAPI_BASE_URL", server.URL)
	if got := report(false); got != plain || server.Counts() != (unifapitest.Counts{}) {
		t.Fatalf("without the flag, the server saw %+v, and the report was:\n%s", server.Counts(), got)
	}
	got := report(true)
	charged := server.Counts().Charged
	if charged == 0 || !strings.Contains(got, fmt.Sprintf("billed %d credits", charged)) {
		t.Errorf("with the flag, the server charged %d, and the report was:\n%s", charged, got)
	}
}

func TestBadEnvironment(t *testing.T) {
	for _, test := range []struct{ key, base, want string }{
		{"", "http://127.0.0.1", "UNIFAPI_API_KEY"},
		{unifapitest.Key, "127.0.0.1", "UNIFAPI_BASE_URL"},
		{unifapitest.Key, "http://user:secret@127.0.0.1", "UNIFAPI_BASE_URL"},
	} {
		t.Setenv("UNIFAPI_API_KEY", test.key)
		t.Setenv("UNIFAPI_BASE_URL", test.base)
		if _, err := fromEnvironment(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
