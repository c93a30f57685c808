package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

// slowBody is a base whose first response has its body after a delay. Later ones are sound.
func slowBody(status int, body string, delay time.Duration) unifapi.Option {
	var calls atomic.Int32
	return unifapi.WithTransport(sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
		if calls.Add(1) > 1 {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(rig.Sound))}, nil
		}
		r, w := io.Pipe()
		time.AfterFunc(delay, func() { _, _ = io.WriteString(w, body); w.Close() })
		return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {"1"}}, Body: r}, nil
	}))
}

func TestASlowBody(t *testing.T) {
	const body = `{"error":{"type":"some","billing":{"credits_charged":1}}}`
	for _, status := range []int{404, 429, 503} {
		unpairedModes.run(t, fmt.Sprint("is not cut if no retry follows a ", status), func(t *testing.T, m *mode) {
			client := m.script().Client(slowBody(status, body, 1500*ms), unifapi.WithServerErrorRetries())
			if got := rig.GetWithin(2*sec, client); got.Err != nil || got.Body != body {
				t.Errorf("got %+v", got)
			}
		})
	}
	unpairedModes.run(t, "does not keep a 503 from its retry", func(t *testing.T, m *mode) {
		client := m.script().Client(slowBody(503, body, time.Hour), unifapi.WithServerErrorRetries())
		rig.GetWithin(4*sec, client).Want(t, 200)
	})
	unpairedModes.run(t, "does not keep a 429 from the spare key", func(t *testing.T, m *mode) {
		rig.GetWithin(2*sec, m.script().Client(slowBody(429, body, time.Hour), spare)).Want(t, 200)
	})
	keepingModes.run(t, "does not hold up a Drain that cannot wait", func(t *testing.T, m *mode) {
		client := m.script().Client(slowBody(200, rig.Sound, time.Hour))
		rig.GetWithin(sec, client)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		began := time.Now()
		if err := client.Transport.(lookupMaker).Drain(ctx); !errors.Is(err, context.Canceled) || time.Since(began) > 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestAPanicWhileAnAnswerIsStoredIsLogged(t *testing.T) {
	rig.Bubble(t, "and the caller gets its answer", func(t *testing.T) {
		var logged strings.Builder
		defer log.SetOutput(log.Writer())
		log.SetOutput(&logged)
		store := new(sim.Store)
		time.AfterFunc(ms, func() { store.SetFault(sim.Down) })
		client := rig.NewScript(rig.Reply{Body: rig.Sound, After: sec}).Client(unifapi.WithCache(store, time.Hour),
			unifapi.WithHook(func(e unifapi.Event) {
				if e.Kind == unifapi.EventCacheError {
					panic(errors.New("in the hook"))
				}
			}))
		rig.Get(t.Context(), client, "/x").Want(t, 200)
		if !strings.Contains(logged.String(), "in the hook") {
			t.Errorf("the log has %q", &logged)
		}
	})
}
