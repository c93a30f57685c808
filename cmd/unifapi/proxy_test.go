package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// endlessWindow outlasts any test.
const endlessWindow = 4 * time.Minute

// The proxy's limits on a request's head, on its body, and on all requests together.
const maxHeader, maxBody, maxHeld = 16 << 10, 1 << 20, 64 << 20

func TestProxyLendsNoKey(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{})
	p := startProxy(t, api.URL, "--cache", "1h")
	p.get("/x/users/1", "Authorization: Bearer "+unifapitest.Key).want(200, `"1"`)
	for _, header := range []string{"Accept: */*", "Authorization:", "Authorization: Bearer ", "Authorization: Basic YTpi", "X-API-Key:"} {
		p.get("/x/users/1", header).wantError(401, "unauthorized", "holds no key")
	}
	wantServed(t, api, 1)
}

func TestProxyTakesAKeyInEachHeader(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Keys: []string{"key-of-ada"}, Handler: http.HandlerFunc(describeRequest)})
	p := startProxy(t, api.URL, "--cache", "1h")
	spellings := [][]string{
		{adasKey}, {"authorization: bearer  key-of-ada"}, {"X-API-Key: key-of-ada"}, {"X-UnifAPI-Key: key-of-ada"},
		{"Authorization: Bearer", "X-API-Key: key-of-ada"}, {adasKey, "X-API-Key: key-of-bob"},
	}
	for i, headers := range spellings {
		p.get(fmt.Sprint("/own/", i), headers...).want(200, `"owner":"ada"`)
		p.get("/own/0", headers...).want(200, "") // from the cache, as the key is the same
	}
	wantServed(t, api, len(spellings))
	p.get("/own/0", bobsKey).want(401, "")
}

func TestProxyPacesAndCachesKeysApart(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Quota: 1, Window: endlessWindow, Handler: http.HandlerFunc(describeRequest)})
	p := startProxy(t, api.URL, "--cache", "1h", "--max-wait", "1m")
	for range 2 {
		p.get("/same", adasKey).want(200, `"owner":"ada"`)
		p.get("/other", "X-API-Key: key-of-ada").want(429, "--max-wait")
		p.get("/same", bobsKey).want(200, `"owner":"bob"`)
	}
	wantServed(t, api, 2)
}

func TestProxyPacesOnAStrictWindow(t *testing.T) {
	t.Parallel()
	api := proxiedAPI(t, unifapitest.Config{Rule: unifapitest.Strict, Quota: 4, Window: time.Second})
	p := startProxy(t, api.URL)
	p.get("/x/users/100/tweets", adasKey).want(200, "")
	var callers []*proxyCaller
	for i := range 7 {
		callers = append(callers, p.send(fmt.Sprintf("GET /x/users/%d/tweets", i+1), "", adasKey))
	}
	for _, c := range callers {
		c.answer().want(200, "")
	}
	wantServed(t, api, 8)
}

func TestProxyForwardsOnlyToTheBaseURL(t *testing.T) {
	other := proxiedServer(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the other server got %s", r.URL) })
	otherHost := strings.TrimPrefix(other, "http://")
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/moved" {
			http.Redirect(w, r, other, http.StatusFound)
			return
		}
		describeRequest(w, r)
	})})
	p := startProxy(t, api.URL+"/v1")

	p.get("//"+otherHost+"/a", adasKey).want(200, `"target":"/v1//`)
	p.get("/a", adasKey, "Host: "+otherHost).want(200, `"host":"`+strings.TrimPrefix(api.URL, "http://"))
	p.get("/a%2Fb?q=1;2%20+3", adasKey).want(200, `"target":"/v1/a%2Fb?q=1;2%20+3"`)
	p.get("/moved", adasKey).want(302, "")
	for _, request := range []string{"GET /../a", "GET /%2e%2e/a"} {
		p.send(request, "", adasKey).answer().wantError(400, "validation_error", "base URL")
	}
	wantServed(t, api, 4)
}

func TestProxyWarnsOffLoopback(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{})
	for address, want := range map[string]bool{"127.0.0.1:0": false, "0.0.0.0:0": true} {
		if said := startProxy(t, api.URL, "--listen", address).greeting; strings.Contains(said, "in the clear") != want {
			t.Errorf("on %s it said %q; want a warning: %v", address, said, want)
		}
	}
}

