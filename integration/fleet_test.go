package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// lifeline is one process's connection to a store.
type lifeline struct {
	*sim.Store
	dead  chan struct{} // closed when the process is killed
	delay atomic.Int64
}

func (l *lifeline) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	select {
	case <-l.dead:
		return nil, time.Time{}, context.Canceled
	default:
		time.Sleep(time.Duration(l.delay.Load()))
		return l.Store.Swap(ctx, name, old, next, ttl)
	}
}

// outages collects the store's events.
type outages struct {
	mu    sync.Mutex
	kinds []string
}

func (o *outages) hook() unifapi.Option {
	return unifapi.WithHook(func(e unifapi.Event) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if strings.HasPrefix(string(e.Kind), "store") && (e.Err != nil) == (e.Kind == unifapi.EventStoreDown) {
			o.kinds = append(o.kinds, string(e.Kind))
		}
	})
}

func (o *outages) want(t *testing.T, kinds ...string) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Equal(o.kinds, kinds) {
		t.Errorf("the hook saw %q, want %q", o.kinds, kinds)
	}
}

func TestNoProcessStarves(t *testing.T) {
	rig.Long(t)
	for _, c := range []struct{ processes, workers, rounds, least int }{{2, 100, 2, 40}, {8, 100, 2, 10}, {50, 20, 1, 1}, {50, 1, 1, 1}, {100, 5, 2, 1}} {
		rig.Bubble(t, fmt.Sprintf("%+v", c), func(t *testing.T) {
			server, store := quietServer(), &sim.Store{Latency: ms}
			ctx, cancel := context.WithCancel(t.Context())
			var mu sync.Mutex
			var workers sync.WaitGroup
			served := make([]int, c.processes)
			for i := range served {
				client := server.Client(unifapi.WithStore(store))
				for range c.workers {
					workers.Go(func() {
						for rig.Get(ctx, client, "/x").Err == nil {
							mu.Lock()
							served[i]++
							mu.Unlock()
						}
					})
				}
			}
			time.Sleep(30 * sec) // so as to look in the middle of each silence
			for range 6 {
				mu.Lock()
				clear(served)
				mu.Unlock()
				before := store.Swaps()
				time.Sleep(20 * sec)
				if quiet := store.Swaps() - before; quiet > 0 {
					t.Errorf("%d swaps during a silence", quiet)
				}
				time.Sleep(time.Duration(c.rounds)*61*sec - 20*sec)
				mu.Lock()
				if perCall := (store.Swaps() - before) / (60 * c.rounds); slices.Min(served) < c.least || perCall > 3+c.processes/8 {
					t.Errorf("served %v, at %d swaps a call", served, perCall)
				}
				mu.Unlock()
			}
			cancel()
			if workers.Wait(); server.Counts().Refused > 0 {
				t.Errorf("the server saw %+v", server.Counts())
			}
		})
	}
}

func TestSharedHolds(t *testing.T) {
	for _, skew := range []time.Duration{0, 10 * time.Minute, -10 * time.Minute} {
		rig.Bubble(t, fmt.Sprint("a 429 in one process pauses another, with the store's clock off by ", skew), func(t *testing.T) {
			store := unifapi.WithStore(&sim.Store{Skew: skew})
			s := rig.NewScript(rig.Refusal("30"), rig.Quota(60, 59))
			rig.Get(t.Context(), s.Client(store, unifapi.WithMaxRetries(0)), "/x").Want(t, 429)
			other := s.Client(store)
			rig.WantDeadlineError(t, rig.GetWithin(5*sec, other).Err, s.Start.Add(30*sec))
			if reset := rig.Snapshot(other).Reset; reset.Sub(s.Start).Round(sec) != 30*sec {
				t.Errorf("the snapshot's reset is %v", reset)
			}
			rig.InTurn(t, other, 1)
			s.WantSends(t, 0, 30*sec+rig.Margin)
		})
	}
	// Each bubble starts at the same time, so the second one's clock is 10 minutes behind.
	t.Run("two processes whose clocks differ agree", func(t *testing.T) {
		store := new(sim.Store)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(10 * time.Minute)
			rig.InTurn(t, rig.NewScript(rig.Quota(60, 0)).Client(unifapi.WithStore(store)), 1)
		})
		store.Skew = 10*time.Minute + 20*sec
		synctest.Test(t, func(t *testing.T) {
			s := rig.NewScript(rig.Quota(60, 59))
			rig.InTurn(t, s.Client(unifapi.WithStore(store)), 1)
			s.WantSends(t, 40*sec+rig.Margin)
		})
	})
	rig.Bubble(t, "clients with different stores share nothing", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0))
		for range 2 {
			rig.InTurn(t, unifapi.NewClient(rig.Key, unifapi.WithTransport(s), unifapi.WithStore(new(sim.Store))), 1)
		}
		s.WantSends(t, 0, 0)
	})
}

