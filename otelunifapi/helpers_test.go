package otelunifapi_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/otelunifapi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// telemetry is an SDK that keeps everything in memory, and a hook that reports to it.
type telemetry struct {
	t       *testing.T
	reader  *sdkmetric.ManualReader
	meters  *sdkmetric.MeterProvider
	spans   *tracetest.SpanRecorder
	tracers *sdktrace.TracerProvider
	hook    unifapi.Option
}

func newTelemetry(t *testing.T) *telemetry {
	tel := &telemetry{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	tel.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(tel.reader))
	tel.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(tel.spans))
	hook, err := otelunifapi.NewHook(tel.meters)
	if err != nil {
		t.Fatal(err)
	}
	tel.hook = unifapi.WithHook(hook)
	return tel
}

// series collects our metrics as "name key=value,key=value", with no "unifapi.client."
// before the name. A histogram gives two series, name.count and name.sum.
func (tel *telemetry) series() map[string]float64 {
	var collected metricdata.ResourceMetrics
	if err := tel.reader.Collect(context.Background(), &collected); err != nil {
		tel.t.Fatal(err)
	}
	all := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			name, ours := strings.CutPrefix(m.Name, "unifapi.client.")
			if !ours {
				continue
			}
			add := func(suffix string, attrs attribute.Set, value float64) {
				all[strings.TrimSpace(name+suffix+" "+attrs.Encoded(attribute.DefaultEncoder()))] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(".count", p.Attributes, float64(p.Count))
					add(".sum", p.Attributes, p.Sum)
				}
			case metricdata.Sum[float64]:
				for _, p := range data.DataPoints {
					add("", p.Attributes, p.Value)
				}
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add("", p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add("", p.Attributes, p.Value)
				}
			}
		}
	}
	return all
}

// total adds up the series that contain all the words of filter.
func (tel *telemetry) total(filter string) (sum float64) {
next:
	for name, value := range tel.series() {
		for word := range strings.FieldsSeq(filter) {
			if !strings.Contains(name, word) {
				continue next
			}
		}
		sum += value
	}
	return sum
}

// want checks the total for filter.
func (tel *telemetry) want(filter string, want float64) {
	tel.t.Helper()
	if got := tel.total(filter); got != want {
		tel.t.Errorf("%s: got %v, want %v, in %v", filter, got, want, tel.series())
	}
}

// call makes a request inside a span named "caller", and returns its status, or 0 for an error.
func (tel *telemetry) call(ctx context.Context, client *http.Client, method, url string, header http.Header) int {
	ctx, span := tel.tracers.Tracer("test").Start(ctx, "caller")
	defer span.End()
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		tel.t.Error(err)
		return 0
	}
	if header != nil {
		req.Header = header
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode
}

func (tel *telemetry) get(ctx context.Context, client *http.Client, url string) int {
	return tel.call(ctx, client, http.MethodGet, url, nil)
}