// The queue has room for one call, so of two callers one is refused and the other is
// known to wait. Each round can pass only if the caller before gave its place back.
func TestProxyCallerThatHangsUpInTheQueueCostsNothing(t *testing.T) {
	for _, tc := range []struct{ name, request, body, header string }{
		{"GET", "GET /x/users/%d/tweets", "", "Accept: */*"},
		{"POST", "POST /seo/keywords/ideas?n=%d", `{"keywords":["tea"]}`, "Accept: */*"},
		{"POST that is not shared", "POST /seo/keywords/ideas?n=%d", `{"keywords":["tea"]}`, "Idempotency-Key: 1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			api := proxiedAPI(t, unifapitest.Config{Quota: 1, Window: endlessWindow})
			p := startProxy(t, api.URL, "--max-wait", (endlessWindow * 3 / 2).String())
			p.get("/x/users/100/tweets", adasKey).want(200, "")
			for round, hungUp, began := 0, 0, time.Now(); hungUp < 3; round++ {
				answers := make(chan proxyAnswer, 2)
				var callers []*proxyCaller
				for i := range 2 {
					c := p.send(fmt.Sprintf(tc.request, 1+2*round+i), tc.body, adasKey, tc.header)
					callers = append(callers, c)
					go func() { answers <- c.answer() }()
				}
				(<-answers).want(429, "--max-wait")
				for _, c := range callers {
					c.hangUp()
				}
				// A shared call leaves the queue a moment after its last caller, so a round can come too soon.
				if a := <-answers; a.status != 429 || time.Since(began) > proxyPatience/4 {
					a.wantError(503, "upstream_unavailable", "canceled")
					hungUp++
				}
			}
			wantServed(t, api, 1)
		})
	}
}

func TestProxyMaxWaitRefusesAtOnce(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Quota: 1, Window: endlessWindow})
	p := startProxy(t, api.URL, "--max-wait", "2m") // longer than the test may take
	p.get("/x/users/1", adasKey).want(200, "")
	for _, path := range []string{"/x/users/2", "/x/users/2/tweets"} {
		a := p.get(path, adasKey)
		a.wantError(429, "rate_limited", "--max-wait")
		seconds, _ := strconv.Atoi(a.header.Get("Retry-After"))
		if (time.Duration(seconds)*time.Second - endlessWindow).Abs() > proxyPatience {
			t.Errorf("Retry-After is %d s, want about %v", seconds, endlessWindow)
		}
	}
	wantServed(t, api, 1)
}

func TestProxyMaxWaitNeverCutsOffACallThatWasSent(t *testing.T) {
	t.Parallel()
	api := proxiedAPI(t, unifapitest.Config{Latency: 3 * time.Second})
	p := startProxy(t, api.URL, "--max-wait", "2s")
	listing, lookup := p.send("GET /x/users/1/tweets", "", adasKey), p.send("GET /x/users/1", "", bobsKey)
	listing.answer().want(200, "")
	lookup.answer().want(200, "")
	wantServed(t, api, 2)
}

func TestProxyLimitsOneRequest(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(describeRequest)})
	p := startProxy(t, api.URL)
	chunked := func(size int) proxyAnswer {
		return p.send("POST /a", fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", size, strings.Repeat("a", size)), adasKey, "Transfer-Encoding: chunked").
			answer()
	}
	p.send("POST /a", strings.Repeat("a", maxBody), adasKey).answer().want(200, fmt.Sprint(`"size":`, maxBody))
	chunked(maxBody).want(200, fmt.Sprint(`"size":`, maxBody))
	p.get("/a?q="+strings.Repeat("a", maxHeader-200), adasKey).want(200, "")

	chunked(maxBody+1).wantError(413, "validation_error", "1 MiB")
	p.send("POST /a", "", adasKey, fmt.Sprint("Content-Length: ", maxBody+1)).
		answer().
		wantError(413, "validation_error", "1 MiB")
	p.get("/a?q="+strings.Repeat("a", 2*maxHeader), adasKey).want(431, "")
	cut := p.send("POST /a", "{", adasKey, "Content-Length: 2")
	cut.hangUp()
	cut.answer().wantError(400, "validation_error", "whole")
	wantServed(t, api, 3)
}

func TestProxyLimitsCallers(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(describeRequest)})
	p := startProxy(t, api.URL, "--max-callers", "2")
	callers := []*proxyCaller{p.admit("/a", 2), p.admit("/b", 2)}
	busy := p.get("/c", adasKey)
	busy.wantError(503, "upstream_unavailable", "2 calls")
	if busy.header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	for _, c := range callers {
		// The answer to a second request shows that the first has given up its place.
		fmt.Fprint(c.conn, "{}GET / HTTP/1.1\r\nHost: proxy\r\n\r\n")
		c.answer().want(200, `"size":2`)
		c.answer().want(401, "")
	}
	p.get("/c", adasKey).want(200, "")
	wantServed(t, api, 3)
}

