package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// loopback serves handler, and returns a client for it on the default transport.
func loopback(t *testing.T, handler http.HandlerFunc, opts ...unifapi.Option) (*httptest.Server, *http.Client) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server, unifapi.NewClient(rig.Key, append([]unifapi.Option{unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer()}, opts...)...)
}

func redirect(location string) rig.Reply {
	return rig.Reply{Status: http.StatusFound, Header: "Location: " + location}
}

func TestRequestIsNotChanged(t *testing.T) {
	rig.Bubble(t, "through a retry", func(t *testing.T) {
		req := rig.Request(t.Context(), http.MethodPost, "/x?a=1", &rig.SpyBody{Reader: strings.NewReader("{}")})
		req.Header.Set("Accept", "*/*")
		before := req.Clone(t.Context())
		rig.Finish(rig.NewScript(rig.Refusal("1"), rig.Reply{}).Client().Transport.RoundTrip(req)).Want(t, 200)
		if !reflect.DeepEqual(req, before) {
			t.Errorf("the request became %+v, was %+v", req, before)
		}
	})
}

func TestOtherOriginsPassThrough(t *testing.T) {
	for _, url := range []string{
		"http://api.unifapi.com/x", "https://api.unifapi.com:8443/x", "https://api.unifapi.com.example/x", "https://a.api.unifapi.com/x",
	} {
		rig.Bubble(t, url, func(t *testing.T) {
			s := rig.NewScript(rig.Refusal("30"))
			client := s.Client()
			rig.Get(t.Context(), client, url).Want(t, 429)
			rig.Get(t.Context(), client, url).Want(t, 429)
			s.WantSends(t, 0, 0)
			if got := s.Sends()[0].Header.Get("Authorization"); got != "" {
				t.Errorf("sent %q", got)
			}
		})
	}
}

func TestOwnAuthorization(t *testing.T) {
	rig.Bubble(t, "is paced under its own key", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0))
		client := s.Client()
		rig.GetAs(t.Context(), client, "other", "/x").Want(t, 200)
		rig.Get(t.Context(), client, "/x").Want(t, 200)
		rig.GetAs(t.Context(), client, rig.Key, "/x").Want(t, 200)
		s.WantSends(t, 0, 0, 60*sec+rig.Margin)
	})
	rig.Bubble(t, "needs no client key, but must hold one", func(t *testing.T) {
		client := unifapi.NewClient("", unifapi.WithTransport(rig.NewScript(rig.Reply{})), unifapi.WithPrivatePacer())
		rig.GetAs(t.Context(), client, "other", "/x").Want(t, 200)
		if err := rig.GetAs(t.Context(), client, "", "/x").Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("an empty key gave %v", err)
		}
	})
	rig.Bubble(t, "survives a redirect to a full URL", func(t *testing.T) {
		moved := redirect("https://api.unifapi.com/new\n" + rig.Quota(60, 0).Header)
		s := rig.NewScript(moved, rig.Reply{})
		rig.GetAs(t.Context(), s.Client(), "other", "/old").Want(t, 200)
		s.WantSends(t, 0, 60*sec+rig.Margin)
		if got := s.Sends()[1].Header.Get("Authorization"); got != "Bearer other" {
			t.Errorf("the second hop carried %q", got)
		}
	})
}

