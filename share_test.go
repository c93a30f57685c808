package unifapi_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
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

func quietServer() *unifapitest.Server {
	return unifapitest.NewMemoryServer(unifapitest.Config{Rule: unifapitest.Strict, Latency: 200 * ms, Handler: okHandler})
}

func TestNoProcessStarves(t *testing.T) {
	for _, c := range []struct{ processes, workers, rounds, least int }{{2, 100, 2, 40}, {8, 100, 2, 10}, {50, 20, 1, 1}, {50, 1, 1, 1}, {100, 5, 2, 1}} {
		bubble(t, fmt.Sprintf("%+v", c), func(t *testing.T) {
			server, store := quietServer(), &sim.Store{Latency: ms}
			ctx, cancel := context.WithCancel(t.Context())
			var mu sync.Mutex
			var workers sync.WaitGroup
			served := make([]int, c.processes)
			for i := range served {
				client := server.Client(unifapi.WithStore(store))
				for range c.workers {
					workers.Go(func() {
						for get(ctx, client, "/x").err == nil {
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
		bubble(t, fmt.Sprint("a 429 in one process pauses another, with the store's clock off by ", skew), func(t *testing.T) {
			store := unifapi.WithStore(&sim.Store{Skew: skew})
			s := newScript(refusal("30"), quota(60, 59))
			get(t.Context(), s.client(store, unifapi.WithMaxRetries(0)), "/x").want(t, 429)
			other := s.client(store)
			wantDeadlineError(t, getWithin(5*sec, other).err, s.start.Add(30*sec))
			if reset := snapshot(other).Reset; reset.Sub(s.start).Round(sec) != 30*sec {
				t.Errorf("the snapshot's reset is %v", reset)
			}
			inTurn(t, other, 1)
			s.wantSends(t, 0, 30*sec+margin)
		})
	}
	// Each bubble starts at the same time, so the second one's clock is 10 minutes behind.
	t.Run("two processes whose clocks differ agree", func(t *testing.T) {
		store := new(sim.Store)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(10 * time.Minute)
			inTurn(t, newScript(quota(60, 0)).client(unifapi.WithStore(store)), 1)
		})
		store.Skew = 10*time.Minute + 20*sec
		synctest.Test(t, func(t *testing.T) {
			s := newScript(quota(60, 59))
			inTurn(t, s.client(unifapi.WithStore(store)), 1)
			s.wantSends(t, 40*sec+margin)
		})
	})
	bubble(t, "clients with different stores share nothing", func(t *testing.T) {
		s := newScript(quota(60, 0))
		for range 2 {
			inTurn(t, unifapi.NewClient(testKey, unifapi.WithTransport(s), unifapi.WithStore(new(sim.Store))), 1)
		}
		s.wantSends(t, 0, 0)
	})
}

func TestAKilledProcess(t *testing.T) {
	// victim starts calls that never end, in a process that then dies.
	victim := func(t *testing.T, store *sim.Store, calls int) (kill func()) {
		line := &lifeline{Store: store, dead: make(chan struct{})}
		client := newScript(reply{after: time.Hour}).client(unifapi.WithStore(line))
		ctx, cancel := context.WithCancel(t.Context())
		for range calls {
			go get(ctx, client, "/x")
		}
		synctest.Wait()
		return func() { close(line.dead); cancel() }
	}
	bubble(t, "with the last slot", func(t *testing.T) {
		store, s := new(sim.Store), newScript(quota(60, 1))
		client := s.client(unifapi.WithStore(store))
		inTurn(t, client, 1)
		victim(t, store, 1)()
		inTurn(t, client, 1)
		s.wantSends(t, 0, 65*sec)
	})
	bubble(t, "with the first call", func(t *testing.T) {
		store, s := new(sim.Store), newScript(quota(60, 58))
		victim(t, store, 1)()
		inTurn(t, s.client(unifapi.WithStore(store)), 1)
		s.wantSends(t, sec)
	})
	bubble(t, "with a place in line", func(t *testing.T) {
		store, server := new(sim.Store), quietServer()
		client := server.Client(unifapi.WithStore(store))
		began := time.Now()
		start(t, client, 60)()
		victim(t, store, 60)()
		if start(t, client, 120)(); time.Since(began) > 125*sec {
			t.Errorf("three rounds took %v", time.Since(began))
		}
		wantServed(t, server, 180)
	})
}

func TestStoreOutages(t *testing.T) {
	for name, fault := range map[string]sim.Fault{"down": sim.Down, "hung": sim.Hung} {
		bubble(t, name+" during a hold, and back empty", func(t *testing.T) {
			var seen outages
			store, s := new(sim.Store), newScript(refusal("30"), quota(600, 599))
			client := s.client(unifapi.WithStore(store), seen.hook())
			wait := startInOrder(t, client, 1)
			store.SetFault(fault)
			wait()
			began := time.Now()
			for range 100 {
				inTurn(t, client, 1)
				time.Sleep(100 * ms)
			}
			if sends := s.sends(); sends[1].at < 30*sec || sends[1].at > 32*sec || time.Since(began) != 10*sec {
				t.Errorf("the hold ended at %v, and 100 calls took %v", sends[1].at, time.Since(began))
			}
			seen.want(t, "store_down")

			store.Overwrite(nil)
			store.SetFault(sim.Healthy)
			for range 5 {
				time.Sleep(sec)
				inTurn(t, client, 1)
			}
			seen.want(t, "store_down", "store_up")
			get(t.Context(), newScript(refusal("30")).client(unifapi.WithStore(store), unifapi.WithMaxRetries(0)), "/x")
			wantDeadlineError(t, getWithin(5*sec, client).err, time.Now().Add(30*sec))
		})
	}
	bubble(t, "hung from the start, under short deadlines", func(t *testing.T) {
		store := new(sim.Store)
		store.SetFault(sim.Hung)
		client := newScript(reply{}).client(unifapi.WithStore(store))
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { getWithin(1500*ms, client).want(t, 200) })
		}
		calls.Wait()
	})
	bubble(t, "back during a silence, with the hold put back", func(t *testing.T) {
		store, s := &sim.Store{Skew: time.Hour}, newScript(quota(60, 0))
		store.SetFault(sim.Down)
		wait := startInOrder(t, s.client(unifapi.WithStore(store)), 2)
		time.Sleep(10 * sec)
		store.SetFault(sim.Healthy)
		time.Sleep(10 * sec)
		wantDeadlineError(t, getWithin(5*sec, s.client(unifapi.WithStore(store))).err, s.start.Add(61*sec))
		wait()
	})
	bubble(t, "a slow store costs no response", func(t *testing.T) {
		store := new(sim.Store)
		line := &lifeline{Store: store}
		client := newScript(quota(60, 59), quota(60, 10).late(sec)).client(unifapi.WithStore(line), unifapi.WithTaper(0))
		inTurn(t, client, 1)
		var calls sync.WaitGroup
		for range 40 {
			calls.Go(func() { getWithin(4*sec, client).want(t, 200) })
		}
		synctest.Wait()
		line.delay.Store(int64(900 * ms))
		began := time.Now()
		if calls.Wait(); time.Since(began) > 2100*ms {
			t.Errorf("the last response came after %v", time.Since(began))
		}
		time.Sleep(time.Minute)
	})
	bubble(t, "a hung store leaves time to read the response", func(t *testing.T) {
		store, s := new(sim.Store), newScript(quota(60, 59).late(460*ms))
		time.AfterFunc(100*ms, func() { store.SetFault(sim.Hung) })
		resp, err := s.client(unifapi.WithStore(store), unifapi.WithAttemptTimeout(500*ms)).Get("/x")
		if ended := s.sends()[0].Context().Err(); ended != nil {
			t.Errorf("the attempt had ended: %v", ended)
		}
		finish(resp, err).want(t, 200)
		time.Sleep(time.Minute)
	})
	bubble(t, "calls that time out are no outage", func(t *testing.T) {
		var seen outages
		client := newScript(quota(600, 599), reply{after: time.Hour}).client(unifapi.WithStore(&sim.Store{Latency: ms}), seen.hook())
		inTurn(t, client, 1)
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() { getWithin(10*sec, client) })
		}
		calls.Wait()
		seen.want(t)
	})
	bubble(t, "a blip is not remembered for long", func(t *testing.T) {
		store, s := &sim.Store{Latency: ms}, newScript(quota(60, 0))
		client := s.client(unifapi.WithStore(store))
		store.SetFault(sim.Down)
		inTurn(t, client, 1)
		store.SetFault(sim.Healthy)
		time.Sleep(time.Hour)
		inTurn(t, s.client(unifapi.WithStore(store)), 1)
		wantDeadlineError(t, getWithin(5*sec, client).err, time.Now().Add(time.Minute))
	})
	bubble(t, "a pause is written back over an entry that lacks it", func(t *testing.T) {
		store := new(sim.Store)
		s := newScript(quota(60, 59), quota(60, 58).late(5*sec), refusal("300"), quota(60, 50))
		client := s.client(unifapi.WithStore(store), unifapi.WithMaxRetries(0))
		wait := startInOrder(t, client, 3)
		store.Overwrite(nil)
		other := s.client(unifapi.WithStore(store))
		inTurn(t, other, 1)
		wait()
		wantDeadlineError(t, getWithin(5*sec, other).err, s.start.Add(303*sec))
	})
	bubble(t, "a large fleet remembers its size", func(t *testing.T) {
		store := &sim.Store{Latency: ms}
		time.AfterFunc(100*sec, func() { store.SetFault(sim.Down) })
		got := sim.Scenario{Workers: 120, Replicas: 50, Seed: *seed}.Run(sim.Unifapi(unifapi.WithStore(store)))
		if t.Logf("%d lost, %d refused", got.Lost, len(got.Refusals)); got.Lost > 10 || len(got.Refusals) > 800 {
			t.Error("want at most 10 lost and 800 refused")
		}
	})
	bubble(t, "a fleet loses no call", func(t *testing.T) {
		store := &sim.Store{Latency: ms}
		time.AfterFunc(100*sec, func() { store.SetFault(sim.Hung) })
		time.AfterFunc(300*sec, func() { store.Overwrite(nil); store.SetFault(sim.Healthy) })
		time.AfterFunc(600*sec, func() { store.Overwrite(nil) })
		got := sim.Scenario{Rule: unifapitest.Strict, Workers: 120, Replicas: 4, Seed: *seed}.Run(sim.Unifapi(unifapi.WithStore(store)))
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
		bubble(t, entry, func(t *testing.T) {
			store, s := new(sim.Store), newScript(quota(60, 1).late(sec), quota(60, 0), quota(60, 59))
			client := s.client(unifapi.WithStore(store))
			wait := startInOrder(t, client, 1)
			store.Overwrite([]byte(entry))
			wait()
			inTurn(t, client, 2)
			if now := string(store.Overwrite(nil)); (now != entry && now != "") != replaced || strings.Contains(now, testKey) {
				t.Errorf("the store holds %s", now)
			}
			// A process that has lost the shared count is wary, and stays silent 2% longer.
			s.wantSends(t, 0, sec, sec+60*sec*102/100+margin)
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
		if err := get(t.Context(), newScript().client(unifapi.WithStore(store)), "/x").err; err == nil || !strings.Contains(err.Error(), "WithStore") {
			t.Errorf("a %T gave %v", store, err)
		}
	}
}
