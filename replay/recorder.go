package replay

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/tape"
	"github.com/unifapi/unifapi/internal/wire"
	"github.com/unifapi/unifapi/replay/internal/har"
)

// Recorder is an [http.RoundTripper] that notes each request and its response, and
// writes them all when it is closed. It is safe for concurrent use.
//
// The caller gets the real responses. The file gets no credential header, no
// cookie, and no key wherever its text recurs. A request with a key of under 8
// bytes is refused unsent, since scrubbing such a key would corrupt bodies.
//
// A recording holds up to 256 MiB. The call that takes it past that still gets its
// response, later ones are refused unsent, and Close fails.
type Recorder struct {
	path string
	next http.RoundTripper

	// state is a func so that no fmt verb can print the secrets that it holds.
	state func() *recording
}

type recording struct {
	hooks []func(field, text string) string
	size  har.Tally

	mu       sync.Mutex
	entries  []har.Entry // in the order of their responses
	keys     []string
	inFlight int
	// unanswered holds, by request, the errors that no retry has followed.
	unanswered map[string][]error
	failure    error // the first reason not to write the file
	closed     bool
	closeErr   error
}

// Record returns a Recorder that sends through next, or through the unifapi
// client's default transport if next is nil. Put it beneath the client, with
// [unifapi.WithTransport], so that it sees each attempt and the key to hide.
// A relative path starts from the working directory at the time of this call.
func Record(path string, next http.RoundTripper, opts ...Option) *Recorder {
	absolute, err := filepath.Abs(path)
	state := &recording{hooks: newConfig(opts).hooks, unanswered: map[string][]error{}, failure: err}
	return &Recorder{path: cmp.Or(absolute, path), next: next, state: func() *recording { return state }}
}

// RoundTrip implements [http.RoundTripper]. It reads each body whole.
func (r *Recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	state := r.state()
	e, err := readRequest(req, &state.size)
	if _, above := r.next.(*unifapi.Transport); above || req.URL.Host == "" {
		err = fmt.Errorf("replay: the recorder belongs beneath the client, through unifapi.WithTransport, "+
			"where it sees the key and the full URL (%w)", unifapi.ErrNotSent)
	}
	if err == nil {
		err = state.begin(apikey.In(req.Header))
	}
	if err != nil {
		state.fail(err)
		return nil, err
	}
	resp, err := r.send(req, &e)
	state.end(e, tape.IsRetry(req.Context()), err)
	return resp, err
}

// send makes the call, and completes e with its response.
func (r *Recorder) send(req *http.Request, e *har.Entry) (*http.Response, error) {
	out := *req
	if req.Body != nil && req.Body != http.NoBody {
		out.Body = io.NopCloser(bytes.NewReader(e.Request.Wire()))
	}
	resp, err := wire.OrDefault(r.next).RoundTrip(&out)
	if err != nil {
		return nil, err
	}
	state, live := r.state(), cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
	e.Response, err = har.ReadMessage(resp.Header, live, &state.size)
	read := bytes.NewReader(e.Response.Wire())
	if err == nil {
		err = state.size.Add(e.Overhead())
	}
	if errors.Is(err, har.ErrTooLarge) {
		// The call was paid for, so its caller gets what was read and then the rest.
		state.fail(err)
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(read, live), live}
		return resp, nil
	}
	_ = live.Close()
	if err != nil {
		return nil, fmt.Errorf("replay: reading the response body: %w", err)
	}
	e.Status, resp.Body = resp.StatusCode, io.NopCloser(read)
	return resp, nil
}

// Close writes the file atomically, with its folders. If a call failed or is
// still in flight, it returns an error and leaves any earlier file as it was.
func (r *Recorder) Close() error {
	state := r.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.closed {
		return state.closeErr
	}
	state.closed = true
	err := state.failure
	for _, unanswered := range state.unanswered {
		err = cmp.Or(err, errors.Join(unanswered...))
	}
	switch {
	case err != nil:
		err = errors.New(newScrubber(state.keys, state.hooks).url(err.Error()))
	case state.inFlight > 0:
		err = fmt.Errorf("%d calls are still in flight", state.inFlight)
	default:
		err = state.write(r.path, new(har.Tally))
	}
	if err != nil {
		state.closeErr = fmt.Errorf("replay: %s was not written: %w", r.path, err)
	}
	return state.closeErr
}

// begin admits a request that carries keys, or says why it must not be sent.
func (r *recording) begin(keys []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return fmt.Errorf("replay: the recorder is closed (%w)", unifapi.ErrNotSent)
	}
	if err := r.size.Add(0); err != nil {
		return fmt.Errorf("replay: %w (%w)", err, unifapi.ErrNotSent)
	}
	for _, key := range keys {
		if len(key) < apikey.MinLength {
			return fmt.Errorf("replay: the key is too short to scrub without corrupting bodies; "+
				"use one of at least %d bytes (%w)", apikey.MinLength, unifapi.ErrNotSent)
		}
		if !slices.Contains(r.keys, key) {
			r.keys = append(r.keys, key)
		}
	}
	r.inFlight++
	return nil
}

// end notes how a request ended. A retry cancels the error of the attempt before it.
func (r *recording) end(e har.Entry, retry bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request := fmt.Sprintf("%s %s %x", e.Method, e.URL, sha256.Sum256(e.Request.Body))
	if earlier := r.unanswered[request]; retry && len(earlier) > 0 {
		r.unanswered[request] = earlier[1:]
	}
	if err != nil {
		r.unanswered[request] = append(r.unanswered[request], fmt.Errorf("%s %s failed: %w", e.Method, e.URL, err))
	}
	r.inFlight--
	if e.Status != 0 {
		r.entries = append(r.entries, e)
	}
}

func (r *recording) untouched() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.entries) == 0 && r.inFlight == 0 && r.failure == nil && len(r.unanswered) == 0
}

func (r *recording) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = cmp.Or(r.failure, err)
}

// write scrubs the entries, which must wait until every key is known. It sorts them by
// request, so that the file does not depend on the order of goroutines. Repeats keep their order.
func (r *recording) write(path string, limit io.Writer) error {
	s := newScrubber(r.keys, r.hooks)
	repeats := map[identity][]har.Entry{}
	for _, live := range r.entries {
		e := s.entry(live)
		id, err := identify(e)
		if err := cmp.Or(s.check(live), err); err != nil {
			return fmt.Errorf("%s %s: %w", e.Method, e.URL, err)
		}
		dropUnneededDate(e.Response.Header)
		repeats[id] = append(repeats[id], e)
	}
	var sorted []har.Entry
	byParts := func(a, b identity) int { return slices.Compare(a[:], b[:]) }
	for _, id := range slices.SortedFunc(maps.Keys(repeats), byParts) {
		sorted = append(sorted, repeats[id]...)
	}
	return har.Write(path, sorted, limit)
}

// dropUnneededDate removes Date, which changes with each recording, unless a wait is measured
// from it. Such a wait is a date or a Unix time, which is longer than any delay in seconds.
func dropUnneededDate(header http.Header) {
	waits := []string{"Retry-After", "RateLimit-Reset", "X-RateLimit-Reset"}
	if !slices.ContainsFunc(waits, func(name string) bool { return len(header.Get(name)) > 8 }) {
		header.Del("Date")
	}
}
