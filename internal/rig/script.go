// Package rig is what the root package's tests share with those in integration: a scripted
// server, ways to make calls, and checks of how they end. Only tests import it.
package rig

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/coding"
	"github.com/unifapi/unifapi/internal/halt"
)

const (
	// Key is the API key of a [Script]'s client.
	Key = "secret-key-0123456789"
	// Margin is what the client adds to a wait that the server states.
	Margin = 50 * time.Millisecond
)

// Sound is an answer that a cache keeps.
const Sound = `{"request_id":"r", "data":{ "id":"1" },"billing":{"credits_charged":3,"records_charged":1,"other":1}}`

// Reply is what a scripted server does with one request.
type Reply struct {
	Status int    // 200 if 0
	Header string // "Name: value" lines
	Body   string
	After  time.Duration
	Err    error
}

// Quota is a 200 with the vendor's headers.
func Quota(limit, remaining int) Reply {
	const fields = "RateLimit-Policy: \"api-key\";q=%d;w=60\nRateLimit: \"api-key\";r=%d;t=60"
	return Reply{Header: fmt.Sprintf(fields, limit, remaining)}
}

// Refusal is a 429 that shows no quota.
func Refusal(retryAfter string) Reply {
	return Reply{Status: http.StatusTooManyRequests, Header: "Retry-After: " + retryAfter, Body: "refused"}
}

// Billed is a 200 that charges so many credits.
func Billed(credits float64) Reply {
	return Reply{Body: fmt.Sprintf(`{"data":{},"billing":{"credits_charged":%v,"balance_remaining":7}}`, credits)}
}

// DialFailure is a connection that does not open.
var DialFailure = Reply{Err: &net.OpError{Op: "dial", Err: errors.New("connection refused")}}

// Late returns r, delayed by d.
func (r Reply) Late(d time.Duration) Reply { r.After = d; return r }

// As returns r with another status.
func (r Reply) As(status int) Reply { r.Status = status; return r }

// ParseHeader reads "Name: value" lines.
func ParseHeader(lines string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		h.Add(name, value)
	}
	return h
}

// Sent is a request as a scripted server saw it.
type Sent struct {
	At time.Duration
	*http.Request
	Body string
}

// Script is a base transport that gives its replies in order, and then repeats the last.
type Script struct {
	replies []Reply
	Start   time.Time
	Open    atomic.Int32 // response bodies not yet closed

	mu   sync.Mutex
	seen []Sent
}

// NewScript returns a script whose times run from now.
func NewScript(replies ...Reply) *Script { return &Script{replies: replies, Start: time.Now()} }

// Client returns a client that sends to s, with a pacer of its own.
func (s *Script) Client(opts ...unifapi.Option) *http.Client {
	opts = append([]unifapi.Option{unifapi.WithTransport(s), unifapi.WithPrivatePacer()}, opts...)
	return unifapi.NewClient(Key, opts...)
}

// RoundTrip implements [http.RoundTripper].
func (s *Script) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		req.Body.Close()
	}
	s.mu.Lock()
	r := s.replies[min(len(s.seen), len(s.replies)-1)]
	s.seen = append(s.seen, Sent{time.Since(s.Start), req, string(body)})
	s.mu.Unlock()
	if err := halt.Sleep(req.Context(), r.After); err != nil {
		return nil, err
	}
	if r.Err != nil {
		return nil, r.Err
	}
	s.Open.Add(1)
	return &http.Response{
		StatusCode: max(r.Status, http.StatusOK), Header: ParseHeader(r.Header), Request: req,
		Body: &SpyBody{Reader: strings.NewReader(r.Body), OnClose: func() { s.Open.Add(-1) }},
	}, nil
}

// Sends returns the requests so far.
func (s *Script) Sends() []Sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// WantSends checks the time of each send, to the nearest millisecond.
func (s *Script) WantSends(t *testing.T, want ...time.Duration) {
	t.Helper()
	var got []time.Duration
	for _, send := range s.Sends() {
		got = append(got, send.At.Round(time.Millisecond))
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent at %v, want %v", got, want)
	}
}

// SpyBody is a body that notes when it is closed.
type SpyBody struct {
	io.Reader
	OnClose func()
	Closed  atomic.Bool
}

// Close calls OnClose the first time.
func (b *SpyBody) Close() error {
	if !b.Closed.Swap(true) && b.OnClose != nil {
		b.OnClose()
	}
	return nil
}

// Endless is a reader that never ends.
type Endless struct{}

func (Endless) Read(p []byte) (int, error) { return len(p), nil }

// Compressed returns text in a Content-Encoding. An unknown one leaves it as it is.
func Compressed(encoding, text string) string { return string(coding.Apply([]byte(text), encoding)) }

// OKHandler answers with an empty 200.
var OKHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
