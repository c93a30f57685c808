package integration

import (
	"context"
	"errors"
	"io"
	"net/http"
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

func TestWhatCountsAsAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		failure rig.Reply
		want    time.Duration
	}{
		"ten dropped calls are an outage":     {rig.Reply{Err: io.ErrUnexpectedEOF}, sec},
		"ten 503s that show a quota are none": {rig.Quota(600, 500).As(503), 0},
	} {
		allModes.run(t, name, func(t *testing.T, m *mode) {
			s := m.script(rig.Quota(600, 599), c.failure)
			for client := s.Client(); len(s.Sends()) < 12; {
				rig.Get(t.Context(), client, "/x")
			}
			s.WantSends(t, append(make([]time.Duration, 11), c.want)...)
		})
	}
}

// withOutage is [sim.Scenario.Outage] with the tests' seed.
func withOutage(server *unifapitest.Server, from, to time.Duration, bad *rig.Script) http.RoundTripper {
	return sim.Scenario{Seed: *rig.Seed}.Outage(server.Transport(), from, to, bad)
}

func TestOutages(t *testing.T) {
	badGateway := rig.Reply{Status: http.StatusBadGateway, After: 20 * ms}
	for name, c := range map[string]struct {
		bad        rig.Reply
		from, long time.Duration
		mostFailed int
	}{
		"connections are refused for 7 s":        {rig.DialFailure, 120 * sec, 7 * sec, 0},
		"connections are refused for 5 minutes":  {rig.DialFailure, 120 * sec, 300 * sec, 5},
		"connections are refused from the start": {rig.DialFailure, 0, 300 * sec, 5},
		"a gateway fails for 5 minutes":          {badGateway, 120 * sec, 300 * sec, 90},
		"a gateway fails from the start":         {badGateway, 0, 300 * sec, 30},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			server, bad := sim.Scenario{Rule: unifapitest.Strict, Seed: *rig.Seed}.Server(), rig.NewScript(c.bad)
			var before, after atomic.Int64
			time.AfterFunc(c.from+c.long, func() { before.Store(int64(server.Counts().Served)) })
			time.AfterFunc(c.from+c.long+70*sec, func() { after.Store(int64(server.Counts().Served)) })
			failed, _ := sim.Job(t.Context(), server.Client(unifapi.WithTransport(withOutage(server, c.from, c.from+c.long, bad))))
			if resumed := after.Load() - before.Load(); failed > c.mostFailed || len(bad.Sends()) > 90 || resumed < 55 || server.Counts().Refused > 0 {
				t.Errorf("%d failed, %d were sent into the outage, %d were served in the 70 s after it, and the server saw %+v",
					failed, len(bad.Sends()), resumed, server.Counts())
			}
		})
	}
	allModes.run(t, "probes go 1, 2, 4 … 30 s apart", func(t *testing.T, m *mode) {
		bad := m.script(rig.DialFailure)
		client := bad.Client(unifapi.WithTransport(withOutage(quietServer(), 0, time.Hour, bad.Script)), unifapi.WithMaxRetries(7))
		if err := rig.Get(t.Context(), client, "/x").Err; !errors.Is(err, unifapi.ErrNotSent) || !errors.Is(err, rig.DialFailure.Err) {
			t.Errorf("got %v", err)
		}
		bad.WantSends(t, 0, sec, 3*sec, 7*sec, 15*sec, 31*sec, 61*sec, 91*sec)
	})
	allModes.run(t, "a retry keeps within its deadline", func(t *testing.T, m *mode) {
		bad := m.script(rig.DialFailure)
		err := rig.GetWithin(5*sec, bad.Client(unifapi.WithTransport(withOutage(quietServer(), 0, time.Hour, bad.Script)))).Err
		if bad.WantSends(t, 0, sec, 3*sec); !errors.Is(err, unifapi.ErrNotSent) || !errors.Is(err, rig.DialFailure.Err) || !m.took(bad.Start, 3*sec) {
			t.Errorf("got %v after %v", err, time.Since(bad.Start))
		}
	})
	allModes.run(t, "a mock's failures stay instant", func(t *testing.T, m *mode) {
		for _, r := range []rig.Reply{{Status: 500}, {Err: io.ErrUnexpectedEOF}, rig.DialFailure} {
			s := m.script(r)
			for client := s.Client(); len(s.Sends()) < 20; {
				rig.Get(t.Context(), client, "/x")
			}
			if !m.took(s.Start, 0) {
				t.Errorf("%+v took %v", r, time.Since(s.Start))
			}
		}
	})
	allModes.run(t, "callers that give up are no outage", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(600, 599), rig.Reply{After: time.Hour})
		client := s.Client(unifapi.WithAttemptTimeout(3 * sec))
		rig.InTurn(t, client, 1)
		for range 12 {
			rig.GetWithin(sec, client)
			rig.Get(t.Context(), client, "/x")
		}
		if len(s.Sends()) != 25 || !m.took(s.Start, 48*sec) {
			t.Errorf("%d sends took %v", len(s.Sends()), time.Since(s.Start))
		}
	})
	for want, bad := range map[string]rig.Reply{"401 Unauthorized": {Status: 401}, "502 Bad Gateway": badGateway, "connection refused": rig.DialFailure} {
		allModes.run(t, "a service's errors name "+want, func(t *testing.T, m *mode) {
			server := m.server(unifapitest.Strict, 200*ms)
			client := m.client(server, unifapi.WithTransport(withOutage(server, sec, time.Hour, rig.NewScript(bad))))
			rig.InTurn(t, client, 1)
			early := 0
			for range 200 {
				time.Sleep(sec)
				if err := rig.GetWithin(2*sec, client).Err; err != nil {
					if early++; !strings.Contains(err.Error(), want) {
						t.Fatalf("got %v", err)
					}
				}
			}
			if early == 0 {
				t.Error("no call failed early")
			}
		})
	}
}

