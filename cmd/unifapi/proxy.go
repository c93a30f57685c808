package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	// maxHeld is the most that all requests take together, by [sizeOfHead] and their bodies.
	maxHeld = 64 << 20
	// maxAnswer is the largest body of an answer.
	maxAnswer = 64 << 20
	// callerTimeout is how long a caller has to send its request, and how long it may pause
	// while it reads the answer.
	callerTimeout = 30 * time.Second
	// drainTimeout is how long a stopped proxy goes on serving the calls that it has accepted.
	drainTimeout = 5 * time.Minute
)

// keyHeaders can each hold a caller's key. The first that does counts.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Unifapi-Key"}

// droppedHeaders are not forwarded. The client asks for an encoding in which it can read
// the bill, and a cookie would keep a call out of batches and the cache.
var droppedHeaders = slices.Concat(keyHeaders, []string{"Accept-Encoding", "Cookie", "Expect", "Upgrade", "Connection"})

type proxyCommand struct {
	Listen     string        `default:"127.0.0.1:8765" placeholder:"HOST:PORT" help:"Where to listen (default ${default})."`
	MaxWait    time.Duration `placeholder:"TIME" help:"Answer 429 at once to a call that would queue for longer, such as 5s. By default calls wait."`
	MaxCallers int           `default:"10000" placeholder:"N" help:"Answer 503 at once while this many calls are waiting or under way (default ${default})."`
}

func (c *proxyCommand) Run(ctx context.Context, s *settings) error {
	if c.MaxWait < 0 || c.MaxCallers < 1 {
		return usagef("--max-wait and --max-callers must be above 0")
	}
	opts := []unifapi.Option{unifapi.WithBatching()}
	if c.MaxWait > 0 {
		opts = append(opts, unifapi.WithMaxWait(c.MaxWait))
	}
	session, err := s.open("", opts...)
	if err != nil {
		return err
	}
	defer session.close()
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return err
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		note("warning: %s is open to the network, and callers' keys cross it in the clear", listener.Addr())
	}
	note("listening on http://%s, and forwarding to %s", listener.Addr(), s.baseURL())

	server := newProxyServer(session.transport, c.MaxCallers)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	note("finishing the calls that were accepted; another signal stops at once")
	drain, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		return fmt.Errorf("calls were still waiting after %v", drainTimeout)
	}
	return nil
}

// proxy forwards each request to the API, under the key that it brings.
type proxy struct {
	// via marks the requests that this process has forwarded.
	via           string
	maxCallers    int
	callers, held *semaphore.Weighted
	forward       *httputil.ReverseProxy
}

func newProxyServer(transport http.RoundTripper, maxCallers int) *http.Server {
	p := &proxy{
		via: "1.1 unifapi-" + strings.ToLower(rand.Text()[:10]), maxCallers: maxCallers,
		callers: semaphore.NewWeighted(int64(maxCallers)), held: semaphore.NewWeighted(maxHeld),
	}
	p.forward = &httputil.ReverseProxy{Transport: transport, Rewrite: p.rewrite, ModifyResponse: readWholeAnswer, ErrorHandler: replyFailure}
	return &http.Server{Handler: p, MaxHeaderBytes: maxHeader, ReadTimeout: callerTimeout, IdleTimeout: 2 * time.Minute}
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w = timedWriter{w}
	switch {
	case strings.Contains(strings.Join(r.Header["Via"], ","), p.via):
		replyError(w, http.StatusLoopDetected, "proxy_loop", "The proxy was sent its own request: its UNIFAPI_BASE_URL points at the proxy itself.")
	case callersKey(r.Header) == "":
		replyError(w, http.StatusUnauthorized, "unauthorized", "The proxy holds no key. Send yours in Authorization, X-API-Key or X-UnifAPI-Key.")
	case !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), ".."):
		replyError(w, http.StatusBadRequest, "validation_error", "The proxy forwards only paths under the API's base URL.")
	case r.ContentLength > maxBody:
		replyTooLarge(w)
	case !p.callers.TryAcquire(1):
		replyBusy(w, fmt.Sprintf("The proxy already has %d calls waiting or under way.", p.maxCallers))
	default:
		defer p.callers.Release(1)
		p.serve(w, r)
	}
}

