package unifapi

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/fleet"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/wire"
)

const (
	// minTaperGap is the shortest taper gap that is kept. A timer would overshoot a shorter
	// one many times over.
	minTaperGap = time.Millisecond
	// These bound how long a call waits for its answer to reach the store.
	minStoreWait, maxStoreWait = 50 * time.Millisecond, 1050 * time.Millisecond
	// sweepInterval is the least time between two searches for idle pacers.
	sweepInterval = 30 * time.Second
)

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
	lane := p.lanes[settings]
	if lane == nil {
		lane = settings.newLane()
		p.lanes[settings] = lane
	}
	p.users.Add(1)
	return p, lane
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

// laneSettings are the options that decide a client's lane. Clients with equal settings
// share one.
type laneSettings struct {
	taper                             float64
	interval, maxHold, attemptTimeout time.Duration
	// base is the base transport, so that a broken one holds up only its own clients. If it
	// cannot be compared with ==, the client's Transport stands in for it.
	base http.RoundTripper
	// meter is set if it has a limit, for which the lane can have to wait.
	meter *Meter
}

// spacer is the gate.Spacer of a lane. Its limiter holds one token, which a call
// spends and which comes back over the gap that is due.
type spacer struct {
	laneSettings
	limiter *rate.Limiter
}

func (s laneSettings) newLane() *gate.Lane {
	return &gate.Lane{
		Spacer:   spacer{s, rate.NewLimiter(rate.Inf, 1)},
		Interval: s.interval, Slow: s.taper > defaultTaper, MaxHold: s.maxHold,
	}
}

func (s spacer) Gap(v ledger.View, urgent bool) time.Duration {
	if taper := v.TaperGap(s.taper); taper >= minTaperGap && !urgent {
		return max(taper, s.interval)
	}
	return s.interval
}

func (s spacer) Delay(now time.Time, gap time.Duration) time.Duration {
	if gap == 0 {
		return 0
	}
	s.limiter.SetLimitAt(now, rate.Every(gap))
	return time.Duration((1 - s.limiter.TokensAt(now)) * float64(gap))
}

func (s spacer) Spend(now time.Time) {
	if s.limiter.TokensAt(now) > 0.999 { // a call that needed no gap must not run up a debt
		s.limiter.ReserveN(now, 1)
	}
}

// responseResult is what a response, received at now, means for the gate.
func responseResult(resp *http.Response, now time.Time) gate.Result {
	r := gate.Result{Answer: readAnswer(resp, now), Sign: gate.Reachable}
	status := resp.StatusCode
	if status >= 500 && !r.Answer.HasQuota() {
		r.Sign = gate.Failing
	}
	if status >= 500 || turnsKeyDown(status) {
		r.Failure = statusText(status)
	}
	return r
}

// failureResult is what a request with no response means for the gate.
func failureResult(f *wire.Failure, isRepeat bool) gate.Result {
	var r gate.Result
	if f.Reach != wire.Arrived {
		r.Answer.Outcome = ledger.Unsent
	}
	switch {
	case f.Reach == wire.Unopened && (!f.Interrupted || f.TimedOut):
		r.Sign, r.Failure = gate.Unreachable, f.Err.Error()
	case f.Interrupted || f.Dropped && !isRepeat: // a first drop is routine, and is repeated
	case f.Reach == wire.Arrived:
		r.Sign, r.Failure = gate.Failing, f.Err.Error()
	}
	return r
}

// releaseSlot tells the gate how an exchange has ended, and returns what
// that meant for the budget.
func (j *job) releaseSlot(p *pacer, slot gate.Slot, result gate.Result, x *wire.Exchange) ledger.Answer {
	// A short MaxHold is one client's choice, and must not shorten the hold for others.
	result.Answer.MaxHold = max(j.lane.maxHold, defaultMaxHold)
	answer, stored := p.gate.Release(slot, result)
	if stored != nil {
		j.awaitStored(stored, x.TimeLeft())
	}
	if answer.Outcome == ledger.Refused || answer.Outcome == ledger.SourceRefused {
		j.reporter().emit(Event{Kind: EventRefusal, StatusCode: http.StatusTooManyRequests, Wait: answer.Wait})
	}
	return answer
}

// awaitStored waits for an answer to reach the store, so that it is not lost if the process
// exits right after the call. But a slow store must not cost a caller its response, so this
// takes at most half of the time that is left.
func (j *job) awaitStored(stored <-chan struct{}, left time.Duration) {
	left = min(left, halt.TimeLeft(j.party.FirstDeadline()))
	if j.ctx.Err() != nil || left <= 0 { // there is no response to lose
		halt.Await(context.Background(), stored, minStoreWait)
	} else {
		halt.Await(j.ctx, stored, min(left/2, maxStoreWait))
	}
}

// announce passes news of p's store to the hooks. Each piece of news goes to one job only.
func (j *job) announce(p *pacer) {
	if p.fleet == nil {
		return
	}
	for _, err := range p.fleet.News() {
		if err != nil {
			j.reporter().emit(Event{Kind: EventStoreDown, Err: err})
		} else {
			j.reporter().emit(Event{Kind: EventStoreUp})
		}
	}
}
