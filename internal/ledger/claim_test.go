package ledger

import (
	"testing"
	"time"
)

func TestBlindSlots(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*script)
		want   int
	}{
		"urgent calls go up to the documented quota": {func(*script) {}, 60},
		"less the calls that were sent":              {func(s *script) { s.call(0, bare(Dropped)) }, 59},
		"but not once a limit is known":              {func(s *script) { s.call(0, left(0, reset(time.Second))) }, 1},
		"nor after a refusal":                        {func(s *script) { s.call(0, bare(Refused)) }, 1},
	} {
		run(t, name, func(s *script) {
			c.before(s)
			got := 0
			for ; got < 100; got++ {
				if _, ok := s.Take(at(2), Claim{Urgent: true}); !ok {
					break
				}
			}
			if got != c.want {
				s.t.Errorf("%d went, want %d", got, c.want)
			}
		})
	}
}

func TestAClaimsMaxHold(t *testing.T) {
	for name, c := range map[string]struct {
		answer  Answer
		maxHold time.Duration
		until   float64
	}{
		"ends a long pause":               {refused(5 * time.Minute), 2 * time.Minute, 120},
		"ends a long silence":             {left(0, reset(5*time.Minute)), 2 * time.Minute, 120},
		"sits out an ordinary silence":    {left(0), time.Second, 60.05},
		"but no more than a minute of it": {left(0, window(5*time.Minute), reset(5*time.Minute)), time.Second, 65},
		"is exact with no known window": {Answer{Outcome: Refused, Quota: Quota{Remaining: Unknown},
			Wait: time.Minute, MaxHold: time.Hour}, 5 * time.Second, 5},
	} {
		run(t, name, func(s *script) {
			s.call(0, c.answer)
			claim := Claim{MaxHold: c.maxHold}
			v := s.View(at(0), claim)
			_, early := s.Take(at(c.until-0.001), claim)
			_, due := s.Take(at(c.until+0.001), claim)
			want := at(c.until).Sub(epoch)
			if early || !due || v.Recheck.Round(time.Millisecond) != want ||
				v.Earliest(0).Round(time.Millisecond) != want {
				s.t.Errorf("a slot just before %v: %v; just after: %v; the view was %+v", want, early, due, v)
			}
		})
	}
	run(t, "leaves an open round alone", func(s *script) {
		s.call(0, left(9, reset(5*time.Minute)))
		if v := s.View(at(100), Claim{MaxHold: time.Second}); v.Left != 9 {
			s.t.Errorf("the view is %+v", v)
		}
	})
}

func TestUntrackedTickets(t *testing.T) {
	untracked := func(now float64) Ticket { return Ticket{stamp: at(now), Untracked: true} }
	run(t, "the answer is read, and frees no other call", func(s *script) {
		s.call(0, left(59))
		s.send(0)
		s.answer(2, untracked(1), left(58))
		s.wantBurst(2, 57) // the call in flight may not have been counted yet
	})
	run(t, "one that got no answer spends a slot, and needs a silence", func(s *script) {
		s.call(0, left(0, limit(1)))
		s.answer(61, Ticket{}, bare(Dropped)) // begins the next round
		s.answer(63, untracked(62), bare(Dropped))
		s.wantWait(63, 127)
	})
	run(t, "the silence runs from it", func(s *script) {
		s.call(0, left(1))
		s.answer(31, untracked(30), left(0))
		s.wantWait(31, 91.05)
	})
	run(t, "it is read with nothing in flight", func(s *script) {
		s.call(0, left(59))
		s.answer(2, untracked(1), left(10))
		s.wantBurst(2, 10)
	})
	run(t, "it starts a round that has sent nothing", func(s *script) {
		s.answer(2, untracked(1), left(0))
		s.wantWait(2, 62.05)
	})
	run(t, "an unsent one refunds nothing", func(s *script) {
		s.call(0, left(59))
		s.send(0)
		s.answer(2, untracked(1), bare(Unsent))
		s.wantBurst(2, 58)
	})
}

func TestEarliest(t *testing.T) {
	for name, c := range map[string]struct {
		answer Answer
		until  map[int]float64 // by calls ahead, as seen at 10 s
	}{
		"a spent round":                    {left(0), map[int]float64{0: 60.05, 59: 60.05, 60: 120.05}},
		"calls that are left move a reset": {left(5), map[int]float64{4: 10, 5: 70, 64: 70, 65: 130}},
		"unless it is fixed":               {left(5, reset(30*time.Second)), map[int]float64{4: 10, 5: 30.05}},
		"with no proof of a refill":        {left(5, window(0)), map[int]float64{1000: 10}},
		"a pause":                          {refused(30 * time.Second), map[int]float64{0: 30.05, 60: 90.05}},
	} {
		run(t, name, func(s *script) {
			s.call(0, c.answer)
			for ahead, until := range c.until {
				got := at(10).Add(s.View(at(10), Claim{}).Earliest(ahead))
				if got.Sub(at(until)).Abs() > time.Microsecond {
					s.t.Errorf("behind %d calls, got %v, want %v s", ahead, got.Sub(epoch), until)
				}
			}
		})
	}
	run(t, "slots in hand go at once", func(s *script) {
		s.call(0, left(0))
		v := s.View(at(1), Claim{}).Holding(2)
		if v.Closed || v.Recheck != 0 || v.Earliest(1) != 0 || v.Earliest(2) == 0 {
			s.t.Errorf("the view is %+v", v)
		}
	})
}

func TestHonours(t *testing.T) {
	for name, c := range map[string]struct {
		answer Answer
		now    float64
		want   bool
	}{
		"a ticket of this round":    {left(58), 1, true},
		"not in a pause":            {left(0, func(a *Answer) { a.Wait = 5 * time.Second }), 1, false},
		"nor from an earlier round": {refused(time.Second), 2, false},
	} {
		run(t, name, func(s *script) {
			s.call(0, left(59))
			ticket := s.send(0)
			s.call(0, c.answer)
			if s.Honours(at(c.now), ticket) != c.want {
				s.t.Errorf("want %v", c.want)
			}
		})
	}
}
