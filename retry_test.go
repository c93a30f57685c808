package unifapi_test

import (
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
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
)

// tracedBase reports to httptrace as net/http would, and then lets a script answer.
// Each request has a line of events, and the last line is repeated.
type tracedBase struct {
	*rig.Script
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
	return b.Script.RoundTrip(req)
}

func TestWhatTheTraceShows(t *testing.T) {
	const served, dropped = "ask new write byte", "ask idle write ask"
	for name, c := range map[string]struct {
		lines         []string
		replies       []rig.Reply
		sends, closed int32
	}{
		"a base may make a second request after an answer": {[]string{served + " " + served}, []rig.Reply{{}}, 1, 0},
		"a 1xx is no answer":                       {[]string{served + " 1xx ask", served}, []rig.Reply{{}}, 2, 0},
		"HTTP/1 may not write again":               {[]string{dropped + " new", served}, []rig.Reply{{}}, 2, 1},
		"HTTP/2 may not, and keeps its connection": {[]string{"ask new h2 write new", served}, []rig.Reply{{}}, 2, 0},
		"a repeat refuses idle connections":        {[]string{dropped, "ask idle write " + served}, []rig.Reply{{}}, 2, 1},
		"a later retry does not":                   {[]string{dropped, served, "ask idle write byte"}, []rig.Reply{{}, rig.Refusal("1"), {}}, 3, 0},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			base := &tracedBase{Script: rig.NewScript(c.replies...), lines: c.lines}
			rig.InTurn(t, base.Client(unifapi.WithTransport(base)), 1)
			if base.requests.Load() != c.sends || base.closed.Load() != c.closed {
				t.Errorf("%d sends and %d closed connections, want %d and %d", base.requests.Load(), base.closed.Load(), c.sends, c.closed)
			}
		})
	}
	rig.Bubble(t, "a request that held a connection may have been sent", func(t *testing.T) {
		base := &tracedBase{Script: rig.NewScript(rig.Reply{Err: io.ErrUnexpectedEOF}), lines: []string{"ask new"}}
		if err := rig.Get(t.Context(), base.Client(unifapi.WithTransport(base)), "/x").Err; err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		base.WantSends(t, 0)
	})
	rig.Bubble(t, "ten calls that are dropped twice are an outage, although it is we who cancel them", func(t *testing.T) {
		base := &tracedBase{Script: rig.NewScript(rig.Reply{}), lines: append(slices.Repeat([]string{"ask new write ask"}, 20), served)}
		for client := base.Client(unifapi.WithTransport(base)); len(base.Sends()) < 21; {
			rig.Get(t.Context(), client, "/x")
		}
		base.WantSends(t, append(make([]time.Duration, 20), sec)...)
	})
	for timeout, repeats := range map[time.Duration][]time.Duration{time.Hour: {ms, 51 * ms, 101 * ms}, 141 * ms: {ms, ms, 51 * ms}} {
		rig.Bubble(t, "HTTP/2 repeats go 50 ms apart, if they have the time: "+timeout.String(), func(t *testing.T) {
			const reset = "ask new h2 write pause ask"
			base := &tracedBase{Script: rig.NewScript(rig.Quota(600, 599)), lines: []string{served, reset, reset, reset, served}}
			client := base.Client(unifapi.WithTransport(base))
			rig.InTurn(t, client, 1)
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() { rig.GetWithin(timeout, client).Want(t, 200) })
			}
			calls.Wait()
			base.WantSends(t, append([]time.Duration{0, ms, ms, ms}, repeats...)...)
		})
	}
}
