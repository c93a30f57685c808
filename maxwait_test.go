package unifapi_test

import (
	"encoding/hex"
	"net/url"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

func TestMaxWait(t *testing.T) {
	for _, opt := range []unifapi.Option{unifapi.WithPrivatePacer(), unifapi.WithBatching()} {
		bubble(t, "fails a call that would wait longer, and cuts none off", func(t *testing.T) {
			s := newScript(quota(60, 0).late(30 * sec))
			client := s.client(unifapi.WithMaxWait(10*sec), opt)
			first := begin(t.Context(), client, "/first")
			get(t.Context(), client, "/second").want(t, 200) // it follows after a second
			first().want(t, 200)
			wantDeadlineError(t, get(t.Context(), client, "/x/users/1").err, s.start.Add(66*sec))
			if time.Since(s.start) > 31100*ms {
				t.Errorf("it failed after %v", time.Since(s.start))
			}
			time.Sleep(26 * sec)
			inTurn(t, client, 1)
		})
		bubble(t, "returns a 429 that asks for longer", func(t *testing.T) {
			s := newScript(refusal("5"), refusal("30"))
			get(t.Context(), s.client(unifapi.WithMaxWait(10*sec), opt), "/x").want(t, 429)
			if s.wantSends(t, 0, 5050*ms); time.Since(s.start) > 6*sec {
				t.Errorf("it came back after %v", time.Since(s.start))
			}
		})
	}
}

func TestLoadSnapshot(t *testing.T) {
	bubble(t, "shows what another process has spent, with no call", func(t *testing.T) {
		store, s := &sim.Store{Skew: time.Hour}, newScript(quota(60, 41))
		transport := unifapi.NewTransport(testKey, unifapi.WithStore(store))
		before, _ := transport.LoadSnapshot(t.Context())
		inTurn(t, s.client(unifapi.WithStore(store)), 1)
		time.Sleep(10 * sec)
		got, err := transport.LoadSnapshot(t.Context())
		if err != nil || before.Known || !got.Known || got.Remaining != 41 || got.Age.Round(ms) != 10*sec || time.Until(got.Reset).Round(sec) != 50*sec {
			t.Errorf("got %+v and %v", got, err)
		}
		store.SetFault(sim.Down)
		if _, err := transport.LoadSnapshot(t.Context()); err == nil {
			t.Error("a store that is down gave no error")
		}
	})
}

func TestInspect(t *testing.T) {
	inspect := func(path string, query url.Values, body []byte) unifapi.RequestInfo {
		info, err := unifapi.Inspect(path, query, body)
		if err != nil {
			t.Fatal(err)
		}
		return info
	}
	// The hash is that of "GET /x/users/1?\n", and must never change.
	if got := inspect("x/users/%31", nil, nil); hex.EncodeToString(got.Hash[:4]) != "6cc06dc8" || got.BatchSize != 100 || got.Sample {
		t.Errorf("got %x, %+v", got.Hash, got)
	}
	a, b, c := inspect("/geo/serp", nil, []byte(`{"a":1,"b":2}`)), inspect("/geo/serp", nil, []byte(`{"b":2, "a":1}`)), inspect("/geo/serp", nil, []byte(`{}`))
	if a != b || a.Hash == c.Hash || !a.Sample || a.BatchSize != 1 {
		t.Errorf("got %+v, %+v and %+v", a, b, c)
	}
	if _, err := unifapi.Inspect("/x/../y", nil, nil); err == nil {
		t.Error("a path with .. gave no error")
	}
}
