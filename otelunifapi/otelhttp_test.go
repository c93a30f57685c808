package otelunifapi_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/unifapitest"
)

// Each caller has a trace of its own, and so a traceparent of its own.
func TestWithOtelhttp(t *testing.T) {
	for _, c := range []struct {
		name           string
		above, beneath bool
		clientSpans    int
	}{{"above", true, false, 14}, {"beneath", false, true, 2}, {"both", true, true, 16}} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tel := newTelemetry(t)
				traced := func(on bool, next http.RoundTripper) http.RoundTripper {
					if !on {
						return next
					}
					return otelhttp.NewTransport(next, otelhttp.WithTracerProvider(tel.tracers),
						otelhttp.WithMeterProvider(tel.meters), otelhttp.WithPropagators(propagation.TraceContext{}))
				}
				api := unifapitest.NewMemoryServer(unifapitest.Config{Latency: time.Second})
				var withParent atomic.Int32
				wire := sim.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
					if r.Header.Get("Traceparent") != "" {
						withParent.Add(1)
					}
					return api.Transport().RoundTrip(r)
				})
				client := api.Client(tel.hook, unifapi.WithTransport(traced(c.beneath, wire)), unifapi.WithBatching(),
					unifapi.WithCache(memstore.New(1<<20), time.Hour), unifapi.WithMeter(new(unifapi.Meter)),
					unifapi.WithMinInterval(5*time.Second))
				client.Transport = traced(c.above, client.Transport)
				together := func(n int, path func(i int) string) {
					var wg sync.WaitGroup
					for i := range n {
						wg.Go(func() {
							if status := tel.get(t.Context(), client, path(i)); status != http.StatusOK {
								t.Errorf("%s: status %d", path(i), status)
							}
						})
					}
					wg.Wait()
				}
				user := func(i int) string { return fmt.Sprint("/x/users/", 100+i) }
				together(5, user)
				together(4, func(int) string { return "/tiktok/search/videos?q=go" })
				together(5, user)

				for via, want := range map[string]float64{"batch": 5, "single": 1, "merge": 3, "cache": 5} {
					tel.want("call.duration.count via="+via, want)
				}
				tel.want("credits", float64(api.Counts().Charged))
				if served := api.Counts().Served; served != 2 || withParent.Load() != 2 {
					t.Errorf("%d calls were served, %d of them with a traceparent, want 2 and 2", served,
						withParent.Load())
				}

				clientSpans, done := 0, map[trace.TraceID]int{}
				for _, span := range tel.spans.Ended() {
					if span.SpanKind() == trace.SpanKindClient {
						clientSpans++
						if !span.Parent().IsValid() {
							t.Error("a client span is in no caller's trace")
						}
					}
					for _, e := range span.Events() {
						if e.Name == "unifapi.done" && (span.Name() == "caller") != c.above {
							done[span.SpanContext().TraceID()]++
						}
					}
				}
				if clientSpans != c.clientSpans || len(done) != 14 {
					t.Errorf("%d client spans, want %d; %d traces have their done event, want 14", clientSpans,
						c.clientSpans, len(done))
				}
			})
		})
	}
}
