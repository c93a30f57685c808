package share

import (
	"time"

	"github.com/unifapi/unifapi/internal/gate"
)

// pause holds items back until other jobs have shown what to do with them. As no job watches
// the clock for their members, it ends early if one of those could not wait any longer and still
// have a call of its own.
type pause struct {
	table *Table
	items []*Item
	// onHurry is what to do with the items if it ends early.
	onHurry func([]*Item)
	limit   time.Time
	timer   *time.Timer
}

func (t *Table) pause(items []*Item, onHurry func([]*Item)) *pause {
	p := &pause{table: t, items: items, onHurry: onHurry}
	for _, it := range items {
		it.pause = p
		it.dismissStopped()
		for _, m := range it.members {
			p.limitFor(m)
		}
	}
	return p
}

// limitFor makes the pause short enough for m.
func (p *pause) limitFor(m *member) {
	// A tenth of the time is left for getting that call's slot.
	wait := time.Until(m.Cutoff(max(m.lastTook*3/2, gate.MinTimeLeft))) / 10 * 9
	if m.Due().IsZero() || p.timer != nil && time.Until(p.limit) <= wait {
		return
	}
	p.limit = time.Now().Add(wait)
	if p.timer != nil {
		p.timer.Reset(wait)
		return
	}
	p.timer = time.AfterFunc(wait, func() {
		p.table.mu.Lock()
		defer p.table.mu.Unlock()
		p.onHurry(p.end())
	})
}

// end returns the items, or none if the pause has ended before.
func (p *pause) end() []*Item {
	items := p.items
	p.items = nil
	for _, it := range items {
		it.pause = nil
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	return items
}
