package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestDeadlines(t *testing.T) {
	allModes.run(t, "a waiter deep in the queue fails as soon as the hold is known", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0).Late(500*ms), rig.Quota(60, 59))
		client := s.Client()
		wait := rig.StartInOrder(t, client, 5)
		if rig.WantDeadlineError(t, rig.GetWithin(30*sec, client).Err, s.Start.Add(60*sec)); !m.took(s.Start, 500*ms) {
			t.Errorf("failed after %v", time.Since(s.Start))
		}
		wait()
	})
	allModes.run(t, "a spent round is known before its answers", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(3, 2), rig.Quota(3, 1).Late(20*sec))
		client := s.Client(unifapi.WithTaper(0))
		wait := rig.StartInOrder(t, client, 3)
		if rig.WantDeadlineError(t, rig.GetWithin(5*sec, client).Err, s.Start.Add(60*sec)); !m.took(s.Start, 0) {
			t.Errorf("failed after %v", time.Since(s.Start))
		}
		wait()
	})
	allModes.run(t, "but not while an answer may still show room", func(t *testing.T, m *mode) {
		client := m.script(rig.Quota(3, 2).Late(2*sec), rig.Quota(3, 1), rig.Quota(3, 0)).Client()
		wait := rig.StartInOrder(t, client, 2)
		rig.GetWithin(5*sec, client).Want(t, 200)
		wait()
	})
	allModes.run(t, "a call that waits on such an answer learns when the round ends", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(3, 2).Late(160*sec), rig.Quota(3, 1))
		client := s.Client()
		wait := rig.StartInOrder(t, client, 2)
		time.Sleep(2 * sec)
		rig.WantDeadlineError(t, rig.GetWithin(10*sec, client).Err, s.Start.Add(66*sec))
		rig.WantDeadlineError(t, rig.GetWithin(66500*ms-time.Since(s.Start), client).Err, s.Start.Add(66*sec))
		wait()
	})
	allModes.run(t, "a new round needs a second to spare", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0))
		client := s.Client()
		rig.GetWithin(100*ms, client).Want(t, 200)
		rig.WantDeadlineError(t, rig.GetWithin(60900*ms, client).Err, s.Start.Add(60*sec))
		rig.GetWithin(61100*ms, client).Want(t, 200)
	})
	allModes.run(t, "also when the call is held up after the round has opened", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("5"), rig.Quota(60, 59).Late(900*ms))
		client := s.Client()
		wait := rig.StartInOrder(t, client, 1)
		rig.WantDeadlineError(t, rig.GetWithin(6500*ms, client).Err, s.Start.Add(6*sec))
		wait()
	})
	allModes.run(t, "the typed error survives Client.Timeout behind a slow first call", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("1"), rig.Reply{After: time.Minute})
		client := s.Client()
		wait := rig.StartInOrder(t, client, 1)
		time.Sleep(1100 * ms)
		hurried := *client
		hurried.Timeout = 500 * ms
		rig.WantDeadlineError(t, rig.Get(t.Context(), &hurried, "/x").Err, s.Start.Add(1500*ms))
		wait()
	})
}

func TestUrgentCalls(t *testing.T) {
	unpairedModes.run(t, "a slow operation fails no call to another", func(t *testing.T, m *mode) {
		client := m.script(rig.Quota(1, 0).Late(4*sec), rig.Quota(1, 0)).Client()
		rig.Get(t.Context(), client, "/x/users/1").Want(t, 200)
		ctx, cancel := context.WithTimeout(t.Context(), 62*sec)
		defer cancel()
		if err := rig.Get(ctx, client, "/x/users/2").Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		rig.Get(ctx, client, "/x/tweets/1").Want(t, 200)
	})

	// With 10 of 40 calls left, this taper asks for a gap of a second.
	taper := unifapi.WithTaper(11.0 / 12)
	allModes.run(t, "urgent calls that skip the taper run up no debt", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(40, 10))
		client := s.Client(taper)
		rig.InTurn(t, client, 2)
		began := time.Now()
		for range 3 {
			rig.GetWithin(sec/2, client).Want(t, 200)
		}
		if rig.InTurn(t, client, 1); (time.Since(began).Round(ms) - sec).Abs() > m.slack() {
			t.Errorf("the next call went after %v", time.Since(began))
		}
	})
	allModes.run(t, "an urgent call skips the taper, but not the interval", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(40, 10))
		client := s.Client(taper, unifapi.WithMinInterval(100*ms))
		rig.InTurn(t, client, 1)
		rig.GetWithin(sec/2, client).Want(t, 200)
		s.WantSends(t, 0, 100*ms)
	})
}

