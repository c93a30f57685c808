package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/cost"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

type callCommand struct {
	Path   string   `arg:"" help:"The operation's path, such as /x/users/101."`
	Fields []string `arg:"" optional:"" sep:"none" name:"name=value" help:"The query's fields."`
	Data   *string  `placeholder:"JSON" help:"POST this JSON object. @FILE reads it from a file, and @- from standard input."`
	listingFlags
	DryRun bool `help:"Tell the most that it can cost, with no call."`
	settings
}

// listingFlags say how much of a listing to buy.
type listingFlags struct {
	All   bool `help:"Follow a listing's pages to its end."`
	Limit *int `placeholder:"N" help:"Follow a listing's pages, and buy only its first N rows."`
}

// limit returns --limit, or 0.
func (f listingFlags) limit() (int, error) {
	switch {
	case f.Limit == nil:
		return 0, nil
	case *f.Limit < 1:
		return 0, exit.Usagef("--limit must be above 0")
	}
	return *f.Limit, nil
}

func (c *callCommand) Run(ctx context.Context) error {
	r, err := parseRequest(c.Path, c.Fields, c.Data)
	if err != nil {
		return err
	}
	info, err := r.Inspect()
	if err != nil {
		return exit.Usagef("%w", err)
	}
	limit, err := c.limit()
	if err != nil {
		return err
	}
	var estimate cost.Estimate
	isListing := c.All || limit > 0
	if isListing {
		err = r.CheckListing(info)
		estimate.AddListing(info, limit, 0)
	} else {
		estimate.AddCall(info, 1)
	}
	if err != nil {
		return err
	}
	if c.DryRun {
		_, err := fmt.Fprintln(stdout{}, estimate.Describe(c.spendLimit()))
		return err
	}

	session, err := c.openOwn()
	if err != nil {
		return err
	}
	defer session.close()
	defer showWaits(session.transport)()
	if !isListing {
		return printAnswer(ctx, session.HTTP, r)
	}
	note("%s", estimate.Describe(c.spendLimit()))
	return printItems(ctx, session.Client, r, cmp.Or(limit, math.MaxInt))
}

// parseRequest builds a request from its arguments and --data, which may name a file as @FILE.
func parseRequest(target string, fields []string, data *string) (request.Request, error) {
	r, err := request.Parse(target, fields)
	if err != nil || data == nil {
		return r, err
	}
	name, isFile := strings.CutPrefix(*data, "@")
	if !isFile {
		r.Body = []byte(*data)
		return r, nil
	}
	file, err := table.Open(name)
	if err != nil {
		return r, exit.Usagef("--data: %w", err)
	}
	defer file.Close()
	r.Body, err = io.ReadAll(table.AsUTF8(file))
	return r, err
}

// printAnswer prints the whole answer, as the API sent it.
func printAnswer(ctx context.Context, client *http.Client, r request.Request) error {
	tap := &bodyTap{next: client.Transport}
	_, err := r.Send(ctx, &http.Client{Transport: tap})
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
	t.body.Reset()
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, &t.body), resp.Body}
	}
	return resp, err
}

// printItems prints up to wanted rows, one a line. It prints each page before it buys the next.
func printItems(ctx context.Context, client request.Client, r request.Request, wanted int) error {
	for page, err := range r.Pages(ctx, client, "", func() int { return wanted }) {
		var lines bytes.Buffer
		items := page.Items[:min(len(page.Items), wanted)]
		wanted -= len(items)
		for _, item := range items {
			_ = json.Compact(&lines, item) // it was just decoded
			lines.WriteByte('\n')
		}
		if odd, ok := errors.AsType[*unifapi.DecodeError](err); ok { // it was still paid for
			return fmt.Errorf("a page is not one of a listing: %w; it was:\n%s", err, bytes.TrimSpace(odd.Body))
		} else if err != nil {
			return err
		}
		if _, err := lines.WriteTo(stdout{}); err != nil || wanted == 0 {
			return err
		}
	}
	return nil
}
