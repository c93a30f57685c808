// Package ledger is the arithmetic of one key's budget.
//
// The vendor's count resets only after a whole window with no calls, so the
// best schedule is to spend the budget, stay silent for one window, and
// repeat. The time between two resets is a round.
//
// A Ledger is plain data. Every method takes the time as an argument, and none
// locks, sleeps or does I/O. A caller asks [Ledger.Take] for a slot at the
// moment of sending, and reports the result to [Ledger.Settle].
package ledger

import "time"

const (
	// transit is the longest a request is assumed to take to reach the limiter.
	transit = 5 * time.Second
	// margin keeps a silence strictly longer than the window.
	margin = 50 * time.Millisecond
	// minPause is the shortest pause after a refusal.
	minPause = time.Second
	// waryRounds is how long a refusal is remembered.
	waryRounds = 3
	// defaultWindow is the vendor's documented window, used until one is seen.
	defaultWindow = time.Minute
	// maxSkew is how far the ledger's clock may lead its caller's.
	maxSkew = time.Second
)

// Phase says what a round knows about its budget.
type Phase uint8

const (
	// Learning knows nothing, and sends one call at a time to find out.
	Learning Phase = iota
	// Counting knows how many calls may still be sent.
	Counting
	// Unpaced faces a server with no quota, such as a plain mock.
	Unpaced
)

// Ledger is what is known about one key. The zero value knows nothing.
type Ledger struct {
	// Clock stamps events. It never repeats, so stamps also give their order.
	Clock  time.Time `json:"clock,omitzero"`
	Policy Policy    `json:"policy,omitzero"`
	Round  Round     `json:"round,omitzero"`
	// Pause is the end of the hold that refusals have put on the key.
	Pause time.Time `json:"pause,omitzero"`
	// Wary counts the rounds in which to allow for another spender of the key.
	Wary int `json:"wary,omitzero"`
	// Rebuffed counts the rounds in which to remember a refusal that followed a
	// full wait.
	Rebuffed int `json:"rebuffed,omitzero"`
	// Pace is the time per call that earlier rounds took to spend.
	Pace time.Duration `json:"pace,omitzero"`
	// Latency is a running average of the time that an answer takes.
	Latency time.Duration `json:"latency,omitzero"`
	// Line is the processes that wait for a slot, if the ledger is shared.
	Line []Place `json:"line,omitzero"`
	// peers is how many were in line when the store was lost.
	peers int
}

// Policy is what the key has shown about its quota.
type Policy struct {
	// Limit is the calls allowed per round, or 0 if the key never showed a quota.
	Limit int `json:"limit,omitzero"`
	// Window is the stated window, else the longest reset seen.
	Window time.Duration `json:"window,omitzero"`
	// Refills is true if a silent window proves that the whole limit is back.
	Refills bool `json:"refills,omitzero"`
	// Whole is true if the newest reset lay a whole window ahead, which means
	// that each further call may push it back.
	Whole bool `json:"whole,omitzero"`
	// Taught is the ticket of the call whose answer gave these values.
	Taught time.Time `json:"taught,omitzero"`
}

// Round is the account of the calls since the last reset.
type Round struct {
	Phase Phase `json:"phase,omitzero"`
	// Began is older than every ticket of this round, and of no earlier one.
	Began time.Time `json:"began,omitzero"`
	// Opened is when the budget became known.
	Opened time.Time `json:"opened,omitzero"`
	// First and Last are the round's first and last tickets.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	Sent  int       `json:"sent,omitzero"`
	// Idle is the time since First that went on learning, or in which no call was
	// out or waiting.
	Idle time.Duration `json:"idle,omitzero"`
	// Out counts the calls that await an answer.
	Out int `json:"out,omitzero"`
	// Lost counts the calls that ended with no usable quota. The server may
	// count them at any time up to LostBy.
	Lost   int       `json:"lost,omitzero"`
	LostBy time.Time `json:"lost_by,omitzero"`
	// Room and Most are the least and the most that can be left of the budget.
	Room   int     `json:"room,omitzero"`
	Most   int     `json:"most,omitzero"`
	Newest Reading `json:"newest,omitzero"`
	// Reset is when the count starts again if nothing more is sent.
	Reset time.Time `json:"reset,omitzero"`
}

// Reading is a remaining count, and when its call was sent and answered.
type Reading struct {
	Remaining int       `json:"remaining,omitzero"`
	Sent      time.Time `json:"sent,omitzero"`
	Arrived   time.Time `json:"arrived,omitzero"`
}

// Turn says when the next call may go. The zero value means at once.
type Turn struct {
	// Ask is when to ask again, unless an answer comes first.
	Ask time.Time
	// Closed is true if the key is paused or its round is spent.
	Closed bool
	// Opens is set if it is certain that no call can go before then.
	Opens time.Time
}

// Next tells when a process may send its next call, and takes nothing.
func (l *Ledger) Next(now time.Time, process string) Turn {
	l.advance(now)
	turn := l.budget(now)
	if lapse, held := l.heldBack(process); turn.Ask.IsZero() && held && now.Before(lapse) {
		turn.Ask = lapse
	}
	return turn
}

