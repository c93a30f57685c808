package integration

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMaxWait(t *testing.T) {
	allModes.run(t, "fails a call that would wait longer, and cuts none off", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0).Late(30 * sec))
		client := s.Client(unifapi.WithMaxWait(10 * sec))
		first := rig.Begin(t.Context(), client, "/first")
		rig.Get(t.Context(), client, "/second").Want(t, 200) // it follows after a second
		first().Want(t, 200)
		rig.WantDeadlineError(t, rig.Get(t.Context(), client, "/third").Err, s.Start.Add(66*sec))
		if time.Since(s.Start) > 31100*ms+m.slack() {
			t.Errorf("it failed after %v", time.Since(s.Start))
		}
		time.Sleep(26 * sec)
		rig.InTurn(t, client, 1)
	})
	allModes.run(t, "returns a 429 that asks for longer", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("5"), rig.Refusal("30"))
		rig.Get(t.Context(), s.Client(unifapi.WithMaxWait(10*sec)), "/x").Want(t, 429)
		if s.WantSends(t, 0, 5050*ms); time.Since(s.Start) > 6*sec {
			t.Errorf("it came back after %v", time.Since(s.Start))
		}
	})
}

func TestWaitingOnTheMeter(t *testing.T) {
	allModes.run(t, "ends with the context or the pool", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{After: time.Minute})
		client := s.Client(unifapi.WithMeter(&unifapi.Meter{Limit: 10}))
		first := rig.Begin(t.Context(), client, "/a")
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := rig.Begin(ctx, client, "/b")
		stop, stopped := rig.GetInPool(t, client, "/c")
		last := rig.Begin(t.Context(), client, "/d")
		if err := rig.GetWithin(5*sec, client).Err; !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, unifapi.ErrNotSent) || time.Since(s.Start) > 5*sec {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
		cancel()
		rig.WantUnsentAtOnce(t, cancelled, context.Canceled)
		stop()
		rig.WantUnsentAtOnce(t, stopped, pool.ErrStopped)
		first().Want(t, 200)
		last().Want(t, 200)
		s.WantSends(t, 0, 60*sec)
	})
}

func TestACallThatWaitsForTheQuotaReservesNothing(t *testing.T) {
	rig.Bubble(t, "so the queue is seen whole, and other keys go on", func(t *testing.T) {
		server, meter := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms}), unifapi.WithMeter(&unifapi.Meter{Limit: 20_000})
		client := server.Client(meter)
		var job sync.WaitGroup
		for range 1000 {
			job.Go(func() { rig.Get(t.Context(), client, "/x/users/1").Want(t, 200) })
		}
		time.Sleep(10 * sec)
		began := time.Now()
		after, _ := unifapi.RetryAfter(rig.GetWithin(5*time.Minute, client).Err)
		rig.GetAs(t.Context(), client, "another-key", "/x/users/1").Want(t, 200)
		if time.Since(began) != 200*ms || after.Round(time.Minute) != 16*time.Minute || rig.Snapshot(client).Queued != 940 {
			t.Errorf("took %v, with a wait of %v and %+v", time.Since(began), after, rig.Snapshot(client))
		}
		job.Wait()
	})
	rig.Bubble(t, "and one that waits for the meter holds no other client up, and does not use the spare", func(t *testing.T) {
		s := rig.NewScript(rig.Billed(1), rig.Billed(1).Late(time.Minute), rig.Billed(1))
		clients := onOneKey(s, unifapi.WithMeter(&unifapi.Meter{Limit: 1001}), unifapi.WithMaxRetries(5))
		rig.InTurn(t, clients[1], 1)
		slow, waiting := rig.Begin(t.Context(), clients[0], "/a"), rig.Begin(t.Context(), clients[0], "/b")
		rig.InTurn(t, clients[1], 1)
		slow()
		waiting().Want(t, 200)
		s.WantSends(t, 0, 0, 0, 60*sec)

		s = rig.NewScript(rig.Billed(1).Late(time.Minute))
		client := s.Client(spare, unifapi.WithMeter(&unifapi.Meter{Limit: 1001}))
		slow = rig.Begin(t.Context(), client, "/a")
		if err := rig.GetWithin(2*sec, client).Err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "spend limit") || time.Since(s.Start) != sec {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
		slow()
	})
}

