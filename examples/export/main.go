// Export writes the profile and posts of each username as JSON Lines.
//
//	export [-live] [-out FILE] [FILE with one username a line, or - for standard input]
//
// After Ctrl-C or a 402, run it again: it skips the users already written, and
// resumes the others at the page where they stopped.
//
// By default it exports made-up users from a stand-in on loopback. With -live
// it calls the real API, with the key in UNIFAPI_API_KEY. That costs money.
package main

import (
	"cmp"
	"context"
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
	"github.com/unifapi/unifapi/unifapitest"
)

func main() {
	live := flag.Bool("live", false, "call the real API, which costs money")
	out := flag.String("out", "", "the `file` to append to (default export-demo.jsonl, or export.jsonl with -live)")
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
		if names, err = readNames(args[0]); err != nil {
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
		return export(ctx, os.Stdout, unifapi.NewClient(os.Getenv("UNIFAPI_API_KEY")), names, cmp.Or(out, "export.jsonl"))
	}
	server := unifapitest.NewServer(unifapitest.Config{Window: time.Second, Latency: 50 * time.Millisecond, Credits: credits})
	defer server.Close()
	return export(ctx, os.Stdout, server.Client(), names, cmp.Or(out, "export-demo.jsonl"))
}

// export appends to the file at path what it does not yet hold about names.
func export(ctx context.Context, log io.Writer, client *http.Client, names []string, path string) error {
	file, written, err := openOutput(path)
	if err != nil {
		return err
	}
	defer file.Close()
	todo := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return written[name].Done })

	var credits float64
	left := len(todo)
	for result := range pool.Map(ctx, slices.Values(todo), func(ctx context.Context, name string) (line, error) {
		return fetch(ctx, client, name, written[name])
	}) {
		l := result.Value // beside an error, this is the part that was paid for
		if e, ok := errors.AsType[*unifapi.Error](result.Err); ok && slices.Contains(hopeless, e.Type) {
			l.Done, l.Error = true, e.Type
		}
		if l.Done || l.Credits > 0 || l.Profile != nil || len(l.Posts) > 0 {
			if err := json.NewEncoder(file).Encode(l); err != nil {
				return err
			}
		}
		if credits += l.Credits; l.Done {
			left--
		}
		if result.Err != nil && !errors.Is(result.Err, pool.ErrStopped) {
			fmt.Fprintf(log, "%q: %v\n", result.Input, result.Err)
		}
	}
	fmt.Fprintf(log, "%s: %d users done, %d skipped, %.10g credits spent\n", path, len(todo)-left, len(names)-len(todo), credits)
	if left > 0 {
		return fmt.Errorf("%d users are unfinished; what was paid for is saved, so run it again to resume", left)
	}
	return file.Close()
}

// hopeless are the API's errors that a rerun would only buy again.
var hopeless = []string{"not_found", "invalid_id"}

// fetch gets what is missing of one user.
func fetch(ctx context.Context, client *http.Client, name string, before progress) (line, error) {
	l := line{Username: name, ID: before.ID, Next: before.Next}
	if l.ID == "" {
		resp, err := unifapi.Get[json.RawMessage](ctx, client, "/x/users/by/username/"+url.PathEscape(name), nil)
		if e, ok := errors.AsType[*unifapi.Error](err); ok {
			l.Credits = e.Billing.CreditsCharged
		} else if e, ok := errors.AsType[*unifapi.DecodeError](err); ok {
			l.Credits = e.Billing.CreditsCharged
		}
		if resp == nil {
			return l, err
		}
		if l.Profile, l.ID, l.Credits = resp.Data, idOf(resp.Data), resp.Billing.CreditsCharged; l.ID == "" {
			l.Done, l.Error = true, "the profile has no id"
			return l, errors.New(l.Error)
		}
	}
	for page, err := range unifapi.Pages[json.RawMessage](ctx, client, "/x/users/"+url.PathEscape(l.ID)+"/tweets", nil, l.Next) {
		// A page that was cut short comes again in full.
		l.Posts = append(l.Posts, slices.DeleteFunc(page.Items, func(post json.RawMessage) bool { return before.posts[idOf(post)] })...)
		l.Next, l.Done = page.Next, page.Last
		l.Credits += page.Billing.CreditsCharged
		if err != nil {
			return l, err
		}
	}
	return l, nil
}

// idOf returns a record's id, which may be a string or a number, or else "".
func idOf(record json.RawMessage) string {
	var r struct{ ID json.RawMessage }
	var id string
	if json.Unmarshal(record, &r) == nil && json.Unmarshal(r.ID, &id) != nil {
		return string(r.ID)
	}
	return id
}
