package fleet_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/internal/fleet"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms, sec = time.Millisecond, time.Second

// script is a process, and a store that answers at once and whose clock is an hour ahead.
type script struct {
	*testing.T
	*fleet.Budget
	store *sim.Store
	// intercept, if set, stands in for the process's next write.
	intercept atomic.Pointer[func(write func())]
}

func run(t *testing.T, name string, f func(s *script)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f(join(t, &sim.Store{Skew: time.Hour}))
			time.Sleep(time.Minute) // for swaps under way
		})
	})
}

func join(t *testing.T, store *sim.Store) *script {
	s := &script{T: t, store: store}
	s.Budget = fleet.New(s.swap, "key", func() {})
	return s
}

// other returns a new process on the same store.
func (s *script) other() *script { return join(s.T, s.store) }

func (s *script) swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if ttl < sec {
		s.Errorf("a swap has a TTL of %v", ttl)
	}
	if !bytes.Equal(old, next) {
		if f := s.intercept.Swap(nil); f != nil {
			(*f)(func() { _, _, _ = s.store.Swap(ctx, name, old, next, ttl) })
		}
	}
	return s.store.Swap(ctx, name, old, next, ttl)
}

func (s *script) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// try asks for a slot, and once more when the store has answered.
func (s *script) try(c ledger.Claim) (ledger.Ticket, bool) {
	if ticket, ok := s.Take(c); ok {
		return ticket, true
	}
	synctest.Wait()
	defer synctest.Wait()
	return s.Take(c)
}

// send takes a slot for a call that has so many others behind it.
func (s *script) send(behind int) ledger.Ticket {
	s.Helper()
	ticket, ok := s.try(ledger.Claim{Behind: behind})
	if !ok {
		s.Fatalf("no slot: %+v", s.View(ledger.Claim{}))
	}
	return ticket
}

func (s *script) answer(ticket ledger.Ticket, a ledger.Answer) {
	s.Settle(ticket, a)
	synctest.Wait()
}

// call is a send that is answered at once.
func (s *script) call(a ledger.Answer) {
	s.Helper()
	s.answer(s.send(0), a)
}

func (s *script) raw() []byte {
	data, _, _ := s.store.Swap(context.Background(), "key", nil, nil, sec)
	return data
}

func (s *script) stored() ledger.Entry {
	s.Helper()
	entry, err := ledger.Decode(s.raw())
	if err != nil {
		s.Fatal(err)
	}
	return entry
}

func (s *script) wantStored(inFlight, left int) {
	s.Helper()
	if r := s.stored().Ledger.Round; r.InFlight != inFlight || r.MinLeft != left {
		s.Errorf("the store has %d in flight and %d left, want %d and %d", r.InFlight, r.MinLeft, inFlight, left)
	}
}

// wantHeld checks that the process gets no slot, and how long it expects to wait.
func (s *script) wantHeld(want time.Duration) {
	s.Helper()
	_, ok := s.try(ledger.Claim{})
	if got := s.View(ledger.Claim{}).Earliest(0).Round(ms); ok || got != want {
		s.Errorf("got a slot: %v; the wait is %v, want %v", ok, got, want)
	}
}

// wantNews checks the news, as "down" and "up".
func (s *script) wantNews(want ...string) {
	s.Helper()
	var got []string
	for _, err := range s.News() {
		got = append(got, map[bool]string{true: "up", false: "down"}[err == nil])
	}
	if !slices.Equal(got, want) {
		s.Errorf("the news is %v, want %v", got, want)
	}
}

// wantSwaps checks how many swaps f causes.
func (s *script) wantSwaps(want int, f func()) {
	s.Helper()
	before := s.store.Swaps()
	f()
	synctest.Wait()
	if s.store.Swaps()-before != want {
		s.Errorf("got %d swaps, want %d", s.store.Swaps()-before, want)
	}
}

// left is an answer under a quota of 60 a minute.
func left(remaining int) ledger.Answer {
	quota := ledger.Quota{Limit: 60, Remaining: remaining, Reset: time.Minute, Window: time.Minute, Sole: true}
	return ledger.Answer{Outcome: ledger.Answered, Quota: quota, MaxHold: time.Hour}
}

// refused pauses the key for 30.05 s.
var refused = ledger.Answer{
	Outcome: ledger.Refused, Quota: ledger.Quota{Remaining: ledger.Unknown}, Wait: 30 * sec, MaxHold: time.Hour,
}

