package replay

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jarcoal/httpmock"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
)

// Player is an [http.RoundTripper] that answers from a recording. It never
// reaches the network, and is safe for concurrent use.
//
// A request matches on its method, path, query and body, in any spelling and JSON
// by meaning. In a query, only the values of one name must keep their order. The
// origin counts only if the recording has several. Repeats are answered in
// recorded order. Anything else, one repeat too many included, fails with an error
// that matches [unifapi.ErrNotSent] and shows the nearest recorded request.
type Player struct {
	path       string
	hooks      []func(field, text string) string
	origin     string   // of all entries, or "" if they have several
	tracks     []*track // in the file's order
	byIdentity map[identity]*track
	keyed      []*track // those with a key in their URL or body
	// anyOrder is set for format 1, which matches a query's values in any order.
	// It holds nil for a request that was recorded in several orders.
	anyOrder map[identity]*track
	// unmatchable holds, by their identity with no body, the entries that were
	// exported without their request body.
	unmatchable  map[identity]*entry
	lastScrubber atomic.Pointer[scrubber]
}

// track is the responses to one request. httpmock's own routes cannot stand in
// for it: they match any query, and their call counts race.
type track struct {
	id      identity
	entries []*entry
	played  atomic.Int64
}

// Load reads a HAR file: one that [Record] wrote, or an export from a browser or a
// proxy. The limit is 256 MiB, both for the file and for its contents once attached
// files are read and compression is undone. Entries that got no response are left
// out, and one that lacks a body fails when it is asked for.
func Load(path string, opts ...Option) (*Player, error) {
	p := &Player{path: path, hooks: newConfig(opts).hooks, byIdentity: map[identity]*track{}, unmatchable: map[identity]*entry{}}
	if err := p.load(); err != nil {
		return nil, fmt.Errorf("replay: %s: %w", path, err)
	}
	return p, nil
}

func (p *Player) load() error {
	entries, version, err := readFile(p.path)
	if err != nil {
		return err
	}
	s := newScrubber(exportedKeys(entries), nil)
	origins := map[string]bool{}
	var spelled tally // a request's spelling can be longer than its text
	for i := range entries {
		e := &entries[i]
		e.url, e.request.body = s.url(e.url), s.body(e.request.body)
		id, err := e.identity()
		if err = cmp.Or(err, spelled.add(len(id[pathPart])+len(id[queryPart])+len(id[bodyPart]))); err != nil {
			return fmt.Errorf("entry %d: %w", e.number, err)
		}
		e.request = message{} // id holds all that matching needs
		p.origin = id[originPart]
		origins[p.origin] = true
		if e.requestFault != nil {
			id[bodyPart] = ""
			p.unmatchable[id] = e
			continue
		}
		t := p.byIdentity[id]
		if t == nil {
			t = &track{id: id}
			p.tracks, p.byIdentity[id] = append(p.tracks, t), t
			if id.hidesKey() {
				p.keyed = append(p.keyed, t)
			}
		}
		t.entries = append(t.entries, e)
	}
	if len(origins) > 1 {
		p.origin = ""
	}
	if version == "1" {
		p.anyOrder = map[identity]*track{}
		for _, t := range p.tracks {
			id := t.id.withSortedValues()
			if _, several := p.anyOrder[id]; several {
				t = nil
			}
			p.anyOrder[id] = t
		}
	}
	return nil
}

// exportedKeys returns the keys that an export holds in the clear, which must
// neither be shown nor keep another key from matching. The search for them takes
// memory, so of a browser's many long tokens, only the shortest count.
func exportedKeys(entries []entry) []string {
	var keys []string
	for _, e := range entries {
		keys = append(keys, apikey.In(e.request.header)...)
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	room := 32 << 10
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool {
		room -= len(key)
		return room < 0 || key == apikey.Redacted
	})
}

func (id identity) withSortedValues() identity {
	id[queryPart] = strings.Join(slices.Sorted(strings.SplitSeq(id[queryPart], "&")), "&")
	return id
}

