package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/internal/wire"
	"github.com/unifapi/unifapi/unifapitest"
)

// loopback serves handler, and returns a client for it on the default transport.
func loopback(t *testing.T, handler http.HandlerFunc, opts ...unifapi.Option) (*httptest.Server, *http.Client) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server, unifapi.NewClient(testKey, append([]unifapi.Option{unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer()}, opts...)...)
}

func redirect(location string) reply {
	return reply{status: http.StatusFound, header: "Location: " + location}
}

func TestRequestIsNotChanged(t *testing.T) {
	bubble(t, "through a retry", func(t *testing.T) {
		req := request(t.Context(), http.MethodPost, "/x?a=1", &spyBody{Reader: strings.NewReader("{}")})
		req.Header.Set("Accept", "*/*")
		before := req.Clone(t.Context())
		finish(newScript(refusal("1"), reply{}).client().Transport.RoundTrip(req)).want(t, 200)
		if !reflect.DeepEqual(req, before) {
			t.Errorf("the request became %+v, was %+v", req, before)
		}
	})
}

func TestOtherOriginsPassThrough(t *testing.T) {
	for _, url := range []string{
		"http://api.unifapi.com/x", "https://api.unifapi.com:8443/x", "https://api.unifapi.com.example/x", "https://a.api.unifapi.com/x",
	} {
		bubble(t, url, func(t *testing.T) {
			s := newScript(refusal("30"))
			client := s.client()
			get(t.Context(), client, url).want(t, 429)
			get(t.Context(), client, url).want(t, 429)
			s.wantSends(t, 0, 0)
			if got := s.sends()[0].Header.Get("Authorization"); got != "" {
				t.Errorf("sent %q", got)
			}
		})
	}
}

func getAs(ctx context.Context, client *http.Client, key, url string) outcome {
	req := request(ctx, http.MethodGet, url, nil)
	req.Header.Set("Authorization", "Bearer "+key)
	return finish(client.Do(req))
}

func TestOwnAuthorization(t *testing.T) {
	bubble(t, "is paced under its own key", func(t *testing.T) {
		s := newScript(quota(60, 0))
		client := s.client()
		getAs(t.Context(), client, "other", "/x").want(t, 200)
		get(t.Context(), client, "/x").want(t, 200)
		getAs(t.Context(), client, testKey, "/x").want(t, 200)
		s.wantSends(t, 0, 0, 60*sec+margin)
	})
	bubble(t, "needs no client key, but must hold one", func(t *testing.T) {
		client := unifapi.NewClient("", unifapi.WithTransport(newScript(reply{})), unifapi.WithPrivatePacer())
		getAs(t.Context(), client, "other", "/x").want(t, 200)
		if err := getAs(t.Context(), client, "", "/x").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("an empty key gave %v", err)
		}
	})
	bubble(t, "survives a redirect to a full URL", func(t *testing.T) {
		moved := redirect("https://api.unifapi.com/new\n" + quota(60, 0).header)
		s := newScript(moved, reply{})
		getAs(t.Context(), s.client(), "other", "/old").want(t, 200)
		s.wantSends(t, 0, 60*sec+margin)
		if got := s.sends()[1].Header.Get("Authorization"); got != "Bearer other" {
			t.Errorf("the second hop carried %q", got)
		}
	})
}

