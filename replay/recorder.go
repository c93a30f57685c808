package replay

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"sync"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/tape"
	"github.com/unifapi/unifapi/internal/wire"
)

// Recorder is an [http.RoundTripper] that notes each exchange, and writes them
// all when it is closed. It is safe for concurrent use.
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
	size  tally

	mu        sync.Mutex
	exchanges []exchange // in the order of their responses
	keys      []string
	pending   int
	// unanswered holds, by request, the errors that no retry has followed.
	unanswered map[string][]error
	failure    error
	closed     bool
	outcome    error // of Close
}

// Record returns a Recorder that sends through next, or through the unifapi
// client's default transport if next is nil. Put it beneath the client, with
// [unifapi.WithTransport], so that it sees each attempt and the key to hide.
// A relative path starts from the working directory at the time of this call.
func Record(path string, next http.RoundTripper, opts ...Option) *Recorder {
	state := &recording{unanswered: map[string][]error{}, hooks: newConfig(opts).hooks}
	if absolute, err := filepath.Abs(path); err != nil {
		state.failure = err
	} else {
		path = absolute
	}
	return &Recorder{path: path, next: next, state: func() *recording { return state }}
}

// RoundTrip implements [http.RoundTripper]. It reads each body whole.
func (r *Recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	state := r.state()
	e, body, err := readRequest(req, &state.size)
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
	resp, err := r.send(req, body, &e)
	state.end(e, tape.IsRetry(req.Context()), err)
	return resp, err
}

// send makes the call, and completes e with its response.
func (r *Recorder) send(req *http.Request, body []byte, e *exchange) (*http.Response, error) {
	out := *req
	if req.Body != nil && req.Body != http.NoBody {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	resp, err := wire.OrDefault(r.next).RoundTrip(&out)
	if err != nil {
		return nil, err
	}
	state, live := r.state(), cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
	if body, err = state.size.readAll(live); err == nil {
		e.response, err = newMessage(resp.Header, body, &state.size)
	}
	if err == nil {
		err = state.size.add(e.overhead())
	}
	if errors.Is(err, errTooLarge) {
		// The call was paid for, so its caller gets what was read and then the rest.
		state.fail(err)
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(body), live), live}
		return resp, nil
	}
	_ = live.Close()
	if err != nil {
		return nil, fmt.Errorf("replay: reading the response body: %w", err)
	}
	e.status, resp.Body = resp.StatusCode, io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// Close writes the file atomically, with its folders. If a call failed or is
// still in flight, it returns an error and leaves any earlier file as it was.
func (r *Recorder) Close() error {
	state := r.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.closed {
		return state.outcome
	}
	state.closed = true
	err := state.failure
	for _, unanswered := range state.unanswered {
		err = cmp.Or(err, errors.Join(unanswered...))
	}
	switch {
	case err != nil:
		err = errors.New(newScrubber(state.keys, state.hooks).url(err.Error()))
	case state.pending > 0:
		err = fmt.Errorf("%d calls are still in flight", state.pending)
	default:
		err = state.write(r.path, new(tally))
	}
	if err != nil {
		state.outcome = fmt.Errorf("replay: %s was not written: %w", r.path, err)
	}
	return state.outcome
}

func (r *recording) begin(keys []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return fmt.Errorf("replay: the recorder is closed (%w)", unifapi.ErrNotSent)
	}
	if err := r.size.add(0); err != nil {
		return fmt.Errorf("replay: %w (%w)", err, unifapi.ErrNotSent)
	}
	for _, key := range keys {
		if len(key) < apikey.MinLength {
			return fmt.Errorf("replay: the key is too short to scrub without corrupting bodies; use one of at least %d bytes (%w)",
				apikey.MinLength, unifapi.ErrNotSent)
		}
		if !slices.Contains(r.keys, key) {
			r.keys = append(r.keys, key)
		}
	}
	r.pending++
	return nil
}

// end notes how a request ended. A retry makes up for one that got no response.
func (r *recording) end(e exchange, retry bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request := fmt.Sprintf("%s %s %x", e.method, e.url, sha256.Sum256(e.request.body))
	if earlier := r.unanswered[request]; retry && len(earlier) > 0 {
		r.unanswered[request] = earlier[1:]
	}
	if err != nil {
		r.unanswered[request] = append(r.unanswered[request], fmt.Errorf("%s %s failed: %w", e.method, e.url, err))
	}
	r.pending--
	if e.status != 0 {
		r.exchanges = append(r.exchanges, e)
	}
}

func (r *recording) untouched() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.exchanges) == 0 && r.pending == 0 && r.failure == nil && len(r.unanswered) == 0
}

func (r *recording) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = cmp.Or(r.failure, err)
}

// write scrubs only now, when every key is known. It sorts by request, so that
// the order of goroutines leaves no mark on the file; repeats keep their order.
func (r *recording) write(path string, limit io.Writer) error {
	s := newScrubber(r.keys, r.hooks)
	all := make([]identified, len(r.exchanges))
	for i, e := range r.exchanges {
		unsafe := s.check(e)
		e = s.exchange(e)
		id, err := e.identity()
		if err = cmp.Or(unsafe, err); err != nil {
			return fmt.Errorf("%s %s: %w", e.method, e.url, err)
		}
		all[i] = identified{e, id}
	}
	slices.SortStableFunc(all, func(a, b identified) int { return slices.Compare(a.id[:], b.id[:]) })
	return writeFile(path, all, limit)
}