func TestWhatTheAttemptTimeoutCounts(t *testing.T) {
	allModes.run(t, "not the queue", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("300"), rig.Reply{After: 179 * sec}, rig.Reply{After: time.Hour})
		client := s.Client()
		rig.InTurn(t, client, 1)
		began := time.Now()
		err := rig.Get(t.Context(), client, "/x").Err
		timeout, _ := errors.AsType[net.Error](err)
		if !m.took(began, 3*time.Minute) || !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unifapi.ErrNotSent) || !timeout.Timeout() {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
	allModes.run(t, "the headers and the body together", func(t *testing.T, m *mode) {
		began := time.Now()
		client := m.script().Client(unifapi.WithAttemptTimeout(3*sec), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(2 * sec)
			body, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { w.CloseWithError(req.Context().Err()) })
			return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
		})))
		if err := rig.Get(t.Context(), client, "/x").Err; err == nil || !m.took(began, 3*sec) {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestNoCallIsHeldUntilItIsCutOff(t *testing.T) {
	rig.Long(t)
	for _, c := range []struct{ latency, deadline time.Duration }{{1200 * ms, 2 * sec}, {20 * sec, 30 * sec}, {300 * ms, 400 * ms}} {
		for _, calls := range []int{15, 60} {
			allModes.run(t, fmt.Sprintf("a fresh client gets %d calls: %v", calls, c), func(t *testing.T, m *mode) {
				client := m.client(m.server(unifapitest.Anchored, c.latency))
				var wg sync.WaitGroup
				for range calls {
					wg.Go(func() { rig.GetWithin(c.deadline, client).Want(t, 200) })
				}
				wg.Wait()
			})
		}
	}
	allModes.run(t, "the taper gives way", func(t *testing.T, m *mode) {
		client := m.client(m.server(unifapitest.Anchored, 200*ms), unifapi.WithTaper(0.5))
		rig.InTurn(t, client, 1)
		var wg sync.WaitGroup
		for range 59 {
			wg.Go(func() { rig.GetWithin(2*sec, client).Want(t, 200) })
		}
		wg.Wait()
	})
	allModes.run(t, "a slow operation needs more than a second after a silence", func(t *testing.T, m *mode) {
		server := m.server(unifapitest.Anchored, 10*sec)
		client := m.client(server)
		rig.Start(t, client, 60)()
		opens := snapshot(client).Reset
		rig.WantDeadlineError(t, rig.GetWithin(time.Until(opens)+5*sec, client).Err, opens)
		rig.GetWithin(time.Until(opens)+11*sec, client).Want(t, 200)
		rig.WantServed(t, server, 61)
	})
	for _, warm := range []int{0, 60} {
		allModes.run(t, fmt.Sprint("behind 940 others, a call fails at once and tells its wait; ", warm), func(t *testing.T, m *mode) {
			client := m.client(m.server(unifapitest.Strict, 200*ms))
			rig.Start(t, client, warm)()
			wait := rig.Start(t, client, 1000-warm)
			synctest.Wait()
			began := time.Now()
			err := rig.GetWithin(5*time.Minute, client).Err
			if after, _ := unifapi.RetryAfter(err); time.Since(began) > 200*ms+m.slack() || after.Round(time.Minute) != 16*time.Minute {
				t.Errorf("got %v after %v", err, time.Since(began))
			}
			rig.GetWithin(17*time.Minute, client).Want(t, 200)
			wait()
		})
	}
}

func TestTheBaseTransportsOwnTimeoutFires(t *testing.T) {
	unpairedModes.run(t, "for a caller with no deadline who joins one with a deadline", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{After: time.Hour})
		client := s.Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			ctx, cancel := context.WithTimeout(req.Context(), 10*sec)
			defer cancel()
			return s.RoundTrip(req.WithContext(ctx))
		})))
		ctx, cancel := context.WithTimeout(t.Context(), 5*sec)
		defer cancel()
		hurried := rig.Begin(ctx, client, "/x/users/1")
		time.Sleep(2 * sec)
		patient := rig.Begin(t.Context(), client, "/x/users/1")
		if err := hurried().Err; !errors.Is(err, context.DeadlineExceeded) || time.Since(s.Start) != 5*sec {
			t.Errorf("the first caller got %v after %v", err, time.Since(s.Start))
		}
		err, took := patient().Err, time.Since(s.Start)
		if timedOut := s.Sends()[len(s.Sends())-1].At + 10*sec; !errors.Is(err, context.DeadlineExceeded) || took != timedOut {
			t.Errorf("the second got %v after %v, want a timeout after %v", err, took, timedOut)
		}
	})
}
