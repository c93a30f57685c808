package unifapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// tokenNames are the names under which a paging token comes back and is sent.
var tokenNames = []string{"offset_token", "search_after_token", "cursor"}

// PostList is [List] for the POST operations that page: it yields the items of
// data.results. The body is a JSON object, as for [Post], and its "limit" sets
// the size of a page.
//
// It pages by "offset", or by a token once the server sends one, until a page
// is empty or data.total_count is reached.
func PostList[T any](ctx context.Context, c *http.Client, path string, body any) iter.Seq2[T, error] {
	return items(PostPages[T](ctx, c, path, body, ""))
}

// PostPages is [Pages] for the operations of [PostList].
func PostPages[T any](ctx context.Context, c *http.Client, path string, body any, from string) iter.Seq2[Page[T], error] {
	base, start, bodyErr := splitBody(body)
	return func(yield func(Page[T], error) bool) {
		l := postListing[T]{path: path, base: base}
		pages(from, func(at string) (fetched[T], error) {
			here, err := start, bodyErr
			if err == nil && at != "" {
				here, err = parsePosition(at)
			}
			if err != nil {
				return fetched[T]{}, notSent(err)
			}
			return l.fetch(ctx, c, here)
		})(yield)
	}
}

// postListing is one pass over a POST operation's pages.
type postListing[T any] struct {
	path  string
	base  map[string]json.RawMessage
	total *int // the last one stated
}

func (l *postListing[T]) fetch(ctx context.Context, c *http.Client, here position) (f fetched[T], err error) {
	var next position
	servedFrom := here.offset
	op := operation{method: http.MethodPost, path: l.path, body: here.body(l.base)}
	f.envelope, err = op.do(ctx, c, func(d *jsonwalk.Walker) {
		d.Object(func(name string) {
			switch {
			case name == "results":
				f.raw = d.Value(&f.items)
			case name == "total_count":
				var total *int
				d.Value(&total)
				l.total = cmp.Or(total, l.total)
			case name == "offset" && here.token == "":
				d.Value(&servedFrom)
			case slices.Contains(tokenNames, name):
				var token string
				if d.Value(&token); token != "" {
					next.name, next.token = name, token
				}
			default:
				d.Skip()
			}
		})
		if f.raw == nil && (l.total == nil || here.offset < *l.total) {
			d.Fail(errors.New(`its data has no "results"`))
		}
	})
	if err == nil && len(f.items) > 0 && servedFrom < here.offset {
		err = fmt.Errorf("%w: the server answered offset %d with the rows from %d", ErrBrokenPaging, here.offset, servedFrom)
	}

	next.offset = unknownOffset
	if here.offset != unknownOffset {
		next.offset = here.offset + len(f.items)
	}
	f.next = next.String()
	f.cursor = cmp.Or(next.token, f.next)
	if l.total != nil && next.offset != unknownOffset {
		f.last = next.offset >= *l.total || len(f.items) == 0 && next.token == ""
	} else {
		f.last = len(f.items) == 0 || here.token != "" && next.token == ""
	}
	return f, err
}

// unknownOffset is the offset of a listing that began at the caller's token.
const unknownOffset = -1

// position is a place in a POST listing: an offset, and maybe a token for it.
type position struct {
	offset      int
	name, token string
}

// String is "offset" or "offset:name:token", the form of Page.Next.
func (p position) String() string {
	if p.token == "" {
		return strconv.Itoa(p.offset)
	}
	return fmt.Sprintf("%d:%s:%s", p.offset, p.name, p.token)
}

func parsePosition(s string) (p position, err error) {
	offset, rest, hasToken := strings.Cut(s, ":")
	p.name, p.token, _ = strings.Cut(rest, ":")
	p.offset, err = strconv.Atoi(offset)
	if err != nil || hasToken && (p.token == "" || !slices.Contains(tokenNames, p.name)) || !hasToken && p.offset < 0 {
		return p, fmt.Errorf("cannot resume from %q, which is not the Next of a page from PostPages", s)
	}
	return p, nil
}

// body is base with the position in it. A token stands in for the offset.
func (p position) body(base map[string]json.RawMessage) []byte {
	fields := maps.Clone(base)
	if p.token == "" {
		fields["offset"] = json.RawMessage(strconv.Itoa(p.offset))
	} else {
		fields[p.name], _ = json.Marshal(p.token)
	}
	body, _ := json.Marshal(fields) // it is made of valid JSON
	return body
}

// splitBody parts a caller's body into its position and its other fields.
func splitBody(body any) (base map[string]json.RawMessage, start position, err error) {
	encoded, err := encodeBody(body)
	if err != nil {
		return nil, start, err
	}
	if json.Unmarshal(encoded, &base) != nil {
		return nil, start, errors.New("the body of a listing is not a JSON object")
	}
	if raw, ok := base["offset"]; ok && (json.Unmarshal(raw, &start.offset) != nil || start.offset < 0) {
		return nil, start, fmt.Errorf("the body's offset, %s, is not a count", raw)
	}
	delete(base, "offset")
	for _, name := range tokenNames {
		var token string
		if raw, ok := base[name]; ok && json.Unmarshal(raw, &token) != nil {
			return nil, start, fmt.Errorf("the body's %s, %s, is not a string", name, raw)
		}
		if token != "" {
			start = position{unknownOffset, name, token}
		}
		delete(base, name)
	}
	return base, start, nil
}
