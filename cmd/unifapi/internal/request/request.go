// Package request reads an API request from the command line, checks it, and sends it.
package request

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// ErrNoListing says that --all was given for an operation that has no pages.
var ErrNoListing = errors.New(
	"--all is for listings, as are --limit, --since and --new, and this operation does not give one")

var windowsPath = regexp.MustCompile(`^[A-Za-z]:[/\\]`)

// Request is a GET, or a POST if Body is not nil.
type Request struct {
	Path   string // escaped
	Fields []Field
	Body   json.RawMessage
}

// Field is one name=value of a query, not escaped.
type Field struct{ Name, Value string }

// Parse returns the GET for a target such as /a?b=c. Each of args adds a field, as name=value.
func Parse(target string, args []string) (Request, error) {
	switch {
	case windowsPath.MatchString(target):
		return Request{}, exit.Usagef("the path is %.80s, as Git Bash rewrites one that starts with a slash; "+
			"leave that slash out, or set MSYS_NO_PATHCONV=1", target)
	case strings.HasPrefix(target, `"`):
		return Request{}, exit.Usagef("the path %.80s starts with a quote; give it without", target)
	case strings.Contains(target, "://") && !strings.HasPrefix(target, "/"):
		return Request{}, exit.Usagef(
			"give a path such as /x/users/101, and not a whole URL; the rest comes from UNIFAPI_BASE_URL")
	}
	path, query, _ := strings.Cut(target, "?")
	r := Request{Path: path}
	for pair := range strings.FieldsFuncSeq(query, func(c rune) bool { return c == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if nameErr != nil || valueErr != nil {
			return Request{}, exit.Usagef(
				"the query has a stray %%; give %q as an argument of its own, where it needs no escaping", pair)
		}
		r.Fields = append(r.Fields, Field{name, value})
	}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return Request{}, exit.Usagef("%q is not a field of the form name=value", arg)
		}
		r.Fields = append(r.Fields, Field{name, value})
	}
	return r, nil
}

func (r Request) query() url.Values {
	query := url.Values{}
	for _, f := range r.Fields {
		query.Add(f.Name, f.Value)
	}
	return query
}

// Inspect checks the request and describes it, with no call.
func (r Request) Inspect() (info unifapi.RequestInfo, err error) {
	var members map[string]json.RawMessage
	switch {
	case r.Body == nil:
	case json.Unmarshal(r.Body, &members) != nil || members == nil || !utf8.Valid(r.Body):
		return info, fmt.Errorf("--data is not a JSON object: %.200q", r.Body)
	case len(r.Fields) > 0:
		return info, errors.New("a POST takes all of its parameters in --data, and none as name=value")
	}
	info, err = unifapi.Inspect(r.Path, r.query(), r.Body)
	if err != nil {
		err = fmt.Errorf("%q is not a valid path: it has an empty, . or .. part, a #, or a stray %%", r.Path)
	}
	return info, err
}

// CheckListing refuses --all for a request that is known to give no listing. That is a GET
// that can be batched. A POST that can be has its one record in a list.
func (r Request) CheckListing(info unifapi.RequestInfo) error {
	if r.Body == nil && info.BatchSize > 1 {
		return exit.Usagef("%w", ErrNoListing)
	}
	return nil
}

// Send makes one call, and returns its answer.
func (r Request) Send(
	ctx context.Context, client *http.Client, opts ...unifapi.CallOption,
) (*unifapi.Response[json.RawMessage], error) {
	if r.Body != nil {
		return unifapi.Post[json.RawMessage](ctx, client, r.Path, r.Body, opts...)
	}
	return unifapi.Get[json.RawMessage](ctx, client, r.Path, r.query(), opts...)
}

// Client is a client, and the meter that it was made with.
type Client struct {
	HTTP  *http.Client
	Meter *unifapi.Meter
}

// affordable returns the most rows of a page that the spend limit would not cut.
func (c Client) affordable() int {
	if c.Meter.Limit == 0 {
		return math.MaxInt
	}
	return int(max(min(c.Meter.Limit-c.Meter.Spent(), c.Meter.PerCall, math.MaxInt32), 1))
}

// Page is one page of a listing, with its items left as JSON.
type Page = unifapi.Page[json.RawMessage]

// Pages follows the request's listing from a position, or from its start if that is "". wanted
// tells how many more rows are wanted, or math.MaxInt for all. Each page is as large as that, the
// operation and the spend limit allow.
func (r Request) Pages(
	ctx context.Context, client Client, from string, wanted func() int, opts ...unifapi.CallOption,
) iter.Seq2[Page, error] {
	info, _ := r.Inspect() // Pages reports the error
	opts = append(opts, unifapi.WithPageSizes(func() int {
		if info.Unpaged || info.Price == 0 { // a smaller page would lose rows, or save nothing
			return wanted()
		}
		return min(wanted(), client.affordable())
	}))
	if r.Body != nil {
		return unifapi.PostPages[json.RawMessage](ctx, client.HTTP, r.Path, r.Body, from, opts...)
	}
	return unifapi.Pages[json.RawMessage](ctx, client.HTTP, r.Path, r.query(), from, opts...)
}