func TestRedirects(t *testing.T) {
	for _, location := range []string{"http://api.unifapi.com/x", "https://api.unifapi.com:8443/x", "https://a.api.unifapi.com/x", "https://cdn.example./x"} {
		for _, url := range []string{"/old", "https://api.unifapi.com/old"} {
			s := newScript(redirect(location), redirect("/again"), reply{})
			req := request(t.Context(), http.MethodGet, url, nil)
			req.Header = parseHeader("Authorization: Bearer own\nX-API-Key: own\nX-UnifAPI-Key: own")
			finish(s.client().Do(req)).want(t, 200)
			if seen := fmt.Sprint(s.sends()[1].Header, s.sends()[2].Header); strings.Contains(seen, "own") {
				t.Errorf("from %s, %s saw %s", url, location, seen)
			}
		}
	}
	bubble(t, "another origin sees no key and holds nothing", func(t *testing.T) {
		s := newScript(redirect("https://cdn.example/file"), quota(60, 0), reply{})
		inTurn(t, s.client(), 2)
		s.wantSends(t, 0, 0, 0)
		if got := s.sends()[1]; got.URL.Host != "cdn.example" || got.Header.Get("Authorization") != "" {
			t.Errorf("the second hop went to %v with %v", got.URL, got.Header)
		}
	})
	bubble(t, "CheckRedirect is obeyed, after a retry too", func(t *testing.T) {
		client := newScript(refusal("1"), redirect("https://cdn.example/file")).client()
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		get(t.Context(), client, "/x").want(t, 302)
	})
	bubble(t, "the base's path is not doubled", func(t *testing.T) {
		s := newScript(redirect("/v1/b/c"), redirect("d"), reply{})
		get(t.Context(), s.client(unifapi.WithBaseURL("http://h/v1")), "/a").want(t, 200)
		if got := s.sends()[2].URL.String(); got != "http://h/v1/b/d" {
			t.Errorf("ended at %s", got)
		}
	})
	bubble(t, "a later hop that is not sent may have been billed", func(t *testing.T) {
		err := getWithin(5*sec, newScript(redirect("/new\n"+quota(60, 0).header)).client()).err
		if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCookieJar(t *testing.T) {
	s := newScript(reply{header: "Set-Cookie: a=1"})
	client := s.client()
	client.Jar, _ = cookiejar.New(nil)
	for i, url := range []string{"/x", "/x", "https://api.unifapi.com/x"} {
		get(t.Context(), client, url).want(t, 200)
		if got, want := s.sends()[i].Header.Get("Cookie"), []string{"", "a=1", "a=1"}[i]; got != want {
			t.Errorf("call %d carried %q, want %q", i, got, want)
		}
	}
}

func TestReverseProxy(t *testing.T) {
	bubble(t, "retries a POST", func(t *testing.T) {
		s := newScript(refusal("1"), reply{body: "ok"})
		proxy := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: s.client().Transport}
		w := httptest.NewRecorder()
		proxy.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/x", strings.NewReader("{}")))
		if got := s.sends()[1]; w.Body.String() != "ok" || got.body != "{}" || got.Host != "" {
			t.Errorf("got %d %q after sending %q to host %q", w.Code, w.Body, got.body, got.Host)
		}
	})
}

func TestHTTPMockActivatedAfterTheClientWasMade(t *testing.T) {
	server, client := loopback(t, func(http.ResponseWriter, *http.Request) { t.Error("the call got past the mock") })
	httpmock.Activate(t)
	httpmock.RegisterResponder(http.MethodGet, server.URL+"/x", httpmock.NewStringResponder(200, "canned"))
	start(t, client, 20)()
	if got := get(t.Context(), client, "/x"); got.body != "canned" {
		t.Errorf("got %+v", got)
	}
}

func TestAsTheDefaultTransport(t *testing.T) {
	api, client := loopback(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	other, _ := loopback(t, okHandler)
	defer func(before http.RoundTripper) { http.DefaultTransport = before }(http.DefaultTransport)
	for _, http.DefaultTransport = range []http.RoundTripper{client.Transport, sim.RoundTripFunc(client.Transport.RoundTrip)} {
		if got := get(t.Context(), http.DefaultClient, api.URL); got.body != "Bearer "+testKey {
			t.Errorf("got %+v", got)
		}
		get(t.Context(), http.DefaultClient, other.URL).want(t, 200)
		client.CloseIdleConnections()
	}
}

func TestBurstsReuseTheirConnections(t *testing.T) {
	const burst = 20
	var arrived sync.WaitGroup
	var peers sync.Map
	_, client := loopback(t, func(w http.ResponseWriter, r *http.Request) {
		peers.Store(r.RemoteAddr, true)
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, "ok")
	})
	for _, n := range []int{1, burst, burst, burst} {
		arrived.Add(n)
		start(t, client, n)()
	}
	opened := 0
	for range peers.Range {
		opened++
	}
	if idle := wire.Tuned().IdleConnTimeout; opened >= 2*burst || idle <= 0 || idle >= time.Minute {
		t.Errorf("opened %d connections, which idle for %v", opened, idle)
	}
}

func TestTrailers(t *testing.T) {
	_, client := loopback(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Sum", "1")
	})
	resp, err := client.Get("/x")
	if finish(resp, err).want(t, 200); resp.Trailer.Get("Sum") != "1" {
		t.Errorf("got %v", resp.Trailer)
	}
}

func TestAttemptTimeout(t *testing.T) {
	bubble(t, "is released with the body, or on a failure", func(t *testing.T) {
		s := newScript(dialFailure, reply{})
		client := s.client(unifapi.WithMaxRetries(0))
		get(t.Context(), client, "/x")
		resp, err := client.Get("/x")
		failed, answered := s.sends()[0].Context(), s.sends()[1].Context()
		live := answered.Err() == nil
		if finish(resp, err); failed.Err() == nil || !live || answered.Err() == nil {
			t.Errorf("contexts ended in %v and %v; live until Close: %v", failed.Err(), answered.Err(), live)
		}
	})
	bubble(t, "counts only the time spent waiting for the body", func(t *testing.T) {
		drip := sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			r, w := io.Pipe()
			go func() {
				for halt.Sleep(req.Context(), 50*sec) == nil {
					_, _ = w.Write([]byte("."))
				}
				w.CloseWithError(req.Context().Err())
			}()
			return &http.Response{StatusCode: http.StatusOK, Body: r}, nil
		})
		resp, err := newScript().client(unifapi.WithTransport(drip)).Get("/x")
		time.Sleep(time.Hour)
		began := time.Now()
		if got := finish(resp, err); got.body != "...." || !errors.Is(got.err, context.DeadlineExceeded) || time.Since(began) != 3*time.Minute {
			t.Errorf("got %+v after %v", got, time.Since(began))
		}
	})
	bubble(t, "does not count the queue", func(t *testing.T) {
		s := newScript(refusal("300"), reply{after: 179 * sec}, reply{after: time.Hour})
		client := s.client()
		inTurn(t, client, 1)
		began := time.Now()
		err := get(t.Context(), client, "/x").err
		timeout, _ := errors.AsType[net.Error](err)
		if time.Since(began) != 3*time.Minute || !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unifapi.ErrNotSent) || !timeout.Timeout() {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
			return
		}
		fmt.Fprint(w, r.Proto, strings.Repeat(".", 4<<20))
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := func(timeout time.Duration) *http.Client {
		return unifapi.NewClient(testKey, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport),
			unifapi.WithPrivatePacer(), unifapi.WithAttemptTimeout(timeout))
	}
	if got := get(t.Context(), client(time.Minute), "/x"); got.err != nil || len(got.body) != len("HTTP/2.0")+4<<20 || got.body[:8] != "HTTP/2.0" {
		t.Errorf("got %d bytes and %v", len(got.body), got.err)
	}
	if err := get(t.Context(), client(20*ms), "/hang").err; err == nil || !strings.Contains(err.Error(), "attempt timeout of 20ms") {
		t.Errorf("got %v", err)
	}
}