// budget tells when the next call may be sent, whoever sends it.
func (l *Ledger) budget(now time.Time) Turn {
	r := &l.Round
	switch {
	case now.Before(l.Pause):
		return Turn{Ask: l.Pause, Closed: true, Opens: l.Pause}
	case r.Phase == Learning && r.Out > 0:
		// One slow answer must not stall the key: send another after 1, 2, 4 … 64 s.
		ask := r.Last.Add(time.Second << min(r.Out-1, 6))
		if end, ok := l.end(); ok {
			ask = earlier(ask, end)
		}
		if now.Before(ask) {
			return Turn{Ask: ask}
		}
	case r.Phase == Counting && r.Room <= 0:
		end, _ := l.end()
		if r.Most > 0 && r.Out > 0 {
			return Turn{Ask: end, Closed: true} // an answer may yet show room
		}
		return Turn{Ask: end, Closed: true, Opens: l.expectedEnd(0)}
	case r.Phase == Counting && l.Wary > 0:
		// Others may have as many calls out, unseen. Keep an eighth of the room in
		// flight, or less among more peers, and one more each second, so that slow answers stall nothing.
		excess := r.Out - max(r.Room/max(8, l.peers), 1)
		if ask := r.Opened.Add(time.Duration(excess+1) * time.Second); excess >= 0 && now.Before(ask) {
			return Turn{Ask: ask}
		}
	}
	return Turn{}
}

// Take claims a slot if one is free now. The ticket identifies the call to
// [Ledger.Settle].
func (l *Ledger) Take(now time.Time, c Claim) (ticket time.Time, ok bool) {
	if !l.Next(now, c.Process).Ask.IsZero() {
		return time.Time{}, false
	}
	l.serve(c)
	r := &l.Round
	if r.Sent > 0 && r.Out == 0 {
		r.Idle += max(now.Sub(l.Clock)-c.Waited, 0)
	}
	r.Last = l.stamp(now)
	if r.Sent == 0 {
		r.First = r.Last
	}
	r.Sent++
	r.Out++
	if r.Phase == Counting {
		r.Room--
		r.Most--
	}
	return r.Last, true
}

// Gap is the time to leave between the last call and the next. Over the last
// quarter of the quota the gaps grow evenly, and add up to taper windows.
func (l *Ledger) Gap(taper float64) time.Duration {
	quarter := (l.Policy.Limit + 3) / 4
	if l.Round.Phase != Counting || l.Round.Room <= 0 || l.Round.Room > quarter {
		return 0
	}
	step, steps := float64(quarter-l.Round.Room+1), float64(quarter)
	return time.Duration(taper * float64(l.Policy.Window) * step / (steps * (steps + 1) / 2))
}

// Expiry is the time after which the ledger holds nobody back, so that
// forgetting it is safe.
func (l *Ledger) Expiry() time.Time {
	return later(l.Pause, l.Clock.Add(l.window()+transit))
}

// advance brings the ledger up to now.
func (l *Ledger) advance(now time.Time) {
	if l.Clock.After(now.Add(maxSkew)) {
		*l = Ledger{} // written on another clock, so its times mean nothing here
	}
	end, ok := l.end()
	if !ok || now.Before(end) {
		return
	}
	r := l.Round
	l.Pace = l.pace()
	l.Wary, l.Rebuffed, l.peers = max(l.Wary-1, 0), max(l.Rebuffed-1, 0), max(l.peers-1, 0)
	l.begin(now)
	if l.Policy.Refills && (l.Policy.Whole || !now.Before(r.Last.Add(l.window()+transit))) {
		l.Round.Phase, l.Round.Opened = Counting, end
		l.Round.Room, l.Round.Most = l.Policy.Limit, l.Policy.Limit
	}
}

// begin starts a round that has to learn its budget.
func (l *Ledger) begin(now time.Time) {
	l.Round = Round{Began: l.stamp(now)}
}

// end is when the round ends if nothing more happens, or false if time alone
// does not end it.
func (l *Ledger) end() (time.Time, bool) {
	r := &l.Round
	if r.Sent == 0 || r.Phase == Unpaced || r.Phase == Learning && !l.Policy.Refills {
		return time.Time{}, false
	}
	// By then even a hung call was counted a window ago.
	latest := r.Last.Add(l.window() + transit)
	switch {
	case r.Reset.IsZero():
		return latest, true
	case !l.Policy.Whole || r.Newest.Remaining == 0:
		return earlier(r.Reset, latest), true
	case r.Out > 0:
		return latest, true
	default:
		return earlier(later(r.Reset, r.LostBy.Add(l.window()+margin)), latest), true
	}
}

// expectedEnd is when the round ends if the calls that are out take latency to
// answer. With 0, it is the earliest that it can end.
func (l *Ledger) expectedEnd(latency time.Duration) time.Time {
	r := &l.Round
	end, _ := l.end()
	switch {
	case r.Out == 0:
		return end
	case l.Policy.Whole:
		return earlier(later(r.Reset, r.Last.Add(latency+l.window())), end)
	default:
		return earlier(r.Reset, end)
	}
}

func (l *Ledger) window() time.Duration {
	if l.Policy.Window > 0 {
		return l.Policy.Window
	}
	return defaultWindow
}

func (l *Ledger) stamp(now time.Time) time.Time {
	l.Clock = later(now, l.Clock.Add(1))
	return l.Clock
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