func TestSlotsTakenAheadOfTime(t *testing.T) {
	run(t, "one swap serves all the calls that wait", func(s *script) {
		s.call(left(10))
		s.wantSwaps(1, func() {
			for behind := range 10 {
				s.send(9 - behind)
				if behind < 9 && s.View(ledger.Claim{}).Left != 9-behind {
					s.Errorf("after %d calls the view is %+v", behind+1, s.View(ledger.Claim{}))
				}
			}
		})
		s.wantStored(10, 0)
	})
	run(t, "or as many as their interval lets go within a second", func(s *script) {
		s.call(left(59))
		s.try(ledger.Claim{Behind: 20, Interval: 250 * ms})
		s.wantStored(4, 55)
	})
	run(t, "and at most a thousand", func(s *script) {
		s.call(ledger.Answer{Outcome: ledger.Unmetered, Quota: ledger.Quota{Remaining: ledger.Unknown}})
		s.send(5000)
		s.wantStored(1000, 0)
	})
	run(t, "those not used within a second go back", func(s *script) {
		s.call(left(59))
		s.send(9)
		s.sleep(999 * ms)
		s.wantStored(10, 49)
		s.sleep(ms)
		s.wantStored(1, 58)
	})
	for name, answer := range map[string]ledger.Answer{"a refusal": refused, "an empty quota": left(0)} {
		run(t, name+" voids them before the store has heard", func(s *script) {
			s.call(left(10))
			ticket := s.send(9)
			s.store.SetFault(sim.Slow)
			s.Settle(ticket, answer)
			if v := s.View(ledger.Claim{}); v.Left != 0 {
				s.Errorf("the view is %+v", v)
			}
			if _, ok := s.Take(ledger.Claim{}); ok {
				s.Error("got a slot")
			}
		})
	}
	run(t, "so does another process's refusal, once it is seen", func(s *script) {
		s.call(left(59))
		ticket := s.send(9)
		s.other().call(refused)
		s.answer(ticket, left(58))
		s.wantHeld(30050 * ms)
	})
}

func TestWaiting(t *testing.T) {
	run(t, "a process joins the line, and then leaves the store alone until the silence ends", func(s *script) {
		s.call(left(0))
		s.wantSwaps(1, func() {
			for range 60 {
				s.try(ledger.Claim{Behind: 4})
				s.sleep(sec)
			}
		})
		if line := s.stored().Ledger.Line; len(line) != 1 || line[0].Wants != 5 {
			s.Errorf("the line is %+v", line)
		}
		s.sleep(s.View(ledger.Claim{}).Recheck)
		s.send(0)
	})
	run(t, "a call that cannot outlast the silence takes no place", func(s *script) {
		s.call(left(0))
		other := s.other()
		other.try(ledger.Claim{Patience: sec})
		s.wantSwaps(0, func() { other.try(ledger.Claim{Patience: sec}) })
		if line := s.stored().Ledger.Line; len(line) != 0 {
			s.Errorf("the line is %+v", line)
		}
	})
	run(t, "an urgent call does not wait for the next poll", func(s *script) {
		s.other().send(0)
		s.wantHeld(0)
		if _, ok := s.try(ledger.Claim{Urgent: true, Patience: sec}); !ok {
			s.Error("no slot")
		}
	})
	run(t, "a poll sees another process's answer", func(s *script) {
		other := s.other()
		ticket := other.send(0)
		s.wantHeld(0)
		other.answer(ticket, left(59))
		s.sleep(50 * ms)
		s.send(0)
		s.wantStored(1, 58)
	})
	run(t, "Settle's channel closes once the store has answered", func(s *script) {
		ticket, began := s.send(0), time.Now()
		s.store.SetFault(sim.Slow)
		<-s.Settle(ticket, left(59))
		if time.Since(began) != 600*ms {
			s.Errorf("it closed after %v", time.Since(began))
		}
	})
	run(t, "the entry lives as long as its ledger holds anybody", func(s *script) {
		s.call(left(0))
		s.sleep(64 * sec)
		s.stored()
		s.sleep(2 * sec)
		if s.raw() != nil {
			s.Error("it is still there")
		}
	})
}

