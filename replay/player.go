package replay

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/replay/internal/har"
)

// Player is an [http.RoundTripper] that answers from a recording. It never
// reaches the network, and is safe for concurrent use.
//
// A request matches on its method, path, query and body. Escaping does not count,
// and JSON is compared by meaning. In a query, only the values of one name must keep
// their order. The origin counts only if the recording has several. Repeats are
// answered in recorded order. Any other request, or one repeat too many, fails with an
// error that matches [unifapi.ErrNotSent] and shows the nearest recorded request.
type Player struct {
	path         string
	hooks        []func(field, text string) string
	lastScrubber atomic.Pointer[scrubber]

	origin     string   // of all entries, or "" if they have several
	tracks     []*track // in the file's order
	byIdentity map[identity]*track
	keyMarked  []*track // those that had a key scrubbed from their URL or body
	// bySortedValues is filled only for format 1, which matches a query's values in any order.
	bySortedValues map[identity][]*track
	// unmatchable holds the entries that were exported without their request body.
	unmatchable map[identity]*har.Entry
}

// track is the entries for one request, in recorded order. httpmock's routes cannot
// stand in for it: they match any query, and their call counts race.
type track struct {
	id      identity
	entries []*har.Entry
	played  atomic.Int64
}

// Load reads a HAR file: one that [Record] wrote, or an export from a browser or a
// proxy. The limit is 256 MiB, both for the file and for its contents once attached
// files are read and compression is undone. Entries that got no response are left
// out, and one that lacks a body fails when it is asked for. If an export's 304 holds
// the body from the browser's cache, a request with no condition gets it in a 200.
func Load(path string, opts ...Option) (*Player, error) {
	p := &Player{
		path: path, hooks: newConfig(opts).hooks, byIdentity: map[identity]*track{},
		bySortedValues: map[identity][]*track{}, unmatchable: map[identity]*har.Entry{},
	}
	if err := p.load(); err != nil {
		return nil, fmt.Errorf("replay: %s: %w", path, err)
	}
	return p, nil
}

func (p *Player) load() error {
	entries, format, err := har.Read(p.path)
	if err != nil {
		return err
	}
	s := newScrubber(keysIn(entries), nil)
	origins := map[string]bool{}
	var size har.Tally // of the identities, which can be longer than their requests
	for _, e := range entries {
		e.URL, e.Request.Body = s.url(e.URL), s.body(e.Request.Body)
		id, err := identify(*e)
		if err == nil {
			err = size.Add(len(id[canonical.Path]) + len(id[canonical.Query]) + len(id[canonical.Body]))
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", e.Number, err)
		}
		e.Request.Header, e.Request.Body = nil, nil // id holds all that matching needs
		p.add(id, e, format)
		p.origin = id[canonical.Origin]
		origins[p.origin] = true
	}
	if len(origins) > 1 {
		p.origin = ""
	}
	return nil
}

func (p *Player) add(id identity, e *har.Entry, format string) {
	if e.Request.Fault != nil {
		p.unmatchable[id.withoutBody()] = e
		return
	}
	if t := p.byIdentity[id]; t != nil {
		t.entries = append(t.entries, e)
		return
	}
	t := &track{id: id, entries: []*har.Entry{e}}
	p.tracks, p.byIdentity[id] = append(p.tracks, t), t
	if id.hasKeyMark() {
		p.keyMarked = append(p.keyMarked, t)
	}
	if format == har.Format1 {
		sorted := id.withSortedValues()
		p.bySortedValues[sorted] = append(p.bySortedValues[sorted], t)
	}
}

// RoundTrip implements [http.RoundTripper].
func (p *Player) RoundTrip(req *http.Request) (*http.Response, error) {
	asked, err := readRequest(req, new(har.Tally))
	if err := cmp.Or(err, req.Context().Err()); err != nil {
		return nil, err
	}
	t, err := p.find(asked)
	if err != nil {
		return nil, err
	}
	n := int(t.played.Add(1))
	if n > len(t.entries) {
		m := p.missf("this is request %d for %s, but only %d were recorded", n, t.id, len(t.entries))
		m.surplus = true
		return nil, m
	}
	resp, err := t.entries[n-1].Respond(req)
	if err != nil {
		return nil, p.missf("%v", err)
	}
	return resp, nil
}

func (p *Player) find(asked har.Entry) (*track, error) {
	// Most requests hold no secret, and match without being scrubbed.
	if id, err := p.identify(asked); err == nil && p.byIdentity[id] != nil {
		return p.byIdentity[id], nil
	}
	keys := apikey.In(asked.Request.Header)
	id, err := p.identify(p.scrubber(keys).entry(asked))
	if err != nil {
		return nil, p.missf("the request cannot match: %v", err)
	}
	if t := p.byIdentity[id]; t != nil {
		return t, nil
	}
	for _, t := range p.keyMarked {
		if slices.EqualFunc(id[:], t.id[:], func(text, recorded string) bool { return fits(text, recorded, keys) }) {
			return t, nil
		}
	}
	if orders := p.bySortedValues[id.withSortedValues()]; len(orders) == 1 {
		return orders[0], nil
	}
	return nil, p.notRecorded(id)
}

// identify gives a request the recording's origin, if there is only one.
func (p *Player) identify(asked har.Entry) (identity, error) {
	id, err := identify(asked)
	id[canonical.Origin] = cmp.Or(p.origin, id[canonical.Origin])
	return id, err
}

// scrubber returns a scrubber for keys. It reuses the last one, as keys seldom change.
func (p *Player) scrubber(keys []string) *scrubber {
	s := p.lastScrubber.Load()
	if s == nil || !slices.Equal(s.keys, keys) {
		s = newScrubber(keys, p.hooks)
		p.lastScrubber.Store(s)
	}
	return s
}
