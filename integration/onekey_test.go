package integration

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

// onOneKey returns clients that share a pacer, one for each option.
func onOneKey(base http.RoundTripper, opts ...unifapi.Option) (clients []*http.Client) {
	// A store is part of a pacer's identity, so a new one keeps other tests out.
	store := unifapi.WithStore(new(sim.Store))
	for _, opt := range opts {
		clients = append(clients, unifapi.NewClient(rig.Key, unifapi.WithTransport(base), store, opt))
	}
	return clients
}

func TestOneClientsOptionsAffectNoOther(t *testing.T) {
	plain := unifapi.WithMaxRetries(5)
	for name, opt := range map[string]unifapi.Option{"WithMinInterval": unifapi.WithMinInterval(10 * sec), "WithTaper": unifapi.WithTaper(1)} {
		rig.Bubble(t, name, func(t *testing.T) {
			clients := onOneKey(quietServer().Transport(), opt, plain)
			rig.Start(t, clients[1], 48)()
			wait := rig.Start(t, clients[0], 6)
			synctest.Wait()
			began := time.Now()
			if rig.InTurn(t, clients[1], 1); time.Since(began) > 300*ms {
				t.Errorf("the other client took %v", time.Since(began))
			}
			if wait(); time.Since(began) < 10*sec {
				t.Errorf("the option had no effect: %v", time.Since(began))
			}
		})
	}
	rig.Bubble(t, "WithMaxHold in a silence", func(t *testing.T) {
		server := quietServer()
		clients := onOneKey(server.Transport(), unifapi.WithMaxHold(5*sec), plain)
		rig.Start(t, clients[0], 61)()
		rig.Start(t, clients[1], 61)()
		rig.WantServed(t, server, 122)
	})
	for name, c := range map[string]struct {
		first, second unifapi.Option
		want          time.Duration
	}{
		"a short WithMaxHold, for another": {unifapi.WithMaxHold(5 * sec), plain, 600 * sec},
		"a long WithMaxHold, for another":  {unifapi.WithMaxHold(time.Hour), plain, 600 * sec},
		"a short WithMaxHold, for itself":  {plain, unifapi.WithMaxHold(2 * time.Minute), 120 * sec},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			s := rig.NewScript(rig.Refusal("7200"), rig.Reply{})
			clients := onOneKey(s, c.first, c.second)
			rig.Get(t.Context(), clients[0], "/x").Want(t, 429)
			rig.InTurn(t, clients[1], 1)
			s.WantSends(t, 0, c.want)
		})
	}
}

func TestClientsOnOneKey(t *testing.T) {
	rig.Bubble(t, "a broken transport backs only its own client off", func(t *testing.T) {
		server, bad := quietServer(), rig.NewScript(rig.DialFailure)
		clients := onOneKey(server.Transport(), unifapi.WithTransport(withOutage(server, 0, time.Hour, bad)), unifapi.WithMaxRetries(5))
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { rig.Get(t.Context(), clients[0], "/x") })
		}
		time.Sleep(10 * sec)
		burstWithin(t, sec, clients[1], 10)
		wg.Wait()
	})
	rig.Bubble(t, "a call counts another client's queue", func(t *testing.T) {
		clients := onOneKey(quietServer().Transport(), unifapi.WithMaxHold(time.Hour), unifapi.WithMaxRetries(5))
		wait := rig.Start(t, clients[0], 1000)
		time.Sleep(10 * sec)
		began := time.Now()
		if after, _ := unifapi.RetryAfter(rig.GetWithin(5*time.Minute, clients[1]).Err); time.Since(began) != 0 || after.Round(time.Minute) != 16*time.Minute {
			t.Errorf("it failed after %v, and says %v", time.Since(began), after)
		}
		if rig.GetWithin(time.Hour, clients[1]).Want(t, 200); time.Since(began).Round(time.Minute) != 16*time.Minute {
			t.Errorf("a patient call took %v", time.Since(began))
		}
		wait()
	})
}