func TestALostReply(t *testing.T) {
	// In each case the store applies our write, another process writes, and the store's
	// client sends our write again. A process of an earlier release drops Entry.Earlier.
	for _, earlierRelease := range []bool{false, true} {
		loseReply := func(s *script) {
			s.intercept.Store(new(func(write func()) {
				write()
				other := s.other()
				<-other.Settle(ledger.Ticket{}, ledger.Answer{})
				if entry := s.stored(); earlierRelease {
					entry.Earlier = nil
					s.store.Overwrite(entry.Encode())
				}
			}))
		}
		suffix := "; an earlier release: " + strconv.FormatBool(earlierRelease)
		run(t, "settles an answer once"+suffix, func(s *script) {
			s.call(left(59))
			s.send(0)
			ticket := s.send(0)
			loseReply(s)
			s.answer(ticket, left(58))
			s.wantStored(1, 57)
		})
		run(t, "refunds a slot once"+suffix, func(s *script) {
			s.call(left(59))
			s.send(0)
			ticket := s.send(0)
			loseReply(s)
			s.answer(ticket, ledger.Answer{Outcome: ledger.Unsent})
			s.wantStored(1, 58)
		})
		run(t, "gives up its slot only if in doubt"+suffix, func(s *script) {
			s.call(left(59))
			loseReply(s)
			s.send(0)
			if earlierRelease {
				s.wantStored(2, 57)
			} else {
				s.wantStored(1, 58)
			}
		})
	}
	run(t, "a write that plainly lost is made again in full", func(s *script) {
		s.call(left(59))
		ticket := s.send(0)
		s.intercept.Store(new(func(func()) {
			time.Sleep(ms)
			<-s.other().Settle(ledger.Ticket{}, ledger.Answer{})
		}))
		<-s.Settle(ticket, left(58))
		s.wantStored(0, 58)
	})
	run(t, "so is one that lost to an earlier release's older write", func(s *script) {
		s.call(left(59))
		ticket := s.send(0)
		s.store.Overwrite(ledger.Entry{Write: "other-1", Ledger: s.stored().Ledger}.Encode())
		s.answer(ticket, left(58))
		s.wantStored(0, 58)
	})
	run(t, "an entry remembers one write for each process, up to a bound", func(s *script) {
		s.call(left(59))
		s.call(left(58))
		if len(s.stored().Earlier) != 0 {
			s.Errorf("one process left %v", s.stored().Earlier)
		}
		for range 70 {
			<-s.other().Settle(ledger.Ticket{}, ledger.Answer{})
		}
		if n := len(s.stored().Earlier); n != 64 {
			s.Errorf("%d writes are remembered", n)
		}
	})
}

