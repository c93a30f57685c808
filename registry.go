package unifapi

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi/internal/fleet"
	"github.com/unifapi/unifapi/internal/gate"
)

// sweepInterval is the least time between two searches for idle pacers.
const sweepInterval = 30 * time.Second

// processPacers serves every client that has no private pacer.
var processPacers registry

// pacerID is what clients have in common if they share a pacer.
type pacerID struct {
	key keyID
	budgetSource
}

// budgetSource says where a budget is kept. With the zero value, it is in the process.
type budgetSource struct {
	store     Store
	unlimited bool // for a replay
}

// pacer is one key's gate, and what goes with it.
type pacer struct {
	gate  *gate.Gate
	fleet *fleet.Budget // nil without a store
	lanes map[laneSettings]*gate.Lane
	users atomic.Int32 // calls that hold this pacer
}

func newPacer(id pacerID) *pacer {
	p := &pacer{lanes: map[laneSettings]*gate.Lane{}}
	switch {
	case id.unlimited:
		p.gate = gate.New(gate.Unlimited{})
	case id.store == nil:
		p.gate = gate.New(new(gate.Local))
	default:
		p.fleet = fleet.New(id.store.Swap, id.key.storeName(), func() { p.gate.Wake() })
		p.gate = gate.New(p.fleet)
	}
	return p
}

func (p *pacer) release() { p.users.Add(-1) }

// announce passes news of the store to c's hooks. Each piece of news goes to one call only.
func (p *pacer) announce(c *call) {
	if p.fleet == nil {
		return
	}
	for _, err := range p.fleet.News() {
		if err != nil {
			c.emit(Event{Kind: EventStoreDown, Err: err})
		} else {
			c.emit(Event{Kind: EventStoreUp})
		}
	}
}

// registry holds one pacer per key. The zero value is ready to use.
type registry struct {
	mu     sync.Mutex
	pacers map[pacerID]*pacer
	swept  time.Time
}

// acquire returns the key's pacer and its lane for these settings. The pacer stays in the
// registry at least until the caller releases it.
func (r *registry) acquire(id pacerID, settings laneSettings) (*pacer, *gate.Lane) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pacers == nil || time.Since(r.swept).Abs() >= sweepInterval {
		r.sweep(id)
	}
	p := r.pacers[id]
	if p == nil {
		p = newPacer(id)
		r.pacers[id] = p
	}
	if p.lanes[settings] == nil {
		p.lanes[settings] = settings.newLane()
	}
	p.users.Add(1)
	return p, p.lanes[settings]
}

// find returns the key's pacer, or nil.
func (r *registry) find(id pacerID) *pacer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pacers[id]
}

// sweep forgets the pacers, other than the wanted one, that are not in use and would not
// delay a new call. It builds a new map, as a map never gives memory back.
func (r *registry) sweep(wanted pacerID) {
	kept := map[pacerID]*pacer{}
	for id, p := range r.pacers {
		maps.DeleteFunc(p.lanes, func(_ laneSettings, lane *gate.Lane) bool { return p.gate.Idle(lane) })
		if view, _, _ := p.gate.State(); id == wanted || p.users.Load() > 0 || view.Expiry > 0 || len(p.lanes) > 0 {
			kept[id] = p
		}
	}
	r.pacers, r.swept = kept, time.Now()
}
