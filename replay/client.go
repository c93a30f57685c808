// Package replay records real responses once and replays them in tests:
// instantly, offline, and with no secret in the file.
//
//	client := replay.Client(t, "testdata/profile.har")
//
// Run the test once with UNIFAPI_RECORD=1 to make the file. Recordings are
// HAR 1.2, so browsers and proxies can open them, and their exports replay too.
// [Record] and [Load] are the RoundTrippers beneath [Client].
package replay

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/tape"
)

const (
	recordVariable = "UNIFAPI_RECORD"
	keyVariable    = "UNIFAPI_API_KEY"
	// replayKey is the key of a replaying client, which needs no real one.
	replayKey = "unifapi-replay-key"
)

// An Option configures [Client], [Record] or [Load].
type Option func(*config)

type config struct {
	hooks    []func(field, text string) string
	client   []unifapi.Option
	upstream http.RoundTripper
}

func newConfig(opts []Option) config {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// WithScrub hides more than keys and cookies. Each URL, header value and body
// is recorded as scrub returns it; field is "url", "body", or the header's
// canonical name. Pass the same option when replaying, so that requests are
// scrubbed alike and still match. It must be safe for concurrent use.
func WithScrub(scrub func(field, text string) string) Option {
	return func(c *config) { c.hooks = append(c.hooks, scrub) }
}

// WithClientOptions configures the client that [Client] returns. It cannot set
// the transport; see [WithUpstream].
func WithClientOptions(opts ...unifapi.Option) Option {
	return func(c *config) { c.client = append(c.client, opts...) }
}

// WithUpstream has [Client] record from next, in place of the network.
func WithUpstream(next http.RoundTripper) Option {
	return func(c *config) { c.upstream = next }
}

// Client returns a unifapi client over the recording at path. It needs no key,
// never waits, and never reaches the network. A missing or broken file fails
// the test. So does a request that the file cannot answer, even if the code under
// test ignores the error; to test such a request, use [Load]. It ignores
// [unifapi.WithBatching] and [unifapi.WithCache].
//
// With UNIFAPI_RECORD=1 a missing file is recorded instead, and with
// UNIFAPI_RECORD=all any file is. The client then makes real calls with the key
// in UNIFAPI_API_KEY, paced with the rest of the process. The file is written
// when the test ends, and only if it has passed. Give each test its own file,
// and pass -count=1, or go test may answer from its cache and record nothing.
func Client(t testing.TB, path string, opts ...Option) *http.Client {
	t.Helper()
	_, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch mode := strings.ToLower(strings.TrimSpace(os.Getenv(recordVariable))); {
	case !slices.Contains([]string{"", "0", "1", "all"}, mode):
		t.Fatalf("replay: %s is %q; use 1 to record missing files, or all to replace them", recordVariable, mode)
	case mode == "all" || mode == "1" && missing:
		return recordingClient(t, path, opts)
	case missing:
		t.Fatalf("replay: there is no recording at %s; to make it with real, paid calls, "+
			"set %s and run: %s=1 go test ./...", path, keyVariable, recordVariable)
	}
	player, err := Load(path, opts...)
	if err != nil {
		t.Fatal(err)
	}
	transport := unifapi.WithTransport(tape.Transport{RoundTripper: newStrictPlayer(t, player), Playing: true})
	return unifapi.NewClient(replayKey, append(newConfig(opts).client, transport, unifapi.WithPrivatePacer())...)
}

// inProgress maps each file that is being recorded to the name of its test.
var inProgress sync.Map

func recordingClient(t testing.TB, path string, opts []Option) *http.Client {
	t.Helper()
	key := apikey.Bare(os.Getenv(keyVariable))
	if key == "" {
		t.Fatalf("replay: recording %s needs a key in %s", path, keyVariable)
	}
	c := newConfig(opts)
	recorder := Record(path, c.upstream, opts...)
	path = recorder.path // absolute, as the test may change directory
	if other, taken := inProgress.LoadOrStore(path, t.Name()); taken {
		t.Fatalf("replay: %s is being recorded by %s; give each client its own file", path, other)
	}
	t.Cleanup(func() {
		defer inProgress.Delete(path)
		if _, err := os.Stat(path); err == nil && recorder.state().untouched() {
			return // keep the earlier file, as -run may have skipped the subtests that make the calls
		}
		// Cleanups run before a panicking test is marked as failed.
		if t.Failed() || t.Skipped() || bytes.Contains(debug.Stack(), []byte("\npanic(")) {
			recorder.state().fail(errors.New("the test did not pass"))
		}
		switch err := recorder.Close(); {
		case err == nil:
		case t.Skipped():
			t.Log(err, salvage(recorder))
		default:
			t.Error(err, salvage(recorder))
		}
	})
	return unifapi.NewClient(key, append(c.client, unifapi.WithTransport(tape.Transport{RoundTripper: recorder}))...)
}

// salvage keeps the calls of a failed recording, which were paid for, and says where.
// The copy has no size limit, since the limit may be why the recording failed.
func salvage(r *Recorder) string {
	state := r.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	if len(state.entries) == 0 {
		return ""
	}
	dir, err := os.MkdirTemp("", "unifapi-replay")
	path := filepath.Join(dir, filepath.Base(r.path))
	if err != nil || state.write(path, io.Discard) != nil {
		return ""
	}
	return "(the calls that succeeded are in " + path + ")"
}
