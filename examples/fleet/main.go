// Fleet runs several processes that spend one key's budget through Redis.
//
// The processes call a stand-in API on loopback, whose window is 2 seconds and
// not 60. Redis is embedded, unless -redis names a server. Pass -redis none to
// see the same fleet with no store.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/unifapitest"
)

// apiVariable tells a process that it is one of the fleet, and where the API is.
const apiVariable = "FLEET_API"

var (
	address   = flag.String("redis", "", "the Redis server, as host:port or a redis:// URL, or none (default embedded)")
	processes = flag.Int("processes", 4, "how many processes to run")
	calls     = flag.Int("calls", 60, "how many calls each process makes")
)

func main() {
	flag.Parse()
	run := launch
	if os.Getenv(apiVariable) != "" {
		run = work
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

// launch starts the stand-in, Redis and the processes.
func launch() error {
	if *processes < 1 || *processes > 200 || *calls < 1 {
		return errors.New("-processes must be from 1 to 200, and -calls positive")
	}
	api := unifapitest.NewServer(unifapitest.Config{Window: 2 * time.Second, Latency: 50 * time.Millisecond})
	defer api.Close()
	if *address == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer embedded.Close()
		*address = embedded.Addr()
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}

	start := time.Now()
	var fleet errgroup.Group
	for range *processes {
		cmd := exec.Command(self, "-redis", *address, "-calls", fmt.Sprint(*calls))
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), apiVariable+"="+api.URL), os.Stdout, os.Stderr
		fleet.Go(cmd.Run)
	}
	err = fleet.Wait()
	counts := api.Counts()
	fmt.Printf("served %d, refused %d, lost %d in %.1fs\n",
		counts.Served, counts.Refused, *processes**calls-counts.Served, time.Since(start).Seconds())
	return err
}

// work is one process of the fleet: the part to copy.
func work() error {
	opts := []unifapi.Option{unifapi.WithBaseURL(os.Getenv(apiVariable))}
	if *address != "none" {
		if !strings.Contains(*address, "://") {
			*address = "redis://" + *address
		}
		options, err := redis.ParseURL(*address)
		if err != nil {
			return err
		}
		rdb := redis.NewClient(options)
		defer rdb.Close()
		// The logger shows refusals, and Redis going down and coming back.
		opts = append(opts, unifapi.WithStore(redisstore.New(rdb)), unifapi.WithLogger(slog.Default()))
	}
	client := unifapi.NewClient(unifapitest.Key, opts...)

	profile := func(ctx context.Context, name string) (*unifapi.Response[struct{ ID string }], error) {
		return unifapi.Get[struct{ ID string }](ctx, client, "/x/users/by/username/"+url.PathEscape(name), nil)
	}
	start := time.Now()
	var err error
	for result := range pool.Map(context.Background(), slices.Values(slices.Repeat([]string{"ada"}, *calls)), profile) {
		err = errors.Join(err, result.Err)
	}
	fmt.Printf("process %d made %d calls in %.1fs\n", os.Getpid(), *calls, time.Since(start).Seconds())
	return err
}
