// Package proxy forwards the requests of any program to the API, each under the key that it
// brings. It bounds the memory and the time that callers can take.
package proxy

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/unifapi/unifapi"
)

const (
	// maxHeader is the largest request line and headers, and maxBody the largest request body.
	maxHeader, maxBody = 16 << 10, 1 << 20
	// maxHeld is the most memory for all requests together, counted as [sizeOfHead] plus the body.
	maxHeld = 64 << 20
	// callerTimeout is how long a caller has to send its request, and how long it may pause
	// while it reads the answer.
	callerTimeout = 30 * time.Second
	// specTimeout is how long the API has to deliver its OpenAPI document.
	specTimeout = time.Minute
)

// specPath is where the API has its OpenAPI document, which needs no key.
const specPath = "/openapi.json"

// keyHeaders can each hold a caller's key. The first that does counts.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Unifapi-Key"}

// droppedHeaders are not forwarded. The transport asks for an encoding in which it can read
// the bill, and a cookie would keep a call out of batches and the cache.
var droppedHeaders = slices.Concat(keyHeaders, []string{"Accept-Encoding", "Cookie", "Expect", "Upgrade", "Connection"})

// Proxy lies on both sides of a pacing transport. Make that with [Proxy.Options], and give it to [Proxy.Server].
type Proxy struct {
	api    *url.URL
	logger *slog.Logger
	// via marks the requests that this process has forwarded.
	via           string
	maxCallers    int
	callers, held *semaphore.Weighted
	answers       answers
	intake        intake
	transport     *unifapi.Transport
}

// New returns a proxy for the API at baseURL, which it reaches through base, or over the network if
// that is nil. It answers 503 while maxCallers calls are waiting or under way.
func New(baseURL string, base http.RoundTripper, maxCallers int, logger *slog.Logger) (*Proxy, error) {
	api, err := url.Parse(baseURL)
	if err != nil {
		return nil, errors.New("the base URL is malformed") // err would quote it
	}
	if base == nil {
		base = newNetwork()
	}
	p := &Proxy{
		api: api, logger: logger, via: "1.1 unifapi-" + strings.ToLower(rand.Text()[:10]), maxCallers: maxCallers,
		callers: semaphore.NewWeighted(int64(maxCallers)), held: semaphore.NewWeighted(maxHeld),
		answers: answers{byHash: map[digest]*answer{}},
	}
	p.intake = intake{base: base, answers: &p.answers, turns: semaphore.NewWeighted(maxLarge)}
	return p, nil
}

// Options returns what the proxy needs of its transport, besides the base URL and a meter.
func (p *Proxy) Options() []unifapi.Option {
	record := func(e unifapi.Event) {
		switch e.Kind {
		case unifapi.EventDone:
			callOf(e.Context).done = e
		case unifapi.EventAbandoned:
			callOf(e.Context).log(p.logger, "abandoned", e.StatusCode, e)
		}
	}
	return []unifapi.Option{unifapi.WithTransport(&p.intake), unifapi.WithRunToAnswer(), unifapi.WithHook(record)}
}

// Server returns a server that sends calls through transport.
func (p *Proxy) Server(transport *unifapi.Transport) *http.Server {
	p.transport = transport
	return &http.Server{
		Handler: http.HandlerFunc(p.route), MaxHeaderBytes: maxHeader,
		ReadTimeout: callerTimeout, IdleTimeout: 2 * time.Minute,
	}
}

func (p *Proxy) route(w http.ResponseWriter, r *http.Request) {
	c := &call{ResponseWriter: w, operation: r.Method, answered: make(chan struct{})}
	misdirected := p.misdirected(r)
	// Another host's path and token are not ours to log. With no key in a header, the path may hold one.
	if !misdirected && (callersKey(r.Header) != "" || reads(r, specPath)) {
		c.keyID, c.operation = p.transport.KeyID(callersKey(r.Header)), operationOf(r)
	}
	if !misdirected && reads(r, "/healthz") {
		fmt.Fprintln(c, "ok")
		return
	}
	defer func() {
		if errors.Is(c.done.Err, context.Canceled) {
			c.status = statusCallerLeft
		}
		c.log(p.logger, "call", c.status, c.done)
	}()
	switch {
	case misdirected:
		replyError(c, http.StatusMisdirectedRequest,
			"The proxy serves only the API. Make it your base URL, and not your http_proxy or https_proxy.")
	case strings.Contains(strings.Join(r.Header["Via"], ","), p.via):
		replyError(c, http.StatusLoopDetected,
			"The proxy was sent its own request: its UNIFAPI_BASE_URL points at the proxy itself.")
	case callersKey(r.Header) == "" && !reads(r, specPath):
		replyError(c, http.StatusUnauthorized,
			"The proxy holds no key. Send yours in Authorization, X-API-Key or X-UnifAPI-Key.")
	case !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), ".."):
		replyError(c, http.StatusBadRequest, "The proxy forwards only paths under the API's base URL.")
	case r.ContentLength > maxBody:
		replyTooLarge(c)
	case p.answers.full():
		replyFailure(c, r, errFull)
	case !p.callers.TryAcquire(1):
		replyBusy(c, "The proxy already has %d calls waiting or under way.", p.maxCallers)
	default:
		defer p.callers.Release(1)
		p.serve(c, r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
	}
}

