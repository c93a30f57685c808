package replay

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/tape"
)

// miss is the error for a request that a recording cannot answer.
type miss struct {
	text string
	// surplus is true if the request was recorded, but not this often.
	surplus bool
}

func (m miss) Error() string { return m.text }
func (miss) Unwrap() error   { return unifapi.ErrNotSent }

func (p *Player) missf(format string, args ...any) miss {
	return miss{text: fmt.Sprintf("replay: %s: %s", p.path, fmt.Sprintf(format, args...))}
}

// notRecorded explains a request that matches no entry.
func (p *Player) notRecorded(id identity) miss {
	if e := p.unmatchable[id.withoutBody()]; e != nil {
		return p.missf("%s was not recorded, unless as entry %d, which was exported without its whole request body: %v",
			id, e.Number, e.Request.Fault)
	}
	if len(p.tracks) == 0 {
		return p.missf("%s was not recorded, and nor was anything else", id)
	}
	nearer := func(a, b *track) int { return cmp.Compare(distance(a.id, id), distance(b.id, id)) }
	nearest := slices.MinFunc(p.tracks, nearer)
	return p.missf("%s was not recorded. The nearest is entry %d, %s: %s. To record anew, run: %s=all go test -count=1",
		id, nearest.entries[0].Number, nearest.id, differences(nearest.id, id), recordVariable)
}

// These follow the order of an identity's parts.
var (
	partNames   = [...]string{"method", "origin", "path", "query", "body"}
	partWeights = [...]float64{1, 1, 4, 1, 1}
)

// distance is 0 between equal requests. A part that differs adds between once its weight,
// if the two texts are nearly the same, and twice, if they share neither start nor end.
func distance(recorded, asked identity) float64 {
	var sum float64
	for i, weight := range partWeights {
		if a, b := recorded[i], asked[i]; a != b {
			prefix, suffix := commonEnds(a, b)
			sum += weight * (2 - float64(prefix+suffix)/float64(max(len(a), len(b))))
		}
	}
	return sum
}

// differences shows where each part of the two requests first differs.
func differences(recorded, asked identity) string {
	var lines []string
	for i, name := range partNames {
		if a, b := recorded[i], asked[i]; a != b {
			at, _ := commonEnds(a, b)
			lines = append(lines, fmt.Sprintf("its %s is %#q, not %#q", name, excerpt(a, at), excerpt(b, at)))
		}
	}
	return strings.Join(lines, "; ")
}

// commonEnds measures the prefix and the suffix that a and b share. The two never overlap.
func commonEnds(a, b string) (prefix, suffix int) {
	shorter := min(len(a), len(b))
	for prefix < shorter && a[prefix] == b[prefix] {
		prefix++
	}
	for prefix+suffix < shorter && a[len(a)-1-suffix] == b[len(b)-1-suffix] {
		suffix++
	}
	return prefix, suffix
}

// excerpt is the part of s around an offset.
func excerpt(s string, at int) string {
	const reach = 80
	if at+reach < len(s) {
		s = s[:at+reach] + "…"
	}
	if at > reach {
		s = "…" + s[at-reach:]
	}
	return s
}

// strictPlayer fails a test for each request that its player cannot answer.
type strictPlayer struct {
	player *Player

	mu sync.Mutex
	// test is nil once the test has ended, when failing it would panic.
	test testing.TB
}

func newStrictPlayer(t testing.TB, player *Player) *strictPlayer {
	s := &strictPlayer{player: player, test: t}
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.test = nil
	})
	return s
}

// RoundTrip excuses one kind of miss. If the recorded call gave up on a 429 or 5xx, the
// client's retry of it finds no entry, and the caller gets that response as it did live.
func (s *strictPlayer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.player.RoundTrip(req)
	m, missed := errors.AsType[miss](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if missed && s.test != nil && (!m.surplus || !tape.IsRetry(req.Context())) {
		s.test.Error(err)
	}
	return resp, err
}
