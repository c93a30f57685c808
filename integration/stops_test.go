package integration

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
)

func TestCancellingABackoff(t *testing.T) {
	allModes.run(t, "a cancelled backoff returns the cause", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("20").As(503))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(sec, func() { cancel(io.ErrClosedPipe) })
		err := rig.Get(ctx, s.Client(unifapi.WithServerErrorRetries()), "/x").Err
		if !errors.Is(err, context.Canceled) || !errors.Is(err, io.ErrClosedPipe) || !m.took(s.Start, sec) {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
	})
	for name, c := range map[string]struct {
		first    rig.Reply
		billable bool
	}{"a free 429": {sourceRefusal, false}, "a 503": {rig.Refusal("1").As(503), true}} {
		allModes.run(t, "a cancelled backoff holds an *Error only if there may be a bill: "+name, func(t *testing.T, m *mode) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec/2, cancel)
			err := rig.Get(ctx, m.script(c.first).Client(unifapi.WithServerErrorRetries()), "/x").Err
			if _, ok := errors.AsType[*unifapi.Error](err); ok != c.billable || !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, with an *Error: %v", err, ok)
			}
		})
	}
}

func TestCancellingAtTheSend(t *testing.T) {
	// In the other modes the hook runs on the job's goroutine, and the caller wakes only later.
	allModes[:1].run(t, "a call that is cancelled as it gets its slot is not sent", func(t *testing.T, m *mode) {
		ctx, cancel := context.WithCancel(t.Context())
		s := m.script(rig.Reply{})
		if err := rig.Get(ctx, s.Client(unifapi.WithHook(func(unifapi.Event) { cancel() })), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		s.WantSends(t)
	})
	allModes.run(t, "a mock that returns another call's unsent error as the cause has sent", func(t *testing.T, m *mode) {
		ctx, cancel := context.WithCancelCause(t.Context())
		client := m.script().Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			cancel(unifapi.ErrNotSent)
			<-req.Context().Done()
			return nil, context.Cause(req.Context())
		})))
		if err := rig.Get(ctx, client, "/x").Err; err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestACallEndsWhereverItWaits(t *testing.T) {
	ways := map[string]struct {
		begin func(*testing.T, *http.Client, string) (end func(), wait func() rig.Outcome)
		cause error
	}{"cancelled": {getUntilCancelled, context.Canceled}, "stopped": {rig.GetInPool, pool.ErrStopped}}
	for where, c := range map[string]struct {
		before, reply rig.Reply // to an earlier call, and to this one
		sends         int
		unsent        bool
	}{
		"in the queue":         {before: rig.Quota(60, 0), unsent: true},
		"in the key's pause":   {reply: rig.Refusal("30"), sends: 1, unsent: true},
		"after a source's 429": {reply: rig.Refusal("30\n" + rig.Quota(60, 30).Header), sends: 1, unsent: true},
		"after a 503":          {reply: rig.Refusal("30").As(503), sends: 1},
		"in an outage":         {before: rig.Quota(60, 59), reply: rig.DialFailure, sends: 1, unsent: true},
	} {
		for how, way := range ways {
			allModes.run(t, how+" "+where, func(t *testing.T, m *mode) {
				s := m.script(c.before, c.reply, rig.Reply{})
				client := s.Client(unifapi.WithServerErrorRetries())
				rig.InTurn(t, client, 1)
				end, wait := way.begin(t, client, "/x")
				time.Sleep(400 * ms)
				end()
				ended := time.Now()
				err := wait().Err
				if !errors.Is(err, way.cause) || errors.Is(err, unifapi.ErrNotSent) != c.unsent || time.Since(ended) != 0 {
					t.Errorf("got %v after %v", err, time.Since(ended))
				}
				time.Sleep(time.Hour)
				if sends := len(s.Sends()) - 1; sends != c.sends || s.Open.Load() != 0 {
					t.Errorf("made %d sends, want %d; %d bodies are open", sends, c.sends, s.Open.Load())
				}
			})
		}
	}
}

// getUntilCancelled makes a GET, and returns a way to cancel it and a wait for its outcome.
func getUntilCancelled(t *testing.T, client *http.Client, url string) (cancel func(), wait func() rig.Outcome) {
	ctx, cancel := context.WithCancel(t.Context())
	return cancel, rig.Begin(ctx, client, url)
}

func TestAPoolStopsWhileACallIsInFlight(t *testing.T) {
	stopped := func(t *testing.T, s script) rig.Outcome {
		stop, wait := rig.GetInPool(t, s.Client(), "/x")
		time.Sleep(sec)
		stop()
		return wait()
	}
	allModes.run(t, "the call gets its answer", func(t *testing.T, m *mode) {
		stopped(t, m.script(rig.Reply{After: 2 * sec})).Want(t, 200)
	})
	allModes.run(t, "its 429 is not retried", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("1").Late(2*sec), rig.Reply{})
		err := stopped(t, s).Err
		if !errors.Is(err, pool.ErrStopped) || !errors.Is(err, unifapi.ErrNotSent) || time.Since(s.Start) > 2*sec+m.slack() {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
		time.Sleep(time.Hour)
		s.WantSends(t, 0)
	})
}
