package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

const spareKey = "spare-key-0123456789"

var spare = unifapi.WithSpareKey(" " + spareKey + "\n")

func TestASpareKeyKeepsAServiceAvailable(t *testing.T) {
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
			})
		}
	}
}

// keysSent lists which key each send carried.
func keysSent(s *rig.Script) (keys string) {
	for _, send := range s.Sends() {
		keys += map[string]string{"Bearer " + rig.Key: "o", "Bearer " + spareKey: "s", "Bearer third": "t"}[send.Header.Get("Authorization")]
	}
	return keys
}

func TestWhoUsesTheSpareKey(t *testing.T) {
	post := func(client *http.Client) rig.Outcome {
		ctx, cancel := context.WithTimeout(context.Background(), 2*sec)
		defer cancel()
		return rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, "/x", &rig.SpyBody{Reader: strings.NewReader("{}")})))
	}
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		rig.Bubble(t, "only a call on the own key that would fail for its deadline", func(t *testing.T) {
			s := rig.NewScript(rig.Quota(60, 0))
			client := s.Client(spare, opt)
			post(client).Want(t, 200)
			post(client).Want(t, 200)
			time.Sleep(10 * sec)
			rig.WantDeadlineError(t, post(client).Err, s.Start.Add(60*sec))
			rig.GetWithin(time.Hour, client).Want(t, 200)
			rig.InTurn(t, client, 1)
			ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
			defer cancel()
			rig.GetAs(ctx, client, "third", "/x").Want(t, 200)
			if err := rig.GetAs(ctx, client, "third", "/x").Err; keysSent(s) != "osoot" || s.Sends()[1].Body != "{}" || !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("sent with the keys %s, and got %v", keysSent(s), err)
			}
		})
		for want, first := range map[string]rig.Reply{"os": rig.Refusal("30"), "o": rig.Refusal("30\n" + rig.Quota(60, 9).Header)} {
			rig.Bubble(t, "after the key's 429, but not a source's: "+want, func(t *testing.T) {
				s := rig.NewScript(first, rig.Reply{})
				if got := post(s.Client(spare, opt)); keysSent(s) != want || (got.Status == 200) != (want == "os") || s.Open.Load() != 0 {
					t.Errorf("sent with the keys %s, and got %+v", keysSent(s), got)
				}
			})
		}
	}
	rig.Bubble(t, "its answer is cached under the own key", func(t *testing.T) {
		s := rig.NewScript(rig.Quota(60, 0), rig.Reply{Body: rig.Sound})
		client := s.Client(spare, unifapi.WithCache(new(sim.Store), time.Hour))
		rig.Get(t.Context(), client, "/first")
		rig.GetWithin(2*sec, client).Want(t, 200)
		if rig.InTurn(t, client, 1); keysSent(s) != "os" {
			t.Errorf("sent with the keys %s", keysSent(s))
		}
	})
}

func TestTheSpareKeyIsSecret(t *testing.T) {
	rig.Bubble(t, "in errors and when printed", func(t *testing.T) {
		client := rig.NewScript(rig.Quota(60, 0), rig.Reply{Status: 401, Body: "No key " + spareKey}).Client(spare)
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
