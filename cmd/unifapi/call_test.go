package main

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/unifapi/unifapi/unifapitest"
)

func TestCallSendsWhatWasTyped(t *testing.T) {
	s := newShell(t, unifapitest.Config{Handler: echoAPI, Keys: []string{testKey}})
	s.write("body.json", "\uFEFF{\"a\":1}")
	for want, args := range map[echoed][]string{
		{"GET", "/a", "n=1&q=a%2Cb+%26+c%3D%23&q=%C3%A9", ""}: {"/a?n=1", "q=a,b & c=#", "--max-credits", "5", "q=é"},
		{"POST", "/a", "", `{"id":12345678901234567890}`}:     {"/a", "--data", `{"id":12345678901234567890}`},
		{"POST", "/a", "", `{"a":1}`}:                         {"/a", "--data", "@body.json"},
	} {
		p := s.run(0, append([]string{"call"}, args...)...)
		wantEqual(t, decodeLines[struct{ Data echoed }](t, p.stdout.String())[0].Data, want)
		wantEqual(t, p.stderr.String(), "")
	}
}

func TestCallExitStatuses(t *testing.T) {
	s := newShell(t, unifapitest.Config{Keys: []string{testKey}})
	for cause, args := range map[string][]string{
		"unknown flag":      {"/x/users/1", "--key", "k"},
		"not a whole URL":   {s.baseURL + "/x/users/1"},
		"name=value":        {"/x/users/1", "oops"},
		"not a valid path":  {"/x/../users"},
		"not a JSON object": {"/a", "--data", "[1]"},
		"--data: open":      {"/a", "--data", "@absent.json"},
		"--max-credits":     {"/a", "--max-credits", "0"},
		"--redis takes":     {"/a", "--redis", "localhost"},
	} {
		wantEqual(t, s.run(exitUsage, append([]string{"call"}, args...)...).said(cause).stdout.String(), "")
	}
	withKey := func(key string) *process {
		cmd := s.command("call", "/x/users/1")
		cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY="+key)
		return s.start(cmd)
	}
	withKey("").wait(exitUsage).said("set UNIFAPI_API_KEY")
	withKey("another-key-0123456789").wait(exitFailed).said("401")
	s.wantCalls(0)

	wantEqual(t, s.run(exitFailed, "call", "/x/users/by/username/missing").said("404").stdout.String(), "")
	s.api.SetCredits(0)
	s.run(exitUnfinished, "call", "/x/users/1").said("402")
}

func TestFiveLoopsDrawNo429(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Rule: unifapitest.Strict, Quota: 8, Window: time.Second})
	var loops sync.WaitGroup
	for loop := range 5 {
		loops.Go(func() {
			for i := range 4 {
				s.run(0, "call", fmt.Sprintf("/x/users/1%d%d", loop, i))
			}
		})
	}
	loops.Wait()
	s.wantCalls(20)
}

func TestCallAllPrintsARowALine(t *testing.T) {
	s := newShell(t, unifapitest.Config{})
	wantEqual(t, len(decodeLines[struct{}](t, s.run(0, "call", "/x/users/101/tweets", "--all").stdout.String())), 25)
	s.wantCalls(3)
	p := s.run(0, "call", "/seo/keywords/ideas", "--data", `{"keywords":["tea"]}`, "--all")
	wantEqual(t, len(decodeLines[struct{}](t, p.stdout.String())), 250)
	s.wantCalls(6)
}

func TestCallAllStopsWhenItsReaderGoes(t *testing.T) {
	gone := make(chan struct{})
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("cursor") {
			<-gone
		}
		thingsAPI(w, r)
	})})
	head, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd := s.command("call", "/lists/a", "--all")
	cmd.Stdout = pipe
	p := s.start(cmd)
	pipe.Close()
	first, _ := bufio.NewReader(head).ReadString('\n')
	head.Close()
	close(gone)

	wantEqual(t, first, "\"a1\"\n")
	wantEqual(t, p.wait(0).stderr.String(), "")
	s.wantCalls(2)
}

