package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// peakMiB is the most memory that the proxy has had.
func (p *runningProxy) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		p.t.Skip("this system has no /proc")
	}
	kib, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	return kib >> 10
}

// crowd has callers ask for answers of a size, under so many distinct paths. None reads its body until
// all have their headers. It returns the proxy's peak memory in MiB.
func crowd(t *testing.T, callers, distinct, size int) int {
	text, asked, sent := []byte(strings.Repeat("a", size)), make(chan struct{}), make(chan struct{})
	var arrived atomic.Int64
	p := startProxy(t, proxiedServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "10000")
		w.Header().Set("X-RateLimit-Remaining", "9000")
		w.Header().Set("X-RateLimit-Reset", "60")
		if r.URL.Path == "/first" {
			return
		}
		if arrived.Add(1) == int64(distinct) {
			close(asked)
		}
		<-asked
		<-sent
		fmt.Fprintf(w, `{"billing":{"credits_charged":1},"data":"%s`, r.URL.Path)
		_, _ = w.Write(text)
		fmt.Fprint(w, `"}`)
	}), "--log", "off")
	p.get("/first", adasKey).want(200, "")
	var begun, ended sync.WaitGroup
	begun.Add(callers)
	for i := range callers {
		c := p.send(fmt.Sprint("GET /large/", i%distinct), "", adasKey)
		ended.Go(func() {
			resp, err := http.ReadResponse(c.reader, nil)
			begun.Done()
			if err != nil {
				t.Error(err)
				return
			}
			begun.Wait()
			n, err := io.Copy(io.Discard, resp.Body)
			if err != nil || resp.StatusCode != http.StatusOK || n < int64(size) {
				t.Errorf("caller %d got %d with %d bytes, error %v", i, resp.StatusCode, n, err)
			}
		})
	}
	p.get("/healthz").want(200, "") // the proxy has accepted the connections before this one
	close(sent)
	ended.Wait()
	peak := p.peakMiB()
	t.Logf("%d calls to the API, and a peak of %d MiB", arrived.Load(), peak)
	return peak
}

func TestProxyHoldsASharedAnswerOnce(t *testing.T) {
	rig.Long(t)
	if peak := crowd(t, 300, 1, 5e6); peak >= 150 {
		t.Errorf("the proxy took %d MiB, want under 150", peak)
	}
}

func TestProxyBoundsAllAnswersTogether(t *testing.T) {
	rig.Long(t)
	if peak := crowd(t, 120, 120, 5e6); peak >= 500 {
		t.Errorf("600 MB of answers took %d MiB, want under 500", peak)
	}
}

func TestProxyEmptyAccountFailsAlone(t *testing.T) {
	for name, billing := range map[string]string{
		"with its balance": `,"billing":{"credits_required":1,"balance_remaining":0}`, "with no bill": "",
	} {
		t.Run(name, func(t *testing.T) {
			var toppedUp atomic.Bool
			accounts := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.Header.Get("Authorization"), "bob") && !toppedUp.Load() {
					w.WriteHeader(http.StatusPaymentRequired)
					fmt.Fprintf(w, `{"error":{"type":"insufficient_credits","message":"Top up."%s}}`, billing)
					return
				}
				unifapitest.Reply(w, r, "tea")
			})
			api := proxiedAPI(t, unifapitest.Config{Handler: accounts})
			p := startProxy(t, api.URL, "--max-credits", "5")
			p.get("/x/users/1", bobsKey).want(402, "Top up.")
			p.get("/x/users/1", adasKey).want(200, "tea")
			if billing != "" {
				toppedUp.Store(true)
				p.get("/x/users/1", bobsKey).want(200, "tea")
			}
		})
	}
}

