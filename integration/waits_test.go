package integration

import (
	"context"
	"errors"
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
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		rig.Bubble(t, "fails a call that would wait longer, and cuts none off", func(t *testing.T) {
			s := rig.NewScript(rig.Quota(60, 0).Late(30 * sec))
			client := s.Client(unifapi.WithMaxWait(10*sec), opt)
			first := rig.Begin(t.Context(), client, "/first")
			rig.Get(t.Context(), client, "/second").Want(t, 200) // it follows after a second
			first().Want(t, 200)
			rig.WantDeadlineError(t, rig.Get(t.Context(), client, "/x/users/1").Err, s.Start.Add(66*sec))
			if time.Since(s.Start) > 31100*ms {
				t.Errorf("it failed after %v", time.Since(s.Start))
			}
			time.Sleep(26 * sec)
			rig.InTurn(t, client, 1)
		})
		rig.Bubble(t, "returns a 429 that asks for longer", func(t *testing.T) {
			s := rig.NewScript(rig.Refusal("5"), rig.Refusal("30"))
			rig.Get(t.Context(), s.Client(unifapi.WithMaxWait(10*sec), opt), "/x").Want(t, 429)
			if s.WantSends(t, 0, 5050*ms); time.Since(s.Start) > 6*sec {
				t.Errorf("it came back after %v", time.Since(s.Start))
			}
		})
	}
}

func TestWaitingOnTheMeter(t *testing.T) {
	for _, batching := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		rig.Bubble(t, "ends with the context or the pool", func(t *testing.T) {
			s := rig.NewScript(rig.Billed(1).Late(time.Minute))
			client := s.Client(unifapi.WithMeter(&unifapi.Meter{Limit: 1000}), batching)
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
	rig.Bubble(t, "holds the queue; then the retry goes alone, and then the rest", func(t *testing.T) {
		s := rig.NewScript(rig.Refusal("2").Late(100*ms), rig.Quota(600, 599).Late(500*ms))
		rig.StartInOrder(t, s.Client(), 51)()
		sends := s.Sends()
		if retry := sends[1]; retry.At < 2100*ms || retry.URL.Path != "/0" || sends[2].At != retry.At+500*ms || sends[51].At != sends[2].At {
			t.Errorf("sent %s at %v, and the rest from %v to %v", retry.URL.Path, retry.At, sends[2].At, sends[51].At)
		}
	})
	rig.Bubble(t, "Retry-After wins over the reset of a spent quota", func(t *testing.T) {
		s := rig.NewScript(rig.Reply{Status: 503, Header: "Retry-After: 120\nRateLimit: \"k\";r=0;t=5"}, rig.Reply{})
		client := s.Client()
		rig.Get(t.Context(), client, "/x").Want(t, 503)
		rig.InTurn(t, client, 1)
		s.WantSends(t, 0, 120*sec+rig.Margin)
	})
	rig.Bubble(t, "only grows", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 59), rig.Refusal("1").Late(2*sec), rig.Refusal("300"), rig.Reply{})
		client := s.Client(unifapi.WithMaxRetries(0))
		rig.StartInOrder(t, client, 3)()
		if rig.InTurn(t, client, 1); s.Sends()[3].At < 300*sec || s.Sends()[3].At > 304*sec {
			t.Errorf("the hold ended at %v", s.Sends()[3].At)
		}
	})
}

func TestQueue(t *testing.T) {
	rig.Bubble(t, "is first in, first out, and a cancelled waiter costs nothing", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0), rig.Quota(60, 59))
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
			if send.URL.Path != "/"+strconv.Itoa(i) || send.At > 61*sec {
				t.Errorf("send %d was %s, at %v", i, send.URL.Path, send.At)
			}
		}
	})
}
