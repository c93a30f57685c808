package bench

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/otelunifapi"
)

// BenchmarkTelemetry compares typed calls over loopback with and without otelunifapi's hook.
// Under "Traced", each call on both sides runs in a recording span, to which the hook adds events.
func BenchmarkTelemetry(b *testing.B) {
	for _, mode := range []struct {
		name    string
		sampler sdktrace.Sampler
	}{{"Metrics", sdktrace.NeverSample()}, {"Traced", sdktrace.AlwaysSample()}} {
		for _, page := range []struct {
			name        string
			size, calls int
		}{{"1KiB", 1 << 10, 200}, {"10MiB", 10 << 20, 1}} {
			b.Run(mode.name+"/"+page.name, func(b *testing.B) {
				body := pageOf(page.size)
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
				defer server.Close()
				hook, err := otelunifapi.NewHook(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
				must(err)
				tracer := sdktrace.NewTracerProvider(sdktrace.WithSampler(mode.sampler)).Tracer("bench")
				calls := func(opts ...unifapi.Option) func() {
					client := unifapi.NewClient("key-for-benchmarks", append(opts, unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())...)
					return func() {
						for range page.calls {
							ctx, span := tracer.Start(context.Background(), "caller")
							_, err := unifapi.Get[[]post](ctx, client, "/x/users/101/tweets", nil)
							must(err)
							span.End()
						}
					}
				}
				compare(b, page.calls, calls(unifapi.WithHook(hook)), calls())
			})
		}
	}
}
