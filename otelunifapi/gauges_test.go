package otelunifapi_test

import (
	"context"
	"maps"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/otelunifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestGauges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel := newTelemetry(t)
		client := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 10, Latency: time.Second}).Client()
		gauges, err := otelunifapi.RegisterGauges(tel.meters, client.Transport.(*unifapi.Transport))
		if err != nil {
			t.Fatal(err)
		}
		check := func(when string, want map[string]float64) {
			t.Helper()
			synctest.Wait()
			if got := tel.series(); !maps.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
				t.Errorf("%s: got %v, want %v", when, got, want)
			}
		}
		check("at the start", map[string]float64{"queued": 0, "in_flight": 0})

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 3 {
			go tel.get(ctx, client, "/x/users/1")
		}
		check("while learning", map[string]float64{"queued": 2, "in_flight": 1})

		time.Sleep(12 * time.Second)
		reset := time.Until(client.Transport.(*unifapi.Transport).Snapshot().Reset)
		if reset < 49*time.Second || reset > 52*time.Second {
			t.Errorf("the quota returns in %v", reset)
		}
		check("10 s after the last answer", map[string]float64{
			"queued": 0, "in_flight": 0,
			"quota.limit": 10, "quota.remaining": 7, "quota.age": 10, "quota.reset": reset.Seconds(),
		})

		if err := gauges.Unregister(); err != nil {
			t.Fatal(err)
		}
		check("once unregistered", nil)
	})
}

// A transport made with the spare key shows that key's budget, since clients share a pacer.
func TestGaugesOfASpareKey(t *testing.T) {
	const spareKey = "spare-key-0123456789"
	tel, api := newTelemetry(t), unifapitest.NewServer(unifapitest.Config{Quota: 3})
	defer api.Close()
	own := unifapi.NewTransport(unifapitest.Key, unifapi.WithBaseURL(api.URL), unifapi.WithTaper(0),
		unifapi.WithSpareKey(spareKey))
	for name, transport := range map[string]*unifapi.Transport{
		"own": own, "spare": unifapi.NewTransport(spareKey, unifapi.WithBaseURL(api.URL)),
	} {
		if _, err := otelunifapi.RegisterGauges(tel.meters, transport, attribute.String("key", name)); err != nil {
			t.Fatal(err)
		}
	}
	for range 4 {
		tel.get(t.Context(), &http.Client{Transport: own, Timeout: 30 * time.Second}, "/x/users/1")
	}
	tel.want("quota.limit", 6)
	tel.want("quota.remaining key=own", 0)
	tel.want("quota.remaining key=spare", 2)
}
