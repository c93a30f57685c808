package unifapi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

// sourceRefusal is a 429 that shows quota left.
var sourceRefusal = refusal("1\n" + quota(60, 30).header)

// wantSentAt checks the time of each send, to the millisecond.
func wantSentAt(t *testing.T, s *script, want ...time.Duration) {
	t.Helper()
	var got []time.Duration
	for _, send := range s.sends() {
		got = append(got, send.at.Round(ms))
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent at %v, want %v", got, want)
	}
}

func TestRetryStage(t *testing.T) {
	for name, c := range map[string]struct {
		replies []reply
		want    string
	}{
		"a retry keeps its place":                   {[]reply{refusal("1").late(ms), {}}, "aabc"},
		"but not for its last attempt":              {[]reply{refusal("1").late(ms), refusal("1"), {}}, "aabca"},
		"nor after a source's 429":                  {[]reply{sourceRefusal.late(ms), {}}, "abca"},
		"a connection that would not open keeps it": {[]reply{dialFailure.late(ms), dialFailure, {}}, "aaabc"},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newScript(c.replies...)
			client := s.client(unifapi.WithMinInterval(10*sec), unifapi.WithMaxRetries(2))
			var calls sync.WaitGroup
			for _, path := range []string{"/a", "/b", "/c"} {
				calls.Go(func() { get(t.Context(), client, path).want(t, 200) })
				synctest.Wait()
			}
			calls.Wait()
			var got strings.Builder
			for _, send := range s.sends() {
				got.WriteString(send.URL.Path[len(send.URL.Path)-1:])
			}
			if got.String() != c.want {
				t.Errorf("sent in the order %s, want %s", &got, c.want)
			}
		})
	}
	bubble(t, "a retry that the base declines leaves the last response", func(t *testing.T) {
		get(t.Context(), newScript(refusal("1"), reply{err: unifapi.ErrNotSent}).client(), "/x").want(t, 429)
	})
	bubble(t, "no retry is made with under a second left", func(t *testing.T) {
		s := newScript(sourceRefusal, reply{})
		getWithin(1900*ms, s.client()).want(t, 429)
		getWithin(2100*ms, newScript(sourceRefusal, reply{}).client()).want(t, 200)
		wantSentAt(t, s, 0)
	})
	bubble(t, "reading the failure's body is part of the wait", func(t *testing.T) {
		s := newScript(sourceRefusal, reply{})
		inTurn(t, s.client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := s.RoundTrip(req)
			body, w := io.Pipe()
			time.AfterFunc(400*ms, func() { w.Close() })
			resp.Body = body
			return resp, err
		}))), 1)
		wantSentAt(t, s, 0, sec)
	})
	for name, c := range map[string]struct {
		first    reply
		billable bool
	}{"a free 429": {sourceRefusal, false}, "a 503": {refusal("1").as(503), true}} {
		bubble(t, "a cancelled backoff holds an *Error only if there may be a bill: "+name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec/2, cancel)
			err := get(ctx, newScript(c.first).client(unifapi.WithServerErrorRetries()), "/x").err
			if _, ok := errors.AsType[*unifapi.Error](err); ok != c.billable || !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, with an *Error: %v", err, ok)
			}
		})
	}
}

