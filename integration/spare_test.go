package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
)

const spareKey = "spare-key-0123456789"

var spare = unifapi.WithSpareKey(" " + spareKey + "\n")

func TestASpareKeyKeepsAServiceAvailable(t *testing.T) {
	rig.Long(t)
	for _, rule := range vendorRules {
		for name, opt := range map[string]unifapi.Option{
			"plain": unifapi.WithPrivatePacer(), "batching": unifapi.WithBatching(), "cache": nil,
		} {
			rig.Bubble(t, fmt.Sprint(rule, " ", name), func(t *testing.T) {
				if opt == nil {
					opt = unifapi.WithCache(&sim.Store{Latency: ms}, time.Hour)
				}
				answered, counts := sim.Service{Rule: rule, PerMinute: 20, Requests: 2000, Seed: *rig.Seed}.Run(spare, opt)
				if t.Logf("%.2f%% were answered", 100*answered); answered < 0.995 || counts.Refused > 0 {
					t.Errorf("the server saw %+v", counts)
				}
				time.Sleep(time.Hour) // for calls that outlast their callers
			})
		}
	}
}

// keysSent lists which key each send carried.
func keysSent(sends []rig.Sent) (keys string) {
	for _, send := range sends {
		keys += map[string]string{"Bearer " + rig.Key: "o", "Bearer " + spareKey: "s", "Bearer third": "t"}[send.Header.Get("Authorization")]
	}
	return keys
}

func TestWhoUsesTheSpareKey(t *testing.T) {
	posts := 0
	post := func(client *http.Client) rig.Outcome {
		posts++ // so that no cache has the answer
		ctx, cancel := context.WithTimeout(context.Background(), 2*sec)
		defer cancel()
		return rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, fmt.Sprint("/", posts), &rig.SpyBody{Reader: strings.NewReader("{}")})))
	}
	allModes.run(t, "only a call on the own key that would fail for its deadline", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 0))
		client := s.Client(spare)
		post(client).Want(t, 200)
		post(client).Want(t, 200)
		time.Sleep(10 * sec)
		rig.WantDeadlineError(t, post(client).Err, s.Start.Add(60*sec))
		rig.GetWithin(time.Hour, client).Want(t, 200)
		rig.InTurn(t, client, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
		defer cancel()
		rig.GetAs(ctx, client, "third", "/x").Want(t, 200)
		if err := rig.GetAs(ctx, client, "third", "/x").Err; keysSent(s.Sends()) != "osoot" || s.Sends()[1].Body != "{}" || !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("sent with the keys %s, and got %v", keysSent(s.Sends()), err)
		}
	})
	for want, first := range map[string]rig.Reply{"os": rig.Refusal("30"), "o": rig.Refusal("30\n" + rig.Quota(60, 9).Header)} {
		allModes.run(t, "after the key's 429, but not a source's: "+want, func(t *testing.T, m *mode) {
			s := m.script(first, rig.Reply{})
			if got := post(s.Client(spare)); keysSent(s.Sends()) != want || (got.Status == 200) != (want == "os") || s.Open.Load() != 0 {
				t.Errorf("sent with the keys %s, and got %+v", keysSent(s.Sends()), got)
			}
		})
	}
	rig.Bubble(t, "its answer is cached under the own key", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0), rig.Reply{Body: rig.Sound})
		client := s.Client(spare, unifapi.WithCache(new(sim.Store), time.Hour))
		rig.Get(t.Context(), client, "/first")
		rig.GetWithin(2*sec, client).Want(t, 200)
		if rig.InTurn(t, client, 1); keysSent(s.Sends()) != "os" {
			t.Errorf("sent with the keys %s", keysSent(s.Sends()))
		}
	})
}

func TestTheSpareKeyIsSecret(t *testing.T) {
	rig.Bubble(t, "in errors and when printed", func(t *testing.T) {
		client := rig.NewScript(rig.Quota(60, 0), rig.Reply{Status: 400, Body: "No key " + spareKey}).Client(spare)
		rig.InTurn(t, client, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
		defer cancel()
		_, err := unifapi.Get[struct{}](ctx, client, "/x", nil)
		if text := fmt.Sprintf("%v %+v %#v", err, client.Transport, client.Transport); strings.Contains(text, spareKey) || !strings.Contains(text, "No key REDACTED") {
			t.Errorf("got %s", text)
		}
	})
	for _, key := range []string{"", rig.Key, spareKey + "\nx"} {
		if err := rig.Get(t.Context(), rig.NewScript().Client(unifapi.WithSpareKey(key)), "/x").Err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "WithSpareKey") || strings.Contains(err.Error(), "0123") {
			t.Errorf("got %v", err)
		}
	}
}

func TestASpareKeyThatIsRejected(t *testing.T) {
	for _, status := range []int{401, 402, 403} {
		rejection := rig.Reply{Status: status, Body: `{"error":{"type":"rejected","message":"Not ` + spareKey + `."}}`}
		call := func(ctx context.Context, client *http.Client) error {
			ctx, cancel := context.WithTimeout(ctx, 2*sec)
			defer cancel()
			_, err := unifapi.Get[struct{}](ctx, client, "/x", nil)
			return err
		}
		allModes.run(t, fmt.Sprint(status, " is named, in the own key's outcome"), func(t *testing.T, m *mode) {
			s := m.script(rig.Quota(60, 0), rejection)
			client := s.Client(spare)
			rig.InTurn(t, client, 1)
			err := call(t.Context(), client)
			late, ok := errors.AsType[*unifapi.DeadlineError](err)
			if !ok {
				t.Fatalf("got %v, want a DeadlineError", err)
			}
			text := late.Error()
			if !strings.Contains(text, "spare key") || !strings.Contains(text, fmt.Sprint(" ", status)) {
				t.Errorf("%q does not name the spare key and its status", text)
			}
			if strings.Contains(err.Error(), spareKey) {
				t.Errorf("%q holds the key", err)
			}
			if wait, ok := unifapi.RetryAfter(err); !ok || wait.Round(sec) != time.Minute {
				t.Errorf("RetryAfter gave %v, %v", wait, ok)
			}
			if keys := keysSent(s.Sends()); keys != "os" || s.Open.Load() != 0 {
				t.Errorf("sent with the keys %s, and %d bodies are open", keys, s.Open.Load())
			}
		})
		allModes.run(t, fmt.Sprint(status, " stops no pool"), func(t *testing.T, m *mode) {
			client := m.script(rig.Quota(60, 0), rejection).Client(spare)
			rig.InTurn(t, client, 1)
			work := func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, call(ctx, client) }
			late := 0
			for r := range pool.Map(t.Context(), slices.Values(make([]int, 3)), work, pool.WithWorkers(1)) {
				if _, ok := errors.AsType[*unifapi.DeadlineError](r.Err); !ok || errors.Is(r.Err, pool.ErrStopped) {
					t.Fatalf("input %d got %v", r.Index, r.Err)
				}
				late++
			}
			if late != 3 {
				t.Errorf("%d of 3 inputs were tried", late)
			}
		})
	}
}