func TestProxyLimitsAllRequestsTogether(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{})
	p := startProxy(t, api.URL)
	var last *proxyCaller
	for range maxHeld/maxBody - 1 { // their headers take part of the last MiB
		last = p.admit("/a", maxBody)
	}
	p.send("POST /a", "", adasKey, "Expect: 100-continue", fmt.Sprint("Content-Length: ", maxBody)).
		answer().
		wantError(503, "upstream_unavailable", "MiB of requests")
	p.get("/x/users/1", adasKey).want(200, "")

	last.hangUp()
	last.answer().want(400, "")
	_, _ = io.Copy(io.Discard, last.reader) // until the proxy has done with it
	p.admit("/a", maxBody)
}

func TestProxyDrainsOnSIGTERM(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	api := proxiedAPI(t, unifapitest.Config{
		Quota:  1,
		Window: time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/sent" {
				arrived <- struct{}{}
				select {
				case <-release:
				case <-r.Context().Done():
				}
			}
			describeRequest(w, r)
		}),
	})
	p := startProxy(t, api.URL)
	sent := p.send("GET /sent", "", adasKey)
	<-arrived
	unsent := p.admit("/unsent", 2)
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	p.awaitNote("finishing")
	close(release)
	sent.answer().want(200, "/sent")
	fmt.Fprint(unsent.conn, "{}")
	unsent.answer().want(200, "/unsent")
	if err := p.cmd.Wait(); err != nil {
		t.Errorf("the proxy ended with %v, want status 0", err)
	}
	wantServed(t, api, 2)
}

func TestProxyAnswersMatchTheirEncodingAndLength(t *testing.T) {
	data := `"data":"` + strings.Repeat("tea ", 5000) + `"`
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if accepted := r.Header.Get("Accept-Encoding"); accepted != "gzip" {
			t.Errorf("the API was offered %q, want only gzip, in which the bill can be read", accepted)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		defer packer.Close()
		fmt.Fprint(packer, "{", data, `,"billing":{"credits_charged":1}}`)
	})})
	p := startProxy(t, api.URL, "--cache", "1h")
	for i, encoding := range []string{"X-None: 1", "Accept-Encoding: identity", "Accept-Encoding: gzip", "Accept-Encoding: gzip, deflate, br, zstd"} {
		for _, way := range []string{"X-Way: shared", "X-Way: cached", "Idempotency-Key: alone"} {
			a := p.get(fmt.Sprint("/page/", i), adasKey, encoding, way)
			a.want(200, data)
			if length := a.header.Get(
				"Content-Length",
			); !json.Valid([]byte(a.body)) || a.header.Get("Content-Encoding") != "" ||
				length != "" && length != strconv.Itoa(len(a.body)) {
				t.Errorf("with %s and %s, %d plain bytes came with %v", encoding, way, len(a.body), a.header)
			}
		}
	}
	wantServed(t, api, 8)
}

// A dropped connection would make many clients repeat the call, and pay again.
func TestProxyReportsAnAnswerThatBreaksOff(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, `{"data":`)
	})})
	p := startProxy(t, api.URL)
	for _, way := range []string{"X-Way: shared", "Idempotency-Key: alone"} {
		p.send("POST /a", "{}", adasKey, way).answer().wantError(502, "network_error", "may have been billed")
	}
	wantServed(t, api, 2)
}

// A cookie would keep each later call of a session out of batches and the cache.
func TestProxyForwardsNoCookies(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(describeRequest)})
	p := startProxy(t, api.URL, "--cache", "1h")
	for range 2 {
		p.get("/a", adasKey, "Cookie: visit=1").want(200, `"cookie":""`)
	}
	wantServed(t, api, 1)
}

// The base URL is a relay to the proxy, whose own port is known only once it has started.
func TestProxyRefusesItsOwnRequests(t *testing.T) {
	var target atomic.Pointer[url.URL]
	var rounds atomic.Int32
	relay := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		rounds.Add(1)
		r.SetURL(target.Load())
		r.Out.Close = true
	}}
	p := startProxy(t, proxiedServer(t, relay.ServeHTTP))
	target.Store(&url.URL{Scheme: "http", Host: p.addr})
	p.get("/x/users/1/tweets", adasKey).wantError(508, "proxy_loop", "UNIFAPI_BASE_URL")
	p.get("/x/users/1", adasKey).wantError(508, "proxy_loop", "UNIFAPI_BASE_URL")
	if got := rounds.Load(); got != 2 {
		t.Errorf("two calls went round %d times", got)
	}
}

