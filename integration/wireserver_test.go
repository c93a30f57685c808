package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/wire"
)

// defaultTransport returns the base transport of a client that was given none.
var defaultTransport = wire.Tuned

// protocol is what a wireServer speaks: HTTP/1.1 in the clear, or HTTP/2 over TLS.
type protocol string

const (
	overHTTP1 protocol = "HTTP1"
	overHTTP2 protocol = "HTTP2"
)

func eachProtocol(t *testing.T, name string, f func(*testing.T, protocol)) {
	for _, p := range []protocol{overHTTP1, overHTTP2} {
		t.Run(name+" over "+string(p), func(t *testing.T) { f(t, p) })
	}
}

// action is what a wireServer does with a request that it has read.
type action string

const (
	answer200       action = "200"
	answerFree429   action = "free 429"
	answerBilled429 action = "billed 429"
	answer503       action = "503"
	answerAndClose  action = "200, then close"
	cutHeader       action = "close within the header"
	cutBody         action = "close within the body"
	closeConn       action = "close"
	resetConn       action = "TCP reset"
	stall           action = "stall"

	// For HTTP/2 only.
	protocolError action = "PROTOCOL_ERROR"
	internalError action = "INTERNAL_ERROR"
	refusedStream action = "REFUSED_STREAM"
	goAway        action = "graceful GOAWAY"
	swallow       action = "swallow all further bytes"
)

// arrival is a request as a wireServer read it.
type arrival struct {
	path, body string
	conn       int  // counts connections, from 1
	reused     bool // an earlier request came on the same connection
	nth        int  // counts the arrivals for this path, from 1
	action     action
}

const wireQuota = 10_000

// wireServer works on the bytes of a connection, so that it can fail in ways
// that an http.Handler cannot. It records every request that it reads.
type wireServer struct {
	protocol protocol
	url      string
	decide   func(arrival) action
	// rejectConn, if set, says which connections to close before any byte is read.
	rejectConn func(conn int) bool
	retryAfter int // in seconds, for a 429 or 503
	// close ends every connection, after which nothing more is recorded.
	close func()

	ctx     context.Context
	running sync.WaitGroup
	conns   atomic.Int32

	mu       sync.Mutex
	arrivals map[string][]*arrival
	total    int
}

// newWireServer returns a server that waits for listen or dialInMemory.
func newWireServer(t *testing.T, p protocol, decide func(arrival) action) *wireServer {
	ctx, cancel := context.WithCancel(context.Background())
	s := &wireServer{protocol: p, decide: decide, retryAfter: 30, ctx: ctx, arrivals: map[string][]*arrival{}}
	s.close = func() { cancel(); s.running.Wait() }
	t.Cleanup(s.close)
	return s
}

// listen serves a loopback port.
func (s *wireServer) listen(t *testing.T) *wireServer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	context.AfterFunc(s.ctx, func() { listener.Close() })
	s.url = map[protocol]string{overHTTP1: "http://", overHTTP2: "https://"}[s.protocol] + listener.Addr().String()
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.accept(conn)
		}
	})
	return s
}

// dialInMemory connects to the server without a socket, so that time can be virtual.
func (s *wireServer) dialInMemory(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	conn := queuedConn{far, make(chan []byte, 1000)}
	s.running.Go(func() {
		for {
			select {
			case data := <-conn.queue:
				_, _ = far.Write(data)
			case <-s.ctx.Done():
				return
			}
		}
	})
	s.accept(conn)
	return near, nil
}

// queuedConn stands in for a socket's buffer. On a bare net.Pipe, two ends that
// write at once block each other.
type queuedConn struct {
	net.Conn
	queue chan []byte
}

func (c queuedConn) Write(p []byte) (int, error) {
	c.queue <- bytes.Clone(p)
	return len(p), nil
}

// wireCertificate borrows httptest's certificate for 127.0.0.1.
var wireCertificate = sync.OnceValues(func() (tls.Certificate, *x509.CertPool) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	return donor.TLS.Certificates[0], roots
})

// trustingTransport is the default transport, made to trust a wireServer.
func trustingTransport() *http.Transport {
	_, roots := wireCertificate()
	base := defaultTransport().Clone()
	base.TLSClientConfig = &tls.Config{RootCAs: roots}
	return base
}

// client has a budget of its own. Over HTTP/1.1 it uses the default transport itself.
func (s *wireServer) client(opts ...unifapi.Option) *http.Client {
	all := []unifapi.Option{unifapi.WithBaseURL(s.url), unifapi.WithPrivatePacer()}
	if s.protocol == overHTTP2 {
		all = append(all, unifapi.WithTransport(trustingTransport()))
	}
	return unifapi.NewClient(rig.Key, append(all, opts...)...)
}

// arrived returns the requests for path so far.
func (s *wireServer) arrived(path string) (all []arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.arrivals[path] {
		all = append(all, *a)
	}
	return all
}

// record adds an arrival, and sets its action with decide.
func (s *wireServer) record(a arrival, decide func(arrival) action) *arrival {
	s.mu.Lock()
	s.total++
	a.nth = len(s.arrivals[a.path]) + 1
	s.arrivals[a.path] = append(s.arrivals[a.path], &a)
	s.mu.Unlock()
	chosen := decide(a) // may block
	s.mu.Lock()
	defer s.mu.Unlock()
	a.action = chosen
	return &a
}

