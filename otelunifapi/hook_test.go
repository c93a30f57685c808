package otelunifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/otelunifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel := newTelemetry(t)
		api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 2, Latency: time.Second})
		client := api.Client(tel.hook, unifapi.WithTaper(0), unifapi.WithMeter(new(unifapi.Meter)),
			unifapi.WithSpareKey("spare-key-0123456789"))
		tel.get(t.Context(), client, "/x/users/1")
		tel.get(t.Context(), client, "/tiktok/videos/404404")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		for range 3 { // the spare key has room for two
			tel.get(ctx, client, "/x/users/1")
		}

		tel.want("call.duration.count", 5)
		tel.want("call.duration.sum", 4)
		tel.want("call.duration.count http.request.method=GET,http.response.status_code=200,"+
			"unifapi.platform=x,unifapi.spare=false,unifapi.via=single", 1)
		tel.want("call.duration.count error.type=404 status_code=404 platform=tiktok", 1)
		tel.want("call.duration.count status_code=200 spare=true", 2)
		tel.want("call.duration.count error.type=deadline_too_near via=unsent", 1)
		tel.want("call.duration.count error.type", 2)
		tel.want("queue.duration.count", 4)
		tel.want("credits", 3)
		tel.want("credits", float64(api.Counts().Charged))
	})
}

func TestRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel := newTelemetry(t)
		api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1})
		tel.get(t.Context(), api.Client(), "/x/users/1") // another process spends the quota
		start := time.Now()
		tel.get(t.Context(), api.Client(tel.hook, unifapi.WithMeter(new(unifapi.Meter))), "/x/users/1")
		waited := time.Since(start).Seconds()

		tel.want("events event=refusal status_code=429", 1)
		tel.want("events event=retry", 1)
		tel.want("queue.duration.count", 2)
		tel.want("queue.duration.sum", waited)

		events := tel.spans.Ended()[1].Events()
		var names []string
		for _, e := range events {
			names = append(names, strings.TrimPrefix(e.Name, "unifapi."))
		}
		if want := []string{"send", "refusal", "retry", "wait", "send", "done"}; !slices.Equal(names, want) {
			t.Fatalf("the span has the events %v, want %v", names, want)
		}
		for _, want := range []attribute.KeyValue{
			attribute.Int("unifapi.attempt", 2), attribute.Float64("unifapi.wait", waited),
			attribute.Float64("unifapi.credits", 1), attribute.Int("http.response.status_code", 200),
		} {
			if done := events[5].Attributes; !slices.Contains(done, want) {
				t.Errorf("%v is not in %v", want, done)
			}
		}
	})
}

func TestOnlyTheFirstSegmentIsThePlatform(t *testing.T) {
	platforms := map[string]string{"/linkedin/companies/youtube": "linkedin", "/new/users/x": "_OTHER", "/": "_OTHER"}
	for _, name := range []string{"browser", "email", "facebook", "hacker-news", "threads"} {
		platforms["/"+name+"/news"] = name
	}
	for path, want := range platforms {
		synctest.Test(t, func(t *testing.T) {
			tel := newTelemetry(t)
			api := unifapitest.NewMemoryServer(unifapitest.Config{})
			tel.get(t.Context(), api.Client(tel.hook), path)
			tel.get(t.Context(), api.Client(tel.hook, unifapi.WithBaseURL(api.URL+"/local/a%20b")), path)
			tel.want("call.duration.count platform="+want+",", 2)
		})
	}
}

func TestErrorTypes(t *testing.T) {
	for cause, want := range map[error]string{
		unifapi.ErrSpendLimit:                              "spend_limit",
		context.Canceled:                                   "canceled",
		context.DeadlineExceeded:                           "timeout",
		&net.OpError{Op: "read", Err: errors.New("reset")}: "network",
		io.ErrUnexpectedEOF:                                "network",
		errors.New("anything else"):                        "_OTHER",
	} {
		synctest.Test(t, func(t *testing.T) {
			tel := newTelemetry(t)
			failing := sim.RoundTripFunc(func(*http.Request) (*http.Response, error) { return nil, cause })
			client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client(tel.hook, unifapi.WithTransport(failing))
			tel.get(t.Context(), client, "/x/users/1")
			tel.want("call.duration.count error.type="+want, 1)
		})
	}
}

func TestAttributesAreBoundedAndHoldNoSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel := newTelemetry(t)
		api := unifapitest.NewMemoryServer(unifapitest.Config{})
		base := sim.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Query().Has("fail") {
				return nil, fmt.Errorf("no route to %s for %s", r.URL, r.Header.Get("Authorization"))
			}
			return api.Transport().RoundTrip(r)
		})
		client := api.Client(tel.hook, unifapi.WithTransport(base))
		round := func(i int) {
			secret := fmt.Sprint("secret", i)
			for _, method := range []string{http.MethodGet, secret} {
				for _, url := range []string{
					"/%s", "/x/%s", "/%s/x/users", "/x/users/by/username/%s", "/seo/serp?q=%s", "/x/users/1?fail=%s",
				} {
					tel.call(t.Context(), client, method, fmt.Sprintf(url, secret),
						http.Header{"Authorization": {"Bearer key-of-" + secret}})
				}
			}
		}
		round(0)
		first := len(tel.series())
		for i := 1; i < 50; i++ {
			round(i)
		}
		if got := len(tel.series()); got != first {
			t.Errorf("%d series grew to %d", first, got)
		}
		tel.want("call.duration.count", 600)
		tel.want("call.duration.count method=_OTHER platform=_OTHER", 100)

		reported := []string{fmt.Sprint(tel.series())}
		for _, span := range tel.spans.Ended() {
			for _, e := range span.Events() {
				set := attribute.NewSet(e.Attributes...)
				reported = append(reported, e.Name+set.Encoded(attribute.DefaultEncoder()))
			}
		}
		if len(reported) < 600 || strings.Contains(strings.Join(reported, " "), "secret") {
			t.Errorf("span events are missing, or a secret is among %q", reported)
		}
	})
}

func TestNilArguments(t *testing.T) {
	_, hookErr := otelunifapi.NewHook(nil)
	_, providerErr := otelunifapi.RegisterGauges(nil, unifapi.NewTransport(unifapitest.Key))
	_, transportErr := otelunifapi.RegisterGauges(newTelemetry(t).meters, nil)
	for err, want := range map[error]string{
		hookErr: "provider is nil", providerErr: "provider is nil", transportErr: "transport is nil",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
