package unifapi_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
)

func TestKeyAsPasted(t *testing.T) {
	for _, pasted := range []string{"k1", " k1\n", "k1\r\n", "\tk1\u00a0", "\uFEFFk1", "Bearer k1"} {
		s := rig.NewScript(rig.Reply{})
		rig.Get(t.Context(), unifapi.NewClient(pasted, unifapi.WithTransport(s), unifapi.WithPrivatePacer()), "/x").Want(t, 200)
		if got := s.Sends()[0].Header.Get("Authorization"); got != "Bearer k1" {
			t.Errorf("key %q was sent as %q", pasted, got)
		}
	}
}

func TestBaseURL(t *testing.T) {
	for _, c := range []struct{ base, url, want string }{
		{"https://api.unifapi.com", "/x/a?b=c", "https://api.unifapi.com/x/a?b=c"},
		{" http://h:1/ \n", "/x", "http://h:1/x"},
		{"http://h", "x/a%2Fb", "http://h/x/a%2Fb"},
		{"http://h/v%201/", "/x/a%2Fb", "http://h/v%201/x/a%2Fb"},
		{"HTTP://H", "http://h:80/x", "http://h:80/x"},
	} {
		s := rig.NewScript(rig.Reply{})
		rig.Get(t.Context(), s.Client(unifapi.WithBaseURL(c.base)), c.url).Want(t, 200)
		if got := s.Sends()[0]; got.URL.String() != c.want || got.Header.Get("Authorization") == "" {
			t.Errorf("%q + %q went to %v with %v, want %s with the key", c.base, c.url, got.URL, got.Header, c.want)
		}
	}
}

func TestBadConfigurationFailsUnsent(t *testing.T) {
	harmless := unifapi.WithPrivatePacer()
	for _, c := range []struct {
		key  string
		opt  unifapi.Option
		want string
	}{
		{"", harmless, "no API key"},
		{" \n", harmless, "no API key"},
		{rig.Key + "\nx", harmless, "line break"},
		{rig.Key, nil, "option is nil"},
		{rig.Key, unifapi.WithBaseURL(rig.Key), "WithBaseURL"},
		{rig.Key, unifapi.WithBaseURL(""), "WithBaseURL"},
		{rig.Key, unifapi.WithBaseURL("http://u:" + rig.Key + "@h"), "WithBaseURL"},
		{rig.Key, unifapi.WithTransport(nil), "WithTransport"},
		{rig.Key, unifapi.WithTransport(unifapi.NewTransport(rig.Key)), "paced twice"},
		{rig.Key, unifapi.WithAttemptTimeout(0), "WithAttemptTimeout"},
		{rig.Key, unifapi.WithMaxRetries(-1), "WithMaxRetries"},
		{rig.Key, unifapi.WithMaxHold(0), "WithMaxHold"},
		{rig.Key, unifapi.WithTaper(math.NaN()), "WithTaper"},
		{rig.Key, unifapi.WithMinInterval(-1), "WithMinInterval"},
		{rig.Key, unifapi.WithHook(nil), "WithHook"},
		{rig.Key, unifapi.WithLogger(nil), "WithLogger"},
	} {
		s := rig.NewScript(rig.Reply{})
		body := &rig.SpyBody{Reader: strings.NewReader("{}")}
		err := rig.Finish(unifapi.NewClient(c.key, unifapi.WithTransport(s), c.opt).Post("/x", "", body)).Err
		if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), rig.Key) {
			t.Errorf("got %v, want ErrNotSent that says %q and hides the key", err, c.want)
		}
		if len(s.Sends()) > 0 || !body.Closed.Load() {
			t.Errorf("%s: the call was sent, or its body left open", c.want)
		}
	}
	if err := rig.Get(t.Context(), &http.Client{Transport: new(unifapi.Transport)}, "/x").Err; !errors.Is(err, unifapi.ErrNotSent) {
		t.Errorf("the zero Transport gave %v", err)
	}
}

func TestKeyIsNeverShown(t *testing.T) {
	rig.Bubble(t, "printed, logged or returned", func(t *testing.T) {
		const query = "private-words"
		var out bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
		client := rig.NewScript(rig.Refusal("1"), rig.Reply{}).Client(unifapi.WithLogger(logger))
		resp, err := client.Get("/x?q=" + query)
		rig.Finish(resp, err).Want(t, 200)
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&out, verb+verb+verb+verb, client, client.Transport, rig.Snapshot(client), resp.Request.Header)
		}
		if text := out.String(); strings.Contains(text, rig.Key) || strings.Contains(text, query) || !strings.Contains(text, "unifapi refusal") {
			t.Errorf("want a log of the refusal, with neither the key nor the query, got:\n%s", text)
		}
	})
}