func TestConnectionFailures(t *testing.T) {
	t.Run("a malformed request is not sent or retried", func(t *testing.T) {
		_, client := loopback(t, okHandler, unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) {
			if e.Kind == unifapi.EventRetry {
				t.Error("it was retried")
			}
		}))
		badHeader := request(t.Context(), http.MethodGet, "/x", nil)
		badHeader.Header.Set("A", "\n")
		for _, req := range []*http.Request{badHeader, request(t.Context(), http.MethodGet, "//x/users", nil)} {
			if err := finish(client.Do(req)).err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
		}
	})
	t.Run("a registered protocol reports nothing, so it may have sent the call", func(t *testing.T) {
		s, base := newScript(reply{err: io.EOF}), new(http.Transport)
		base.RegisterProtocol("https", s)
		if err := get(t.Context(), s.client(unifapi.WithTransport(base)), "/x").err; !errors.Is(err, io.EOF) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("one that never opened is not sent", func(t *testing.T) {
		server, client := loopback(t, okHandler, unifapi.WithMaxRetries(0))
		server.Close()
		if err := get(t.Context(), client, "/x").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a dropped POST reaches the server once, and may be billed", func(t *testing.T) {
		var posts atomic.Int32
		_, client := loopback(t, func(http.ResponseWriter, *http.Request) {
			posts.Add(1)
			panic(http.ErrAbortHandler)
		}, unifapi.WithServerErrorRetries())
		err := finish(client.Post("/x", "", strings.NewReader("{}"))).err
		if err == nil || errors.Is(err, unifapi.ErrNotSent) || posts.Load() != 1 {
			t.Errorf("got %v after %d POSTs", err, posts.Load())
		}
	})
}

type idleSpy struct {
	*script
	closes int
}

func (s *idleSpy) CloseIdleConnections() { s.closes++ }

func TestIdleConnections(t *testing.T) {
	bubble(t, "survive a give-up and a cancellation", func(t *testing.T) {
		spy := &idleSpy{script: newScript(refusal("1"))}
		client := spy.client(unifapi.WithTransport(spy))
		get(t.Context(), client, "/x").want(t, 429)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(1500*ms, cancel)
		if err := get(ctx, client, "/x").err; !errors.Is(err, context.Canceled) || !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		if spy.closes != 0 || spy.open.Load() != 0 {
			t.Errorf("idle connections were closed %d times, and %d bodies are open", spy.closes, spy.open.Load())
		}
		if client.CloseIdleConnections(); spy.closes != 1 {
			t.Error("CloseIdleConnections did not reach the base")
		}
	})
}

func TestPanicInBaseFreesTheSlot(t *testing.T) {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client(
		unifapi.WithTransport(sim.RoundTripFunc(func(*http.Request) (*http.Response, error) { panic(io.EOF) })))
	defer func() {
		if recover() == nil || snapshot(client).InFlight != 0 {
			t.Errorf("want a panic and nothing in flight, got %+v", snapshot(client))
		}
	}()
	get(t.Context(), client, "/x")
}
