package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// shell is a user's folder, with an API on loopback. It fails its test if the key shows in any
// output or file.
type shell struct {
	t       *testing.T
	api     *unifapitest.Server
	baseURL string
	// dir is where commands run, and state where they keep their budget.
	dir, state string
}

func newShell(t *testing.T, config unifapitest.Config) *shell {
	api := unifapitest.NewServer(config)
	t.Cleanup(api.Close)
	s := &shell{t: t, api: api, baseURL: api.URL, dir: t.TempDir(), state: t.TempDir()}
	t.Cleanup(func() {
		for _, dir := range []string{s.dir, s.state} {
			files, _ := filepath.Glob(filepath.Join(dir, "*"))
			for _, file := range files {
				if text, _ := os.ReadFile(file); bytes.Contains(text, []byte(testKey)) {
					t.Errorf("%s holds the key", file)
				}
			}
		}
	})
	return s
}

func (s *shell) command(args ...string) *exec.Cmd {
	cmd := command(s.t, s.baseURL, s.state, args...)
	cmd.Dir = s.dir
	return cmd
}

// run runs the program to its end.
func (s *shell) run(wantStatus int, args ...string) *process {
	s.t.Helper()
	return s.start(s.command(args...)).wait(wantStatus)
}

func (s *shell) start(cmd *exec.Cmd) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: cmd}
	cmd.Stderr = &p.stderr
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	return p
}

func (s *shell) write(name, text string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// read returns a file's text, or "" if there is no such file.
func (s *shell) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(text)
}

// wantCalls checks how many calls the API has served, and that it refused none.
func (s *shell) wantCalls(served int) {
	s.t.Helper()
	if counts := s.api.Counts(); counts.Served != served || counts.Refused != 0 {
		s.t.Errorf("the API saw %+v, want %d served and none refused", counts, served)
	}
}

// process is one run of the program.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
}

func (p *process) wait(wantStatus int) *process {
	p.t.Helper()
	_ = p.cmd.Wait()
	if status := p.cmd.ProcessState.ExitCode(); status != wantStatus {
		p.t.Errorf("%q exited with %d, want %d\n%s", p.cmd.Args[1:], status, wantStatus, &p.stderr)
	}
	if strings.Contains(p.stdout.String()+p.stderr.String(), testKey) {
		p.t.Errorf("%q printed the key", p.cmd.Args[1:])
	}
	return p
}

// said checks that standard error has some text.
func (p *process) said(text string) *process {
	p.t.Helper()
	wantText(p.t, p.stderr.String(), text)
	return p
}

// await waits until standard error has some text.
func (p *process) await(text string) {
	p.t.Helper()
	waitUntil(p.t, text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p...)
	return len(p), nil
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(w.text)
}

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting for: %s", what)
		}
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%.2000q lacks %q", got, want)
	}
}

func wantEqual[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%.2000v\nwant:\n%.2000v", got, want)
	}
}

func decodeLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%v in %.200q", err, line)
		}
		values = append(values, value)
	}
	return values
}

// echoed is a request as the API read it.
type echoed struct{ Method, Path, Query, Body string }

var echoAPI = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	unifapitest.Reply(w, r, echoed{r.Method, r.URL.EscapedPath(), r.URL.RawQuery, string(body)})
})

// thingsAPI answers /things/a with "a", and /lists/a with "a1" to "a6" in three pages.
var thingsAPI = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	name := filepath.Base(r.URL.Path)
	if !strings.HasPrefix(r.URL.Path, "/lists/") {
		unifapitest.Reply(w, r, name)
		return
	}
	r.URL.RawQuery += "&limit=2"
	unifapitest.ReplyPage(w, r, []string{name + "1", name + "2", name + "3", name + "4", name + "5", name + "6"})
})
