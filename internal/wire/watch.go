package wire

import (
	"errors"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
)

// errDropped ends a request that net/http was about to write a second time.
var errDropped = errors.New("unifapi: the request was written, but its connection or stream was dropped before any answer")

// watch follows one request through net/http, to learn whether it was
// written and to see that it is written only once.
//
// Left alone, net/http writes a request again when a reused connection drops,
// once for each idle connection, and after some HTTP/2 resets without end. Each
// of those writes can be billed, and none would wait for the quota. The watch
// cancels the request instead, so that the repeat is ours to make.
type watch struct {
	cancel func(cause error)
	// avoidIdle refuses idle HTTP/1 connections, which may all have gone stale.
	avoidIdle bool

	mu sync.Mutex
	progress
}

// progress is how far a request has got.
type progress struct {
	started   bool // the base transport has it
	asked     bool // net/http asked for a connection
	connected bool // it holds one, to which it may write at any moment
	written   bool // it wrote the request's headers
	answered  bool // a response to the last write has begun
	http2     bool // the last write was on HTTP/2
	dropped   bool // it set out to write the request again
}

// mayHaveArrived reports whether the server may have seen the request. A base that reports
// nothing, such as a mock, is taken to have sent it.
func (p progress) mayHaveArrived() bool { return p.started && (!p.asked || p.connected || p.written) }

func (w *watch) current() progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.progress
}

func (w *watch) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *watch) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) { w.update(w.startOver) },
		GotConn: w.gotConn,
		WroteHeaderField: func(name string, _ []string) {
			if strings.HasPrefix(name, ":") {
				w.update(func() { w.http2 = true })
			}
		},
		WroteHeaders: func() {
			w.update(func() {
				if w.connected { // else this went to a connection that gotConn closed
					w.written, w.answered = true, false
				}
			})
		},
		GotFirstResponseByte: func() { w.update(func() { w.answered = true }) },
		Got1xxResponse: func(int, textproto.MIMEHeader) error {
			w.update(func() { w.answered = false })
			return nil
		},
	}
}

// startOver notes that net/http is about to use another connection. If the request was
// written and not answered, that is a repeat, and it is cancelled. If it was answered, the
// base transport is making a further request of its own, which is allowed.
func (w *watch) startOver() {
	w.asked, w.connected = true, false
	if w.written && !w.answered {
		w.dropped = true
		w.cancel(errDropped)
	}
}

// gotConn closes a connection that must not be written to. HTTP/2 checks for a
// cancellation before it writes, but HTTP/1 does not.
func (w *watch) gotConn(info httptrace.GotConnInfo) {
	var refuse bool
	w.update(func() {
		w.startOver() // HTTP/2 does not always report GetConn
		refuse = w.dropped && !w.http2 || w.avoidIdle && info.WasIdle
		w.connected = !refuse
	})
	if refuse {
		Close(info.Conn)
	}
}
