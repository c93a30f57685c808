package unifapi_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
)

const (
	testKey = "secret-key-0123456789"
	ms      = time.Millisecond
	sec     = time.Second
	// margin is what the client adds to a wait that the server states.
	margin = 50 * ms
)

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// reply is what a scripted server does with one request.
type reply struct {
	status int    // 200 if 0
	header string // "Name: value" lines
	body   string
	after  time.Duration
	err    error
}

// quota is a 200 with the vendor's headers.
func quota(limit, remaining int) reply {
	return reply{header: fmt.Sprintf("RateLimit-Policy: \"api-key\";q=%d;w=60\nRateLimit: \"api-key\";r=%d;t=60", limit, remaining)}
}

func refusal(retryAfter string) reply {
	return reply{status: http.StatusTooManyRequests, header: "Retry-After: " + retryAfter, body: "refused"}
}

func (r reply) late(d time.Duration) reply { r.after = d; return r }
func (r reply) as(status int) reply        { r.status = status; return r }

func parseHeader(lines string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		h.Add(name, value)
	}
	return h
}

// sent is a request as a scripted server saw it.
type sent struct {
	at time.Duration
	*http.Request
	body string
}

// script is a base transport that gives its replies in order, and then repeats the last.
type script struct {
	replies []reply
	start   time.Time
	open    atomic.Int32 // response bodies not yet closed

	mu   sync.Mutex
	seen []sent
}

func newScript(replies ...reply) *script { return &script{replies: replies, start: time.Now()} }

func (s *script) client(opts ...unifapi.Option) *http.Client {
	return unifapi.NewClient(testKey, append([]unifapi.Option{unifapi.WithTransport(s), unifapi.WithPrivatePacer()}, opts...)...)
}

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		req.Body.Close()
	}
	s.mu.Lock()
	r := s.replies[min(len(s.seen), len(s.replies)-1)]
	s.seen = append(s.seen, sent{time.Since(s.start), req, string(body)})
	s.mu.Unlock()
	if err := halt.Sleep(req.Context(), r.after); err != nil {
		return nil, err
	}
	if r.err != nil {
		return nil, r.err
	}
	s.open.Add(1)
	return &http.Response{
		StatusCode: max(r.status, http.StatusOK), Header: parseHeader(r.header), Request: req,
		Body: &spyBody{Reader: strings.NewReader(r.body), onClose: func() { s.open.Add(-1) }},
	}, nil
}

func (s *script) sends() []sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// wantSends checks the time of each send, to the nearest millisecond.
func (s *script) wantSends(t *testing.T, want ...time.Duration) {
	t.Helper()
	var got []time.Duration
	for _, send := range s.sends() {
		got = append(got, send.at.Round(ms))
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent at %v, want %v", got, want)
	}
}

type spyBody struct {
	io.Reader
	onClose func()
	closed  atomic.Bool
}

func (b *spyBody) Close() error {
	if !b.closed.Swap(true) && b.onClose != nil {
		b.onClose()
	}
	return nil
}

// outcome is a call's response, read and closed, or its error.
type outcome struct {
	status int
	body   string
	err    error
}

func finish(resp *http.Response, err error) outcome {
	if err != nil {
		return outcome{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return outcome{resp.StatusCode, string(body), err}
}

func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

func get(ctx context.Context, client *http.Client, url string) outcome {
	return finish(client.Do(request(ctx, http.MethodGet, url, nil)))
}

func getWithin(d time.Duration, client *http.Client) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return get(ctx, client, "/x")
}

func (o outcome) want(t *testing.T, status int) {
	t.Helper()
	if o.err != nil || o.status != status {
		t.Errorf("got status %d and error %v, want status %d", o.status, o.err, status)
	}
}

// start begins n calls that must each end in a 200, and returns a wait for them.
func start(t *testing.T, client *http.Client, n int) (wait func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { get(t.Context(), client, "/x").want(t, http.StatusOK) })
	}
	return wg.Wait
}

// inTurn makes n calls one after another, each of which must end in a 200.
func inTurn(t *testing.T, client *http.Client, n int) {
	t.Helper()
	for range n {
		get(t.Context(), client, "/x").want(t, http.StatusOK)
	}
}

func snapshot(client *http.Client) unifapi.Snapshot {
	return client.Transport.(*unifapi.Transport).Snapshot()
}
