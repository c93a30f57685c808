package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// version is the stored format. The JSON names of Ledger are part of it.
	version = 1
	// LongestHold is the largest Answer.MaxHold.
	LongestHold = 24 * time.Hour
	// MaxCount is the largest limit or remaining count.
	MaxCount = 1_000_000_000
)

// ErrNewer reports an entry that a later release wrote, and that must be left alone.
var ErrNewer = errors.New("the shared entry is in a newer format")

type stored struct {
	Version int `json:"version"`
	// Write makes each entry unique, so that a writer can tell its own.
	Write  string `json:"write"`
	Ledger Ledger `json:"ledger"`
}

// Encode returns the ledger as an entry for a store.
func (l *Ledger) Encode(write string) []byte {
	entry, _ := json.Marshal(stored{version, write, *l}) // only a time beyond the year 9999 fails
	return entry
}

// Decode reads an entry. It refuses one that no ledger could have written, so
// that a damaged entry cannot hold the key for ever.
func Decode(entry []byte) (Ledger, error) {
	var s stored
	err := json.Unmarshal(entry, &s)
	switch {
	case s.Version > version:
		return Ledger{}, fmt.Errorf("%w, version %d", ErrNewer, s.Version)
	case err != nil:
		return Ledger{}, err
	case s.Version != version || !s.Ledger.plausible():
		return Ledger{}, errors.New("the shared entry makes no sense")
	}
	return s.Ledger, nil
}

func (l *Ledger) plausible() bool {
	r := &l.Round
	past := []time.Time{l.Policy.Taught, r.Began, r.Opened, r.First, r.Last, r.Newest.Sent, r.Newest.Arrived, r.LostBy.Add(-transit)}
	ahead := []time.Time{l.Pause, r.Reset}
	spans := []time.Duration{l.Policy.Window, l.Pace, l.Latency}
	counts := []int{l.Policy.Limit, r.Out, r.Lost, r.Newest.Remaining, max(r.Room, -r.Room), max(r.Most, -r.Most)}
	for _, p := range l.Line {
		counts = append(counts, p.Wants, p.Taken)
	}
	return r.Phase <= Unpaced && r.Sent >= r.Out && len(l.Line) <= maxLine && r.Idle >= 0 &&
		(r.Phase != Counting || r.Sent > 0 || r.Room > 0) &&
		l.Wary >= 0 && l.Wary <= waryRounds && l.Rebuffed >= 0 && l.Rebuffed <= waryRounds &&
		!slices.ContainsFunc(past, l.Clock.Before) &&
		!slices.ContainsFunc(ahead, l.Clock.Add(LongestHold).Before) &&
		!slices.ContainsFunc(spans, func(d time.Duration) bool { return d < 0 || d > LongestHold }) &&
		!slices.ContainsFunc(counts, func(n int) bool { return n < 0 || n > MaxCount })
}

// GoAlone readies the last known shared ledger for a process that has lost its
// store, and no longer sees what the others spend. It remembers how many they were,
// less one each round in case they have finished.
func (l *Ledger) GoAlone() {
	l.Line, l.Wary, l.peers = nil, waryRounds, max(l.peers, len(l.Line))
}

// Doubt readies a shared ledger that has missed some calls, because its store
// was away or lost it. It keeps silent until both its own hold and the given one
// have passed, and then learns afresh.
func (l *Ledger) Doubt(now, hold time.Time) {
	if turn := l.Next(now, ""); turn.Closed {
		hold = later(hold, turn.Ask)
	}
	l.Pause, l.Wary = earlier(hold, now.Add(LongestHold)), waryRounds
	l.begin(now)
}
