// Bulk looks up many users in batches, at the full quota, and shows its progress.
//
// By default it makes 20,000 lookups against a stand-in on loopback, whose window
// is 2 seconds and not 60. With -live it looks up the usernames that follow on
// the real API, with the key in UNIFAPI_API_KEY. That costs money.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

// A batch holds up to batchSize lookups that wait together, so it takes many workers to fill them.
// These fill a whole round of 60 calls at once, so slow answers do not stretch the round.
const batchSize, workers = 100, 6000

func main() {
	live := flag.Bool("live", false, "look up the usernames that follow on the real API, which costs money")
	flag.Parse()
	if err := run(*live, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bulk:", err)
		os.Exit(1)
	}
}

func run(live bool, names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for sent calls
	defer stop()
	if live {
		if len(names) == 0 {
			return errors.New("-live needs the usernames to look up")
		}
		return lookUp(ctx, os.Stderr, os.Stdout, names, os.Getenv("UNIFAPI_API_KEY"))
	}
	server := unifapitest.NewServer(unifapitest.Config{Window: 2 * time.Second, Latency: 50 * time.Millisecond})
	defer server.Close()
	if len(names) == 0 {
		names = madeUpNames(20_000)
	}
	return lookUp(ctx, os.Stdout, io.Discard, names, unifapitest.Key, unifapi.WithBaseURL(server.URL))
}

func madeUpNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("user", i)
	}
	return names
}

type user struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// lookUp writes each name's profile to profiles and its progress to out. It
// fails if any call was refused or lost.
func lookUp(ctx context.Context, out, profiles io.Writer, names []string, key string, opts ...unifapi.Option) error {
	names = slices.Compact(slices.Sorted(slices.Values(names))) // repeats would flatter the batches
	var calls, refused, finished atomic.Int64
	count := func(e unifapi.Event) {
		switch e.Kind {
		case unifapi.EventSend:
			calls.Add(1)
		case unifapi.EventRefusal:
			refused.Add(1)
		}
	}
	meter := new(unifapi.Meter)
	opts = append(opts, unifapi.WithBatching(), unifapi.WithMeter(meter), unifapi.WithHook(count))
	transport := unifapi.NewTransport(key, opts...)
	client := &http.Client{Transport: transport}
	profile := func(ctx context.Context, name string) (*unifapi.Response[user], error) {
		return unifapi.Get[user](ctx, client, "/x/users/by/username/"+url.PathEscape(name), nil)
	}

	var served, lost, singles, records int
	var err error // the first
	var found strings.Builder
	stopProgress := showProgress(out, transport, &finished, len(names))
	for result := range pool.Map(ctx, slices.Values(names), profile, pool.WithWorkers(workers)) {
		finished.Add(1)
		if !errors.Is(result.Err, unifapi.ErrNotSent) && !errors.Is(result.Err, pool.ErrStopped) {
			singles++
		}
		if result.Err == nil {
			served++
			records += result.Value.Billing.RecordsCharged // a single lookup costs a credit a record
			fmt.Fprintf(&found, "%q has id %q and name %q\n", result.Input, result.Value.Data.ID, result.Value.Data.Name)
			continue
		}
		if !errors.Is(result.Err, pool.ErrStopped) {
			lost++
		}
		err = cmp.Or(err, fmt.Errorf("%q: %w", result.Input, result.Err))
	}
	stopProgress()

	fmt.Fprint(profiles, &found)
	if unsent := len(names) - served - lost; unsent > 0 {
		fmt.Fprintf(out, "stopped with %d unsent\n", unsent)
	}
	quota := max(transport.Snapshot().Limit, 1)
	fmt.Fprintf(out, "with batching: %d calls, %.10g credits, %d rounds of the quota\n",
		calls.Load(), meter.Spent(), (int(calls.Load())+quota-1)/quota)
	fmt.Fprintf(out, "one by one:    %d calls, %d credits, %d rounds\n", singles, records, (singles+quota-1)/quota)
	fmt.Fprintf(out, "served %d, refused %d, lost %d\n", served, refused.Load(), lost)
	if refused.Load() > 0 {
		err = errors.Join(err, errors.New("calls were refused"))
	}
	return err
}