func TestAKilledProcess(t *testing.T) {
	// victim starts calls that never end, in a process that then dies.
	victim := func(t *testing.T, store *sim.Store, calls int) (kill func()) {
		line := &lifeline{Store: store, dead: make(chan struct{})}
		client := rig.NewScript(rig.Reply{After: time.Hour}).Client(unifapi.WithStore(line))
		ctx, cancel := context.WithCancel(t.Context())
		for range calls {
			go rig.Get(ctx, client, "/x")
		}
		synctest.Wait()
		return func() { close(line.dead); cancel() }
	}
	rig.Bubble(t, "with the last slot", func(t *testing.T) {
		store, s := new(sim.Store), rig.NewScript(rig.Quota(60, 1))
		client := s.Client(unifapi.WithStore(store))
		rig.InTurn(t, client, 1)
		victim(t, store, 1)()
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 65*sec)
	})
	rig.Bubble(t, "with the first call", func(t *testing.T) {
		store, s := new(sim.Store), rig.NewScript(rig.Quota(60, 58))
		victim(t, store, 1)()
		rig.InTurn(t, s.Client(unifapi.WithStore(store)), 1)
		s.WantSends(t, sec)
	})
	rig.Bubble(t, "with a place in line", func(t *testing.T) {
		store, server := new(sim.Store), quietServer()
		client := server.Client(unifapi.WithStore(store))
		began := time.Now()
		rig.Start(t, client, 60)()
		victim(t, store, 60)()
		if rig.Start(t, client, 120)(); time.Since(began) > 125*sec {
			t.Errorf("three rounds took %v", time.Since(began))
		}
		rig.WantServed(t, server, 180)
	})
}

