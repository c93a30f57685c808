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
)

func TestCancellingABackoff(t *testing.T) {
	rig.Bubble(t, "a cancelled backoff returns the cause", func(t *testing.T) {
		s := rig.NewScript(rig.Refusal("20").As(503))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(sec, func() { cancel(io.ErrClosedPipe) })
		err := rig.Get(ctx, s.Client(unifapi.WithServerErrorRetries()), "/x").Err
		if !errors.Is(err, context.Canceled) || !errors.Is(err, io.ErrClosedPipe) || time.Since(s.Start) != sec {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
	})
	for name, c := range map[string]struct {
		first    rig.Reply
		billable bool
	}{"a free 429": {sourceRefusal, false}, "a 503": {rig.Refusal("1").As(503), true}} {
		rig.Bubble(t, "a cancelled backoff holds an *Error only if there may be a bill: "+name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec/2, cancel)
			err := rig.Get(ctx, rig.NewScript(c.first).Client(unifapi.WithServerErrorRetries()), "/x").Err
			if _, ok := errors.AsType[*unifapi.Error](err); ok != c.billable || !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, with an *Error: %v", err, ok)
			}
		})
	}
}

func TestCancellingAtTheSend(t *testing.T) {
	rig.Bubble(t, "a call that is cancelled as it gets its slot is not sent", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s := rig.NewScript(rig.Reply{})
		if err := rig.Get(ctx, s.Client(unifapi.WithHook(func(unifapi.Event) { cancel() })), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
		s.WantSends(t)
	})
	rig.Bubble(t, "a mock that returns another call's unsent error as the cause has sent", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		client := rig.NewScript().Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			cancel(unifapi.ErrNotSent)
			return nil, context.Cause(req.Context())
		})))
		if err := rig.Get(ctx, client, "/x").Err; err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}
