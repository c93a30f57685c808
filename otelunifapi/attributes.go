package otelunifapi

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/wire"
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
	"browser", "email", "events", "facebook", "geo", "hacker-news", "hotels", "instagram", "linkedin",
	"local", "maps", "news", "reddit", "seo", "threads", "tiktok", "x", "youtube",
}

// labels describes an event in values from fixed lists, and so names its series.
type labels struct {
	kind                             unifapi.EventKind
	method, platform, errorType, via string
	status                           int
	spare                            bool
}

func labelsOf(e unifapi.Event) labels {
	l := labels{kind: e.Kind, method: other, platform: platform(e), status: e.StatusCode, spare: e.Spare}
	if slices.Contains(methods, e.Method) {
		l.method = e.Method
	}
	if e.Err != nil {
		l.errorType = errorType(e.Context, e.Err)
	} else if e.StatusCode >= http.StatusBadRequest {
		l.errorType = strconv.Itoa(e.StatusCode)
	}
	if e.Kind == unifapi.EventDone {
		l.via = via(e)
	}
	return l
}

func (l labels) attributes() attribute.Set {
	attrs := []attribute.KeyValue{semconv.HTTPRequestMethodKey.String(l.method), platformKey.String(l.platform)}
	if l.status != 0 {
		attrs = append(attrs, semconv.HTTPResponseStatusCode(l.status))
	}
	if l.errorType != "" {
		attrs = append(attrs, semconv.ErrorTypeKey.String(l.errorType))
	}
	switch l.kind {
	case unifapi.EventDone:
		attrs = append(attrs, viaKey.String(l.via), spareKey.Bool(l.spare))
	case unifapi.EventSend: // needs no kind, as it has a metric to itself
	default:
		attrs = append(attrs, kindKey.String(string(l.kind)))
	}
	return attribute.NewSet(attrs...)
}

// platform returns the platform with which e's operation begins. A later segment may be a username.
func platform(e unifapi.Event) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(e.Path, e.BasePath+"/"), "/")
	if i := slices.Index(platforms, first); i >= 0 {
		return platforms[i]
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
func errorType(ctx context.Context, err error) string {
	// At a Client.Timeout, net/http may say only that the request was canceled.
	deadline, hasDeadline := ctx.Deadline()
	expired := hasDeadline && !time.Now().Before(deadline)
	_, late := errors.AsType[*unifapi.DeadlineError](err)
	_, network := errors.AsType[net.Error](err)
	_, broken := errors.AsType[*wire.NetworkError](err)
	switch {
	case errors.Is(err, unifapi.ErrSpendLimit):
		return "spend_limit"
	case late:
		return "deadline_too_near"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded), expired:
		return "timeout"
	case network, broken, errors.Is(err, io.ErrUnexpectedEOF):
		return "network"
	}
	return other
}