func TestProxyBatchesCallersThatAcceptGzip(t *testing.T) {
	t.Parallel()
	api := proxiedAPI(t, unifapitest.Config{Quota: 1, Window: time.Second, Batches: unifapitest.Batches{Reorder: true}})
	p := startProxy(t, api.URL)
	p.get("/x/users/1", adasKey).want(200, "")
	callers := make([]*proxyCaller, 40)
	for i := range callers {
		callers[i] = p.send(
			fmt.Sprint("GET /x/users/", 100+i),
			"",
			adasKey,
			"Accept-Encoding: gzip",
			fmt.Sprint("Traceparent: ", i),
		)
	}
	for i, c := range callers {
		c.answer().want(200, fmt.Sprintf(`"id":"%d"`, 100+i))
	}
	if got := api.Counts(); got.Served > len(callers)/2 || got.Refused != 0 || got.Charged != 1+len(callers) {
		t.Errorf("the API saw %+v, want few calls, no refusal and a credit for each record", got)
	}
}

func TestProxyBatchesOneKeywordARequest(t *testing.T) {
	t.Parallel()
	api := proxiedAPI(t, unifapitest.Config{Quota: 1, Window: time.Second, Batches: unifapitest.Batches{Reorder: true}})
	p := startProxy(t, api.URL)
	keywords := numbered("Tea ", 200)
	var callers []*proxyCaller
	for _, keyword := range keywords {
		body := fmt.Sprintf(`{"keywords":[%q],"language":"en"}`, keyword)
		callers = append(callers, p.send("POST /seo/keywords/overview", body, adasKey, "Content-Type: application/json"))
	}
	for i, c := range callers {
		a := c.answer()
		a.want(200, fmt.Sprintf(`"keyword":%q`, strings.ToLower(keywords[i])))
		wantEqual(t, strings.Count(a.body, `"keyword":`), 1)
	}
	if got := api.Counts(); got.Served > 10 || got.Refused != 0 || got.Charged > len(keywords)+got.Served*50 {
		t.Errorf("the API saw %+v, want a few large batches and no refusal", got)
	}
}

func TestProxyMaxCreditsHoldsForAllKeysTogether(t *testing.T) {
	api := proxiedAPI(t, unifapitest.Config{})
	p := startProxy(t, api.URL, "--max-credits", "3", "--cache", "1h")
	for i, key := range []string{adasKey, bobsKey, adasKey} {
		p.get(fmt.Sprint("/x/users/", 1+i), key).want(200, "")
	}
	p.get("/x/users/4", bobsKey).wantError(402, "insufficient_credits", "--max-credits")
	p.get("/x/users/4/tweets", adasKey, "X-Unifapi-Max-Credits: 100").
		wantError(402, "insufficient_credits", "--max-credits")
	p.get("/x/users/1", adasKey).want(200, "") // the cache is free
	wantServed(t, api, 3)
}

func TestProxyFinishesTheCallOfACallerThatHangsUp(t *testing.T) {
	// start returns a proxy whose caller has hung up on a call that is answered at release.
	start := func(t *testing.T, flags ...string) (p *runningProxy, api *unifapitest.Server, release func()) {
		arrived, released := make(chan struct{}, 2), make(chan struct{})
		api = proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			arrived <- struct{}{}
			select {
			case <-released:
				unifapitest.Reply(w, r, "the answer")
			case <-r.Context().Done():
			}
		})})
		p = startProxy(t, api.URL, flags...)
		caller := p.send("GET /slow", "", adasKey)
		<-arrived
		caller.hangUp()
		caller.answer().wantError(502, "network_error", "may have been billed")
		return p, api, func() { close(released) }
	}
	t.Run("and its retry gets the answer", func(t *testing.T) {
		p, api, release := start(t, "--cache", "1h")
		retry := p.send("GET /slow", "", adasKey)
		release()
		retry.answer().want(200, "the answer")
		wantServed(t, api, 1)
	})
	t.Run("with no cache too", func(t *testing.T) {
		_, api, release := start(t)
		release()
		api.Close() // it waits for the handler
		if api.Counts().Charged != 1 {
			t.Errorf("the server saw %+v", api.Counts())
		}
	})
	t.Run("before it exits", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("Windows has no SIGTERM")
		}
		t.Parallel()
		p, api, release := start(t, "--cache", "1h")
		if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		p.awaitNote("calls that are paid for")
		release()
		if err := p.cmd.Wait(); err != nil || api.Counts().Charged != 1 {
			t.Errorf("the proxy ended with %v, and the server saw %+v", err, api.Counts())
		}
	})
}
