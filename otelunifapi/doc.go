// Package otelunifapi reports what a unifapi client does to OpenTelemetry.
//
// [NewHook] turns the client's events into metrics, and into events on the caller's span.
// [RegisterGauges] adds gauges for a key's quota and queue. The package starts no spans:
// for those, put otelhttp above the client's transport (a span for each call) or beneath
// it (a span for each attempt).
//
// Attributes are numbers, booleans or words from fixed lists. None holds a key, a query,
// an id from a path or an error's text, and no request can make the number of series grow
// without bound.
package otelunifapi

// scope is the instrumentation scope of the metrics.
const scope = "github.com/unifapi/unifapi/otelunifapi"
