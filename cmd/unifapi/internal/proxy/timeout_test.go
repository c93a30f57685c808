package proxy

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pipeListener accepts connections in memory, so that a test's time can be simulated.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// proxyInMemory returns a function that sends text on a new connection to a proxy with
// room for one caller.
func proxyInMemory(t *testing.T, api *unifapitest.Server) func(text string) caller {
	_, send := startInMemory(t, api, 1)
	return send
}

func startInMemory(t *testing.T, api *unifapitest.Server, maxCallers int) (*Proxy, func(text string) caller) {
	p, err := New(api.URL, api.Transport(), maxCallers, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	opts := append(p.Options(), unifapi.WithBaseURL(api.URL),
		unifapi.WithMeter(new(unifapi.Meter)), unifapi.WithPrivatePacer())
	server, listener := p.Server(unifapi.NewTransport("", opts...)), make(pipeListener)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return p, func(text string) caller {
		near, far := net.Pipe()
		listener <- far
		fmt.Fprint(near, text)
		synctest.Wait()
		return caller{t, near}
	}
}

// caller is a connection on which a request has been sent.
type caller struct {
	t    *testing.T
	conn net.Conn
}

// want reads the answer, and checks its status and that its body holds text.
func (c caller) want(status int, text string) {
	c.t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(c.conn), nil)
	if err != nil {
		c.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || !strings.Contains(string(body), text) {
		c.t.Fatalf("got %d %.300q, error %v; want %d with %q", resp.StatusCode, body, err, status, text)
	}
}

const (
	proxyGet  = "GET /a HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer key-of-ada\r\n\r\n"
	proxyPost = "POST /a HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer key-of-ada\r\nContent-Length: 2\r\n\r\n{}"
)

// answering returns an API that answers every call with data.
func answering(config unifapitest.Config, data string) *unifapitest.Server {
	config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { unifapitest.Reply(w, r, data) })
	return unifapitest.NewMemoryServer(config)
}

func TestProxyGivesUpOnACallerThatStalls(t *testing.T) {
	for name, text := range map[string]string{"sending": strings.TrimSuffix(proxyPost, "}"), "reading": proxyGet} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				send := proxyInMemory(t, answering(unifapitest.Config{}, strings.Repeat("a", 1<<20)))
				send(text)
				time.Sleep(callerTimeout - time.Second)
				send(proxyGet).want(503, "already has")
				time.Sleep(2 * time.Second)
				send(proxyGet).want(200, "")
			})
		})
	}
}

func TestProxyTimeoutsLeaveOutTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := answering(unifapitest.Config{Quota: 1, Window: 4 * time.Minute}, "tea")
		send := proxyInMemory(t, api)
		for _, text := range []string{proxyGet, proxyPost, proxyGet} {
			send(text).want(200, "tea")
		}
		if got := api.Counts(); got.Served != 3 || got.Refused != 0 || got.Unauthorized != 0 {
			t.Errorf("the API saw %+v, want 3 served and none turned away", got)
		}
	})
}