func TestOldTroubleFailsNoCall(t *testing.T) {
	rig.Bubble(t, "one slow answer, with a distant store", func(t *testing.T) {
		client := rig.NewScript(rig.Quota(600, 599).Late(5*sec), rig.Quota(600, 500).Late(200*ms)).Client(unifapi.WithStore(&sim.Store{Latency: 60 * ms}))
		rig.InTurn(t, client, 1)
		for range 5 {
			burstWithin(t, sec, client, 3)
		}
	})
	for _, idle := range []time.Duration{5 * sec, 40 * sec, time.Hour} {
		rig.Bubble(t, "an outage that ended "+idle.String()+" ago", func(t *testing.T) {
			client := rig.NewScript(rig.Quota(60, 59), rig.DialFailure, rig.Quota(60, 58).Late(200*ms)).Client(unifapi.WithMaxRetries(0))
			rig.InTurn(t, client, 1)
			rig.Get(t.Context(), client, "/x")
			time.Sleep(idle)
			burstWithin(t, 2*sec, client, 15)
		})
	}
}

func TestAHostThatNeverAnswersSoonFailsACall(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		bad := m.script(rig.DialFailure)
		client := bad.Client(unifapi.WithTransport(withOutage(quietServer(), 0, 24*time.Hour, bad.Script)))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() { rig.Get(ctx, client, "/x"); cancel() })
			synctest.Wait()
		}
		if wg.Wait(); !m.took(bad.Start, 31*sec) {
			t.Errorf("the first error came after %v", time.Since(bad.Start))
		}
	})
}

func TestADialThatOutlastsTheAttemptTimeoutIsAnOutage(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		bad := m.script(rig.DialFailure.Late(30 * sec))
		client := bad.Client(unifapi.WithTransport(withOutage(quietServer(), 0, time.Hour, bad.Script)), unifapi.WithAttemptTimeout(sec/2), unifapi.WithMaxRetries(3))
		rig.Get(t.Context(), client, "/x")
		bad.WantSends(t, 0, 1500*ms, 3500*ms, 7500*ms)
	})
}