// serve reads the body before the call queues. Only then does net/http notice a caller
// that hangs up.
func (p *proxy) serve(w http.ResponseWriter, r *http.Request) {
	reserved := r.ContentLength
	if reserved < 0 {
		reserved = maxBody
	}
	held := sizeOfHead(r) + reserved
	if !p.held.TryAcquire(held) {
		replyBusy(w, fmt.Sprintf("The proxy already holds %d MiB of requests.", maxHeld>>20))
		return
	}
	defer func() { p.held.Release(held) }()

	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		replyTooLarge(w)
		return
	} else if err != nil {
		replyError(w, http.StatusBadRequest, "validation_error", fmt.Sprintf("The request's body did not arrive whole within %v.", callerTimeout))
		return
	}
	unused := reserved - int64(len(body))
	p.held.Release(unused)
	held -= unused

	read := *r
	read.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	read.Body, _ = read.GetBody()
	read.ContentLength, read.TransferEncoding = int64(len(body)), nil
	p.forward.ServeHTTP(w, &read)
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
func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL, r.Out.Host = &url.URL{Path: r.In.URL.Path, RawPath: r.In.URL.RawPath, RawQuery: r.In.URL.RawQuery}, ""
	for _, name := range droppedHeaders {
		r.Out.Header.Del(name)
	}
	r.Out.Header.Set("Authorization", "Bearer "+callersKey(r.In.Header))
	r.Out.Header.Add("Via", p.via)
}

// readWholeAnswer finds an answer that breaks off while the caller can still be told.
// Later its connection could only be dropped, and many clients would then pay again.
func readWholeAnswer(resp *http.Response) error {
	defer resp.Body.Close()
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxAnswer)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(nil, resp.Body, maxAnswer)); err != nil {
		return fmt.Errorf("its answer broke off, or is over %d MiB: %w", maxAnswer>>20, err)
	}
	resp.Body, resp.ContentLength = io.NopCloser(body), int64(body.Len()) // with a length, it is not flushed piece by piece
	return nil
}

// timedWriter gives up on a caller that has stopped reading, which would otherwise keep
// its place and its answer for ever. The server's WriteTimeout would count the queue too.
type timedWriter struct{ http.ResponseWriter }

func (w timedWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(callerTimeout)); err != nil {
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
		replyError(w, http.StatusPaymentRequired, "insufficient_credits", "The proxy's --max-credits ended this call: "+err.Error())
	case tooLate:
		w.Header().Set("Retry-After", strconv.Itoa(max(int(math.Ceil(time.Until(late.RetryAt).Seconds())), 1)))
		replyError(w, http.StatusTooManyRequests, "rate_limited", "The call would queue for longer than the proxy's --max-wait: "+err.Error())
	case errors.Is(err, unifapi.ErrNotSent):
		replyError(w, http.StatusServiceUnavailable, "upstream_unavailable", err.Error())
	default:
		replyError(w, http.StatusBadGateway, "network_error", "The call may have been billed: "+err.Error())
	}
}

func replyTooLarge(w http.ResponseWriter) {
	replyError(w, http.StatusRequestEntityTooLarge, "validation_error", fmt.Sprintf("The proxy takes request bodies of up to %d MiB.", maxBody>>20))
}

func replyBusy(w http.ResponseWriter, message string) {
	w.Header().Set("Retry-After", "1")
	replyError(w, http.StatusServiceUnavailable, "upstream_unavailable", message)
}

// replyError answers in the vendor's envelope.
func replyError(w http.ResponseWriter, status int, errorType, message string) {
	message = strings.ReplaceAll(message, "unifapi: ", "")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]map[string]string{"error": {"type": errorType, "message": message}}) // it fails only if the caller has gone
}
