package main

import (
	"bufio"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestCallSendsWhatWasTyped(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	s := newShell(t, unifapitest.Config{Keys: []string{testKey}})
	for cause, args := range map[string][]string{
		"unknown flag":      {"/x/users/1", "--key", "k"},
		"not a whole URL":   {s.baseURL + "/x/users/1"},
		"name=value":        {"/x/users/1", "oops"},
		"not a valid path":  {"/x/../users"},
		"not a JSON object": {"/a", "--data", "[1]"},
		"--data: open":      {"/a", "--data", "@absent.json"},
		"--max-credits":     {"/a", "--max-credits", "0"},
		"needs --redis":     {"/a", "redis://:made-up-password@localhost"},
		"--redis takes":     {"/a", "--redis", "localhost"},
	} {
		wantEqual(t, s.run(exit.Usage, append([]string{"call"}, args...)...).said(cause).stdout.String(), "")
	}
	withKey := func(key string) *process {
		cmd := s.command("call", "/x/users/1")
		cmd.Env = append(cmd.Env, "UNIFAPI_API_KEY="+key)
		return s.start(cmd)
	}
	withKey("").wait(exit.Usage).said("set UNIFAPI_API_KEY")
	withKey("another-key-0123456789").wait(exit.Failed).said("401")
	s.wantCalls(0)

	wantEqual(t, s.run(exit.Failed, "call", "/x/users/by/username/missing").said("404").stdout.String(), "")
	s.api.SetCredits(0)
	s.run(exit.Unfinished, "call", "/x/users/1").said("402")
}

func TestCallAllPrintsARowALine(t *testing.T) {
	t.Parallel()
	s := newShell(t, unifapitest.Config{})
	wantEqual(t, len(decodeLines[struct{}](t, s.run(0, "call", "/x/users/101/tweets", "--all").stdout.String())), 25)
	s.wantCalls(1)
	p := s.run(0, "call", "/seo/keywords/ideas", "--data", `{"keywords":["tea"]}`, "--all")
	wantEqual(t, len(decodeLines[struct{}](t, p.stdout.String())), 250)
	s.wantCalls(2)
}

func TestCallAllStopsWhenItsReaderGoes(t *testing.T) {
	t.Parallel()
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
	wantEqual(t, strings.Count(p.wait(0).said("cost: no bound").stderr.String(), "\n"), 1)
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
	wantEqual(t, s.run(exit.Failed, "call", "/lists/a", "--all").said("EOF").stdout.String(),
		"\"a1\"\n\"a2\"\n\"a3\"\n\"a4\"\n")
}