func TestCallAllKeepsTheRowsBeforeADrop(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Query().Get("cursor"), "4") {
			panic(http.ErrAbortHandler)
		}
		thingsAPI(w, r)
	})})
	wantEqual(t, s.run(exitFailed, "call", "/lists/a", "--all").said("EOF").stdout.String(), "\"a1\"\n\"a2\"\n\"a3\"\n\"a4\"\n")
}

func TestCacheServesLaterRuns(t *testing.T) {
	s := newShell(t, unifapitest.Config{Handler: thingsAPI})
	s.write("list.txt", "a\nb\n")
	for range 2 {
		wantText(t, s.run(0, "call", "/things/a", "--cache", "1h").stdout.String(), `"data":"a"`)
		wantText(t, s.run(0, "bulk", "/things/{name}", "list.txt", "--cache", "1h").stdout.String(), `"data":"b"`)
		s.wantCalls(2)
	}
	s.run(0, "call", "/things/a")
	s.wantCalls(3)
}

func TestQuotaReadsTheSharedBudget(t *testing.T) {
	s := newShell(t, unifapitest.Config{Window: 4 * time.Minute})
	wantText(t, s.run(0, "quota").stdout.String(), "unknown")
	s.run(0, "call", "/x/users/1")
	report := s.run(0, "quota").stdout.String()
	wantText(t, report, "59 of 60 calls left")
	wantText(t, report, s.state)
	s.wantCalls(1)
}

func TestRedisIsSharedBetweenMachines(t *testing.T) {
	redis := miniredis.RunT(t)
	redis.RequireAuth("made-up-password")
	flag := "--redis=redis://:made-up-password@" + redis.Addr()
	s := newShell(t, unifapitest.Config{Window: 4 * time.Minute})
	for range 2 {
		s.run(0, "call", "/x/users/1", "--cache", "1h", flag)
		s.state = t.TempDir()
	}
	report := s.run(0, "quota", flag).stdout.String()
	wantText(t, report, "59 of 60 calls left")
	wantText(t, report, "Redis at "+redis.Addr())
	s.wantCalls(1)
	if strings.Contains(redis.Dump(), testKey) || strings.Contains(report, "made-up-password") {
		t.Error("Redis holds the key, or the report shows the password")
	}
}

func TestDemoNeedsNoKey(t *testing.T) {
	s := newShell(t, unifapitest.Config{})
	cmd := s.command("call", "/x/users/by/username/ada", "--demo")
	cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY=")
	wantText(t, s.start(cmd).wait(0).stdout.String(), `"ada"`)
	s.wantCalls(0)
}

func TestHelpLeadsWithExamples(t *testing.T) {
	s := newShell(t, unifapitest.Config{})
	for _, name := range []string{"call", "bulk", "proxy", "quota"} {
		if help := s.run(0, name, "--help").stdout.String(); !strings.HasPrefix(help, "Examples:\n  unifapi "+name) {
			t.Errorf("the help is %q", help)
		}
	}
}

// The shell checks every output and file for the key.
func TestAnEchoedKeyIsHidden(t *testing.T) {
	s := newShell(t, unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/things/garbled":
			fmt.Fprintf(w, "<p>%s</p>", testKey)
		case "/things/broken":
			w.Header().Set("Content-Length", "1000")
			fmt.Fprintf(w, `{"echo":"%s"`, testKey)
		default:
			unifapitest.ReplyError(w, http.StatusBadRequest, "validation_error", "Bad request with "+testKey)
		}
	})})
	s.write("list.txt", "garbled\nbroken\nrefused\n")
	for name := range strings.FieldsSeq(s.read("list.txt")) {
		s.run(exitFailed, "call", "/things/"+name, "--cache", "1h")
	}
	s.run(exitUnfinished, "bulk", "/things/{name}", "list.txt", "--out", "out.jsonl")
	wantText(t, s.read("out.jsonl.journal"), "Bad request with")
}
