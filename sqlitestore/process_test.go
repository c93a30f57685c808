package sqlitestore

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// A test starts this program again with childVariable set, to have a process of its own.
const childVariable = "SQLITESTORE_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		goleak.VerifyTestMain(m)
	} else if err := runChild(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

// runChild does one job once its input is closed. It exits without closing the store.
func runChild(job, path string, args []string) error {
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	s, err := Open(path, WithMaxBytes(minMaxBytes))
	if err != nil {
		return err
	}
	switch job {
	case "count":
		times, _ := strconv.Atoi(args[0])
		return count(s, times)
	case "hang": // in a swap, with the write lock, after more writes than SQLite holds in memory
		s.now = func() time.Time {
			if err := s.budgets.exec(`UPDATE entries SET value = zeroblob(3000000)`); err != nil {
				log.Fatal(err)
			}
			fmt.Println("hanging")
			time.Sleep(time.Hour)
			return time.Time{}
		}
		return count(s, 1)
	default:
		jump, _ := time.ParseDuration(args[1])
		s.now = func() time.Time { return time.Now().Add(jump) }
		return callOnce(s, args[0])
	}
}

// count adds to a counter, and prints each count that it has stored. The value is a mark
// for each count, from the process that made it.
func count(s *Store, times int) (err error) {
	var seen []byte
	for done := 0; done < times && err == nil; {
		next := fmt.Appendf(bytes.Clone(seen), "%d ", os.Getpid())
		seen, _, err = s.Swap(context.Background(), "counter", seen, next, time.Hour)
		if bytes.Equal(seen, next) {
			done++
			fmt.Println(len(bytes.Fields(seen)))
		}
	}
	return err
}

// callOnce makes a call, and prints 0s if it was served, or else how long it must wait.
func callOnce(s *Store, baseURL string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	client := unifapi.NewClient(unifapitest.Key, unifapi.WithBaseURL(baseURL), unifapi.WithStore(s))
	_, err := unifapi.Get[struct{}](ctx, client, "/x/users/1", nil)
	wait, mustWait := unifapi.RetryAfter(err)
	if err != nil && !mustWait {
		return err
	}
	fmt.Println(wait)
	return nil
}

type child struct {
	*exec.Cmd
	input  io.Closer
	output *bufio.Scanner
}

// prepare starts a process, which waits to begin.
func prepare(t *testing.T, args ...string) *child {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0"), os.Stderr
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	c := &child{cmd, input, bufio.NewScanner(output)}
	c.line(t)
	return c
}

func (c *child) begin() *child {
	c.input.Close()
	return c
}

func (c *child) line(t *testing.T) string {
	t.Helper()
	if !c.output.Scan() {
		t.Fatalf("the process ended early: %v", c.Wait())
	}
	return c.output.Text()
}

func (c *child) kill(t *testing.T) {
	t.Helper()
	check(t, c.Process.Kill())
	_ = c.Wait() // it reports the kill
}

// call runs callOnce in a new process whose clock is off by jump.
func call(t *testing.T, path string, api *unifapitest.Server, jump time.Duration) time.Duration {
	t.Helper()
	c := prepare(t, "call", path, api.URL, jump.String()).begin()
	wait, err := time.ParseDuration(c.line(t))
	check(t, err)
	check(t, c.Wait())
	return wait
}

// counted checks the file, and returns its counter.
func counted(t *testing.T, path string) int {
	t.Helper()
	s := open(t, path)
	faults, err := s.budgets.number(`SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'`)
	if faults > 0 || err != nil {
		t.Errorf("the file has %d faults: %v", faults, err)
	}
	n := len(strings.Fields(get(t, s, "counter")))
	check(t, s.Close())
	return n
}

func TestTenProcessesCreateTheFileAtOnce(t *testing.T) {
	path := t.TempDir() + "/new/store.db"
	var children []*child
	for range 10 {
		children = append(children, prepare(t, "count", path, "20"))
	}
	for _, c := range children {
		c.begin()
	}
	for _, c := range children {
		check(t, c.Wait())
	}
	if n := counted(t, path); n != 200 {
		t.Errorf("%d of 200 swaps took effect", n)
	}
}

// With BSD locks, as under -tags sqlite3_flock, a process that has dropped its locks looks
// dead to the next one, which then writes at will, and empties the -shm file under it.
func TestAStoreKeepsItsLocksWhenAnotherIsOpened(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot resize a mapped file")
	}
	path := newPath(t)
	s := open(t, path)
	put(t, s, "budget", "first", time.Hour)
	check(t, open(t, path).Close())
	// SQLite never reads this far into the file, and only a newcomer that finds no lock cuts it.
	const marked = 1 << 20
	check(t, os.Truncate(path+"-shm", marked))

	check(t, prepare(t, "count", path, "3").begin().Wait())
	info, err := os.Stat(path + "-shm")
	check(t, err)
	if info.Size() != marked {
		t.Fatal("the second process took itself for the only one")
	}
	put(t, s, "budget", "second", time.Hour)
	if n := len(strings.Fields(get(t, s, "counter"))); n != 3 {
		t.Errorf("it sees %d of the other's 3 swaps", n)
	}
}