func TestStoreOutages(t *testing.T) {
	rig.Long(t)
	for name, fault := range map[string]sim.Fault{"down": sim.Down, "hung": sim.Hung} {
		rig.Bubble(t, name+" during a hold, and back empty", func(t *testing.T) {
			var seen outages
			store, s := new(sim.Store), rig.NewScript(rig.Refusal("30"), rig.Quota(600, 599))
			client := s.Client(unifapi.WithStore(store), seen.hook())
			wait := rig.StartInOrder(t, client, 1)
			store.SetFault(fault)
			wait()
			began := time.Now()
			for range 100 {
				rig.InTurn(t, client, 1)
				time.Sleep(100 * ms)
			}
			if sends := s.Sends(); sends[1].At < 30*sec || sends[1].At > 32*sec || time.Since(began) != 10*sec {
				t.Errorf("the hold ended at %v, and 100 calls took %v", sends[1].At, time.Since(began))
			}
			seen.want(t, "store_down")

			store.Overwrite(nil)
			store.SetFault(sim.Healthy)
			for range 5 {
				time.Sleep(sec)
				rig.InTurn(t, client, 1)
			}
			seen.want(t, "store_down", "store_up")
			rig.Get(t.Context(), rig.NewScript(rig.Refusal("30")).Client(unifapi.WithStore(store), unifapi.WithMaxRetries(0)), "/x")
			rig.WantDeadlineError(t, rig.GetWithin(5*sec, client).Err, time.Now().Add(30*sec))
		})
	}
	rig.Bubble(t, "hung from the start, under short deadlines", func(t *testing.T) {
		store := new(sim.Store)
		store.SetFault(sim.Hung)
		client := rig.NewScript(rig.Reply{}).Client(unifapi.WithStore(store))
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { rig.GetWithin(1500*ms, client).Want(t, 200) })
		}
		calls.Wait()
	})
	rig.Bubble(t, "back during a silence, with the hold put back", func(t *testing.T) {
		store, s := &sim.Store{Skew: time.Hour}, rig.NewScript(rig.Quota(60, 0))
		store.SetFault(sim.Down)
		wait := rig.StartInOrder(t, s.Client(unifapi.WithStore(store)), 2)
		time.Sleep(10 * sec)
		store.SetFault(sim.Healthy)
		time.Sleep(10 * sec)
		rig.WantDeadlineError(t, rig.GetWithin(5*sec, s.Client(unifapi.WithStore(store))).Err, s.Start.Add(61*sec))
		wait()
	})
	rig.Bubble(t, "a slow store costs no response", func(t *testing.T) {
		store := new(sim.Store)
		line := &lifeline{Store: store}
		client := rig.NewScript(rig.Quota(60, 59), rig.Quota(60, 10).Late(sec)).Client(unifapi.WithStore(line), unifapi.WithTaper(0))
		rig.InTurn(t, client, 1)
		var calls sync.WaitGroup
		for range 40 {
			calls.Go(func() { rig.GetWithin(4*sec, client).Want(t, 200) })
		}
		synctest.Wait()
		line.delay.Store(int64(900 * ms))
		began := time.Now()
		if calls.Wait(); time.Since(began) > 2100*ms {
			t.Errorf("the last response came after %v", time.Since(began))
		}
		time.Sleep(time.Minute)
	})
	rig.Bubble(t, "a hung store leaves time to read the response", func(t *testing.T) {
		store, s := new(sim.Store), rig.NewScript(rig.Quota(60, 59).Late(460*ms))
		time.AfterFunc(100*ms, func() { store.SetFault(sim.Hung) })
		resp, err := s.Client(unifapi.WithStore(store), unifapi.WithAttemptTimeout(500*ms)).Get("/x")
		if ended := s.Sends()[0].Context().Err(); ended != nil {
			t.Errorf("the attempt had ended: %v", ended)
		}
		rig.Finish(resp, err).Want(t, 200)
		time.Sleep(time.Minute)
	})
	rig.Bubble(t, "calls that time out are no outage", func(t *testing.T) {
		var seen outages
		client := rig.NewScript(rig.Quota(600, 599), rig.Reply{After: time.Hour}).Client(unifapi.WithStore(&sim.Store{Latency: ms}), seen.hook())
		rig.InTurn(t, client, 1)
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() { rig.GetWithin(10*sec, client) })
		}
		calls.Wait()
		seen.want(t)
	})
	rig.Bubble(t, "a blip is not remembered for long", func(t *testing.T) {
		store, s := &sim.Store{Latency: ms}, rig.NewScript(rig.Quota(60, 0))
		client := s.Client(unifapi.WithStore(store))
		store.SetFault(sim.Down)
		rig.InTurn(t, client, 1)
		store.SetFault(sim.Healthy)
		time.Sleep(time.Hour)
		rig.InTurn(t, s.Client(unifapi.WithStore(store)), 1)
		rig.WantDeadlineError(t, rig.GetWithin(5*sec, client).Err, time.Now().Add(time.Minute))
	})
	rig.Bubble(t, "a pause is written back over an entry that lacks it", func(t *testing.T) {
		store := new(sim.Store)
		s := rig.NewScript(rig.Quota(60, 59), rig.Quota(60, 58).Late(5*sec), rig.Refusal("300"), rig.Quota(60, 50))
		client := s.Client(unifapi.WithStore(store), unifapi.WithMaxRetries(0))
		wait := rig.StartInOrder(t, client, 3)
		store.Overwrite(nil)
		other := s.Client(unifapi.WithStore(store))
		rig.InTurn(t, other, 1)
		wait()
		rig.WantDeadlineError(t, rig.GetWithin(5*sec, other).Err, s.Start.Add(303*sec))
	})
	rig.Bubble(t, "a large fleet remembers its size", func(t *testing.T) {
		store := &sim.Store{Latency: ms}
		time.AfterFunc(100*sec, func() { store.SetFault(sim.Down) })
		got := sim.Scenario{Workers: 120, Replicas: 50, Seed: *rig.Seed}.Run(sim.Unifapi(unifapi.WithStore(store)))
		if t.Logf("%d lost, %d refused", got.Lost, len(got.Refusals)); got.Lost > 10 || len(got.Refusals) > 800 {
			t.Error("want at most 10 lost and 800 refused")
		}
	})
	rig.Bubble(t, "a fleet loses no call", func(t *testing.T) {
		store := &sim.Store{Latency: ms}
		time.AfterFunc(100*sec, func() { store.SetFault(sim.Hung) })
		time.AfterFunc(300*sec, func() { store.Overwrite(nil); store.SetFault(sim.Healthy) })
		time.AfterFunc(600*sec, func() { store.Overwrite(nil) })
		got := sim.Scenario{Rule: unifapitest.Strict, Workers: 120, Replicas: 4, Seed: *rig.Seed}.Run(sim.Unifapi(unifapi.WithStore(store)))
		if got.Lost > 0 || len(got.Refusals) > 50 || slices.ContainsFunc(got.Refusals, func(at time.Duration) bool { return at > 400*sec }) {
			t.Errorf("%d lost, and refusals at %v", got.Lost, got.Refusals)
		}
	})
}

