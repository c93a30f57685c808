package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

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

func TestCacheServesLaterRuns(t *testing.T) {
	t.Parallel()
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

func TestRedisIsSharedBetweenMachines(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	cmd := s.command("call", "/x/users/by/username/ada", "--demo")
	cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY=")
	wantText(t, s.start(cmd).wait(0).stdout.String(), `"ada"`)
	s.wantCalls(0)
}

// The shell checks every output and file for the key.
func TestAnEchoedKeyIsHidden(t *testing.T) {
	t.Parallel()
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
		s.run(exit.Failed, "call", "/things/"+name, "--cache", "1h")
	}
	s.run(exit.Unfinished, "bulk", "/things/{name}", "list.txt", "--out", "out.jsonl")
	wantText(t, s.read("out.jsonl.journal"), "Bad request with")
}