func TestRedirects(t *testing.T) {
	for _, location := range []string{"http://api.unifapi.com/x", "https://api.unifapi.com:8443/x", "https://a.api.unifapi.com/x", "https://cdn.example./x"} {
		for _, url := range []string{"/old", "https://api.unifapi.com/old"} {
			s := rig.NewScript(redirect(location), redirect("/again"), rig.Reply{})
			req := rig.Request(t.Context(), http.MethodGet, url, nil)
			req.Header = rig.ParseHeader("Authorization: Bearer own\nX-API-Key: own\nX-UnifAPI-Key: own")
			rig.Finish(s.Client().Do(req)).Want(t, 200)
			if seen := fmt.Sprint(s.Sends()[1].Header, s.Sends()[2].Header); strings.Contains(seen, "own") {
				t.Errorf("from %s, %s saw %s", url, location, seen)
			}
		}
	}
	rig.Bubble(t, "another origin sees no key and holds nothing", func(t *testing.T) {
		s := rig.NewScript(redirect("https://cdn.example/file"), rig.Quota(60, 0), rig.Reply{})
		rig.InTurn(t, s.Client(), 2)
		s.WantSends(t, 0, 0, 0)
		if got := s.Sends()[1]; got.URL.Host != "cdn.example" || got.Header.Get("Authorization") != "" {
			t.Errorf("the second hop went to %v with %v", got.URL, got.Header)
		}
	})
	rig.Bubble(t, "CheckRedirect is obeyed, after a retry too", func(t *testing.T) {
		client := rig.NewScript(rig.Refusal("1"), redirect("https://cdn.example/file")).Client()
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		rig.Get(t.Context(), client, "/x").Want(t, 302)
	})
	rig.Bubble(t, "the base's path is not doubled", func(t *testing.T) {
		s := rig.NewScript(redirect("/v1/b/c"), redirect("d"), rig.Reply{})
		rig.Get(t.Context(), s.Client(unifapi.WithBaseURL("http://h/v1")), "/a").Want(t, 200)
		if got := s.Sends()[2].URL.String(); got != "http://h/v1/b/d" {
			t.Errorf("ended at %s", got)
		}
	})
	rig.Bubble(t, "a later hop that is not sent may have been billed", func(t *testing.T) {
		err := rig.GetWithin(5*sec, rig.NewScript(redirect("/new\n"+rig.Quota(60, 0).Header)).Client()).Err
		if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCookieJar(t *testing.T) {
	s := rig.NewScript(rig.Reply{Header: "Set-Cookie: a=1"})
	client := s.Client()
	client.Jar, _ = cookiejar.New(nil)
	for i, url := range []string{"/x", "/x", "https://api.unifapi.com/x"} {
		rig.Get(t.Context(), client, url).Want(t, 200)
		if got, want := s.Sends()[i].Header.Get("Cookie"), []string{"", "a=1", "a=1"}[i]; got != want {
			t.Errorf("call %d carried %q, want %q", i, got, want)
		}
	}
}

func TestReverseProxy(t *testing.T) {
	rig.Bubble(t, "retries a POST", func(t *testing.T) {
		s := rig.NewScript(rig.Refusal("1"), rig.Reply{Body: "ok"})
		proxy := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: s.Client().Transport}
		w := httptest.NewRecorder()
		proxy.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/x", strings.NewReader("{}")))
		if got := s.Sends()[1]; w.Body.String() != "ok" || got.Body != "{}" || got.Host != "" {
			t.Errorf("got %d %q after sending %q to host %q", w.Code, w.Body, got.Body, got.Host)
		}
	})
}

func TestHTTPMockActivatedAfterTheClientWasMade(t *testing.T) {
	server, client := loopback(t, func(http.ResponseWriter, *http.Request) { t.Error("the call got past the mock") })
	httpmock.Activate(t)
	httpmock.RegisterResponder(http.MethodGet, server.URL+"/x", httpmock.NewStringResponder(200, "canned"))
	rig.Start(t, client, 20)()
	if got := rig.Get(t.Context(), client, "/x"); got.Body != "canned" {
		t.Errorf("got %+v", got)
	}
}

func TestAsTheDefaultTransport(t *testing.T) {
	api, client := loopback(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	other, _ := loopback(t, rig.OKHandler)
	defer func(before http.RoundTripper) { http.DefaultTransport = before }(http.DefaultTransport)
	for _, http.DefaultTransport = range []http.RoundTripper{client.Transport, sim.RoundTripFunc(client.Transport.RoundTrip)} {
		if got := rig.Get(t.Context(), http.DefaultClient, api.URL); got.Body != "Bearer "+rig.Key {
			t.Errorf("got %+v", got)
		}
		rig.Get(t.Context(), http.DefaultClient, other.URL).Want(t, 200)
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
		rig.Start(t, client, n)()
	}
	opened := 0
	for range peers.Range {
		opened++
	}
	if opened >= 2*burst {
		t.Errorf("opened %d connections", opened)
	}
}

func TestTrailers(t *testing.T) {
	_, client := loopback(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Sum", "1")
	})
	resp, err := client.Get("/x")
	if rig.Finish(resp, err).Want(t, 200); resp.Trailer.Get("Sum") != "1" {
		t.Errorf("got %v", resp.Trailer)
	}
}

func TestAttemptTimeout(t *testing.T) {
	rig.Bubble(t, "is released with the body, or on a failure", func(t *testing.T) {
		s := rig.NewScript(rig.DialFailure, rig.Reply{})
		client := s.Client(unifapi.WithMaxRetries(0))
		rig.Get(t.Context(), client, "/x")
		resp, err := client.Get("/x")
		failed, answered := s.Sends()[0].Context(), s.Sends()[1].Context()
		live := answered.Err() == nil
		if rig.Finish(resp, err); failed.Err() == nil || !live || answered.Err() == nil {
			t.Errorf("contexts ended in %v and %v; live until Close: %v", failed.Err(), answered.Err(), live)
		}
	})
	rig.Bubble(t, "counts only the time spent waiting for the body", func(t *testing.T) {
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
		resp, err := rig.NewScript().Client(unifapi.WithTransport(drip)).Get("/x")
		time.Sleep(time.Hour)
		began := time.Now()
		if got := rig.Finish(resp, err); got.Body != "...." || !errors.Is(got.Err, context.DeadlineExceeded) || time.Since(began) != 3*time.Minute {
			t.Errorf("got %+v after %v", got, time.Since(began))
		}
	})
}

func TestHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, r.Proto, strings.Repeat(".", 4<<20))
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := func(timeout time.Duration) *http.Client {
		return unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport),
			unifapi.WithPrivatePacer(), unifapi.WithAttemptTimeout(timeout))
	}
	if got := rig.Get(t.Context(), client(time.Minute), "/x"); got.Err != nil || len(got.Body) != len("HTTP/2.0")+4<<20 || got.Body[:8] != "HTTP/2.0" {
		t.Errorf("got %d bytes and %v", len(got.Body), got.Err)
	}
	if err := rig.Get(t.Context(), client(20*ms), "/hang").Err; err == nil || !strings.Contains(err.Error(), "attempt timeout of 20ms") {
		t.Errorf("got %v", err)
	}
}