func TestPaceStage(t *testing.T) {
	for name, c := range map[string]struct {
		failure reply
		want    time.Duration
	}{
		"ten dropped calls are an outage":     {reply{err: io.ErrUnexpectedEOF}, sec},
		"ten 503s that show a quota are none": {quota(600, 500).as(503), 0},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newScript(quota(600, 599), c.failure)
			for client := s.client(); len(s.sends()) < 12; {
				get(t.Context(), client, "/x")
			}
			wantSentAt(t, s, append(make([]time.Duration, 11), c.want)...)
		})
	}
	bubble(t, "a slow store gets half of the time that a call has left", func(t *testing.T) {
		s, store := newScript(quota(60, 59).late(200*ms)), new(sim.Store)
		time.AfterFunc(100*ms, func() { store.SetFault(sim.Slow) })
		if getWithin(600*ms, s.client(unifapi.WithStore(store))).want(t, 200); time.Since(s.start) != 400*ms {
			t.Errorf("the call took %v", time.Since(s.start))
		}
		time.Sleep(time.Minute)
	})
	bubble(t, "a slow operation fails no call to another", func(t *testing.T) {
		client := newScript(quota(1, 0).late(4*sec), quota(1, 0)).client()
		get(t.Context(), client, "/slow/x").want(t, 200)
		ctx, cancel := context.WithTimeout(t.Context(), 62*sec)
		defer cancel()
		if err := get(ctx, client, "/slow/x").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		get(ctx, client, "/quick/x").want(t, 200)
	})

	// With 10 of 40 calls left, this taper asks for a gap of a second.
	taper := unifapi.WithTaper(11.0 / 12)
	bubble(t, "urgent calls that skip the taper run up no debt", func(t *testing.T) {
		s := newScript(quota(40, 10))
		client := s.client(taper)
		inTurn(t, client, 2)
		began := time.Now()
		for range 3 {
			getWithin(sec/2, client).want(t, 200)
		}
		if inTurn(t, client, 1); time.Since(began).Round(ms) != sec {
			t.Errorf("the next call went after %v", time.Since(began))
		}
	})
	bubble(t, "an urgent call skips the taper, but not the interval", func(t *testing.T) {
		s := newScript(quota(40, 10))
		client := s.client(taper, unifapi.WithMinInterval(100*ms))
		inTurn(t, client, 1)
		getWithin(sec/2, client).want(t, 200)
		wantSentAt(t, s, 0, 100*ms)
	})
}

func TestSendStage(t *testing.T) {
	bubble(t, "a call that is cancelled as it gets its slot is not sent", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s := newScript(reply{})
		if err := get(ctx, s.client(unifapi.WithHook(func(unifapi.Event) { cancel() })), "/x").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		wantSentAt(t, s)
	})
	bubble(t, "a mock that returns another call's unsent error as the cause has sent", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		client := newScript().client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			cancel(unifapi.ErrNotSent)
			return nil, context.Cause(req.Context())
		})))
		if err := get(ctx, client, "/x").err; err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	bubble(t, "the headers and the body share one attempt timeout", func(t *testing.T) {
		began := time.Now()
		client := newScript().client(unifapi.WithAttemptTimeout(3*sec), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(2 * sec)
			body, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { w.CloseWithError(req.Context().Err()) })
			return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
		})))
		if err := get(t.Context(), client, "/x").err; err == nil || time.Since(began) != 3*sec {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

// tracedBase reports to httptrace as net/http would, and then lets a script answer.
// Each request has a line of events, and the last line is repeated.
type tracedBase struct {
	*script
	lines    []string
	requests atomic.Int32
	closed   atomic.Int32 // connections that the client refused
}

type countedConn struct {
	net.Conn
	closed *atomic.Int32
}

func (c countedConn) Close() error { c.closed.Add(1); return nil }

func (b *tracedBase) RoundTrip(req *http.Request) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(req.Context())
	for event := range strings.FieldsSeq(b.lines[min(int(b.requests.Add(1)), len(b.lines))-1]) {
		switch event {
		case "ask":
			trace.GetConn("api")
		case "new", "idle":
			trace.GotConn(httptrace.GotConnInfo{Conn: countedConn{closed: &b.closed}, WasIdle: event == "idle"})
		case "h2":
			trace.WroteHeaderField(":path", nil)
		case "write":
			trace.WroteHeaders()
		case "byte":
			trace.GotFirstResponseByte()
		case "1xx":
			_ = trace.Got1xxResponse(http.StatusEarlyHints, nil)
		case "pause":
			time.Sleep(ms)
		}
	}
	return b.script.RoundTrip(req)
}

