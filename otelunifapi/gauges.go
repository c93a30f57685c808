package otelunifapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/unifapi/unifapi"
)

// RegisterGauges reports the transport's [unifapi.Snapshot] at each collection, until the
// registration's Unregister is called. Collecting sends nothing and reads no store.
//
//   - unifapi.client.queued and unifapi.client.in_flight: this process's calls on the key
//   - unifapi.client.quota.limit and .remaining: the calls in a round, and those left of it
//   - unifapi.client.quota.reset: the seconds until the quota returns
//   - unifapi.client.quota.age: the seconds since the last news of the key
//
// The quota's gauges are absent until the quota is known, so that a new process does not
// look exhausted. To register several transports, give each its own attrs.
func RegisterGauges(
	provider metric.MeterProvider, transport *unifapi.Transport, attrs ...attribute.KeyValue,
) (metric.Registration, error) {
	if provider == nil {
		return nil, errors.New("otelunifapi: the meter provider is nil")
	}
	if transport == nil {
		return nil, errors.New("otelunifapi: the transport is nil")
	}
	meter := provider.Meter(scope)
	var (
		gauges []metric.Observable
		failed error
	)
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		gauges, failed = append(gauges, g), errors.Join(failed, err)
		return g
	}
	queued := gauge("unifapi.client.queued", "{call}", "Number of calls that wait to be sent.")
	inFlight := gauge("unifapi.client.in_flight", "{call}", "Number of calls that wait for an answer.")
	limit := gauge("unifapi.client.quota.limit", "{call}", "Number of calls that the key may send in a round.")
	remaining := gauge("unifapi.client.quota.remaining", "{call}",
		"Number of calls that can be sent before the next silence.")
	reset := gauge("unifapi.client.quota.reset", "s", "Time until the quota returns, if nothing more is sent.")
	age := gauge("unifapi.client.quota.age", "s", "Time since this process last had news of the key.")
	if failed != nil {
		return nil, fmt.Errorf("otelunifapi: %w", failed)
	}

	set := metric.WithAttributes(attrs...)
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := transport.Snapshot()
		o.ObserveFloat64(queued, float64(s.Queued), set)
		o.ObserveFloat64(inFlight, float64(s.InFlight), set)
		if !s.Known {
			return nil
		}
		if s.Limit > 0 { // a 429 can pause a key without stating its limit
			o.ObserveFloat64(limit, float64(s.Limit), set)
		}
		o.ObserveFloat64(remaining, float64(s.Remaining), set)
		o.ObserveFloat64(reset, max(time.Until(s.Reset), 0).Seconds(), set)
		o.ObserveFloat64(age, s.Age.Seconds(), set)
		return nil
	}, gauges...)
}
