package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	version = 1
	// LongestHold is the largest Answer.MaxHold.
	LongestHold = 24 * time.Hour
	// MaxCount is the largest limit or remaining count.
	MaxCount = 1_000_000_000
)

// ErrNewer reports an entry that a later release wrote, and that must be left alone.
var ErrNewer = errors.New("the shared entry is in a newer format")

// Entry is a ledger as a store holds it.
type Entry struct {
	// Write names the write that made this entry, as "process-number".
	Write string `json:"write"`
	// Earlier is the last write of each process that wrote before, oldest first. A
	// process that does not know this field drops it.
	Earlier []string `json:"earlier,omitempty"`
	Ledger  Ledger   `json:"ledger"`
}

// format1 is the stored form. Processes of different releases share it, so it may
// gain optional fields, but none may change.
type format1 struct {
	Version int `json:"version"`
	Entry
}

// Encode returns the entry's bytes.
func (e Entry) Encode() []byte {
	data, _ := json.Marshal(format1{version, e}) // only a time beyond the year 9999 fails
	return data
}

// Decode reads an entry. It refuses one that no ledger could have written, so
// that a damaged entry cannot hold the key for ever.
func Decode(data []byte) (Entry, error) {
	var s format1
	err := json.Unmarshal(data, &s)
	switch {
	case s.Version > version:
		return Entry{}, fmt.Errorf("%w, version %d", ErrNewer, s.Version)
	case err != nil:
		return Entry{}, err
	case s.Version != version || !s.Ledger.plausible():
		return Entry{}, errors.New("the shared entry makes no sense")
	}
	return s.Entry, nil
}

func (l Ledger) plausible() bool {
	r := &l.Round
	past := []time.Time{
		l.Policy.LearnedFrom, r.Began, r.Opened, r.FirstSent, r.LastSent,
		r.Newest.Sent, r.Newest.Arrived, r.CountedBy.Add(-transit),
	}
	ahead := []time.Time{l.PausedUntil, r.Reset}
	spans := []time.Duration{l.Policy.Window, l.Pace, l.Latency}
	counts := []int{
		l.Policy.Limit, r.InFlight, r.Unconfirmed, r.Newest.Remaining,
		max(r.MinLeft, -r.MinLeft), max(r.MaxLeft, -r.MaxLeft),
	}
	for _, p := range l.Line {
		counts = append(counts, p.Wants, p.Taken)
	}
	return r.Phase <= unpaced && r.Sent >= r.InFlight && len(l.Line) <= maxLine && r.Idle >= 0 &&
		(r.Phase != counting || r.Sent > 0 || r.MinLeft > 0) && (!l.Policy.Refills || l.Policy.Limit > 0) &&
		min(l.WaryRounds, l.RefusedAgain) >= 0 && max(l.WaryRounds, l.RefusedAgain) <= waryRounds &&
		!slices.ContainsFunc(past, l.LastStamp.Before) &&
		!slices.ContainsFunc(ahead, l.LastStamp.Add(LongestHold).Before) &&
		!slices.ContainsFunc(spans, func(d time.Duration) bool { return d < 0 || d > LongestHold }) &&
		!slices.ContainsFunc(counts, func(n int) bool { return n < 0 || n > MaxCount })
}
