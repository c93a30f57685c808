package replay_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) {
	os.Unsetenv("UNIFAPI_RECORD")
	os.Unsetenv("UNIFAPI_API_KEY")
	goleak.VerifyTestMain(m)
}

const (
	secret = "sk/live+0123456789="
	origin = "http://unifapi.test"
)

// upstream serves handler behind a quota that does not bind.
func upstream(handler http.HandlerFunc) http.RoundTripper {
	return unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1e6, Handler: handler}).Transport()
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s", r.URL, body)
}

// result is a response, read and closed, or an error.
type result struct {
	status int
	header http.Header
	body   string
	err    error
}

// call sends "METHOD URL [BODY]" with a key, unless key is empty.
func call(client *http.Client, key, line string) result {
	parts := append(strings.SplitN(line, " ", 3), "")
	req, err := http.NewRequest(parts[0], parts[1], strings.NewReader(parts[2]))
	if err != nil {
		return result{err: err}
	}
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := client.Do(req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, resp.Header, string(body), err}
}

func over(transport http.RoundTripper) *http.Client { return &http.Client{Transport: transport} }

// record makes the calls, and returns the file and what the caller saw.
func record(t *testing.T, next http.RoundTripper, lines []string, opts ...replay.Option) (path string, live []result) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "new", "folder", "a.har")
	recorder := replay.Record(path, next, opts...)
	for _, line := range lines {
		live = append(live, call(over(recorder), secret, line))
	}
	if shown := fmt.Sprintf("%v %+v %#v", recorder, recorder, recorder); strings.Contains(shown, secret) {
		t.Errorf("the recorder prints as %s", shown)
	}
	if err := recorder.Close(); err != nil {
		t.Fatal(err)
	}
	return path, live
}

func load(t *testing.T, path string, opts ...replay.Option) *http.Client {
	t.Helper()
	player, err := replay.Load(path, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return over(player)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "given.har")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func har(entries ...string) string {
	return `{"log":{"entries":[` + strings.Join(entries, ",") + `]}}`
}

func entry(url, response string) string {
	return `{"request":{"method":"GET","url":"` + url + `"},"response":` + response + `}`
}

// fakeTest notes what a test is told, in place of failing.
type fakeTest struct {
	testing.TB
	messages string
	failed   bool
	cleanups []func()
}

// asTest runs f and then its cleanups, as package testing does.
func asTest(t *testing.T, f func(t testing.TB)) *fakeTest {
	fake := &fakeTest{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { _ = recover() }()
		defer func() {
			for _, cleanup := range slices.Backward(fake.cleanups) {
				cleanup()
			}
		}()
		f(fake)
	}()
	<-done
	return fake
}

func (f *fakeTest) Cleanup(cleanup func()) { f.cleanups = append(f.cleanups, cleanup) }
func (f *fakeTest) Failed() bool           { return f.failed }
func (f *fakeTest) Error(args ...any)      { f.messages, f.failed = f.messages+fmt.Sprintln(args...), true }
func (f *fakeTest) Fatal(args ...any)      { f.Error(args...); runtime.Goexit() }

func (f *fakeTest) Fatalf(format string, args ...any) { f.Fatal(fmt.Sprintf(format, args...)) }

var good = entry(origin, `{"status":200}`)

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	fmt.Fprint(w, text)
	w.Close()
	return out.String()
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// ok200 is a response with that content, and headers given as "Name: value".
func ok200(content string, headers ...string) string {
	for i, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		headers[i] = fmt.Sprintf(`{"name":%q,"value":%q}`, name, value)
	}
	return `{"status":200,"headers":[` + strings.Join(headers, ",") + `],"content":` + content + `}`
}

// expect checks a result's body or, if want starts with "!", its error.
func expect(t *testing.T, input string, got result, want string) {
	t.Helper()
	reason, fails := strings.CutPrefix(want, "!")
	if fails && !strings.Contains(fmt.Sprint(got.err), reason) || !fails && (got.err != nil || got.body != want) {
		t.Errorf("%s: got %q and %v, want %q", input, got.body, got.err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func asFormat1(t *testing.T, path string) string {
	return write(t, strings.Replace(read(t, path), `"version": "2"`, `"version": "1"`, 1))
}
