package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/otelunifapi"
)

const (
	deadline    = 2 * time.Second // for each call to the API
	gracePeriod = 10 * time.Second
	cacheBytes  = 64 << 20
	cacheMaxAge = 10 * time.Minute
)

// username matches what X allows, all of which is safe in a path.
var username = regexp.MustCompile(`^\w+$`)

// service is the part to copy.
type service struct {
	client    *http.Client
	transport *unifapi.Transport
	metrics   *sdkmetric.ManualReader
	provider  *sdkmetric.MeterProvider
}

type user struct {
	ID       string `json:"id"`
	Username string `json:"username"`
	Name     string `json:"name"`
}

func newService(key, spareKey string, opts ...unifapi.Option) (*service, error) {
	// To feed Prometheus or a collector, use its exporter as the reader.
	metrics := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics))
	hook, err := otelunifapi.NewHook(provider)
	if err != nil {
		return nil, err
	}
	transport := unifapi.NewTransport(key, append([]unifapi.Option{
		unifapi.WithSpareKey(spareKey),
		unifapi.WithCache(memstore.New(cacheBytes), cacheMaxAge),
		unifapi.WithMeter(new(unifapi.Meter)), // so that the metrics count credits
		unifapi.WithHook(hook),
	}, opts...)...)
	// The gauges last until the provider is shut down.
	if _, err := otelunifapi.RegisterGauges(provider, transport); err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	return &service{client: client, transport: transport, metrics: metrics, provider: provider}, nil
}

// serve answers requests until ctx ends, and then lets those in progress finish.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{name}", s.getUser)
	mux.HandleFunc("GET /metrics", s.getMetrics)
	// Requests do not inherit ctx: a call that is cancelled in flight is still billed.
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), gracePeriod)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), s.transport.Drain(grace), s.provider.Shutdown(grace))
}

func (s *service) getUser(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if !username.MatchString(name) {
		http.Error(w, "that is not a username", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), deadline)
	defer cancel()
	resp, err := unifapi.Get[user](ctx, s.client, "/x/users/by/username/"+name, nil)
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, resp.Data)
}

func (s *service) getMetrics(w http.ResponseWriter, r *http.Request) {
	var collected metricdata.ResourceMetrics
	if err := s.metrics.Collect(r.Context(), &collected); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	writeJSON(w, collected.ScopeMetrics)
}

// writeError tells the visitor what to do about a failed call. The details go only to the log.
func writeError(w http.ResponseWriter, err error) {
	if wait, ok := unifapi.RetryAfter(err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(wait.Seconds())+1))
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	if apiErr, ok := errors.AsType[*unifapi.Error](err); ok && apiErr.StatusCode == http.StatusNotFound {
		http.Error(w, "no such user", http.StatusNotFound)
		return
	}
	slog.Warn("the lookup failed", "error", err)
	status := http.StatusBadGateway
	if errors.Is(err, context.DeadlineExceeded) {
		status = http.StatusGatewayTimeout
	}
	http.Error(w, http.StatusText(status), status)
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(value); err != nil {
		slog.Warn("the answer was not written", "error", err)
	}
}
