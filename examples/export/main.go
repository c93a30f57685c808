// Export writes the profile and posts of each username as JSON Lines.
//
//	export [-live] [-out FILE] [FILE with one username a line, or - for standard input]
//
// It has no logic for resuming. Every answer is cached in a file beside the output, so
// after Ctrl-C, a kill or a 402, a second run gets for free what the first one paid for.
// The output is written once it is complete, and never over another file.
//
// By default it exports made-up users from a stand-in. With -live it calls the real API,
// with the key in UNIFAPI_API_KEY. That costs money.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

// maxAge is how long a stopped export can be taken up again for free.
const maxAge = 30 * 24 * time.Hour

func main() {
	live := flag.Bool("live", false, "call the real API, which costs money")
	out := flag.String("out", "", "the `file` to create (default export-demo.jsonl, or export.jsonl with -live)")
	credits := flag.Int("credits", 0, "the stand-in's balance, to try a 402")
	flag.Parse()
	if err := run(*live, *out, *credits, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "export:", err)
		os.Exit(1)
	}
}

func run(live bool, out string, credits int, args []string) (err error) {
	var names []string
	switch {
	case len(args) == 1:
		names, err = readNames(args[0])
		if err != nil {
			return err
		}
	case len(args) > 1 || live:
		return errors.New("name one file of usernames, after the flags")
	default:
		for i := range 50 {
			names = append(names, fmt.Sprint("user", i))
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for sent calls
	defer stop()
	if live {
		return export(ctx, os.Stdout, names, cmp.Or(out, "export.jsonl"), os.Getenv("UNIFAPI_API_KEY"))
	}
	config := unifapitest.Config{Window: time.Second, Latency: 50 * time.Millisecond, Credits: credits}
	server := unifapitest.NewMemoryServer(config)
	return export(ctx, os.Stdout, names, cmp.Or(out, "export-demo.jsonl"), unifapitest.Key,
		unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Transport()))
}

// export creates the file at path, with a line for each of names.
func export(ctx context.Context, log io.Writer, names []string, path, key string, opts ...unifapi.Option) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists already; choose another with -out", path)
	}
	store, err := sqlitestore.Open(path + ".cache")
	if err != nil {
		return err
	}
	defer store.Close()
	meter := new(unifapi.Meter)
	// Without the cache, a stopped export would have to buy its answers again.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	watchCache := unifapi.WithHook(func(e unifapi.Event) {
		if e.Kind == unifapi.EventCacheError {
			stop(e.Err)
		}
	})
	transport := unifapi.NewTransport(key, append(opts, watchCache,
		unifapi.WithBatching(), unifapi.WithCache(store, maxAge), unifapi.WithStore(store), unifapi.WithMeter(meter))...)
	client := &http.Client{Transport: transport}

	lines, done := make([]line, len(names)), 0
	for result := range pool.Map(ctx, slices.Values(names), func(ctx context.Context, name string) (line, error) {
		return fetch(ctx, client, name)
	}) {
		if result.Err == nil {
			lines[result.Index] = result.Value
			done++
		} else if !errors.Is(result.Err, pool.ErrStopped) {
			fmt.Fprintf(log, "%q: %v\n", result.Input, result.Err)
		}
	}
	_ = transport.Drain(context.Background()) // it fails only if that context ends
	fmt.Fprintf(log, "%d of %d users done, %.10g credits spent\n", done, len(names), meter.Spent())
	if done < len(names) {
		return errors.Join(context.Cause(ctx),
			fmt.Errorf("the export is unfinished; run it again to go on from %s.cache", path))
	}
	return create(path, lines)
}

// line is one user. It has an Error if the API says that there is nothing, or no more, to get.
type line struct {
	Username string            `json:"username"`
	Profile  json.RawMessage   `json:"profile,omitempty"`
	Posts    []json.RawMessage `json:"posts,omitempty"`
	Error    string            `json:"error,omitempty"`
}

// aboutTheUser lists the statuses that another run would only get again.
var aboutTheUser = []int{http.StatusBadRequest, http.StatusNotFound, http.StatusGone, http.StatusUnprocessableEntity}

func fetch(ctx context.Context, client *http.Client, name string) (line, error) {
	l := line{Username: name}
	err := l.fill(ctx, client)
	if e, ok := errors.AsType[*unifapi.Error](err); ok && e.Type != "" && slices.Contains(aboutTheUser, e.StatusCode) {
		l.Error, err = e.Type, nil
	}
	return l, err
}

func (l *line) fill(ctx context.Context, client *http.Client) error {
	profile, err := unifapi.Get[json.RawMessage](ctx, client, "/x/users/by/username/"+url.PathEscape(l.Username), nil)
	if err != nil {
		return err
	}
	var user struct{ ID json.Number } // which takes a string of digits too
	l.Profile = profile.Data
	if json.Unmarshal(l.Profile, &user) != nil || user.ID == "" {
		l.Error = "the profile has no id"
		return nil
	}
	query := url.Values{"max_results": {"100"}} // the largest page takes the fewest calls
	for post, err := range unifapi.List[json.RawMessage](ctx, client, "/x/users/"+user.ID.String()+"/tweets", query) {
		if err != nil {
			return err
		}
		l.Posts = append(l.Posts, post)
	}
	return nil
}

// create writes lines to a new file, which appears whole or not at all.
func create(path string, lines []line) error {
	file, err := os.Create(path + "." + rand.Text())
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	for i := 0; i < len(lines) && err == nil; i++ {
		err = json.NewEncoder(file).Encode(lines[i])
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path) // unlike a rename, this never replaces a file
}
