package otelunifapi_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

// connKey finds a request's connection in its context.
type connKey struct{}

// overLoopback runs test against handler, on HTTP/1.1 and on HTTP/2.
func overLoopback(t *testing.T, handler http.HandlerFunc, test func(*telemetry, *httptest.Server)) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("http2=", http2), func(t *testing.T) {
			server := httptest.NewUnstartedServer(handler)
			server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
			server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
				return context.WithValue(ctx, connKey{}, conn)
			}
			server.StartTLS()
			defer server.Close()
			test(newTelemetry(t), server)
		})
	}
}

// client returns a new client of server.
func (tel *telemetry) client(server *httptest.Server, opts ...unifapi.Option) *http.Client {
	return unifapi.NewClient(unifapitest.Key, append(opts, tel.hook, unifapi.WithPrivatePacer(),
		unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport))...)
}

// http.Client ends a call in two ways at once, and either may come first.
func TestAClientTimeoutIsATimeout(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		panic(http.ErrAbortHandler) // to return would send a 200, which the client might still read
	}
	overLoopback(t, hang, func(tel *telemetry, server *httptest.Server) {
		const calls = 20
		for range calls {
			client := tel.client(server)
			client.Timeout = 15 * time.Millisecond
			tel.get(t.Context(), client, "/x/users/1")
		}
		// On a busy machine, the time can run out before the call has left the queue.
		tel.want("call.duration.count error.type=timeout", calls-tel.total("call.duration.count deadline_too_near"))
	})
}

func TestADroppedConnectionIsANetworkError(t *testing.T) {
	for name, drop := range map[string]func(net.Conn){
		"closed":  func(conn net.Conn) { _ = conn.Close() },
		"aborted": func(net.Conn) { panic(http.ErrAbortHandler) },
		"garbled": func(conn net.Conn) { _, _ = io.WriteString(conn, "not HTTP\r\n\r\n"); _ = conn.Close() },
	} {
		handler := func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/warm" {
				drop(r.Context().Value(connKey{}).(net.Conn))
			}
		}
		t.Run(name, func(t *testing.T) {
			overLoopback(t, handler, func(tel *telemetry, server *httptest.Server) {
				for _, method := range []string{http.MethodGet, http.MethodPost} {
					tel.call(t.Context(), tel.client(server), method, "/x/users/1", nil)
					tel.get(t.Context(), tel.client(server), "/warm") // the next call reuses its connection
					tel.call(t.Context(), tel.client(server), method, "/x/users/1", nil)
				}
				tel.want("call.duration.count error.type=network", 4)
			})
		})
	}
}

func TestABatchThatBreaksOffIsANetworkError(t *testing.T) {
	breakOff := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":[`)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	overLoopback(t, breakOff, func(tel *telemetry, server *httptest.Server) {
		client := tel.client(server, unifapi.WithBatching())
		var lookups sync.WaitGroup
		for id := range 100 {
			lookups.Go(func() { tel.get(t.Context(), client, fmt.Sprint("/x/users/", id+1)) })
		}
		lookups.Wait()
		if n := tel.total("call.duration.count error.type=network"); n < 2 {
			tel.t.Errorf("%v lookups had a network error, want those of a batch", n)
		}
		tel.want("call.duration.count error.type=_OTHER", 0)
	})
}

func TestABadCertificateIsANetworkError(t *testing.T) {
	overLoopback(t, http.NotFound, func(tel *telemetry, server *httptest.Server) {
		config := server.Client().Transport.(*http.Transport).TLSClientConfig
		config.ServerName = "another.test"
		tel.get(t.Context(), tel.client(server), "/x/users/1")
		config.ServerName, config.RootCAs = "", x509.NewCertPool()
		tel.get(t.Context(), tel.client(server), "/x/users/1")
		tel.want("call.duration.count error.type=network", 2)
	})
}
