package unifapi_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// burstWithin makes n calls at once, each of which must end in a 200 within d.
func burstWithin(t *testing.T, d time.Duration, client *http.Client, n int) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { getWithin(d, client).want(t, 200) })
	}
	wg.Wait()
}

func TestOldTroubleFailsNoCall(t *testing.T) {
	bubble(t, "one slow answer, with a distant store", func(t *testing.T) {
		client := newScript(quota(600, 599).late(5*sec), quota(600, 500).late(200*ms)).client(unifapi.WithStore(&sim.Store{Latency: 60 * ms}))
		inTurn(t, client, 1)
		for range 5 {
			burstWithin(t, sec, client, 3)
		}
	})
	for _, idle := range []time.Duration{5 * sec, 40 * sec, time.Hour} {
		bubble(t, "an outage that ended "+idle.String()+" ago", func(t *testing.T) {
			client := newScript(quota(60, 59), dialFailure, quota(60, 58).late(200*ms)).client(unifapi.WithMaxRetries(0))
			inTurn(t, client, 1)
			get(t.Context(), client, "/x")
			time.Sleep(idle)
			burstWithin(t, 2*sec, client, 15)
		})
	}
}

func TestAHostThatNeverAnswersSoonFailsACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := newScript(dialFailure)
		client := bad.client(unifapi.WithTransport(weather(quietServer(), 0, 24*time.Hour, bad)))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() { get(ctx, client, "/x"); cancel() })
			synctest.Wait()
		}
		if wg.Wait(); time.Since(bad.start) != 31*sec {
			t.Errorf("the first error came after %v", time.Since(bad.start))
		}
	})
}

func TestClientsOnOneKey(t *testing.T) {
	bubble(t, "a broken transport backs only its own client off", func(t *testing.T) {
		server, bad := quietServer(), newScript(dialFailure)
		clients := onOneKey(server.Transport(), unifapi.WithTransport(weather(server, 0, time.Hour, bad)), unifapi.WithMaxRetries(5))
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { get(t.Context(), clients[0], "/x") })
		}
		time.Sleep(10 * sec)
		burstWithin(t, sec, clients[1], 10)
		wg.Wait()
	})
	bubble(t, "a call counts another client's queue", func(t *testing.T) {
		clients := onOneKey(quietServer().Transport(), unifapi.WithMaxHold(time.Hour), unifapi.WithMaxRetries(5))
		wait := start(t, clients[0], 1000)
		time.Sleep(10 * sec)
		began := time.Now()
		if after, _ := unifapi.RetryAfter(getWithin(5*time.Minute, clients[1]).err); time.Since(began) != 0 || after.Round(time.Minute) != 16*time.Minute {
			t.Errorf("it failed after %v, and says %v", time.Since(began), after)
		}
		if getWithin(time.Hour, clients[1]).want(t, 200); time.Since(began).Round(time.Minute) != 16*time.Minute {
			t.Errorf("a patient call took %v", time.Since(began))
		}
		wait()
	})
}

func TestAHurriedCallDoesNotBypassADistantStore(t *testing.T) {
	for _, c := range []struct{ away, deadline time.Duration }{{160 * ms, 250 * ms}, {300 * ms, 500 * ms}, {600 * ms, sec}} {
		bubble(t, c.away.String(), func(t *testing.T) {
			server, store := quietServer(), unifapi.WithStore(&sim.Store{Latency: c.away})
			start(t, server.Client(store), 60)()
			if err := getWithin(c.deadline, server.Client(store)).err; !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("got %v", err)
			}
			time.Sleep(time.Minute)
			wantServed(t, server, 60)
		})
	}
}

func TestACountFromBeforeARaiseIsNotTheNewest(t *testing.T) {
	bubble(t, "anchored", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1, Handler: okHandler})
		time.AfterFunc(sec/2, func() { server.SetQuota(5) })
		w := &world{server: server, history: []plan{{Latency: 3 * sec}, {}, {Transit: 4 * sec}}}
		client := server.Client(unifapi.WithTransport(w), unifapi.WithTaper(0))
		startInOrder(t, client, 3)()
		w.history = []plan{{Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}, {Transit: 10 * ms}}
		startInOrder(t, client, 5)()
		wantServed(t, server, 8)
	})
}

func TestADialThatOutlastsTheAttemptTimeoutIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := newScript(dialFailure.late(30 * sec))
		client := bad.client(unifapi.WithTransport(weather(quietServer(), 0, time.Hour, bad)), unifapi.WithAttemptTimeout(sec/2), unifapi.WithMaxRetries(3))
		get(t.Context(), client, "/x")
		bad.wantSends(t, 0, 1500*ms, 3500*ms, 7500*ms)
	})
}

func TestARetryNeedsTimeForItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(quota(60, 59).late(10*sec), refusal("8\n"+quota(60, 58).header), quota(60, 57).late(10*sec))
		client := s.client()
		inTurn(t, client, 1)
		getWithin(12*sec, client).want(t, 429)
		s.wantSends(t, 0, 10*sec)
	})
}
