package replay

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/jarcoal/httpmock"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
)

// Player is an [http.RoundTripper] that answers from a recording. It never
// reaches the network, and is safe for concurrent use.
//
// A request matches on its method, path, query in any order or spelling, and
// body, JSON by meaning. The origin counts only if the recording has several.
// Repeats are answered in recorded order. Anything else, one repeat too many
// included, fails with an error that matches [unifapi.ErrNotSent] and shows the
// nearest recorded request.
type Player struct {
	path       string
	hooks      []func(field, text string) string
	oneOrigin  bool
	tracks     []*track // in the file's order
	byIdentity map[identity]*track
	keyed      []*track // those with a key in their URL or body
	lastKeys   atomic.Pointer[keyScrubber]
}

// track is the responses to one request. httpmock's own routes cannot stand in
// for it: they match any query, and their call counts race.
type track struct {
	id         identity
	entry      int // the first, counted from 1
	responders []httpmock.Responder
	played     atomic.Int64
}

// Load reads a HAR file of up to 256 MiB: one that [Record] wrote, or an export
// from a browser or a proxy. Entries that got no response are left out.
func Load(path string, opts ...Option) (*Player, error) {
	p := &Player{path: path, hooks: newConfig(opts).hooks, byIdentity: map[identity]*track{}}
	if err := p.load(); err != nil {
		return nil, fmt.Errorf("replay: %s: %w", path, err)
	}
	return p, nil
}

func (p *Player) load() error {
	entries, err := readFile(p.path)
	if err != nil {
		return err
	}
	// An export may hold its key in the clear, where it must neither be shown nor
	// keep another key from matching.
	var keys []string
	for _, e := range entries {
		keys = append(keys, apikey.In(e.request.header)...)
	}
	s := newScrubber(slices.DeleteFunc(keys, func(key string) bool { return key == apikey.Redacted }), nil)

	origins := map[string]bool{}
	for _, e := range entries {
		e.url, e.request.body = s.url(e.url), []byte(s.text("body", string(e.request.body)))
		id, err := identify(e.exchange)
		if err != nil {
			return fmt.Errorf("entry %d: %w", e.number, err)
		}
		t := p.byIdentity[id]
		if t == nil {
			t = &track{id: id, entry: e.number}
			p.tracks, p.byIdentity[id], origins[id[originPart]] = append(p.tracks, t), t, true
			if id.hidesKey() {
				p.keyed = append(p.keyed, t)
			}
		}
		t.responders = append(t.responders, p.responder(e.number, e.exchange))
	}
	p.oneOrigin = len(origins) == 1
	return nil
}

func (p *Player) responder(number int, e exchange) httpmock.Responder {
	if e.bodiless {
		return httpmock.NewErrorResponder(p.failure("entry %d was exported without its whole response body", number))
	}
	status, header, body := e.status, e.response.header, e.response.body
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
	// It runs only once, so it can give its header away.
	return func(req *http.Request) (*http.Response, error) {
		resp := httpmock.NewBytesResponse(status, body)
		resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
		resp.Header, resp.ContentLength, resp.Request = header, length, req
		return resp, nil
	}
}

// RoundTrip implements [http.RoundTripper].
func (p *Player) RoundTrip(req *http.Request) (*http.Response, error) {
	e, _, err := readRequest(req)
	if err = cmp.Or(err, req.Context().Err()); err != nil {
		return nil, err
	}
	t, err := p.find(e)
	if err != nil {
		return nil, err
	}
	n := int(t.played.Add(1))
	if n > len(t.responders) {
		return nil, p.failure("this is request %d for %s, but only %d were recorded", n, t.id, len(t.responders))
	}
	return t.responders[n-1](req)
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

	if len(p.tracks) == 0 {
		return nil, p.failure("%s was not recorded, and nor was anything else", id)
	}
	nearest := slices.MinFunc(p.tracks, func(a, b *track) int { return cmp.Compare(a.id.distance(id), b.id.distance(id)) })
	return nil, p.failure("%s was not recorded. The nearest is entry %d, %s: %s. To record anew, run: %s=all go test -count=1",
		id, nearest.entry, nearest.id, nearest.id.differences(id), recordVariable)
}

func (p *Player) identify(e exchange) (identity, error) {
	id, err := identify(e)
	if p.oneOrigin {
		id[originPart] = p.tracks[0].id[originPart]
	}
	return id, err
}

// scrubber hides keys. It remembers the last ones, which seldom change.
func (p *Player) scrubber(keys []string) scrubber {
	last := p.lastKeys.Load()
	if last == nil || !slices.Equal(last.keys, keys) {
		last = &keyScrubber{keys, newScrubber(keys, p.hooks)}
		p.lastKeys.Store(last)
	}
	return last.scrubber
}

type keyScrubber struct {
	keys     []string
	scrubber scrubber
}

func (p *Player) failure(format string, args ...any) error {
	return miss(fmt.Sprintf("replay: %s: %s", p.path, fmt.Sprintf(format, args...)))
}

// miss is a request that a recording cannot answer.
type miss string

func (m miss) Error() string { return string(m) }
func (miss) Unwrap() error   { return unifapi.ErrNotSent }
