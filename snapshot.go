package unifapi

import (
	"cmp"
	"context"
	"time"

	"github.com/unifapi/unifapi/internal/fleet"
	"github.com/unifapi/unifapi/internal/ledger"
)

// Snapshot is the state of one key at one moment.
type Snapshot struct {
	// Known is false until this process has seen the key's quota or been paused. Limit,
	// Remaining and Reset then say nothing, and a gauge should not show them.
	Known bool
	// Age is how long ago this process last had news of the key: a send, an answer or
	// a read of the [Store]. Other processes may have spent since.
	Age time.Duration
	// Limit is the number of calls per round, or 0 until a response has shown it.
	Limit int
	// Remaining is how many more calls can be sent before the next silence.
	Remaining int
	// Reset is when the quota returns if nothing more is sent. It is zero if
	// nothing is spent or nothing is known.
	Reset time.Time
	// Queued and InFlight count this process's calls that wait to be sent, and
	// that wait for an answer. Callers who share a batch or a merged call count as one.
	Queued, InFlight int

	view ledger.View
}

// Snapshot reports on the key that the transport was made with. It does no I/O, so
// with a [Store] it shows the budget as this process last saw it.
func (t *Transport) Snapshot() Snapshot {
	if t.pacers == nil {
		return Snapshot{}
	}
	p := t.pacers.find(pacerID{t.key.id, budgetSource{store: t.store}})
	if p == nil {
		return Snapshot{}
	}
	return newSnapshot(p.gate.State())
}

// LoadSnapshot is [Transport.Snapshot] with the budget read from the [Store], so it also
// shows what other processes have spent. It makes no call to the API. A store forgets a key
// about a minute after its last call, when the whole quota is back; Known is then false.
func (t *Transport) LoadSnapshot(ctx context.Context) (Snapshot, error) {
	s := t.Snapshot()
	if err := cmp.Or(t.configErr, t.keyErr); err != nil || t.store == nil {
		return s, err
	}
	view, err := fleet.Read(ctx, t.store.Swap, t.key.id.storeName())
	return newSnapshot(view, s.Queued, s.InFlight), err
}

func newSnapshot(view ledger.View, queued, inFlight int) Snapshot {
	s := Snapshot{
		Known: view.Limit > 0 || view.Closed, Age: view.Age, Limit: view.Limit, Remaining: view.Left,
		Queued: queued, InFlight: inFlight, view: view,
	}
	if view.Reset > 0 {
		s.Reset = time.Now().Add(view.Reset)
	}
	return s
}

// Estimate tells how long the queued calls and n more will take, back
// to back at the recent pace, with the silences between rounds. Until Limit is
// known, it knows of no silences.
func (s Snapshot) Estimate(n int) time.Duration {
	return s.view.Estimate(s.Queued + min(max(n, 0), ledger.MaxCount))
}
