package ledger

import (
	"math"
	"testing"
	"time"
)

// epoch is a multiple of two windows.
var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time {
	return epoch.Add(time.Duration(math.Round(seconds*1000)) * time.Millisecond)
}

// script drives a ledger through events and expectations, with times in seconds.
type script struct {
	t *testing.T
	Ledger
}

func run(t *testing.T, name string, f func(s *script)) {
	t.Run(name, func(t *testing.T) { f(&script{t: t}) })
}

// left is the vendor's answer under a quota of 60, after any edits.
func left(remaining int, edits ...func(*Answer)) Answer {
	a := Answer{Outcome: Answered, Quota: Quota{60, remaining, time.Minute, time.Minute, true}, MaxHold: 10 * time.Minute}
	for _, edit := range edits {
		edit(&a)
	}
	return a
}

func limit(n int) func(*Answer)            { return func(a *Answer) { a.Quota.Limit = n } }
func reset(d time.Duration) func(*Answer)  { return func(a *Answer) { a.Quota.Reset = d } }
func window(d time.Duration) func(*Answer) { return func(a *Answer) { a.Quota.Window = d } }

func refused(wait time.Duration) Answer {
	return left(0, func(a *Answer) { a.Outcome, a.Wait = Refused, wait })
}

func bare(o Outcome) Answer { return left(Unknown, func(a *Answer) { a.Outcome = o }) }

func (s *script) send(now float64) Ticket {
	s.t.Helper()
	ticket, ok := s.Take(at(now), Claim{})
	if !ok {
		s.t.Fatalf("no slot at %v s: %+v", now, s.View(at(now), Claim{}))
	}
	return ticket
}

func (s *script) answer(now float64, ticket Ticket, a Answer) { s.Settle(at(now), ticket, a) }

// call is a send that is answered at once.
func (s *script) call(now float64, a Answer) {
	s.t.Helper()
	s.answer(now, s.send(now), a)
}

// wantBurst checks how many calls could be sent at once.
func (s *script) wantBurst(now float64, want int) {
	s.t.Helper()
	l, got := s.Ledger, 0
	for ; got < 1000; got++ {
		if _, ok := l.Take(at(now), Claim{}); !ok {
			break
		}
	}
	if got != want {
		s.t.Errorf("at %v s, %d calls can go, want %d", now, got, want)
	}
}

// wantWait checks until when the next call must wait.
func (s *script) wantWait(now, until float64) {
	s.t.Helper()
	if got := at(now).Add(s.View(at(now), Claim{}).Recheck); got.Sub(at(until)).Abs() > time.Microsecond {
		s.t.Errorf("at %v s, the next call waits until %v, want %v s", now, got.Sub(epoch), until)
	}
}

func TestLearning(t *testing.T) {
	run(t, "the gaps double up to 64 s, however long the answers take", func(s *script) {
		for _, now := range []float64{0, 1, 3, 7, 15, 31, 63, 127, 191} {
			s.send(now)
		}
		s.wantWait(192, 255)
	})
	run(t, "with no proof of a refill, a slow first answer still counts", func(s *script) {
		first := s.send(0)
		s.answer(70, first, left(9, window(0), reset(100*time.Second)))
		s.wantBurst(70, 9)
	})
	run(t, "a silence that proves a refill ends the gaps", func(s *script) {
		s.call(0, left(0, window(time.Second), reset(0)))
		for _, now := range []float64{1, 2.1, 4.2, 8.3} {
			s.send(now)
		}
		s.wantWait(9, 14.3)
		s.wantBurst(14.4, 60)
	})
	run(t, "a key that has shown a quota is never unpaced", func(s *script) {
		s.call(0, left(2))
		s.call(0, bare(Unmetered))
		s.wantBurst(0, 1)
	})
}

func TestCounting(t *testing.T) {
	run(t, "a lost call is forgiven once a later count must include it", func(s *script) {
		s.call(0, bare(Dropped))
		s.call(4, left(59))
		s.wantBurst(4, 58)
		s.call(6, left(58))
		s.wantBurst(6, 58)
	})
	run(t, "a refund gives no more than the server has", func(s *script) {
		s.call(0, left(9))
		unsent := s.send(0)
		s.call(0, left(0))
		s.answer(1, unsent, bare(Unsent))
		s.wantBurst(1, 0)
	})
	run(t, "the call that was sent last gives the quota", func(s *script) {
		s.call(0, left(9, limit(10)))
		early := s.send(1)
		s.call(2, left(57))
		s.answer(3, early, left(8, limit(10)))
		s.wantBurst(100, 60)
	})
	run(t, "a ticket from a clock that was set back is an earlier round's", func(s *script) {
		old := s.send(1000)
		s.call(0, left(5))
		s.send(0)
		s.answer(1, old, left(0))
		s.wantBurst(1, 4)
	})
}

