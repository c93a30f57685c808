// Package proxy forwards the requests of any program to the API, each under the key that it
// brings. It bounds the memory and the time that callers can take.
package proxy

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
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
	// maxAnswer is the largest body of an answer.
	maxAnswer = 64 << 20
	// callerTimeout is how long a caller has to send its request, and how long it may pause
	// while it reads the answer.
	callerTimeout = 30 * time.Second
)

// keyHeaders can each hold a caller's key. The first that does counts.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Unifapi-Key"}

// droppedHeaders are not forwarded. The transport asks for an encoding in which it can read
// the bill, and a cookie would keep a call out of batches and the cache.
var droppedHeaders = slices.Concat(keyHeaders, []string{"Accept-Encoding", "Cookie", "Expect", "Upgrade", "Connection"})

type handler struct {
	// via marks the requests that this process has forwarded.
	via           string
	maxCallers    int
	callers, held *semaphore.Weighted
	forward       *httputil.ReverseProxy
}

// NewServer returns a proxy that sends calls through transport, which must supply the API's host.
// It answers 503 while maxCallers calls are waiting or under way.
func NewServer(transport http.RoundTripper, maxCallers int) *http.Server {
	h := &handler{
		via: "1.1 unifapi-" + strings.ToLower(rand.Text()[:10]), maxCallers: maxCallers,
		callers: semaphore.NewWeighted(int64(maxCallers)), held: semaphore.NewWeighted(maxHeld),
	}
	h.forward = &httputil.ReverseProxy{
		Transport: transport, Rewrite: h.rewrite, ModifyResponse: readWholeAnswer, ErrorHandler: replyFailure,
	}
	return &http.Server{Handler: h, MaxHeaderBytes: maxHeader, ReadTimeout: callerTimeout, IdleTimeout: 2 * time.Minute}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w = timedWriter{w}
	switch {
	case strings.Contains(strings.Join(r.Header["Via"], ","), h.via):
		replyError(w, http.StatusLoopDetected,
			"The proxy was sent its own request: its UNIFAPI_BASE_URL points at the proxy itself.")
	case callersKey(r.Header) == "":
		replyError(w, http.StatusUnauthorized,
			"The proxy holds no key. Send yours in Authorization, X-API-Key or X-UnifAPI-Key.")
	case !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), ".."):
		replyError(w, http.StatusBadRequest, "The proxy forwards only paths under the API's base URL.")
	case r.ContentLength > maxBody:
		replyTooLarge(w)
	case !h.callers.TryAcquire(1):
		replyBusy(w, "The proxy already has %d calls waiting or under way.", h.maxCallers)
	default:
		defer h.callers.Release(1)
		h.serve(w, r)
	}
}

// serve reads the body before the call queues, because net/http notices that a caller has hung
// up only once the body has been read.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) {
	reserved := r.ContentLength
	if reserved < 0 {
		reserved = maxBody
	}
	held := sizeOfHead(r) + reserved
	if !h.held.TryAcquire(held) {
		replyBusy(w, "The proxy already holds %d MiB of requests.", maxHeld>>20)
		return
	}
	defer func() { h.held.Release(held) }()

	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		replyTooLarge(w)
		return
	} else if err != nil {
		replyError(w, http.StatusBadRequest, "The request's body did not arrive whole within %v.", callerTimeout)
		return
	}
	unused := reserved - int64(len(body))
	h.held.Release(unused)
	held -= unused

	read := *r
	read.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	read.Body, _ = read.GetBody()
	read.ContentLength, read.TransferEncoding = int64(len(body)), nil
	h.forward.ServeHTTP(w, &read)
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

// rewrite leaves the URL with no host, so that it can only go to the base URL.
func (h *handler) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL = &url.URL{Path: r.In.URL.Path, RawPath: r.In.URL.RawPath, RawQuery: r.In.URL.RawQuery}
	r.Out.Host = ""
	for _, name := range droppedHeaders {
		r.Out.Header.Del(name)
	}
	r.Out.Header.Set("Authorization", "Bearer "+callersKey(r.In.Header))
	r.Out.Header.Add("Via", h.via)
}

// readWholeAnswer buffers the answer, so that one that breaks off can be reported as an error.
// The only other way is to drop the connection, and many clients would then retry and pay again.
func readWholeAnswer(resp *http.Response) error {
	defer resp.Body.Close()
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxAnswer)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(nil, resp.Body, maxAnswer)); err != nil {
		return fmt.Errorf("its answer broke off, or is over %d MiB: %w", maxAnswer>>20, err)
	}
	resp.Body = io.NopCloser(body)
	resp.ContentLength = int64(body.Len()) // with a length, it is not flushed piece by piece
	return nil
}

// timedWriter gives up on a caller that has stopped reading, which would otherwise keep
// its place and its answer for ever. The server's WriteTimeout would count the queue too.
type timedWriter struct{ http.ResponseWriter }

func (w timedWriter) Write(p []byte) (int, error) {
	deadline := time.Now().Add(callerTimeout)
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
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
		429: "rate_limited", 502: "network_error", 503: "upstream_unavailable", 508: "proxy_loop",
	}[status]
	message := strings.ReplaceAll(fmt.Sprintf(format, args...), "unifapi: ", "")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	envelope := map[string]map[string]string{"error": {"type": errorType, "message": message}}
	_ = json.NewEncoder(w).Encode(envelope) // it fails only if the caller has gone
}