func TestProxyRefusesRequestsForOtherHosts(t *testing.T) {
	other := proxiedServer(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the other server got %s", r.URL) })
	api := proxiedAPI(t, unifapitest.Config{})
	p := startProxy(t, api.URL)
	for _, request := range []string{
		"GET " + other + "/x/users/1", "POST " + other + "/a",
		"GET " + other + "/healthz", "GET " + other + "/openapi.json",
		"CONNECT " + strings.TrimPrefix(other, "http://"), "CONNECT " + strings.TrimPrefix(api.URL, "http://"),
	} {
		for _, header := range []string{adasKey, "Accept: */*"} {
			p.send(request, "", header).answer().wantError(421, "misdirected_request", "http_proxy")
		}
	}
	wantServed(t, api, 0)
	byName := strings.Replace(p.addr, "127.0.0.1", "localhost", 1)
	for _, own := range []string{api.URL, "http://" + p.addr, "http://" + byName} {
		p.get(own+"/x/users/1", adasKey).want(200, "")
	}
}

func TestProxyServesTwoPathsWithNoKey(t *testing.T) {
	var calls atomic.Int32
	p := startProxy(t, proxiedServer(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		keys := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key")
		fmt.Fprintf(w, "%s with keys %q", r.RequestURI, keys)
	})+"/v1", "--max-credits", "0.5")
	p.get("/healthz").want(200, "ok")
	p.get("/healthz", adasKey).want(200, "ok")
	p.send("POST /openapi.json", "{}").answer().want(401, "")
	p.get("/openapi.json/a").want(401, "")
	wantEqual(t, calls.Load(), 0)
	p.get("/openapi.json?v=1").want(200, `/v1/openapi.json?v=1 with keys ""`)
	p.get("/openapi.json", adasKey).want(200, `with keys ""`)
}

func TestProxyLogsEachCall(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	api := proxiedAPI(t, unifapitest.Config{})
	logOf := func(flags ...string) string {
		p := startProxy(t, api.URL, flags...)
		p.get("/x/users/1/tweets?max_results=7&q=secret", adasKey).want(200, "")
		p.get("/healthz").want(200, "")
		p.get("/a?q=secret").want(401, "")
		p.get("/../key-of-ada%3Fq=secret", adasKey).want(400, "")
		p.get("http://other.test/secret", adasKey).want(421, "")
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		log := p.greeting
		for p.stderr.Scan() {
			log += p.stderr.Text() + "\n"
		}
		if strings.Contains(log, "secret") || strings.Contains(log, "key-of") {
			t.Errorf("the log has a key or a query:\n%s", log)
		}
		return log
	}
	var label string
	client := unifapi.NewClient("key-of-ada", unifapi.WithBaseURL(api.URL),
		unifapi.WithHook(func(e unifapi.Event) { label = e.KeyID }))
	defer client.CloseIdleConnections()
	_, _ = unifapi.Get[any](t.Context(), client, "/x/users/1", nil)

	wantText(t, logOf(), `msg=call key_id=`+label+` operation="GET /x/users/1/tweets" status=200 wait=`)
	wantEqual(t, strings.Count(logOf("--log", "off"), "status"), 0)
	calls := map[string]bool{}
	for line := range strings.Lines(logOf("--log", "json")) {
		var entry map[string]any
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			t.Errorf("%q is not JSON", line)
		} else if entry["msg"] == "call" {
			calls[fmt.Sprintln(entry["key_id"], entry["operation"], entry["status"], entry["credits"])] = true
		}
	}
	wantEqual(t, fmt.Sprint(calls), fmt.Sprint(map[string]bool{
		label + " GET /x/users/1/tweets 200 7\n": true, " GET 401 0\n": true,
		label + " GET /../[key] 400 0\n": true, " GET 421 0\n": true,
	}))
}

func TestProxyLogsTheCostOfACallerThatLeft(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	api := proxiedAPI(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-release
		unifapitest.Reply(w, r, "tea")
	})})
	p := startProxy(t, api.URL)
	caller := p.send("GET /slow", "", adasKey)
	<-arrived
	caller.hangUp()
	caller.answer().want(502, "")
	close(release)
	wantText(t, p.awaitNote("msg=abandoned"), `operation="GET /slow" status=200 wait=0s credits=1`)
}

func TestVersion(t *testing.T) {
	wantText(t, newShell(t, unifapitest.Config{}).run(0, "--version").stdout.String(), "unifapi (devel) go1.")
}