// Call b is sent before a's answer arrives, and is answered later. The reset must
// follow b unless its count proves that it reached the server first.
func TestWhichAnswerMovesTheReset(t *testing.T) {
	for name, c := range map[string]struct {
		sent   float64 // b; a was sent at 1 s, and is answered just after b is sent
		answer Answer
		until  float64
	}{
		"a higher count":         {1, left(1), 61.15},
		"the same count":         {1, left(0), 62.05},
		"under another limit":    {1, left(1, limit(61)), 62.05},
		"after a possible reset": {60.5, left(59), 121.55},
	} {
		run(t, name, func(s *script) {
			s.call(0, left(2))
			a, b := s.send(1), s.send(c.sent)
			s.answer(c.sent+0.1, a, left(0))
			s.answer(c.sent+1, b, c.answer)
			s.wantWait(c.sent+1, c.until)
		})
	}
}

func TestEndOfARound(t *testing.T) {
	for name, c := range map[string]struct {
		answer Answer
		until  float64
	}{
		"once 0 is seen, calls in flight are no reason to wait": {left(0), 60.05},
		"nor are they when the reset is not a whole window":     {left(1, reset(30*time.Second)), 30.05},
		"otherwise they are": {left(1), 65},
	} {
		run(t, name, func(s *script) {
			s.call(0, left(2))
			s.send(0)
			s.call(0, c.answer)
			s.wantWait(1, c.until)
		})
	}
	run(t, "a reset beyond the window is obeyed", func(s *script) {
		s.call(0, left(0, reset(300*time.Second)))
		s.wantWait(1, 300.05)
	})
	run(t, "no hold outlasts the cap", func(s *script) {
		s.call(0, left(0, window(time.Hour), reset(time.Hour)))
		s.wantWait(1, 600)
		s.wantBurst(601, 1)
		if s.Expiry().After(at(606)) {
			s.t.Errorf("it expires at %v", s.Expiry())
		}
	})
}

func TestRefillOnlyOnProof(t *testing.T) {
	for name, c := range map[string]struct {
		answer Answer
		now    float64
		burst  int
	}{
		"a whole window":            {left(0), 61, 60},
		"a shorter reset":           {left(0, reset(time.Second)), 61, 1},
		"and then a longer silence": {left(0, reset(time.Second)), 66, 60},
		"no stated window":          {left(0, window(0)), 100, 1},
		"several policies":          {left(0, func(a *Answer) { a.Quota.Sole = false }), 100, 1},
	} {
		run(t, name, func(s *script) {
			s.call(0, c.answer)
			s.wantBurst(c.now, c.burst)
		})
	}
}

func TestWariness(t *testing.T) {
	run(t, "a pause lasts at least a second", func(s *script) {
		s.call(0, refused(0))
		s.wantWait(0, 1.05)
	})
	run(t, "it ends three rounds after the other spender has gone", func(s *script) {
		s.call(0, refused(time.Second))
		s.call(100, left(59))
		s.wantBurst(100, 6)
		s.call(200, left(59))
		s.call(200, left(40)) // someone else is there
		s.call(300, left(59))
		s.wantBurst(361.3, 6)
		s.call(400, left(59))
		s.wantBurst(461.3, 60)
	})
	run(t, "until then it lasts", func(s *script) {
		s.call(0, refused(time.Second))
		for _, now := range []float64{100, 161.3, 222.6, 283.9} {
			s.call(now, left(59))
			s.call(now, left(40))
		}
		s.wantBurst(345.2, 6)
	})
	run(t, "calls in flight count against the newest count, not our own tally", func(s *script) {
		s.call(0, refused(time.Second))
		s.call(2, left(59))
		s.send(2)
		s.send(2)
		s.call(2, left(2))
		s.wantBurst(20, 0)
	})
	run(t, "a broken silence adds a second, then waits for the clock, and is forgotten", func(s *script) {
		s.call(0, refused(time.Minute))
		s.wantWait(0, 60.65)
		s.call(61, refused(time.Minute))
		s.wantWait(61, 122.65)
		s.call(130, refused(time.Minute))
		s.wantWait(130, 240)
		s.call(241, left(0))
		s.call(310, left(0))
		s.call(380, refused(time.Minute))
		s.wantWait(380, 441.65)
	})
	run(t, "a process that lost its store counts one peer fewer each round", func(s *script) {
		s.call(0, left(0))
		s.Line = make([]place, 31)
		s.GoAlone()
		s.wantBurst(60.1, 1)
		for now := 60.1; now < 1000; now += 61.3 {
			s.call(now, left(0))
		}
		s.wantBurst(1040.9, 60/(31-17))
	})
}

func TestLine(t *testing.T) {
	takeAll := func(s *script, now float64, process string) (taken int) {
		for ; ; taken++ {
			if _, ok := s.Take(at(now), Claim{Process: process, Behind: 100}); !ok {
				return taken
			}
		}
	}
	for name, c := range map[string]struct{ behind, rest int }{
		"an even share": {100, 30}, "only what it wants": {1, 58},
	} {
		run(t, "a place holds back "+name+", until it lapses", func(s *script) {
			s.call(0, left(0))
			s.Join(Claim{Process: "dead", Behind: c.behind})
			s.Join(Claim{Process: "live", Behind: 100})
			first, late := takeAll(s, 60.1, "live"), takeAll(s, 60.8, "live")
			if first != c.rest || late != 60-c.rest || !s.CanJoin("dead") {
				s.t.Errorf("took %d and then %d, and left the line as %+v", first, late, s.Line)
			}
		})
	}
}