func TestConnectionFailures(t *testing.T) {
	t.Run("a malformed request is not sent or retried", func(t *testing.T) {
		_, client := loopback(t, rig.OKHandler, unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) {
			if e.Kind == unifapi.EventRetry {
				t.Error("it was retried")
			}
		}))
		badHeader := rig.Request(t.Context(), http.MethodGet, "/x", nil)
		badHeader.Header.Set("A", "\n")
		for _, req := range []*http.Request{badHeader, rig.Request(t.Context(), http.MethodGet, "//x/users", nil)} {
			if err := rig.Finish(client.Do(req)).Err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
		}
	})
	t.Run("a registered protocol reports nothing, so it may have sent the call", func(t *testing.T) {
		s, base := rig.NewScript(rig.Reply{Err: io.EOF}), new(http.Transport)
		base.RegisterProtocol("https", s)
		if err := rig.Get(t.Context(), s.Client(unifapi.WithTransport(base)), "/x").Err; !errors.Is(err, io.EOF) || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("one that never opened is not sent", func(t *testing.T) {
		server, client := loopback(t, rig.OKHandler, unifapi.WithMaxRetries(0))
		server.Close()
		if err := rig.Get(t.Context(), client, "/x").Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a dropped POST reaches the server once, and may be billed", func(t *testing.T) {
		var posts atomic.Int32
		_, client := loopback(t, func(http.ResponseWriter, *http.Request) {
			posts.Add(1)
			panic(http.ErrAbortHandler)
		}, unifapi.WithServerErrorRetries())
		err := rig.Finish(client.Post("/x", "", strings.NewReader("{}"))).Err
		if err == nil || errors.Is(err, unifapi.ErrNotSent) || posts.Load() != 1 {
			t.Errorf("got %v after %d POSTs", err, posts.Load())
		}
	})
}

type idleSpy struct {
	*rig.Script
	closes int
}

func (s *idleSpy) CloseIdleConnections() { s.closes++ }

func TestIdleConnections(t *testing.T) {
	rig.Bubble(t, "survive a give-up and a cancellation", func(t *testing.T) {
		spy := &idleSpy{Script: rig.NewScript(rig.Refusal("1"))}
		client := spy.Client(unifapi.WithTransport(spy))
		rig.Get(t.Context(), client, "/x").Want(t, 429)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(1500*ms, cancel)
		if err := rig.Get(ctx, client, "/x").Err; !errors.Is(err, context.Canceled) || !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		if spy.closes != 0 || spy.Open.Load() != 0 {
			t.Errorf("idle connections were closed %d times, and %d bodies are open", spy.closes, spy.Open.Load())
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
		if recover() == nil || rig.Snapshot(client).InFlight != 0 {
			t.Errorf("want a panic and nothing in flight, got %+v", rig.Snapshot(client))
		}
	}()
	rig.Get(t.Context(), client, "/x")
}
