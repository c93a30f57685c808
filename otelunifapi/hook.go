package otelunifapi

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/unifapi/unifapi"
)

// buckets, in seconds, are those that the semantic conventions advise for HTTP, continued
// upwards, since a call may wait through many silences of a minute each.
var buckets = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 75, 150, 300, 900}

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
		m    instruments
		errs [4]error
	)
	m.callTime, errs[0] = meter.Float64Histogram("unifapi.client.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls, with their waits and retries."), metric.WithExplicitBucketBoundaries(buckets...))
	m.queueTime, errs[1] = meter.Float64Histogram("unifapi.client.queue.duration", metric.WithUnit("s"),
		metric.WithDescription("Time that attempts spent in the queue before they were sent."), metric.WithExplicitBucketBoundaries(buckets...))
	m.credits, errs[2] = meter.Float64Counter("unifapi.client.credits", metric.WithUnit("{credit}"),
		metric.WithDescription("Credits billed for calls."))
	m.events, errs[3] = meter.Int64Counter("unifapi.client.events", metric.WithUnit("{event}"),
		metric.WithDescription("Number of waits, refusals, retries and changes in the health of stores."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelunifapi: %w", err)
	}
	return func(e unifapi.Event) {
		attrs := attributes(e)
		m.record(e, attrs)
		addToSpan(e, attrs)
	}, nil
}

type instruments struct {
	callTime, queueTime metric.Float64Histogram
	credits             metric.Float64Counter
	events              metric.Int64Counter
}

func (m *instruments) record(e unifapi.Event, attrs []attribute.KeyValue) {
	switch e.Kind {
	case unifapi.EventDone:
		set := metric.WithAttributes(attrs...)
		m.callTime.Record(e.Context, e.Elapsed.Seconds(), set)
		if e.Credits > 0 {
			m.credits.Add(e.Context, e.Credits, set)
		}
	case unifapi.EventSend:
		m.queueTime.Record(e.Context, e.Wait.Seconds(), metric.WithAttributes(attrs...))
	default:
		m.events.Add(e.Context, 1, metric.WithAttributes(append(attrs, kindKey.String(string(e.Kind)))...))
	}
}

// addToSpan adds e to the caller's span, with the numbers that would be too many for a metric.
func addToSpan(e unifapi.Event, attrs []attribute.KeyValue) {
	span := trace.SpanFromContext(e.Context)
	if !span.IsRecording() {
		return
	}
	attrs = append(attrs, attemptKey.Int(e.Attempt), waitKey.Float64(e.Wait.Seconds()))
	if e.Credits > 0 {
		attrs = append(attrs, creditsKey.Float64(e.Credits))
	}
	span.AddEvent("unifapi."+string(e.Kind), trace.WithAttributes(attrs...))
}