// response returns the whole answer that goes with an action.
func (s *wireServer) response(a action) (status int, header http.Header, body string) {
	s.mu.Lock()
	remaining := max(wireQuota-s.total, 0)
	s.mu.Unlock()
	status, header, body = http.StatusOK, http.Header{}, `{"data":{}}`
	switch a {
	case answerFree429:
		status, body = http.StatusTooManyRequests, `{"error":{"type":"rate_limited","message":"wait"}}`
	case answerBilled429:
		status, body = http.StatusTooManyRequests, `{"error":{"type":"rate_limited","message":"wait","billing":{"credits_charged":5}}}`
	case answer503:
		status, body = http.StatusServiceUnavailable, `{"error":{"type":"upstream_unavailable","message":"down"}}`
	}
	if status != http.StatusOK {
		header.Set("Retry-After", strconv.Itoa(s.retryAfter))
	}
	header.Set("RateLimit-Policy", fmt.Sprintf(`"api-key";q=%d;w=60`, wireQuota))
	header.Set("RateLimit", fmt.Sprintf(`"api-key";r=%d;t=60`, remaining))
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	return status, header, body
}

// accept serves one connection in the background. Errors in writing are ignored
// throughout, as the next read fails too.
func (s *wireServer) accept(conn net.Conn) {
	id := int(s.conns.Add(1))
	s.running.Go(func() {
		defer conn.Close()
		defer context.AfterFunc(s.ctx, func() { conn.Close() })()
		var last action
		switch {
		case s.rejectConn != nil && s.rejectConn(id):
		case s.protocol == overHTTP1:
			last = s.serveHTTP1(conn, id)
		default:
			certificate, _ := wireCertificate()
			last = s.serveHTTP2(tls.Server(conn, &tls.Config{
				Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2"}, SessionTicketsDisabled: true,
			}), id)
		}
		if last == resetConn {
			_ = conn.(*net.TCPConn).SetLinger(0)
		}
	})
}

// serveHTTP1 returns the action that ends the connection.
func (s *wireServer) serveHTTP1(conn net.Conn, id int) action {
	reader := bufio.NewReader(conn)
	for reused := false; ; reused = true {
		req, err := http.ReadRequest(reader)
		if err != nil {
			return closeConn
		}
		requestBody, _ := io.ReadAll(req.Body) // a request that breaks off has arrived too
		act := s.record(arrival{path: req.URL.Path, body: string(requestBody), conn: id, reused: reused}, s.decide).action

		status, header, body := s.response(act)
		var out bytes.Buffer
		fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
		_ = header.Write(&out)
		out.WriteString("\r\n" + body)
		switch act {
		case closeConn, resetConn:
			return act
		case stall:
			continue
		case cutHeader:
			out.Truncate(out.Len() / 2)
		case cutBody:
			out.Truncate(out.Len() - len(body)/2)
		}
		if _, _ = out.WriteTo(conn); act.closesAfterWriting() {
			return act
		}
	}
}

func (a action) closesAfterWriting() bool {
	return slices.Contains([]action{answerAndClose, cutHeader, cutBody}, a)
}

var streamErrors = map[action]http2.ErrCode{
	protocolError: http2.ErrCodeProtocol, internalError: http2.ErrCodeInternal, refusedStream: http2.ErrCodeRefusedStream,
}

// serveHTTP2 returns the action that ends the connection. A request fails as
// soon as its header is read, and is answered once its body is.
func (s *wireServer) serveHTTP2(conn net.Conn, id int) action {
	if _, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface))); err != nil {
		return closeConn
	}
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = framer.WriteSettings()
	decide, goneAway := s.decide, false
	toAnswer := map[uint32]*arrival{}
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return closeConn
		}
		stream, ended := frame.Header().StreamID, false
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				_ = framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			_ = framer.WritePing(true, frame.Data)
		case *http2.DataFrame:
			if a := toAnswer[stream]; a != nil {
				s.mu.Lock()
				a.body += string(frame.Data())
				s.mu.Unlock()
			}
			ended = frame.StreamEnded()
		case *http2.MetaHeadersFrame:
			a := s.record(arrival{path: frame.PseudoValue("path"), conn: id, reused: stream > 1}, decide)
			switch a.action {
			case closeConn, resetConn:
				return a.action
			case stall:
			case swallow:
				_, _ = io.Copy(io.Discard, conn)
			case protocolError, internalError, refusedStream:
				_ = framer.WriteRSTStream(stream, streamErrors[a.action])
			case goAway:
				if !goneAway {
					_ = framer.WriteGoAway(max(stream, 2)-2, http2.ErrCodeNo, nil)
				}
				// The frame covers every later stream too.
				goneAway, decide = true, func(arrival) action { return goAway }
			default:
				toAnswer[stream] = a
			}
			ended = frame.StreamEnded()
		}
		if a := toAnswer[stream]; a != nil && ended {
			if s.answerHTTP2(framer, stream, a.action); a.action.closesAfterWriting() {
				return a.action
			}
		}
	}
}

func (s *wireServer) answerHTTP2(framer *http2.Framer, stream uint32, act action) {
	status, header, body := s.response(act)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	_ = encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status)})
	for name := range header {
		_ = encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: header.Get(name)})
	}
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: act != cutHeader})
	switch act {
	case cutHeader:
	case cutBody:
		_ = framer.WriteData(stream, false, []byte(body[:len(body)/2]))
	default:
		_ = framer.WriteData(stream, true, []byte(body))
	}
}
