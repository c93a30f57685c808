// Package ledger is the arithmetic of one key's budget. A [Ledger] is plain
// data: every method takes the time as an argument, and none locks, sleeps or
// does I/O. Methods with a value receiver are queries, and change nothing.
//
// The vendor's count resets only after a whole window with no calls. So the best
// schedule is to spend the budget, stay silent for one window, and start again.
// The time between two resets is a round. A caller gets a [Ticket] from
// [Ledger.Take] just before it sends, and hands the result to [Ledger.Settle].
//
// # States
//
// A round is in one of three phases:
//
//   - learning: the budget is unknown, so calls go one at a time. A round starts
//     here, unless a whole silent window proves that the budget is full.
//   - counting: an answer has shown the budget, and calls go until it is spent.
//   - unpaced: the server has no quota, as a plain mock has none.
//
// In any phase a 429 pauses the key, and starts a new round.
//
// # The invariant
//
// While counting, the server will accept at least MinLeft more calls, even if
// every call in flight or unconfirmed is yet to be counted. A slot is given out
// only while MinLeft is above 0. Only another spender of the key, or a lowered
// quota, can make this untrue.
//
// # One round, with a quota of 3 per 60 s
//
//	time     event                  in flight  MinLeft  the round ends at
//	 0.0 s   A is sent              1          unknown
//	 0.2 s   A says "2 left"        0          2        60.25 s
//	 0.2 s   B and C are sent       2          0        65.2 s
//	 0.4 s   C says "0 left"        1          0        60.45 s
//	 0.9 s   B says "1 left"        0          0        60.45 s
//	60.45 s  the next round begins  0          3
//
// The silence runs from the answer to the call that the server counted last, plus
// 50 ms. Here that is C, which has the lowest count. Until that answer comes, the
// ledger assumes that a call can take 5 s to reach the server.
package ledger

import "time"

const (
	// transit is the longest that a request is assumed to take to reach the server.
	transit = 5 * time.Second
	// margin keeps a silence strictly longer than the window.
	margin = 50 * time.Millisecond
	// The vendor's documented quota stands in until a response shows the real one.
	defaultLimit, defaultWindow = 60, time.Minute
)

// Ledger is what is known about one key. The zero value knows nothing.
//
// The JSON names, here and in the types below, are the stored format. They must not change.
type Ledger struct {
	// LastStamp is the time of the latest event. No two events get the same stamp,
	// so stamps also give their order.
	LastStamp   time.Time `json:"clock,omitzero"`
	Policy      policy    `json:"policy,omitzero"`
	Round       round     `json:"round,omitzero"`
	PausedUntil time.Time `json:"pause,omitzero"`
	// WaryRounds and RefusedAgain count down rounds; see others.go.
	WaryRounds   int `json:"wary,omitzero"`
	RefusedAgain int `json:"rebuffed,omitzero"`
	// Pace is the time per call in earlier rounds, and Latency the average time
	// that an answer takes. Only the forecast uses them.
	Pace    time.Duration `json:"pace,omitzero"`
	Latency time.Duration `json:"latency,omitzero"`
	// Line is the processes that wait for a slot; see line.go.
	Line []place `json:"line,omitzero"`
	// peers is how many processes were in line when the store was lost.
	peers int
}

// policy is what responses have shown about the quota.
type policy struct {
	Limit  int           `json:"limit,omitzero"`  // calls per round, or 0 if the key never showed a quota
	Window time.Duration `json:"window,omitzero"` // as stated, or else the longest reset seen
	// Refills is true if a silent window proves that the whole limit is back.
	Refills bool `json:"refills,omitzero"`
	// ResetSlides is true if the newest reset was a whole window away, which means
	// that each further call may push it back.
	ResetSlides bool `json:"whole,omitzero"`
	// LearnedFrom is the stamp of the call whose answer gave these values.
	LearnedFrom time.Time `json:"taught,omitzero"`
}

// round is the account of the calls since the last reset.
type round struct {
	Phase phase `json:"phase,omitzero"`
	// Began is older than this round's tickets, and newer than all others.
	Began time.Time `json:"began,omitzero"`
	// Opened is when the budget became known.
	Opened    time.Time `json:"opened,omitzero"`
	FirstSent time.Time `json:"first,omitzero"`
	LastSent  time.Time `json:"last,omitzero"`
	Sent      int       `json:"sent,omitzero"`
	// Idle is the time since FirstSent that was spent on learning, or with no work.
	Idle     time.Duration `json:"idle,omitzero"`
	InFlight int           `json:"out,omitzero"`
	// Unconfirmed counts the calls that ended with no usable quota. The server may
	// count them at any time up to CountedBy.
	Unconfirmed int       `json:"lost,omitzero"`
	CountedBy   time.Time `json:"lost_by,omitzero"`
	// MinLeft and MaxLeft are the least and the most that can be left of the budget.
	MinLeft int `json:"room,omitzero"`
	MaxLeft int `json:"most,omitzero"`
	// Newest is the reading of the call that the server counted last.
	Newest reading `json:"newest,omitzero"`
	// Reset is when the count starts again if nothing more is sent.
	Reset time.Time `json:"reset,omitzero"`
}

// reading is a remaining count, and when its call was sent and answered.
type reading struct {
	Remaining int       `json:"remaining,omitzero"`
	Sent      time.Time `json:"sent,omitzero"`
	Arrived   time.Time `json:"arrived,omitzero"`
}

type phase uint8

const (
	learning phase = iota
	counting
	unpaced
)

// Ticket stands for one call, from its slot to its answer.
type Ticket struct {
	stamp time.Time
	// Untracked marks a call that the ledger may not have counted as in flight. Settling it
	// reads its answer and spends a slot, but does not lower InFlight.
	Untracked bool
}

// Claim is a request for a slot.
type Claim struct {
	// Process is the claimant's name in the line, or empty if there is no store.
	Process string
	// Behind counts the process's other calls that wait.
	Behind int
	// Waited is how long the call has waited, and Patience how much longer it can
	// wait, or 0 if it has no deadline.
	Waited, Patience time.Duration
	// Urgent marks a call whose deadline leaves no time for precautions.
	Urgent bool
	// Interval is the least time between two of the claimant's calls.
	Interval time.Duration
	// MaxHold is the longest hold that the claimant accepts, or 0 for any.
	MaxHold time.Duration
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
