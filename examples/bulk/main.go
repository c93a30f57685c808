// Bulk looks up many users at the full quota, and shows its progress.
//
// By default it makes 300 lookups against a stand-in on loopback, whose window
// is 2 seconds and not 60. With -live it looks up the usernames that follow on
// the real API, with the key in UNIFAPI_API_KEY. That costs money.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func main() {
	live := flag.Bool("live", false, "look up the usernames that follow on the real API, which costs money")
	flag.Parse()
	if err := run(*live, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bulk:", err)
		os.Exit(1)
	}
}

func run(live bool, names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if live {
		if len(names) == 0 {
			return errors.New("-live needs the usernames to look up")
		}
		return lookUp(ctx, os.Stdout, names, os.Getenv("UNIFAPI_API_KEY"))
	}
	server := unifapitest.NewServer(unifapitest.Config{Window: 2 * time.Second, Latency: 50 * time.Millisecond})
	defer server.Close()
	if len(names) == 0 {
		for i := range 300 {
			names = append(names, fmt.Sprint("user", i))
		}
	}
	return lookUp(ctx, os.Stdout, names, unifapitest.Key, unifapi.WithBaseURL(server.URL))
}

// lookUp fetches each name's profile, and fails if any call was refused or lost.
func lookUp(ctx context.Context, out io.Writer, names []string, key string, opts ...unifapi.Option) error {
	var served, refused atomic.Int64
	client := unifapi.NewClient(key, append(opts, unifapi.WithHook(func(e unifapi.Event) {
		if e.Kind == unifapi.EventRefusal {
			refused.Add(1)
		}
	}))...)
	progress := showProgress(out, client.Transport.(*unifapi.Transport), len(names))

	var workers errgroup.Group
	workers.SetLimit(64)
	for _, name := range names {
		workers.Go(func() error {
			defer progress.add()
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/x/users/by/username/"+url.PathEscape(name), nil)
			if err != nil {
				return err
			}
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", name, resp.Status)
			}
			served.Add(1)
			_, err = io.Copy(io.Discard, resp.Body)
			return err
		})
	}
	err := workers.Wait()
	progress.stop()

	fmt.Fprintf(out, "served %d, refused %d, lost %d\n", served.Load(), refused.Load(), int64(len(names))-served.Load())
	if refused.Load() > 0 {
		err = errors.Join(err, errors.New("calls were refused"))
	}
	return err
}
