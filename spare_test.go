package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

const spareKey = "spare-key-0123456789"

var spare = unifapi.WithSpareKey(" " + spareKey + "\n")

func TestASpareKeyKeepsAServiceAvailable(t *testing.T) {
	for _, rule := range vendorRules {
		for name, opt := range map[string]unifapi.Option{
			"plain": unifapi.WithPrivatePacer(), "batching": unifapi.WithBatching(), "cache": nil,
		} {
			bubble(t, fmt.Sprint(rule, " ", name), func(t *testing.T) {
				if opt == nil {
					opt = unifapi.WithCache(&sim.Store{Latency: ms}, time.Hour)
				}
				answered, counts := sim.Service{Rule: rule, PerMinute: 20, Requests: 2000, Seed: *seed}.Run(spare, opt)
				if t.Logf("%.2f%% were answered", 100*answered); answered < 0.995 || counts.Refused > 0 {
					t.Errorf("the server saw %+v", counts)
				}
			})
		}
	}
}

// keysSent lists which key each send carried.
func keysSent(s *script) (keys string) {
	for _, send := range s.sends() {
		keys += map[string]string{"Bearer " + testKey: "o", "Bearer " + spareKey: "s", "Bearer third": "t"}[send.Header.Get("Authorization")]
	}
	return keys
}

func TestWhoUsesTheSpareKey(t *testing.T) {
	post := func(client *http.Client) outcome {
		ctx, cancel := context.WithTimeout(context.Background(), 2*sec)
		defer cancel()
		return finish(client.Do(request(ctx, http.MethodPost, "/x", &spyBody{Reader: strings.NewReader("{}")})))
	}
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		bubble(t, "only a call on the own key that would fail for its deadline", func(t *testing.T) {
			s := newScript(quota(60, 0))
			client := s.client(spare, opt)
			post(client).want(t, 200)
			post(client).want(t, 200)
			time.Sleep(10 * sec)
			wantDeadlineError(t, post(client).err, s.start.Add(60*sec))
			getWithin(time.Hour, client).want(t, 200)
			inTurn(t, client, 1)
			ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
			defer cancel()
			getAs(ctx, client, "third", "/x").want(t, 200)
			if err := getAs(ctx, client, "third", "/x").err; keysSent(s) != "osoot" || s.sends()[1].body != "{}" || !errors.Is(err, unifapi.ErrNotSent) {
				t.Errorf("sent with the keys %s, and got %v", keysSent(s), err)
			}
		})
		for want, first := range map[string]reply{"os": refusal("30"), "o": refusal("30\n" + quota(60, 9).header)} {
			bubble(t, "after the key's 429, but not a source's: "+want, func(t *testing.T) {
				s := newScript(first, reply{})
				if got := post(s.client(spare, opt)); keysSent(s) != want || (got.status == 200) != (want == "os") || s.open.Load() != 0 {
					t.Errorf("sent with the keys %s, and got %+v", keysSent(s), got)
				}
			})
		}
	}
	bubble(t, "its answer is cached under the own key", func(t *testing.T) {
		s := newScript(quota(60, 0), reply{body: sound})
		client := s.client(spare, unifapi.WithCache(new(sim.Store), time.Hour))
		get(t.Context(), client, "/first")
		getWithin(2*sec, client).want(t, 200)
		if inTurn(t, client, 1); keysSent(s) != "os" {
			t.Errorf("sent with the keys %s", keysSent(s))
		}
	})
}

func TestTheSpareKeyIsSecret(t *testing.T) {
	bubble(t, "in errors and when printed", func(t *testing.T) {
		client := newScript(quota(60, 0), reply{status: 401, body: "No key " + spareKey}).client(spare)
		inTurn(t, client, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
		defer cancel()
		_, err := unifapi.Get[User](ctx, client, "/x", nil)
		if text := fmt.Sprintf("%v %+v %#v", err, client.Transport, client.Transport); strings.Contains(text, spareKey) || !strings.Contains(text, "No key REDACTED") {
			t.Errorf("got %s", text)
		}
	})
	for _, key := range []string{"", testKey, spareKey + "\nx"} {
		if err := get(t.Context(), newScript().client(unifapi.WithSpareKey(key)), "/x").err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "WithSpareKey") || strings.Contains(err.Error(), "0123") {
			t.Errorf("got %v", err)
		}
	}
}

func TestEachCallEndsInOneEvent(t *testing.T) {
	bubble(t, "that tells what became of it", func(t *testing.T) {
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
		client := server.client(hook, spare, unifapi.WithMeter(new(unifapi.Meter)), unifapi.WithCache(new(sim.Store), time.Hour))
		together(t, client, "/x/users/1", "/x/users/1", "/x/users/2")
		want("<nil> /x/users/1 200 1 20ms 220ms 0 [batched merged sent]", "<nil> /x/users/1 200 1 20ms 220ms 1 [batched sent]", "<nil> /x/users/2 200 1 20ms 220ms 1 [batched sent]")
		get(context.WithValue(t.Context(), contextSpy{}, "trace"), client, "/x/users/1")
		want("trace /x/users/1 200 0 0s 0s 0 [cached]")
		getWithin(2*sec, client)
		want("<nil> /x 404 1 0s 200ms 0 [sent spare]")
		get(t.Context(), unifapi.NewClient("", hook), "/x")
		want("<nil> /x 0 0 0s 0s 0 [failed]")

		client = newScript(refusal("2"), quota(60, 0)).client(hook)
		inTurn(t, client, 1)
		want("<nil> /x 200 2 2.05s 2.05s 0 [sent]")
		getWithin(2*sec, client)
		want("<nil> /x 0 0 0s 0s 0 [failed]")
	})
}

func TestASnapshotSaysWhatItKnows(t *testing.T) {
	bubble(t, "and how old that is", func(t *testing.T) {
		store, s := unifapi.WithStore(new(sim.Store)), newScript(quota(60, 0))
		client, fresh := s.client(store), s.client(store)
		inTurn(t, client, 1)
		time.Sleep(20 * sec)
		before := snapshot(fresh)
		getWithin(2*sec, fresh)
		time.Sleep(5 * sec)
		if a, b := snapshot(client), snapshot(fresh); before.Known || !a.Known || a.Age.Round(ms) != 25*sec || !b.Known || b.Age != 5*sec {
			t.Errorf("got %+v, %+v and %+v", before, a, b)
		}
	})
}
