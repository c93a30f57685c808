package otelunifapi

import (
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/unifapi/unifapi"
)

// buckets, in seconds, are those that the semantic conventions advise for HTTP, continued
// upwards, since a call may wait through many silences of a minute each.
var buckets = metric.WithExplicitBucketBoundaries(
	0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 75, 150, 300, 900)

// NewHook returns a hook for [unifapi.WithHook]. Several clients may share it. If the span
// in a call's context is recording, the hook adds each event to it, named "unifapi." and
// the event's kind. It also records these metrics:
//
//   - unifapi.client.call.duration: each call's whole time, once for each caller
//   - unifapi.client.queue.duration: each sent attempt's time in the queue
//   - unifapi.client.credits: what calls cost, if the client has a [unifapi.Meter]
//   - unifapi.client.events: the other events, such as refusals and retries, by kind
//
// For the global provider, pass otel.GetMeterProvider().
func NewHook(provider metric.MeterProvider) (func(unifapi.Event), error) {
	if provider == nil {
		return nil, errors.New("otelunifapi: the meter provider is nil")
	}
	meter := provider.Meter(scope)
	var (
		r    recorder
		errs [4]error
	)
	r.callTime, errs[0] = meter.Float64Histogram("unifapi.client.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls, with their waits and retries."), buckets)
	r.queueTime, errs[1] = meter.Float64Histogram("unifapi.client.queue.duration", metric.WithUnit("s"),
		metric.WithDescription("Time that attempts spent in the queue before they were sent."), buckets)
	r.credits, errs[2] = meter.Float64Counter("unifapi.client.credits", metric.WithUnit("{credit}"),
		metric.WithDescription("Credits billed for calls."))
	r.events, errs[3] = meter.Int64Counter("unifapi.client.events", metric.WithUnit("{event}"),
		metric.WithDescription("Number of waits, refusals, retries and changes in the health of stores."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelunifapi: %w", err)
	}
	return r.record, nil
}

type recorder struct {
	callTime, queueTime metric.Float64Histogram
	credits             metric.Float64Counter
	events              metric.Int64Counter
	series              sync.Map // labels to *series
}

// series is one set of attributes in the forms that the API takes. It is kept, since
// building it costs more than recording does.
type series struct {
	onHistogram []metric.RecordOption
	onCounter   []metric.AddOption
	onSpan      trace.EventOption
}

func (r *recorder) seriesOf(l labels) *series {
	if s, ok := r.series.Load(l); ok {
		return s.(*series)
	}
	set := l.attributes()
	option := metric.WithAttributeSet(set)
	s := &series{[]metric.RecordOption{option}, []metric.AddOption{option}, trace.WithAttributes(set.ToSlice()...)}
	r.series.Store(l, s)
	return s
}

func (r *recorder) record(e unifapi.Event) {
	s := r.seriesOf(labelsOf(e))
	switch e.Kind {
	case unifapi.EventDone:
		r.callTime.Record(e.Context, e.Elapsed.Seconds(), s.onHistogram...)
	case unifapi.EventSend:
		r.queueTime.Record(e.Context, e.Wait.Seconds(), s.onHistogram...)
	default:
		r.events.Add(e.Context, 1, s.onCounter...)
	}
	if e.Credits > 0 {
		r.credits.Add(e.Context, e.Credits, s.onCounter...)
	}
	if span := trace.SpanFromContext(e.Context); span.IsRecording() {
		span.AddEvent("unifapi."+string(e.Kind), s.onSpan, trace.WithAttributes(numbers(e)...))
	}
}

// numbers returns the attributes of e that suit a span, but have too many values for a metric.
func numbers(e unifapi.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attemptKey.Int(e.Attempt), waitKey.Float64(e.Wait.Seconds())}
	if e.Credits > 0 {
		attrs = append(attrs, creditsKey.Float64(e.Credits))
	}
	return attrs
}
