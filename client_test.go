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
)

func TestKeyAsPasted(t *testing.T) {
	for _, pasted := range []string{"k1", " k1\n", "k1\r\n", "\tk1\u00a0", "\uFEFFk1", "Bearer k1"} {
		s := newScript(reply{})
		get(t.Context(), unifapi.NewClient(pasted, unifapi.WithTransport(s), unifapi.WithPrivatePacer()), "/x").want(t, 200)
		if got := s.sends()[0].Header.Get("Authorization"); got != "Bearer k1" {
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
		s := newScript(reply{})
		get(t.Context(), s.client(unifapi.WithBaseURL(c.base)), c.url).want(t, 200)
		if got := s.sends()[0]; got.URL.String() != c.want || got.Header.Get("Authorization") == "" {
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
		{testKey + "\nx", harmless, "line break"},
		{testKey, nil, "option is nil"},
		{testKey, unifapi.WithBaseURL(testKey), "WithBaseURL"},
		{testKey, unifapi.WithBaseURL(""), "WithBaseURL"},
		{testKey, unifapi.WithBaseURL("http://u:" + testKey + "@h"), "WithBaseURL"},
		{testKey, unifapi.WithTransport(nil), "WithTransport"},
		{testKey, unifapi.WithTransport(unifapi.NewTransport(testKey)), "paced twice"},
		{testKey, unifapi.WithAttemptTimeout(0), "WithAttemptTimeout"},
		{testKey, unifapi.WithMaxRetries(-1), "WithMaxRetries"},
		{testKey, unifapi.WithMaxHold(0), "WithMaxHold"},
		{testKey, unifapi.WithTaper(math.NaN()), "WithTaper"},
		{testKey, unifapi.WithMinInterval(-1), "WithMinInterval"},
		{testKey, unifapi.WithHook(nil), "WithHook"},
		{testKey, unifapi.WithLogger(nil), "WithLogger"},
	} {
		s := newScript(reply{})
		body := &spyBody{Reader: strings.NewReader("{}")}
		err := finish(unifapi.NewClient(c.key, unifapi.WithTransport(s), c.opt).Post("/x", "", body)).err
		if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), testKey) {
			t.Errorf("got %v, want ErrNotSent that says %q and hides the key", err, c.want)
		}
		if len(s.sends()) > 0 || !body.closed.Load() {
			t.Errorf("%s: the call was sent, or its body left open", c.want)
		}
	}
	if err := get(t.Context(), &http.Client{Transport: new(unifapi.Transport)}, "/x").err; !errors.Is(err, unifapi.ErrNotSent) {
		t.Errorf("the zero Transport gave %v", err)
	}
}

func TestKeyIsNeverShown(t *testing.T) {
	bubble(t, "printed, logged or returned", func(t *testing.T) {
		const query = "private-words"
		var out bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
		client := newScript(refusal("1"), reply{}).client(unifapi.WithLogger(logger))
		resp, err := client.Get("/x?q=" + query)
		finish(resp, err).want(t, 200)
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&out, verb+verb+verb+verb, client, client.Transport, snapshot(client), resp.Request.Header)
		}
		if text := out.String(); strings.Contains(text, testKey) || strings.Contains(text, query) || !strings.Contains(text, "unifapi refusal") {
			t.Errorf("want a log of the refusal, with neither the key nor the query, got:\n%s", text)
		}
	})
}
