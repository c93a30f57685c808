package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unifapi/unifapi"
)

// request is one call: a GET, or a POST if it has a body.
type request struct {
	path  string // escaped
	query url.Values
	body  json.RawMessage
}

var errNoListing = errors.New("--all is for listings, and this operation does not give one")

// field is one name=value of a query, as text.
type field struct{ name, value string }

// splitTarget parts a path from any query that was typed after it, and adds the fields.
func splitTarget(target string, args []string) (path string, fields []field, err error) {
	if strings.Contains(target, "://") && !strings.HasPrefix(target, "/") {
		return "", nil, usagef("give a path such as /x/users/101, and not a whole URL; the rest comes from UNIFAPI_BASE_URL")
	}
	path, query, _ := strings.Cut(target, "?")
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if nameErr != nil || valueErr != nil {
			return "", nil, usagef("the query has a stray %%; give %q as an argument of its own, where it needs no escaping", pair)
		}
		fields = append(fields, field{name, value})
	}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return "", nil, usagef("%q is not a field of the form name=value", arg)
		}
		fields = append(fields, field{name, value})
	}
	return path, fields, nil
}

// readData returns the text of --data, which may name a file as @FILE, or be nil.
func readData(data *string) ([]byte, error) {
	if data == nil {
		return nil, nil
	}
	name, isFile := strings.CutPrefix(*data, "@")
	if !isFile {
		return append([]byte{}, *data...), nil
	}
	file, err := openInput(name)
	if err != nil {
		return nil, usagef("--data: %w", err)
	}
	defer file.Close()
	return io.ReadAll(asUnicode(file))
}

// openInput opens a file, or standard input for "-".
func openInput(name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(name)
}

// asUnicode drops a byte order mark, and turns the UTF-16 that one announces into UTF-8.
func asUnicode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// inspect checks a request, and describes it.
func (r request) inspect() (unifapi.RequestInfo, error) {
	if r.body != nil {
		var members map[string]json.RawMessage
		switch err := json.Unmarshal(r.body, &members); {
		case err != nil || members == nil || !utf8.Valid(r.body):
			return unifapi.RequestInfo{}, fmt.Errorf("--data is not a JSON object: %.200q", r.body)
		case len(r.query) > 0:
			return unifapi.RequestInfo{}, errors.New("a POST takes all of its parameters in --data, and none as name=value")
		}
	}
	info, err := unifapi.Inspect(r.path, r.query, r.body)
	if err != nil {
		err = fmt.Errorf("%q is not a valid path: it has an empty, . or .. part, a #, or a stray %%", r.path)
	}
	return info, err
}

// fetch makes the call, and returns its data.
func (r request) fetch(ctx context.Context, client *http.Client) (*unifapi.Response[json.RawMessage], error) {
	if r.body != nil {
		return unifapi.Post[json.RawMessage](ctx, client, r.path, r.body)
	}
	return unifapi.Get[json.RawMessage](ctx, client, r.path, r.query)
}

// pages follows the call's listing from a position, or from "" for its start.
func (r request) pages(ctx context.Context, client *http.Client, from string) iter.Seq2[unifapi.Page[json.RawMessage], error] {
	if r.body != nil {
		return unifapi.PostPages[json.RawMessage](ctx, client, r.path, r.body, from)
	}
	return unifapi.Pages[json.RawMessage](ctx, client, r.path, r.query, from)
}