func TestWhatTheTraceShows(t *testing.T) {
	const served, dropped = "ask new write byte", "ask idle write ask"
	for name, c := range map[string]struct {
		lines         []string
		replies       []reply
		sends, closed int32
	}{
		"a base may make a second request after an answer": {[]string{served + " " + served}, []reply{{}}, 1, 0},
		"a 1xx is no answer":                       {[]string{served + " 1xx ask", served}, []reply{{}}, 2, 0},
		"HTTP/1 may not write again":               {[]string{dropped + " new", served}, []reply{{}}, 2, 1},
		"HTTP/2 may not, and keeps its connection": {[]string{"ask new h2 write new", served}, []reply{{}}, 2, 0},
		"a repeat refuses idle connections":        {[]string{dropped, "ask idle write " + served}, []reply{{}}, 2, 1},
		"a later retry does not":                   {[]string{dropped, served, "ask idle write byte"}, []reply{{}, refusal("1"), {}}, 3, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			base := &tracedBase{script: newScript(c.replies...), lines: c.lines}
			inTurn(t, base.client(unifapi.WithTransport(base)), 1)
			if base.requests.Load() != c.sends || base.closed.Load() != c.closed {
				t.Errorf("%d sends and %d closed connections, want %d and %d", base.requests.Load(), base.closed.Load(), c.sends, c.closed)
			}
		})
	}
	bubble(t, "a request that held a connection may have been sent", func(t *testing.T) {
		base := &tracedBase{script: newScript(reply{err: io.ErrUnexpectedEOF}), lines: []string{"ask new"}}
		if err := get(t.Context(), base.client(unifapi.WithTransport(base)), "/x").err; err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		wantSentAt(t, base.script, 0)
	})
	bubble(t, "ten calls that are dropped twice are an outage, although it is we who cancel them", func(t *testing.T) {
		base := &tracedBase{script: newScript(reply{}), lines: append(slices.Repeat([]string{"ask new write ask"}, 20), served)}
		for client := base.client(unifapi.WithTransport(base)); len(base.sends()) < 21; {
			get(t.Context(), client, "/x")
		}
		wantSentAt(t, base.script, append(make([]time.Duration, 20), sec)...)
	})
	for timeout, repeats := range map[time.Duration][]time.Duration{time.Hour: {ms, 51 * ms, 101 * ms}, 141 * ms: {ms, ms, 51 * ms}} {
		bubble(t, "HTTP/2 repeats go 50 ms apart, if they have the time: "+timeout.String(), func(t *testing.T) {
			const reset = "ask new h2 write pause ask"
			base := &tracedBase{script: newScript(quota(600, 599)), lines: []string{served, reset, reset, reset, served}}
			client := base.client(unifapi.WithTransport(base))
			inTurn(t, client, 1)
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() { getWithin(timeout, client).want(t, 200) })
			}
			calls.Wait()
			wantSentAt(t, base.script, append([]time.Duration{0, ms, ms, ms}, repeats...)...)
		})
	}
}

func TestASweepKeepsThePacersThatMatter(t *testing.T) {
	// sweep makes a call with another key, which is when idle pacers are forgotten.
	sweep := func(t *testing.T, client *http.Client) {
		req := request(t.Context(), http.MethodGet, "/x", nil)
		req.Header.Set("Authorization", "Bearer another-key-0123456789")
		finish(client.Do(req)).want(t, 200)
	}
	bubble(t, "one that holds calls back", func(t *testing.T) {
		s := newScript(quota(60, 0), reply{})
		client := s.client()
		inTurn(t, client, 1)
		time.Sleep(40 * sec)
		sweep(t, client)
		inTurn(t, client, 1)
		wantSentAt(t, s, 0, 40*sec, 60050*ms)
	})
	bubble(t, "one with a call in flight", func(t *testing.T) {
		s := newScript(quota(60, 0).late(80*sec), reply{})
		client := s.client(unifapi.WithAttemptTimeout(time.Hour))
		wait := start(t, client, 1)
		time.Sleep(70 * sec)
		sweep(t, client)
		if wait(); snapshot(client).Limit != 60 {
			t.Errorf("its answer was lost: %+v", snapshot(client))
		}
	})
	bubble(t, "the one that is wanted, with what it has learned", func(t *testing.T) {
		s := newScript(quota(60, 59).late(200 * ms))
		client := s.client()
		inTurn(t, client, 1)
		time.Sleep(time.Hour - 200*ms)
		start(t, client, 2)()
		wantSentAt(t, s, 0, time.Hour, time.Hour)
	})
}
