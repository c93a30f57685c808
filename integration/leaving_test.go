package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

// lookUpHurriedly looks a user up, with a timeout of a second.
func lookUpHurriedly(client *http.Client, id int) rig.Outcome {
	ctx, cancel := context.WithTimeout(context.Background(), sec)
	defer cancel()
	return rig.Get(ctx, client, fmt.Sprint("/x/users/", id))
}

func TestACallerLeavesACallInFlight(t *testing.T) {
	// leave cancels a call a second after it began, and checks that its caller returns at once.
	leave := func(t *testing.T, s script, opts ...unifapi.Option) *http.Client {
		t.Helper()
		client := s.Client(opts...)
		cancel, wait := getUntilCancelled(t, client, "/x")
		time.Sleep(sec)
		cancel()
		err := wait().Err
		if !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) || time.Since(s.Start) != sec {
			t.Errorf("got %v after %v", err, time.Since(s.Start))
		}
		synctest.Wait()
		return client
	}
	allModes.run(t, "it runs on only with a cache or a limit, and within the attempt timeout", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{After: time.Hour})
		client := leave(t, s, unifapi.WithAttemptTimeout(10*sec))
		attempt := s.Sends()[0].Context()
		if runs := attempt.Err() == nil; runs != m.keepsAnswers() {
			t.Errorf("the call runs on: %v", runs)
		}
		time.Sleep(9*sec + m.slack())
		synctest.Wait()
		if left := snapshot(client); attempt.Err() == nil || left.InFlight != 0 {
			t.Errorf("the attempt ended in %v, and the client has %+v", attempt.Err(), left)
		}
	})
	for name, failure := range map[string]rig.Reply{"429": rig.Refusal("1"), "503": {Status: 503}, "failed dial": rig.DialFailure} {
		allModes.run(t, "it is not retried after a "+name, func(t *testing.T, m *mode) {
			s := m.script(failure.Late(2*sec), rig.Reply{})
			leave(t, s, unifapi.WithServerErrorRetries())
			time.Sleep(time.Hour)
			s.WantSends(t, 0)
			if s.Open.Load() != 0 {
				t.Errorf("%d bodies are open", s.Open.Load())
			}
		})
	}
}

func TestAnAnswerOutlastsItsCaller(t *testing.T) {
	slowServer := func() *unifapitest.Server { return unifapitest.NewMemoryServer(unifapitest.Config{Latency: 1500 * ms}) }
	keepingModes.run(t, "a caller that times out and retries pays once", func(t *testing.T, m *mode) {
		server := slowServer()
		client := m.client(server)
		got := lookUpHurriedly(client, 1)
		for retries := 0; got.Err != nil && retries < 3; retries++ {
			got = lookUpHurriedly(client, 1)
		}
		got.Want(t, 200)
		if counts := server.Counts(); counts.Served != 1 || counts.Charged != 1 || !strings.Contains(got.Body, `"id":"1"`) {
			t.Errorf("got %q, and the server saw %+v", got.Body, counts)
		}
	})
	keepingModes.run(t, "a caller that says no-cache does not join it", func(t *testing.T, m *mode) {
		server := slowServer()
		client := m.client(server)
		lookUpHurriedly(client, 1)
		rig.Begin(t.Context(), client, "/x/users/1", "Cache-Control: no-cache")().Want(t, 200)
		rig.WantServed(t, server, 2)
	})
	cachedModes.run(t, "it is stored", func(t *testing.T, m *mode) {
		server := slowServer()
		client := m.client(server)
		lookUpHurriedly(client, 1)
		time.Sleep(time.Minute)
		lookUpHurriedly(client, 1).Want(t, 200)
		rig.WantServed(t, server, 1)
	})
	meteredModes.run(t, "its bill is counted, and calls go on", func(t *testing.T, m *mode) {
		server, meter := slowServer(), &unifapi.Meter{Limit: 5000}
		client := m.client(server, unifapi.WithMeter(meter))
		for id := range 5 {
			if err := lookUpHurriedly(client, id+1).Err; !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("lookup %d got %v, want a timeout in flight", id+1, err)
			}
			time.Sleep(sec)
		}
		if meter.Spent() != 5 || server.Counts().Charged != 5 {
			t.Errorf("the meter has %v, and the server saw %+v", meter.Spent(), server.Counts())
		}
		rig.Get(t.Context(), client, "/x/users/6").Want(t, 200)
	})
}