func TestAProcessIsKilledInASwap(t *testing.T) {
	path := newPath(t)
	for round := range 5 {
		c, stored := prepare(t, "count", path, "1000000").begin(), 0
		for range 1 + 13*round {
			stored, _ = strconv.Atoi(c.line(t))
		}
		c.kill(t)
		if counted(t, path) < stored {
			t.Errorf("count %d was stored, and then lost", stored)
		}
	}

	before, survivor := counted(t, path), open(t, path)
	c := prepare(t, "hang", path).begin()
	c.line(t)
	c.kill(t)
	put(t, survivor, "other", "x", time.Hour)
	if counted(t, path) != before {
		t.Error("half a swap took effect")
	}
}

func TestShortLivedProcessesShareABudget(t *testing.T) {
	api, path := unifapitest.NewServer(unifapitest.Config{Rule: unifapitest.Strict, Quota: 5}), newPath(t)
	defer api.Close()
	for i := range 10 {
		if wait := call(t, path, api, 0); (wait > 0) != (i >= 5) {
			t.Errorf("process %d must wait %v", i, wait)
		}
	}
	if got := api.Counts(); got.Served != 5 || got.Refused != 0 {
		t.Errorf("%+v", got)
	}
}

func TestShortLivedProcessesGoOnIntoLaterRounds(t *testing.T) {
	rig.Long(t)
	api, path := unifapitest.NewServer(unifapitest.Config{
		Rule: unifapitest.Strict, Quota: 3, Window: time.Second,
	}), newPath(t)
	defer api.Close()
	for range 7 {
		call(t, path, api, 0)
	}
	if got := api.Counts(); got.Served != 7 || got.Refused != 0 {
		t.Errorf("%+v", got)
	}
}

// longestWait is a window, and the margin that the pacer adds to one.
const longestWait = time.Minute + 2*time.Second

var clockJumps = []time.Duration{-30 * 365 * 24 * time.Hour, -time.Hour, -30 * time.Second, 30 * time.Second, time.Hour}

// A power cut leaves a log whose end was never written, and an index of it that is stale.
// The clock may then be anywhere.
func TestAfterARebootNoWaitExceedsAWindow(t *testing.T) {
	for _, jump := range append(clockJumps, 0) {
		api, path := unifapitest.NewServer(unifapitest.Config{Quota: 1}), newPath(t)
		call(t, path, api, 0)
		c := prepare(t, "count", path, "1").begin()
		check(t, c.Wait())
		info, err := os.Stat(path + "-wal")
		check(t, err)
		check(t, os.Truncate(path+"-wal", info.Size()-100))
		check(t, os.WriteFile(path+"-shm", bytes.Repeat([]byte("stale"), 7000), 0o600))

		if wait := call(t, path, api, jump); wait <= 0 || wait > longestWait {
			t.Errorf("with the clock off by %v, the wait is %v", jump, wait)
		}
		if n := counted(t, path); n != 0 || jump == 0 && api.Counts().Refused > 0 {
			t.Errorf("the torn write counts %d, and the server %+v", n, api.Counts())
		}
		api.Close()
	}
}

func TestWhenTheClockJumpsInAJobNoWaitExceedsAWindow(t *testing.T) {
	for _, jump := range clockJumps {
		synctest.Test(t, func(t *testing.T) {
			api, path, began := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 4}), newPath(t), time.Now()
			var lastServed atomic.Int64
			var processes sync.WaitGroup
			for range 2 {
				s := open(t, path)
				s.now = func() time.Time {
					if time.Since(began) > 70*time.Second {
						return time.Now().Add(jump)
					}
					return time.Now()
				}
				client := api.Client(unifapi.WithStore(s))
				processes.Go(func() {
					for range 8 {
						_, err := unifapi.Get[struct{}](t.Context(), client, "/x/users/1", nil)
						now := time.Since(began)
						if wait := now - time.Duration(lastServed.Swap(int64(now))); err != nil || wait > longestWait {
							t.Errorf("with a jump of %v, no call was served for %v: %v", jump, wait, err)
						}
					}
				})
			}
			processes.Wait()
		})
	}
}