// reads reports whether r is a GET or a HEAD of path.
func reads(r *http.Request, path string) bool {
	return r.URL.Path == path && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// misdirected reports a request for a tunnel, or for a whole URL that is neither the API's nor the
// proxy's. A Host header shows nothing, as the proxy can go by any name.
func (p *Proxy) misdirected(r *http.Request) bool {
	own := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
	_, port, _ := net.SplitHostPort(own)
	hosts := []string{"", strings.ToLower(p.api.Host), own, "localhost:" + port}
	return r.Method == http.MethodConnect || !slices.Contains(hosts, strings.ToLower(r.URL.Host))
}

// serve reads the body before the call queues, because net/http notices that a caller has hung
// up only once the body has been read.
func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	reserved := r.ContentLength
	if reserved < 0 {
		reserved = maxBody
	}
	held := sizeOfHead(r) + reserved
	if !p.held.TryAcquire(held) {
		replyBusy(w, "The proxy already holds %d MiB of requests.", maxHeld>>20)
		return
	}
	defer func() { p.held.Release(held) }()

	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		replyTooLarge(w)
		return
	} else if err != nil {
		replyError(w, http.StatusBadRequest, "The request's body did not arrive whole within %v.", callerTimeout)
		return
	}
	unused := reserved - int64(len(body))
	p.held.Release(unused)
	held -= unused

	read := *r
	read.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	read.Body, _ = read.GetBody()
	read.ContentLength, read.TransferEncoding = int64(len(body)), nil
	p.forward(w, &read)
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	relay := httputil.ReverseProxy{
		Transport: p.transport, Rewrite: p.rewrite, ModifyResponse: p.answers.hold, ErrorHandler: replyFailure,
	}
	if reads(r, specPath) { // it has no bill for the meter, and no key to be paced under
		ctx, cancel := context.WithTimeout(r.Context(), specTimeout)
		defer cancel()
		r, relay.Transport, relay.ModifyResponse = r.WithContext(ctx), p.intake.base, nil
		relay.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
			replyError(w, http.StatusBadGateway, "The OpenAPI document did not come: %v", err)
		}
	}
	relay.ServeHTTP(w, r)
}

// sizeOfHead is about the memory that a request's line and headers take. Short headers
// take far more than their text.
func sizeOfHead(r *http.Request) int64 {
	const perValue = 100
	size := len(r.Method) + len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + perValue
		}
	}
	return int64(size)
}

// rewrite aims a request at the base URL, with its caller's key if it needs one.
func (p *Proxy) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(p.api)
	r.Out.URL.User, r.Out.URL.RawQuery = nil, r.In.URL.RawQuery // ReverseProxy drops what it cannot parse
	for _, name := range droppedHeaders {
		r.Out.Header.Del(name)
	}
	if !reads(r.In, specPath) {
		r.Out.Header.Set("Authorization", "Bearer "+callersKey(r.In.Header))
	}
	r.Out.Header.Add("Via", p.via)
}

// callersKey returns the key that a request brings, or "".
func callersKey(header http.Header) string {
	for _, name := range keyHeaders {
		words := strings.Fields(header.Get(name))
		if len(words) > 0 && strings.EqualFold(words[0], "Bearer") {
			words = words[1:]
		}
		if len(words) == 1 {
			return words[0]
		}
	}
	return ""
}

// replyFailure answers a call that got no response from the API.
func replyFailure(w http.ResponseWriter, _ *http.Request, err error) {
	late, tooLate := errors.AsType[*unifapi.DeadlineError](err)
	switch {
	case errors.Is(err, unifapi.ErrSpendLimit):
		replyError(w, http.StatusPaymentRequired, "The proxy's --max-credits ended this call: %v", err)
	case tooLate:
		w.Header().Set("Retry-After", strconv.Itoa(max(int(math.Ceil(time.Until(late.RetryAt).Seconds())), 1)))
		replyError(w, http.StatusTooManyRequests, "The call would queue for longer than the proxy's --max-wait: %v", err)
	case errors.Is(err, errFull) && errors.Is(err, unifapi.ErrNotSent):
		replyBusy(w, "%v", err)
	case errors.Is(err, unifapi.ErrNotSent):
		replyError(w, http.StatusServiceUnavailable, "%v", err)
	default:
		replyError(w, http.StatusBadGateway, "The call may have been billed: %v", err)
	}
}

func replyTooLarge(w http.ResponseWriter) {
	replyError(w, http.StatusRequestEntityTooLarge, "The proxy takes request bodies of up to %d MiB.", maxBody>>20)
}

func replyBusy(w http.ResponseWriter, format string, args ...any) {
	w.Header().Set("Retry-After", "1")
	replyError(w, http.StatusServiceUnavailable, format, args...)
}

// replyError answers with an error in the API's envelope.
func replyError(w http.ResponseWriter, status int, format string, args ...any) {
	errorType := map[int]string{
		400: "validation_error", 401: "unauthorized", 402: "insufficient_credits", 413: "validation_error",
		421: "misdirected_request", 429: "rate_limited", 502: "network_error", 503: "upstream_unavailable",
		508: "proxy_loop",
	}[status]
	message := strings.ReplaceAll(fmt.Sprintf(format, args...), "unifapi: ", "")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	envelope := map[string]map[string]string{"error": {"type": errorType, "message": message}}
	_ = json.NewEncoder(w).Encode(envelope) // it fails only if the caller has gone
}