func TestUnreadableEntries(t *testing.T) {
	for entry, replaced := range map[string]bool{
		"":          true,
		"\xff junk": true,
		`{"version":1,"ledger":{"clock":"2000-01-01T00:00:00Z","pause":"2999-01-01T00:00:00Z"}}`: true,
		`{"version":2,"ledger":"whatever"}`: false,
	} {
		rig.Bubble(t, entry, func(t *testing.T) {
			store, s := new(sim.Store), rig.NewScript(rig.Quota(60, 1).Late(sec), rig.Quota(60, 0), rig.Quota(60, 59))
			client := s.Client(unifapi.WithStore(store))
			wait := rig.StartInOrder(t, client, 1)
			store.Overwrite([]byte(entry))
			wait()
			rig.InTurn(t, client, 2)
			if now := string(store.Overwrite(nil)); (now != entry && now != "") != replaced || strings.Contains(now, rig.Key) {
				t.Errorf("the store holds %s", now)
			}
			// A process that has lost the shared count is wary, and stays silent 2% longer.
			s.WantSends(t, 0, sec, sec+60*sec*102/100+rig.Margin)
			time.Sleep(time.Minute) // for the last probe
		})
	}
}

type uncomparable struct {
	*sim.Store
	_ []int
}

func TestBadStores(t *testing.T) {
	for _, store := range []unifapi.Store{nil, (*sim.Store)(nil), uncomparable{}} {
		if err := rig.Get(t.Context(), rig.NewScript().Client(unifapi.WithStore(store)), "/x").Err; err == nil || !strings.Contains(err.Error(), "WithStore") {
			t.Errorf("a %T gave %v", store, err)
		}
	}
}

func TestASlowStore(t *testing.T) {
	rig.Bubble(t, "a slow store gets half of the time that a call has left", func(t *testing.T) {
		s, store := rig.NewScript(rig.Quota(60, 59).Late(200*ms)), new(sim.Store)
		time.AfterFunc(100*ms, func() { store.SetFault(sim.Slow) })
		if rig.GetWithin(600*ms, s.Client(unifapi.WithStore(store))).Want(t, 200); time.Since(s.Start) != 400*ms {
			t.Errorf("the call took %v", time.Since(s.Start))
		}
		time.Sleep(time.Minute)
	})
}

