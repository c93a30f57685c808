//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

// underShell runs cmd after a line of shell that sets its limits.
func underShell(setup string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", setup + `; exec "$@"`, "sh"}, cmd.Args...)
	return cmd
}

func (p *process) signal(s syscall.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// savedCalls counts the whole records in the journal.
func (s *shell) savedCalls() int {
	journal := s.read("out.jsonl.journal")
	return strings.Count(journal[:strings.LastIndex(journal, "\n")+1], `{"call":`)
}

// stalledJob starts an 18-call job, and returns when 7 calls are saved, 3 wait for release, and
// the rest wait for the quota. Later runs do not wait.
func stalledJob(t *testing.T, all bool, setup string) (s *shell, p *process, release func()) {
	var arrivals atomic.Int64
	released := make(chan struct{})
	s = newShell(t, unifapitest.Config{
		Quota:  10,
		Window: 4 * time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if arrivals.Add(1) > 7 {
				select {
				case <-released:
				case <-t.Context().Done():
				}
			}
			thingsAPI(w, r)
		}),
	})
	args, _ := s.letterJob(all)
	p = s.start(underShell(setup, s.command(args...)))
	waitUntil(t, "the job to stall", func() bool { return arrivals.Load() == 10 && s.savedCalls() == 7 })
	s.state = t.TempDir()
	return s, p, func() { close(released) }
}

func TestBulkGoesOnAfterASignal(t *testing.T) {
	// The program would inherit a SIGHUP that these tests were started to ignore.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	t.Cleanup(func() { signal.Stop(hangups) })

	for _, all := range []bool{false, true} {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
			t.Run(fmt.Sprintf("%v/all=%v", sig, all), func(t *testing.T) {
				t.Parallel()
				s, p, release := stalledJob(t, all, ":")
				boughtTwice := 0
				p.signal(sig)
				if sig == syscall.SIGKILL {
					p.wait(-1)
					release()
					boughtTwice = 3
				} else {
					p.await("stopping")
					if sig == syscall.SIGHUP {
						p.signal(sig) // from the shell, and then from the terminal
					}
					release()
					p.wait(exit.Interrupted).said("Run the same command")
				}
				s.api.SetQuota(1000)
				args, output := s.letterJob(all)
				s.run(0, args...)
				wantEqual(t, s.read("out.jsonl"), output)
				s.wantCalls(18 + boughtTwice)
				s.wantFiles("list.txt", "out.jsonl", "out.jsonl.journal")
			})
		}
	}
}

func TestBulkOutlivesItsTerminalUnderNohup(t *testing.T) {
	t.Parallel()
	s, p, release := stalledJob(t, false, "trap '' HUP")
	p.signal(syscall.SIGHUP)
	release()
	waitUntil(t, "the answers", func() bool { return s.savedCalls() == 10 })
	p.signal(syscall.SIGTERM).wait(exit.Interrupted).said("terminated")
}

func TestBulkGoesOnAfterAFullDisk(t *testing.T) {
	for _, all := range []bool{false, true} {
		t.Run(fmt.Sprint("all=", all), func(t *testing.T) {
			// Each answer takes 200 kB, and the limit is 512 KiB or 1 MiB, by the shell.
			padding := strings.Repeat("x", 200_000)
			s := newShell(t, unifapitest.Config{
				Quota:  10,
				Window: 4 * time.Minute,
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if row := r.URL.Path + padding; all {
						r.URL.RawQuery += "&limit=1"
						unifapitest.ReplyPage(w, r, []string{row + "1", row + "2", row + "3"})
					} else {
						unifapitest.Reply(w, r, row)
					}
				}),
			})
			args, _ := s.letterJob(all)
			s.start(underShell("ulimit -f 1024", s.command(args...))).
				wait(exit.Failed).
				said("file too large").
				said("Run the same command")
			saved, served := s.savedCalls(), s.api.Counts().Served
			if saved < 2 {
				t.Errorf("only %d answers were saved", saved)
			}

			s.api.SetQuota(1000)
			s.state = t.TempDir()
			s.run(0, args...)
			s.wantCalls(served + 18 - saved)
			wantEqual(t, s.read("out.jsonl"), s.run(0, args[:len(args)-2]...).stdout.String())
		})
	}
}

func TestCallShowsItsWait(t *testing.T) {
	s := newShell(t, unifapitest.Config{Quota: 1, Window: 4 * time.Minute})
	s.run(0, "call", "/x/users/1")
	p := s.start(s.command("call", "/x/users/2"))
	p.await("s for the quota")
	wantEqual(t, p.signal(syscall.SIGINT).wait(exit.Interrupted).said("waiting ").stdout.String(), "")
	s.wantCalls(1)
}
