package unifapi_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// contextSpy is a slog.Handler that notes a value of each record's context.
type contextSpy struct {
	slog.Handler
	seen *[]any
}

func (contextSpy) Enabled(context.Context, slog.Level) bool { return true }

func (s contextSpy) Handle(ctx context.Context, _ slog.Record) error {
	*s.seen = append(*s.seen, ctx.Value(contextSpy{}))
	return nil
}

func TestLoggerGetsTheCallsContext(t *testing.T) {
	var seen []any
	client := rig.NewScript(rig.Reply{}).Client(unifapi.WithLogger(slog.New(contextSpy{seen: &seen})))
	rig.Get(context.WithValue(t.Context(), contextSpy{}, "trace"), client, "/x").Want(t, 200)
	if len(seen) == 0 || slices.ContainsFunc(seen, func(v any) bool { return v != "trace" }) {
		t.Errorf("the handler saw %v", seen)
	}
}

func TestHook(t *testing.T) {
	rig.Bubble(t, "sees each step, and may take a snapshot", func(t *testing.T) {
		var got []string
		var client *http.Client
		client = rig.NewScript(rig.Refusal("30"), rig.Reply{}).Client(unifapi.WithHook(func(e unifapi.Event) {
			got = append(got, fmt.Sprint(e.Kind, " ", e.Path, " ", e.Attempt, e.StatusCode, e.Wait.Truncate(sec), rig.Snapshot(client).Queued))
		}))
		rig.Get(t.Context(), client, "/a%0Ab?private=1").Want(t, 200)
		want := []string{
			"send /a%0Ab 1 0 0s 0", "refusal /a%0Ab 1 429 30s 0", "retry /a%0Ab 1 429 30s 0", "wait /a%0Ab 1 0 30s 1", "send /a%0Ab 2 0 30s 0",
			"done /a%0Ab 2 200 30s 0",
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestEventsCountEachBillOnce(t *testing.T) {
	billed503 := rig.Reply{Status: 503, After: sec, Body: `{"error":{"type":"a","billing":{"credits_charged":10}}}`}
	for name, c := range map[string]struct {
		limit   float64
		callers int
	}{"merged callers whose retry is lost": {0, 2}, "a retry that the limit stops": {10, 1}} {
		rig.Bubble(t, name, func(t *testing.T) {
			var mu sync.Mutex
			var credits float64
			meter := &unifapi.Meter{Limit: c.limit}
			client := rig.NewScript(billed503, rig.Reply{Err: io.ErrUnexpectedEOF}).Client(unifapi.WithBatching(), unifapi.WithMeter(meter),
				unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) {
					mu.Lock()
					defer mu.Unlock()
					credits += e.Credits
				}))
			var callers sync.WaitGroup
			for range c.callers {
				callers.Go(func() { rig.Get(t.Context(), client, "/x") })
			}
			callers.Wait()
			if credits != 10 || meter.Spent() != 10 {
				t.Errorf("the events have %v credits, and the meter %v", credits, meter.Spent())
			}
		})
	}
}

func TestEachCallEndsInOneEvent(t *testing.T) {
	rig.Bubble(t, "that tells what became of it", func(t *testing.T) {
		events := make(chan string, 100)
		hook := unifapi.WithHook(func(e unifapi.Event) {
			if e.Kind == unifapi.EventDone {
				flags := map[string]bool{"sent": e.Sent, "batched": e.Batched, "merged": e.Merged, "cached": e.Cached, "spare": e.Spare, "failed": e.Err != nil}
				maps.DeleteFunc(flags, func(_ string, set bool) bool { return !set })
				events <- fmt.Sprint(e.Context.Value(contextSpy{}), " ", e.Path, " ", e.StatusCode, e.Attempt, e.Wait.Round(ms), e.Elapsed.Round(ms), e.Credits, slices.Sorted(maps.Keys(flags)))
			}
		})
		want := func(want ...string) {
			t.Helper()
			var got []string
			for len(events) > 0 {
				got = append(got, <-events)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		server := newSpied(unifapitest.Config{Quota: 1})
		client := server.client(hook, unifapi.WithSpareKey("spare-key"), unifapi.WithMeter(new(unifapi.Meter)), unifapi.WithCache(new(sim.Store), time.Hour))
		together(t, client, "/x/users/1", "/x/users/1", "/x/users/2")
		want("<nil> /x/users/1 200 1 20ms 220ms 0 [batched merged sent]", "<nil> /x/users/1 200 1 20ms 220ms 1 [batched sent]", "<nil> /x/users/2 200 1 20ms 220ms 1 [batched sent]")
		rig.Get(context.WithValue(t.Context(), contextSpy{}, "trace"), client, "/x/users/1")
		want("trace /x/users/1 200 0 0s 0s 0 [cached]")
		rig.GetWithin(2*sec, client)
		want("<nil> /x 404 1 0s 200ms 0 [sent spare]")
		rig.Get(t.Context(), unifapi.NewClient("", hook), "/x")
		want("<nil> /x 0 0 0s 0s 0 [failed]")

		client = rig.NewScript(rig.Refusal("2"), rig.Quota(60, 0)).Client(hook)
		rig.InTurn(t, client, 1)
		want("<nil> /x 200 2 2.05s 2.05s 0 [sent]")
		rig.GetWithin(2*sec, client)
		want("<nil> /x 0 0 0s 0s 0 [failed]")
	})
}
