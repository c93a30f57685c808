package otelunifapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/unifapi/unifapi"
)

const (
	platformKey = attribute.Key("unifapi.platform")
	viaKey      = attribute.Key("unifapi.via")
	spareKey    = attribute.Key("unifapi.spare")
	kindKey     = attribute.Key("unifapi.event")

	// These are for span events only.
	attemptKey = attribute.Key("unifapi.attempt")
	waitKey    = attribute.Key("unifapi.wait")
	creditsKey = attribute.Key("unifapi.credits")
)

// other is the semantic conventions' word for a value that is not on a list.
const other = "_OTHER"

var methods = []string{
	http.MethodGet, http.MethodPost, http.MethodHead, http.MethodPut, http.MethodPatch,
	http.MethodDelete, http.MethodOptions, http.MethodConnect, http.MethodTrace, "QUERY",
}

// platforms are the first segments of the API's paths. They are listed because no rule can
// tell a segment that names an operation from one that is somebody's username.
var platforms = []string{
	"events", "geo", "hotels", "instagram", "local", "maps", "news", "reddit", "seo", "tiktok", "x", "youtube",
}

// attributes describes e in values from fixed lists.
func attributes(e unifapi.Event) []attribute.KeyValue {
	method := other
	if slices.Contains(methods, e.Method) {
		method = e.Method
	}
	attrs := make([]attribute.KeyValue, 0, 9) // the most that a span event has
	attrs = append(attrs, semconv.HTTPRequestMethodKey.String(method), platformKey.String(platform(e.Path)))
	if e.StatusCode != 0 {
		attrs = append(attrs, semconv.HTTPResponseStatusCode(e.StatusCode))
	}
	if e.Err != nil {
		attrs = append(attrs, semconv.ErrorTypeKey.String(errorType(e.Err)))
	} else if e.StatusCode >= http.StatusBadRequest {
		attrs = append(attrs, semconv.ErrorTypeKey.String(strconv.Itoa(e.StatusCode)))
	}
	if e.Kind == unifapi.EventDone {
		attrs = append(attrs, viaKey.String(via(e)), spareKey.Bool(e.Spare))
	}
	return attrs
}

// platform returns the first platform in path, which may begin with a proxy's prefix.
func platform(path string) string {
	for segment := range strings.SplitSeq(path, "/") {
		if i := slices.Index(platforms, segment); i >= 0 {
			return platforms[i]
		}
	}
	return other
}

// via tells how a finished call reached the API, or why it did not have to.
func via(e unifapi.Event) string {
	switch {
	case e.Cached:
		return "cache"
	case !e.Sent:
		return "unsent"
	case e.Merged:
		return "merge"
	case e.Batched:
		return "batch"
	}
	return "single"
}

// errorType classifies err without its text, which may quote a URL.
func errorType(err error) string {
	var (
		late    *unifapi.DeadlineError
		network net.Error
	)
	switch {
	case errors.Is(err, unifapi.ErrSpendLimit):
		return "spend_limit"
	case errors.As(err, &late):
		return "deadline_too_near"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.As(err, &network):
		return "network"
	}
	return other
}
