package otelunifapi_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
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
func (tel *telemetry) client(server *httptest.Server) *http.Client {
	return unifapi.NewClient(unifapitest.Key, tel.hook, unifapi.WithPrivatePacer(),
		unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport))
}

// http.Client ends a call in two ways at once, and either may come first.
func TestAClientTimeoutIsATimeout(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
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
