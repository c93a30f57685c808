package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, ""); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"503 Service Unavailable, Retry-After: ", "the API served 120 and refused 0\n"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in\n%s", want, &out)
		}
	}
}

func serviceOf(t *testing.T, config unifapitest.Config) *service {
	api := unifapitest.NewMemoryServer(config)
	s, err := newService(unifapitest.Key, "spare-key-0123456789", unifapi.WithTransport(api.Transport()),
		unifapi.WithPrivatePacer())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestStatusesAndMetrics(t *testing.T) {
	for _, c := range []struct {
		name   string
		config unifapitest.Config
		status int
		metric string
	}{
		{"ada", unifapitest.Config{}, http.StatusOK, "unifapi.client.credits"},
		{"missing", unifapitest.Config{}, http.StatusNotFound, "unifapi.client.quota.remaining"},
		{"..", unifapitest.Config{}, http.StatusBadRequest, "unifapi.client.queued"},
		{"slow", unifapitest.Config{Latency: 2 * deadline}, http.StatusGatewayTimeout, `"timeout"`},
		{"revoked", unifapitest.Config{Keys: []string{"another-key"}}, http.StatusBadGateway, `"401"`},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := serviceOf(t, c.config)
			req := httptest.NewRequest(http.MethodGet, "/", nil)
			answer, metrics := httptest.NewRecorder(), httptest.NewRecorder()
			req.SetPathValue("name", c.name)
			s.getUser(answer, req)
			s.getMetrics(metrics, req)
			if answer.Code != c.status || !strings.Contains(metrics.Body.String(), c.metric) {
				t.Errorf("%s: got %d, want %d, and %s in\n%s", c.name, answer.Code, c.status, c.metric, metrics.Body)
			}
			time.Sleep(c.config.Latency) // the stand-in finishes a call whose caller has gone
		})
	}
}

// watchedListener tells when it is closed, which is how a server's stop begins.
type watchedListener struct {
	net.Listener
	closed chan struct{}
}

func (l watchedListener) Close() error {
	close(l.closed)
	return l.Listener.Close()
}

func TestStopLetsRequestsFinish(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener := watchedListener{inner, make(chan struct{})}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s := serviceOf(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stop()
		<-listener.closed
		unifapitest.Reply(w, r, user{Name: "Ada"})
	})})
	stopped := make(chan error)
	go func() { stopped <- s.serve(ctx, listener) }()

	resp, err := http.Get("http://" + listener.Addr().String() + "/users/ada")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || !strings.Contains(string(body), "Ada") {
		t.Errorf("got %s, %q, %v", resp.Status, body, err)
	}
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}
