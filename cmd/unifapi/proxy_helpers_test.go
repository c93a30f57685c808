package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// proxyPatience ends a test that would hang. No test that passes waits for it.
const proxyPatience = time.Minute

// runningProxy is the built program, listening on a port of its own.
type runningProxy struct {
	t      *testing.T
	cmd    *exec.Cmd
	stderr *bufio.Scanner
	// addr is where it listens, and greeting what it had said by then.
	addr, greeting string
}

// startProxy runs a proxy until the test ends. UNIFAPI_API_KEY is set, to a key that
// the proxy must never use.
func startProxy(t *testing.T, baseURL string, flags ...string) *runningProxy {
	t.Helper()
	cmd := command(t, baseURL, t.TempDir(), append([]string{"proxy", "--listen", "127.0.0.1:0"}, flags...)...)
	cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY="+unifapitest.Key)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	watchdog := time.AfterFunc(proxyPatience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	p := &runningProxy{t: t, cmd: cmd, stderr: bufio.NewScanner(stderr)}
	p.greeting = p.awaitNote("listening on")
	p.addr = regexp.MustCompile(`listening on http://(\S+),`).FindStringSubmatch(p.greeting)[1]
	return p
}

// awaitNote returns the proxy's standard error up to the next line that holds text.
func (p *runningProxy) awaitNote(text string) string {
	p.t.Helper()
	var said strings.Builder
	for p.stderr.Scan() {
		fmt.Fprintln(&said, p.stderr.Text())
		if strings.Contains(p.stderr.Text(), text) {
			return said.String()
		}
	}
	p.t.Fatalf("the proxy ended without saying %q:\n%s", text, &said)
	return ""
}

// proxyCaller is one request on a connection of its own. It is written by hand, so that
// no client mends, repeats or decompresses anything.
type proxyCaller struct {
	t      *testing.T
	conn   *net.TCPConn
	reader *bufio.Reader
}

const (
	adasKey = "Authorization: Bearer key-of-ada"
	bobsKey = "Authorization: Bearer key-of-bob"
)

// send writes a request, such as "GET /x/users/1". It adds Host and Content-Length if
// headers lack them.
func (p *runningProxy) send(request, body string, headers ...string) *proxyCaller {
	p.t.Helper()
	conn, err := net.Dial("tcp", p.addr)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { conn.Close() })
	head := strings.Join(append([]string{request + " HTTP/1.1"}, headers...), "\r\n")
	if !strings.Contains(head, "\nHost:") {
		head += "\r\nHost: " + p.addr
	}
	if body != "" && !strings.Contains(head, "\nContent-Length:") && !strings.Contains(head, "\nTransfer-Encoding:") {
		head += fmt.Sprint("\r\nContent-Length: ", len(body))
	}
	_, _ = io.WriteString(conn, head+"\r\n\r\n"+body) // a refusal can cut this short
	return &proxyCaller{p.t, conn.(*net.TCPConn), bufio.NewReader(conn)}
}

func (p *runningProxy) get(target string, headers ...string) proxyAnswer {
	p.t.Helper()
	return p.send("GET "+target, "", headers...).answer()
}

// admit returns a POST that the proxy has accepted, and whose body is still to be sent.
func (p *runningProxy) admit(path string, size int) *proxyCaller {
	p.t.Helper()
	c := p.send("POST "+path, "", adasKey, "Expect: 100-continue", fmt.Sprint("Content-Length: ", size))
	c.answer().want(http.StatusContinue, "")
	return c
}

// hangUp looks to the proxy like a closed connection, but its answer can still be read.
func (c *proxyCaller) hangUp() { _ = c.conn.CloseWrite() }

func (c *proxyCaller) answer() proxyAnswer {
	a := proxyAnswer{t: c.t}
	resp, err := http.ReadResponse(c.reader, nil)
	a.err = err
	if err == nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		a.status, a.header, a.body, a.err = resp.StatusCode, resp.Header, string(body), err
	}
	return a
}

type proxyAnswer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
	err    error
}

// want checks the status, and that the body holds text.
func (a proxyAnswer) want(status int, text string) {
	a.t.Helper()
	if a.err != nil || a.status != status || !strings.Contains(a.body, text) {
		a.t.Fatalf("got %d %.300q, error %v; want %d with %q", a.status, a.body, a.err, status, text)
	}
}

// wantError also checks that the body is the vendor's envelope for an error of this type.
func (a proxyAnswer) wantError(status int, errorType, text string) {
	a.t.Helper()
	a.want(status, text)
	var envelope struct{ Error struct{ Type string } }
	if err := json.Unmarshal(
		[]byte(a.body),
		&envelope,
	); err != nil || envelope.Error.Type != errorType ||
		a.header.Get("Content-Type") != "application/json" {
		a.t.Fatalf("got %q as %q, want a JSON error of type %s", a.body, a.header.Get("Content-Type"), errorType)
	}
}

// proxiedAPI is the stand-in on loopback, until the test ends.
func proxiedAPI(t *testing.T, config unifapitest.Config) *unifapitest.Server {
	api := unifapitest.NewServer(config)
	t.Cleanup(api.Close)
	return api
}

// proxiedServer serves handler on loopback until the test ends, and returns its URL.
func proxiedServer(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// describeRequest answers with what reached the API.
func describeRequest(w http.ResponseWriter, r *http.Request) {
	size, _ := io.Copy(io.Discard, r.Body)
	keys := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Unifapi-Key")
	unifapitest.Reply(w, r, map[string]any{
		"target": r.RequestURI, "host": r.Host, "size": size, "cookie": r.Header.Get("Cookie"),
		"owner": strings.TrimPrefix(keys, "Bearer key-of-"), // an answer that quotes its key is not cached
	})
}

// wantServed checks that the API let in so many calls, and turned none away.
func wantServed(t *testing.T, api *unifapitest.Server, served int) {
	t.Helper()
	if got := api.Counts(); got.Served != served || got.Refused != 0 || got.Unauthorized != 0 {
		t.Errorf("the API saw %+v, want %d served and none turned away", got, served)
	}
}
