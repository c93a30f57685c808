package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/unifapi/unifapi"
)

type callCommand struct {
	Path   string   `arg:"" help:"The operation's path, such as /x/users/101."`
	Fields []string `arg:"" optional:"" sep:"none" name:"name=value" help:"The query's fields."`
	Data   *string  `placeholder:"JSON" help:"POST this JSON object. @FILE reads it from a file, and @- from standard input."`
	All    bool     `help:"Follow a listing's pages, and print each row on a line."`
}

func (c *callCommand) Run(ctx context.Context, s *settings) error {
	path, fields, err := splitTarget(c.Path, c.Fields)
	if err != nil {
		return err
	}
	r := request{path: path, query: url.Values{}}
	for _, f := range fields {
		r.query.Add(f.name, f.value)
	}
	if r.body, err = readData(c.Data); err != nil {
		return err
	}
	if info, err := r.inspect(); err != nil {
		return usagef("%w", err)
	} else if c.All && info.BatchSize > 1 {
		return usagef("%w", errNoListing)
	}
	session, err := s.openOwn()
	if err != nil {
		return err
	}
	defer session.close()
	defer every(200*time.Millisecond, announceWaits(session.transport))()
	if c.All {
		return printRows(ctx, session.client, r)
	}
	return printAnswer(ctx, session.client, r)
}

// printAnswer prints the whole answer, as the API sent it.
func printAnswer(ctx context.Context, client *http.Client, r request) error {
	tap := &bodyTap{next: client.Transport}
	_, err := r.fetch(ctx, &http.Client{Transport: tap})
	// An answer that was cut short or makes no sense was still paid for.
	if _, refused := errors.AsType[*unifapi.Error](err); !refused && tap.body.Len() > 0 {
		body := tap.body.Bytes()
		if odd, ok := errors.AsType[*unifapi.DecodeError](err); ok {
			body = odd.Body // with any key hidden
		}
		_, writeErr := fmt.Fprintf(stdout{}, "%s\n", bytes.TrimSpace(body))
		err = cmp.Or(err, writeErr)
	}
	return err
}

// bodyTap keeps the body of the last response, as it is read.
type bodyTap struct {
	next http.RoundTripper
	body bytes.Buffer
}

func (t *bodyTap) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if t.body.Reset(); err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, &t.body), resp.Body}
	}
	return resp, err
}

// printRows prints each page before it buys the next.
func printRows(ctx context.Context, client *http.Client, r request) error {
	for page, err := range r.pages(ctx, client, "") {
		var lines bytes.Buffer
		for _, row := range page.Items {
			_ = json.Compact(&lines, row) // it was just decoded
			lines.WriteByte('\n')
		}
		if odd, ok := errors.AsType[*unifapi.DecodeError](err); ok { // it was still paid for
			return fmt.Errorf("a page is not one of a listing: %w; it was:\n%s", err, bytes.TrimSpace(odd.Body))
		} else if err != nil {
			return err
		}
		if _, err := lines.WriteTo(stdout{}); err != nil {
			return err
		}
	}
	return nil
}

// announceWaits returns a func that tells the user of each new wait for the quota.
func announceWaits(transport *unifapi.Transport) func() {
	var told time.Time
	return func() {
		s := transport.Snapshot()
		if wait := time.Until(s.Reset); s.Queued > 0 && s.Remaining == 0 && wait > 0 && time.Now().After(told) {
			told = s.Reset.Add(time.Second)
			note("waiting %v for the quota", wait.Round(time.Second/10))
		}
	}
}

// every calls f at intervals, until stop is called.
func every(interval time.Duration, f func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-quit:
				return
			case <-time.After(interval):
				f()
			}
		}
	}()
	return func() { close(quit); <-done }
}
