package unifapi

import (
	"sync"
	"time"
)

// sweepInterval is the least time between two searches for idle pacers.
const sweepInterval = 30 * time.Second

// processPacers serves every client that has no private pacer.
var processPacers registry

// pacerID is what clients have in common if they share a pacer.
type pacerID struct {
	key   keyID
	store Store
}

// registry holds one pacer per key. The zero value is ready to use.
type registry struct {
	mu     sync.Mutex
	pacers map[pacerID]*pacer
	swept  time.Time
}

// acquire returns the key's pacer, which is kept at least until its release.
func (r *registry) acquire(id pacerID) *pacer {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.pacers[id]
	if p == nil {
		if r.pacers == nil {
			r.pacers = map[pacerID]*pacer{}
		}
		if p = new(pacer); id.store != nil {
			p.share = newShare(id.store, id.key)
		}
		r.pacers[id] = p
	}
	p.users.Add(1)
	if time.Since(r.swept).Abs() >= sweepInterval {
		r.sweep(time.Now())
	}
	return p
}

func (p *pacer) release() { p.users.Add(-1) }

// find returns the key's pacer, or nil.
func (r *registry) find(id pacerID) *pacer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pacers[id]
}

// sweep forgets the pacers that nobody uses and that hold nobody back. It
// builds a new map, as a map never gives memory back.
func (r *registry) sweep(now time.Time) {
	kept := map[pacerID]*pacer{}
	for id, p := range r.pacers {
		if p.users.Load() > 0 || p.holds(now) {
			kept[id] = p
		}
	}
	r.pacers, r.swept = kept, now
}

func (p *pacer) holds(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.clock.fromLocal(now).Before(p.ledger.Expiry()) || p.spacing != nil && p.spacing.TokensAt(now) < 1
}