func TestADistantStore(t *testing.T) {
	rig.Long(t)
	for _, deadline := range []time.Duration{100 * ms, 140 * ms, 200 * ms} {
		rig.Bubble(t, fmt.Sprint("a call with ", deadline, " to live fails alone"), func(t *testing.T) {
			var seen outages
			server, store := quietServer(), unifapi.WithStore(&sim.Store{Latency: 60 * ms})
			rig.Start(t, server.Client(store), 60)()
			client := server.Client(store, seen.hook())
			if err := rig.GetWithin(deadline, client).Err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
			rig.InTurn(t, client, 1)
			rig.WantServed(t, server, 61)
			seen.want(t)
		})
	}
	for _, rule := range vendorRules {
		rig.Bubble(t, fmt.Sprint("12 processes, 100 ms away, ", rule), func(t *testing.T) {
			var seen outages
			scenario := sim.Scenario{Rule: rule, Workers: 120, Replicas: 12, Seed: *rig.Seed}
			got := scenario.Run(sim.Unifapi(unifapi.WithStore(&sim.Store{Latency: 100 * ms}), seen.hook()))
			share := got.Share(scenario.Limit())
			if t.Logf("share %.1f%%", 100*share); share < 0.85 || len(got.Refusals) > 0 {
				t.Errorf("%d were refused", len(got.Refusals))
			}
			seen.want(t)
			time.Sleep(time.Minute)
		})
	}
	rig.Bubble(t, "a cancelled call returns at once", func(t *testing.T) {
		store := new(sim.Store)
		store.SetFault(sim.Slow)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*ms, cancel)
		began := time.Now()
		if err := rig.Get(ctx, quietServer().Client(unifapi.WithStore(store)), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) || time.Since(began) != 100*ms {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		time.Sleep(time.Minute)
	})
}

// resending applies one swap, lets something happen, and then runs it again, as a
// Redis client does when a reply is lost.
type resending struct {
	*sim.Store
	between atomic.Pointer[func()]
}

func (r *resending) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	current, now, err := r.Store.Swap(ctx, name, old, next, ttl)
	if string(current) == string(next) && string(old) != string(next) {
		if f := r.between.Swap(nil); f != nil {
			(*f)()
			return r.Store.Swap(ctx, name, old, next, ttl)
		}
	}
	return current, now, err
}

func TestALostReplySettlesOnce(t *testing.T) {
	for _, dropsField := range []bool{false, true} {
		rig.Bubble(t, fmt.Sprint("the other process is of an earlier release: ", dropsField), func(t *testing.T) {
			store := &resending{Store: new(sim.Store)}
			// The last of a quota of 3 takes 4 s to be counted, and is answered much later.
			ours, theirs := rig.NewScript(rig.Quota(3, 2), rig.Quota(3, 1).Late(sec), rig.Quota(3, 2)), rig.NewScript(rig.Quota(3, 0).Late(30*sec))
			client, other := ours.Client(unifapi.WithStore(store)), theirs.Client(unifapi.WithStore(store.Store))
			rig.InTurn(t, client, 1)
			var wait func()
			time.AfterFunc(sec/2, func() {
				store.between.Store(new(func() {
					wait = rig.Start(t, other, 1)
					time.Sleep(100 * ms)
					if entry := store.Overwrite([]byte("x")); dropsField {
						store.Overwrite(regexp.MustCompile(`"earlier":\[.*?\],`).ReplaceAll(entry, nil))
					} else {
						store.Overwrite(entry)
					}
				}))
			})
			rig.InTurn(t, client, 2)
			wait()
			// Had the other's call been freed by our second settling, its answer would be ignored.
			if got := ours.Sends()[2].At; got < 66*sec {
				t.Errorf("the next round began at %v", got)
			}
		})
	}
}

func TestAHurriedCallDoesNotBypassADistantStore(t *testing.T) {
	for _, c := range []struct{ away, deadline time.Duration }{{160 * ms, 250 * ms}, {300 * ms, 500 * ms}, {600 * ms, sec}} {
		rig.Bubble(t, c.away.String(), func(t *testing.T) {
			server, store := quietServer(), unifapi.WithStore(&sim.Store{Latency: c.away})
			rig.Start(t, server.Client(store), 60)()
			if err := rig.GetWithin(c.deadline, server.Client(store)).Err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
			time.Sleep(time.Minute)
			rig.WantServed(t, server, 60)
		})
	}
}