// RoundTrip implements [http.RoundTripper].
func (p *Player) RoundTrip(req *http.Request) (*http.Response, error) {
	e, _, err := readRequest(req, new(tally))
	if err = cmp.Or(err, req.Context().Err()); err != nil {
		return nil, err
	}
	t, err := p.find(e)
	if err != nil {
		return nil, err
	}
	n := int(t.played.Add(1))
	if n > len(t.entries) {
		m := p.failure("this is request %d for %s, but only %d were recorded", n, t.id, len(t.entries))
		m.surplus = true
		return nil, m
	}
	return p.respond(t.entries[n-1], req)
}

// respond runs only once for an entry, so it can give the header away.
func (p *Player) respond(e *entry, req *http.Request) (*http.Response, error) {
	if e.responseFault != nil {
		return nil, p.failure("entry %d was exported without its whole response body: %v", e.number, e.responseFault)
	}
	if e.conditional && !isConditional(req.Header) {
		return nil, p.failure("entry %d is a 304, which a request with no condition would not get; export it again with the cache off", e.number)
	}
	header, body := e.response.header, e.response.body
	if e.response.wire != nil {
		body = e.response.wire
	}
	length := int64(len(body))
	switch stated := header.Get("Content-Length"); {
	case e.method == http.MethodHead:
		length, _ = strconv.ParseInt(cmp.Or(stated, "-1"), 10, 64)
	case stated != "":
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	resp := httpmock.NewBytesResponse(e.status, body)
	resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
	resp.Header, resp.ContentLength, resp.Request = header, length, req
	return resp, nil
}

func (p *Player) find(e exchange) (*track, error) {
	// Most requests hold no secret, and match as they are.
	if id, err := p.identify(e); err == nil && p.byIdentity[id] != nil {
		return p.byIdentity[id], nil
	}
	keys := apikey.In(e.request.header)
	id, err := p.identify(p.scrubber(keys).exchange(e))
	if err != nil {
		return nil, p.failure("the request cannot match: %v", err)
	}
	if t := p.byIdentity[id]; t != nil {
		return t, nil
	}
	for _, t := range p.keyed {
		if t.id.covers(id, keys) {
			return t, nil
		}
	}

	if t := p.anyOrder[id.withSortedValues()]; t != nil {
		return t, nil
	}
	if e := p.unmatchable[identity{id[methodPart], id[originPart], id[pathPart], id[queryPart]}]; e != nil {
		return nil, p.failure("%s was not recorded, unless as entry %d, which was exported without its whole request body: %v", id, e.number, e.requestFault)
	}
	if len(p.tracks) == 0 {
		return nil, p.failure("%s was not recorded, and nor was anything else", id)
	}
	nearest := slices.MinFunc(p.tracks, func(a, b *track) int { return cmp.Compare(a.id.distance(id), b.id.distance(id)) })
	return nil, p.failure("%s was not recorded. The nearest is entry %d, %s: %s. To record anew, run: %s=all go test -count=1",
		id, nearest.entries[0].number, nearest.id, nearest.id.differences(id), recordVariable)
}

func (p *Player) identify(e exchange) (identity, error) {
	id, err := e.identity()
	id[originPart] = cmp.Or(p.origin, id[originPart])
	return id, err
}

// scrubber returns a scrubber for keys. It reuses the last one, as keys seldom change.
func (p *Player) scrubber(keys []string) scrubber {
	last := p.lastScrubber.Load()
	if last == nil || !slices.Equal(last.given, keys) {
		last = new(newScrubber(keys, p.hooks))
		p.lastScrubber.Store(last)
	}
	return *last
}

func (p *Player) failure(format string, args ...any) miss {
	return miss{text: fmt.Sprintf("replay: %s: %s", p.path, fmt.Sprintf(format, args...))}
}

// miss is a request that a recording cannot answer.
type miss struct {
	text string
	// surplus is true if the request was recorded, but not this often.
	surplus bool
}

func (m miss) Error() string { return m.text }
func (miss) Unwrap() error   { return unifapi.ErrNotSent }
