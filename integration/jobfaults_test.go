package integration

import (
	"errors"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

func TestAFailuresSlowBodyIsNotCutForADeadline(t *testing.T) {
	const body = `{"error":{"type":"not_found","billing":{"credits_charged":1}}}`
	unpairedModes.run(t, "", func(t *testing.T, m *mode) {
		client := m.script().Client(unifapi.WithTransport(sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
			r, w := io.Pipe()
			time.AfterFunc(1500*ms, func() { _, _ = io.WriteString(w, body); w.Close() })
			return &http.Response{StatusCode: http.StatusNotFound, Body: r}, nil
		})))
		if got := rig.GetWithin(2*sec, client); got.Err != nil || got.Body != body {
			t.Errorf("got %+v", got)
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
