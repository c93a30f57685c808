package gate

import (
	"slices"
	"sync"
	"testing"
	"time"
)

func TestParties(t *testing.T) {
	play(t, "only those who cannot last are sent away", new(Local),
		call{result: spent},
		call{want: "sent 1m0.05s", party: partyOf(
			member{within: 10 * sec, want: "late 0s, retry 1m0.05s"},
			member{within: 61 * sec, want: "late 0s, retry 1m0.05s"},
			member{within: 62 * sec},
			member{})})
	play(t, "a limit on the wait needs no second to spare", new(Local),
		call{result: spent},
		call{want: "sent 1m0.05s", party: partyOf(
			member{maxWait: 60 * sec, want: "late 0s, retry 1m0.05s"},
			member{maxWait: 61 * sec})})
	play(t, "one who joins is judged at once", new(Local),
		call{result: spent},
		call{want: "sent 1m0.05s", party: partyOf(
			member{},
			member{at: 10 * sec, within: 5 * sec, want: "late 10s, retry 1m0.05s"},
			member{at: 58 * sec, within: 5 * sec})})
	play(t, "the calls ahead count for each", new(Local),
		call{result: spent},
		call{result: spent, want: "sent 1m0.05s"},
		call{want: "sent 2m0.1s", party: partyOf(
			member{within: 100 * sec, want: "late 0s, retry 2m0.05s"},
			member{within: 200 * sec})})
	play(t, "a forecast that slips reaches a party deep in the queue", new(Local),
		call{takes: 500 * ms, result: refused(30 * sec)},
		call{result: left(59, 60), want: "sent 30.55s"},
		call{want: "sent 30.55s", party: partyOf(
			member{within: 20 * sec, want: "late 500ms, retry 30.55s"},
			member{})})
	play(t, "a party that has lost everybody takes no slot", new(Local),
		call{result: spent},
		call{want: "late 0s, retry 1m0.05s", party: partyOf(member{within: 10 * sec, want: "late 0s, retry 1m0.05s"})},
		call{at: sec, within: 61 * sec, want: "sent 1m0.05s"})
	play(t, "the context's deadline is not the party's", new(Local),
		call{result: spent},
		call{within: 60500 * ms, party: partyOf(member{}), want: "sent 1m0.05s"})
	play(t, "the first that is due makes the call urgent", new(Local),
		call{takes: 10 * sec, result: left(59, 60)},
		call{want: "sent 200ms", party: partyOf(member{}, member{at: 100 * ms, within: 2 * sec})})
	play(t, "each leaves at its own time while the wait is unknown", Unlimited{},
		call{permits: &permits{}, cancelAt: 20 * sec, want: "cancelled 20s", party: partyOf(
			member{within: 5 * sec, want: "late 4s, no permit"},
			member{within: 9 * sec, want: "late 8s, no permit"},
			member{})})
}

// member is one caller of a party. Times run from the script's start.
type member struct {
	at              time.Duration // when it joins, if that is after the call began
	within, maxWait time.Duration
	want            string // why it is sent away; empty if it stays

	caller Caller // zero until it has joined
	got    string
}

// party is a [Party] that follows a script.
type party struct {
	start   time.Time
	changed chan struct{}

	mu      sync.Mutex
	members []member
}

func partyOf(members ...member) *party { return &party{members: members} }

// open lets each member join at its time.
func (p *party) open(start time.Time) *party {
	p.start, p.changed = start, make(chan struct{}, 1)
	for i := range p.members {
		m := &p.members[i]
		if m.at == 0 {
			p.join(m)
			continue
		}
		time.AfterFunc(m.at-time.Since(start), func() {
			p.join(m)
			select {
			case p.changed <- struct{}{}:
			default:
			}
		})
	}
	return p
}

func (p *party) join(m *member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m.caller = Caller{Since: time.Now()}
	if m.maxWait > 0 {
		m.caller.SendBy = time.Now().Add(m.maxWait)
	}
	if m.within > 0 {
		m.caller.Deadline = time.Now().Add(m.within)
	}
}

func (m member) waits() bool { return !m.caller.Since.IsZero() && m.got == "" }

func (p *party) Changed() <-chan struct{} { return p.changed }

func (p *party) FirstDue() Caller {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := Caller{Since: time.Now()}
	for _, m := range p.members {
		due := m.caller.Due()
		if m.waits() && !due.IsZero() && (first.Due().IsZero() || due.Before(first.Due())) {
			first = m.caller
		}
	}
	return first
}

func (p *party) Dismiss(why func(Caller) error) (last error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, m := range p.members {
		if !m.waits() || m.caller.Due().IsZero() {
			continue
		}
		if err := why(m.caller); err != nil {
			p.members[i].got = describe(err, p.start)
			last = err
		}
	}
	if slices.ContainsFunc(p.members, member.waits) {
		return nil
	}
	return last
}

// check compares what became of each member with the script. A nil party has none.
func (p *party) check(t *testing.T) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, m := range p.members {
		if m.got != m.want {
			t.Errorf("member %d: got %q, want %q", i, m.got, m.want)
		}
	}
}
