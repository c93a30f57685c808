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
	Write string
	// Earlier is the last write of each process that wrote before, oldest first. A
	// process that does not know this field drops it.
	Earlier []string
	Ledger  Ledger
}

// format1 is the stored form. Processes of different releases share it, so it may
// gain optional fields, but none may change.
type format1 struct {
	Version int          `json:"version"`
	Write   string       `json:"write"`
	Earlier []string     `json:"earlier,omitempty"`
	Ledger  storedLedger `json:"ledger"`
}

type storedLedger struct {
	LastStamp time.Time `json:"clock,omitzero"`
	Policy    struct {
		Limit       int           `json:"limit,omitzero"`
		Window      time.Duration `json:"window,omitzero"`
		Refills     bool          `json:"refills,omitzero"`
		ResetSlides bool          `json:"whole,omitzero"`
		LearnedFrom time.Time     `json:"taught,omitzero"`
	} `json:"policy,omitzero"`
	Round struct {
		Phase       phase         `json:"phase,omitzero"`
		Began       time.Time     `json:"began,omitzero"`
		Opened      time.Time     `json:"opened,omitzero"`
		FirstSent   time.Time     `json:"first,omitzero"`
		LastSent    time.Time     `json:"last,omitzero"`
		Sent        int           `json:"sent,omitzero"`
		Idle        time.Duration `json:"idle,omitzero"`
		InFlight    int           `json:"out,omitzero"`
		Unconfirmed int           `json:"lost,omitzero"`
		CountedBy   time.Time     `json:"lost_by,omitzero"`
		MinLeft     int           `json:"room,omitzero"`
		MaxLeft     int           `json:"most,omitzero"`
		Newest      struct {
			Remaining int       `json:"remaining,omitzero"`
			Sent      time.Time `json:"sent,omitzero"`
			Arrived   time.Time `json:"arrived,omitzero"`
		} `json:"newest,omitzero"`
		Reset time.Time `json:"reset,omitzero"`
	} `json:"round,omitzero"`
	PausedUntil  time.Time     `json:"pause,omitzero"`
	WaryRounds   int           `json:"wary,omitzero"`
	RefusedAgain int           `json:"rebuffed,omitzero"`
	Pace         time.Duration `json:"pace,omitzero"`
	Latency      time.Duration `json:"latency,omitzero"`
	Line         []struct {
		Process string `json:"id"`
		Wants   int    `json:"wants"`
		Taken   int    `json:"taken,omitzero"`
	} `json:"line,omitzero"`
	peers int // not stored, but the conversion needs it
}

// Encode returns the entry's bytes.
func (e Entry) Encode() []byte {
	data, _ := json.Marshal(format1{version, e.Write, e.Earlier, storedLedger(e.Ledger)}) // only a time beyond the year 9999 fails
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
	case s.Version != version || !Ledger(s.Ledger).plausible():
		return Entry{}, errors.New("the shared entry makes no sense")
	}
	return Entry{s.Write, s.Earlier, Ledger(s.Ledger)}, nil
}

func (l Ledger) plausible() bool {
	r := &l.Round
	past := []time.Time{l.Policy.LearnedFrom, r.Began, r.Opened, r.FirstSent, r.LastSent, r.Newest.Sent, r.Newest.Arrived, r.CountedBy.Add(-transit)}
	ahead := []time.Time{l.PausedUntil, r.Reset}
	spans := []time.Duration{l.Policy.Window, l.Pace, l.Latency}
	counts := []int{l.Policy.Limit, r.InFlight, r.Unconfirmed, r.Newest.Remaining, max(r.MinLeft, -r.MinLeft), max(r.MaxLeft, -r.MaxLeft)}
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