func TestPause(t *testing.T) {
	allModes.run(t, "holds the queue; then the retry goes alone, and then the rest", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("2").Late(100*ms), rig.Quota(600, 599).Late(500*ms))
		rig.StartInOrder(t, s.Client(), 51)()
		sends := s.Sends()
		if retry := sends[1]; retry.At < 2100*ms || retry.Header.Get(callHeader) != "/0" || sends[2].At != retry.At+500*ms || sends[51].At != sends[2].At {
			t.Errorf("sent %s at %v, and the rest from %v to %v", retry.Header.Get(callHeader), retry.At, sends[2].At, sends[51].At)
		}
	})
	allModes.run(t, "Retry-After wins over the reset of a spent quota", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{Status: 503, Header: "Retry-After: 120\nRateLimit: \"k\";r=0;t=5"}, rig.Reply{})
		client := s.Client()
		rig.Get(t.Context(), client, "/x").Want(t, 503)
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 120*sec+rig.Margin)
	})
	allModes.run(t, "only grows", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 59), rig.Refusal("1").Late(2*sec), rig.Refusal("300"), rig.Reply{})
		client := s.Client(unifapi.WithMaxRetries(0))
		rig.StartInOrder(t, client, 3)()
		if rig.InTurn(t, client, 1); s.Sends()[3].At < 300*sec || s.Sends()[3].At > 304*sec {
			t.Errorf("the hold ended at %v", s.Sends()[3].At)
		}
	})
}

func TestQueue(t *testing.T) {
	allModes.run(t, "is first in, first out, and a cancelled waiter costs nothing", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0), rig.Quota(60, 59))
		client := s.Client(unifapi.WithMinInterval(ms))
		rig.InTurn(t, client, 1)
		ctx, cancel := context.WithCancel(t.Context())
		for range 100 {
			go func() {
				if err := rig.Get(ctx, client, "/cancelled").Err; !errors.Is(err, context.Canceled) || !errors.Is(err, unifapi.ErrNotSent) {
					t.Errorf("got %v", err)
				}
			}()
		}
		synctest.Wait()
		wait := rig.StartInOrder(t, client, 40)
		cancel()
		wait()
		for i, send := range s.Sends()[1:] {
			if send.Header.Get(callHeader) != "/"+strconv.Itoa(i) || send.At > 61*sec {
				t.Errorf("send %d was %s, at %v", i, send.Header.Get(callHeader), send.At)
			}
		}
	})
}

func TestMaxWaitBoundsTheSumOfWaits(t *testing.T) {
	maxWait := unifapi.WithMaxWait(5 * sec)
	for name, failure := range map[string]rig.Reply{
		"the key's 429": rig.Refusal("4"), "a source's 429": rig.Refusal("4\n" + rig.Quota(60, 30).Header), "a 503": rig.Refusal("4").As(503),
	} {
		for _, latency := range []time.Duration{0, 3 * sec} {
			allModes.run(t, fmt.Sprint(name, " after ", latency), func(t *testing.T, m *mode) {
				s := m.script(failure.Late(latency))
				rig.Get(t.Context(), s.Client(maxWait, unifapi.WithServerErrorRetries()), "/x").Want(t, failure.Status)
				sends := len(s.Sends())
				if waited := time.Since(s.Start) - time.Duration(sends)*latency; sends != 2 || waited > 5*sec {
					t.Errorf("made %d sends, and waited %v; want 2, and at most 5s", sends, waited)
				}
			})
		}
	}
	allModes.run(t, "the queue and then a backoff", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0), rig.Refusal("4").As(503), rig.Reply{})
		client := s.Client(maxWait, unifapi.WithServerErrorRetries())
		rig.InTurn(t, client, 1)
		time.Sleep(57 * sec)
		rig.Get(t.Context(), client, "/x").Want(t, 503)
		s.WantSends(t, 0, 60*sec+rig.Margin)
	})
	allModes.run(t, "collecting", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{})
		rig.InTurn(t, s.Client(unifapi.WithMaxWait(collecting/2)), 1)
		if time.Since(s.Start) > collecting/2 {
			t.Errorf("it waited %v", time.Since(s.Start))
		}
	})
	batchedModes.run(t, "a round's last batch leaves an id out", func(t *testing.T, m *mode) {
		const latency = 200 * ms
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1, Latency: latency, Batches: unifapitest.Batches{DropAfter: 1}})
		client, began := m.client(server, unifapi.WithMaxWait(sec)), time.Now()
		delivered, leftOut := rig.Begin(t.Context(), client, "/x/users/1"), rig.Begin(t.Context(), client, "/x/users/2")
		delivered().Want(t, 200)
		err := leftOut().Err
		if wait, _ := unifapi.RetryAfter(err); time.Since(began) > sec+latency || (wait-time.Minute).Abs() > 2*sec {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
