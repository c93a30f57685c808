package redisstore_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	// serverVariable names the redis-server program that these tests start.
	serverVariable = "UNIFAPI_TEST_REDIS_SERVER"
	// workerVariable makes the test binary one process of a fleet.
	workerVariable = "UNIFAPI_TEST_WORKER"
)

// socketPath returns an address for Redis. Unlike a port, no other test can take it while Redis is down.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "redis") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

func launch(t *testing.T, cmd *exec.Cmd) (kill func()) {
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	return kill
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func startRedis(t *testing.T, addr string) (kill func()) {
	program := os.Getenv(serverVariable)
	if program == "" {
		t.Skipf("set %s to the path of redis-server", serverVariable)
	}
	kill = launch(t, exec.Command(program, "--port", "0", "--unixsocket", addr, "--save", "", "--dir", t.TempDir()))
	rdb := connect(t, addr)
	await(t, "Redis", func() bool { return rdb.Ping(t.Context()).Err() == nil })
	return kill
}

func TestContractOnRedis(t *testing.T) {
	addr := socketPath(t)
	startRedis(t, addr)
	if err := unifapitest.CheckStore(t.Context(), redisstore.New(connect(t, addr))); err != nil {
		t.Error(err)
	}
}

const callsEach = 100

// work makes one process's calls, prints its store's events, and returns its exit code.
func work(spec string) int {
	api, addr, _ := strings.Cut(spec, " ")
	client := unifapi.NewClient(unifapitest.Key, unifapi.WithBaseURL(api),
		unifapi.WithStore(redisstore.New(redis.NewClient(&redis.Options{Addr: addr}))),
		unifapi.WithHook(func(e unifapi.Event) {
			if e.Kind == unifapi.EventStoreDown || e.Kind == unifapi.EventStoreUp {
				fmt.Println(e.Kind)
			}
		}))
	for r := range pool.Map(context.Background(), slices.Values(make([]int, callsEach)),
		func(ctx context.Context, _ int) (*unifapi.Response[struct{}], error) {
			return unifapi.Get[struct{}](ctx, client, "/x/users/by/username/ada", nil)
		}) {
		if r.Err != nil {
			fmt.Println(r.Err)
			return 1
		}
	}
	return 0
}

func TestProcessesOutliveAKillAndARestart(t *testing.T) {
	const quota = 24
	addr := socketPath(t)
	killRedis := startRedis(t, addr)
	api := unifapitest.NewServer(unifapitest.Config{
		Quota: quota, Window: 2 * time.Second, Latency: 30 * time.Millisecond,
	})
	defer api.Close()
	rounds := func(n int) {
		goal := api.Counts().Served + n*quota
		await(t, "more calls", func() bool { return api.Counts().Served >= goal })
	}

	var workers []*exec.Cmd
	var killWorker func()
	for range 4 {
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stdout = append(os.Environ(), workerVariable+"="+api.URL+" "+addr), new(bytes.Buffer)
		workers, killWorker = append(workers, cmd), launch(t, cmd)
	}
	rounds(2)
	killWorker()
	rounds(2)
	if got := api.Counts(); got.Refused > 0 {
		t.Errorf("while Redis was up, the API saw %+v", got)
	}

	killRedis()
	rounds(2)
	startRedis(t, addr)
	rdb := connect(t, addr)
	await(t, "sharing to resume", func() bool { return rdb.DBSize(t.Context()).Val() == 1 })
	rounds(3)
	refused := api.Counts().Refused
	for i, cmd := range workers[:3] {
		err := cmd.Wait()
		if events := fmt.Sprint(cmd.Stdout); err != nil || !strings.HasSuffix(events, "store_down\nstore_up\n") {
			t.Errorf("process %d ended with %v, after:\n%s", i, err, events)
		}
	}
	t.Logf("the API saw %+v", api.Counts())
	if got := api.Counts(); got.Refused > refused {
		t.Errorf("%d calls were refused after sharing had resumed", got.Refused-refused)
	}
}