func TestOutages(t *testing.T) {
	// lose makes the store fail as the given answer is on its way there.
	lose := func(s *script, a ledger.Answer) {
		ticket := s.send(0)
		s.store.SetFault(sim.Down)
		<-s.Settle(ticket, a)
	}
	run(t, "the process paces alone, and warily", func(s *script) {
		lose(s, left(59))
		s.wantNews("down")
		for range 6 {
			s.send(0)
		}
		s.wantHeld(0)
	})
	run(t, "the store is probed every 2 s, and no call waits for that", func(s *script) {
		lose(s, left(59))
		s.wantSwaps(4, func() {
			for n := range 9 {
				ticket, ok := s.Take(ledger.Claim{})
				if !ok {
					s.Fatalf("no slot after %d s", n)
				}
				s.answer(ticket, left(58-n))
				s.sleep(sec)
			}
		})
		s.wantNews("down")
	})
	run(t, "after an idle spell a call waits 50 ms for the probe", func(s *script) {
		lose(s, left(59))
		s.store.SetFault(sim.Hung)
		s.sleep(10 * sec)
		if _, ok := s.try(ledger.Claim{}); ok || s.View(ledger.Claim{}).Recheck != 50*ms {
			s.Errorf("got a slot: %v; the view is %+v", ok, s.View(ledger.Claim{}))
		}
		s.sleep(50 * ms)
		s.send(0)
	})
	run(t, "a store that is back is told of the silence that it missed", func(s *script) {
		lose(s, left(0))
		s.store.SetFault(sim.Healthy)
		if wait := s.View(ledger.Claim{}).Recheck; wait != 2*sec {
			s.Errorf("the next probe is in %v", wait)
		}
		s.sleep(2 * sec)
		s.try(ledger.Claim{})
		s.wantNews("down", "up")
		s.other().wantHeld(59250 * ms)
	})
	run(t, "so is one that lost its entry", func(s *script) {
		s.call(left(0))
		s.store.Overwrite(nil)
		s.try(ledger.Claim{})
		s.other().wantHeld(60050 * ms)
	})
	run(t, "or that went back to before a pause", func(s *script) {
		s.call(left(59))
		backup := s.raw()
		s.call(refused)
		s.store.Overwrite(backup)
		s.try(ledger.Claim{})
		s.other().wantHeld(30050 * ms)
	})
	run(t, "a pause that another process has ended stays ended", func(s *script) {
		long := refused
		long.Wait = 10 * time.Minute
		s.call(long)
		s.sleep(2 * time.Minute)
		if _, ok := s.other().try(ledger.Claim{MaxHold: time.Minute}); !ok {
			s.Fatal("no slot")
		}
		s.wantHeld(0)
	})
	run(t, "a swap that hangs for a second is an outage", func(s *script) {
		s.store.SetFault(sim.Hung)
		s.try(ledger.Claim{})
		s.sleep(999 * ms)
		if v := s.View(ledger.Claim{}); !v.Fetching {
			s.Errorf("the view is %+v", v)
		}
		s.wantNews()
		s.sleep(ms)
		s.wantNews("down")
		s.send(0)
	})
	for _, c := range []struct{ patience, alone time.Duration }{{200 * ms, 150 * ms}, {800 * ms, 400 * ms}} {
		name := "an urgent call goes alone once the swap is overdue and half its time is gone: " + c.patience.String()
		run(t, name, func(s *script) {
			s.call(left(59))
			s.store.SetFault(sim.Hung)
			began := time.Now()
			claim := func() ledger.Claim {
				return ledger.Claim{Urgent: true, Waited: time.Since(began), Patience: c.patience - time.Since(began)}
			}
			s.try(claim())
			s.sleep(s.View(claim()).Recheck)
			if _, ok := s.Take(ledger.Claim{}); ok {
				s.Error("a call with no deadline went alone")
			}
			if ticket, ok := s.Take(claim()); !ok || !ticket.Untracked || time.Since(began) != c.alone {
				s.Errorf("after %v, got %+v, %v", time.Since(began), ticket, ok)
			}
			s.wantNews()
		})
	}
	lastMoment := ledger.Claim{Urgent: true, Waited: sec, Patience: ms}
	run(t, "a swap is overdue after four times as long as the last", func(s *script) {
		s.store.Latency = 100 * ms
		<-s.Settle(ledger.Ticket{}, ledger.Answer{})
		s.store.SetFault(sim.Hung)
		if _, ok := s.try(lastMoment); ok || s.View(lastMoment).Recheck != 400*ms {
			s.Errorf("got a slot: %v; the view is %+v", ok, s.View(lastMoment))
		}
	})
	run(t, "no call goes alone before a slot has been asked for", func(s *script) {
		s.call(left(59))
		ticket := s.send(0)
		s.store.SetFault(sim.Slow)
		s.Settle(ticket, left(58))
		s.sleep(200 * ms)
		if _, ok := s.Take(lastMoment); ok {
			s.Error("got a slot")
		}
	})
	run(t, "a later release's entry is left alone", func(s *script) {
		const newer = `{"version":2}`
		_, _, _ = s.store.Swap(s.Context(), "key", nil, []byte(newer), time.Hour)
		s.call(left(59))
		if news := s.News(); len(news) != 1 || !errors.Is(news[0], ledger.ErrNewer) || string(s.raw()) != newer {
			s.Errorf("the news is %v, and the entry %s", news, s.raw())
		}
	})
	for name, now := range map[string]func() time.Time{
		"that never applies a write": time.Now, "with no clock": func() time.Time { return time.Time{} },
	} {
		run(t, "a store "+name+" is down", func(s *script) {
			s.Budget = fleet.New(func(
				_ context.Context, _ string, _, next []byte, _ time.Duration,
			) ([]byte, time.Time, error) {
				if now().IsZero() {
					return next, now(), nil
				}
				return nil, now(), nil
			}, "key", func() {})
			s.try(ledger.Claim{})
			s.sleep(10 * ms)
			if !now().IsZero() {
				s.wantNews() // it is still backing off between swaps
			}
			s.sleep(5 * sec)
			s.wantNews("down")
		})
	}
}
