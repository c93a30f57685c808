package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
)

func TestErrors(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		for _, c := range []struct {
			rig.Reply
			want string
		}{
			{
				rig.Reply{Status: 400, Body: `{"error":{"type":"new_kind","message":"Bad\nid.","request_id":"r1","issues":[{"path":["id"]}]}}`},
				`unifapi: 400 new_kind: Bad id. [{"path":["id"]}] (request r1)`,
			},
			{rig.Reply{Status: 502, Body: "\n<html>Oops</html>"}, "unifapi: 502: Bad Gateway"},
			{rig.Reply{Status: 503, Body: "no healthy upstream\n"}, "unifapi: 503: no healthy upstream"},
			{rig.Reply{Status: 500, Body: `{"error":"boom"}`}, `unifapi: 500: {"error":"boom"}`},
			{rig.Reply{Status: 401, Body: `{"error":{"message":"No key \u0073ecret\u002Dkey-\u0030123456789."}}`}, "unifapi: 401: No key REDACTED."},
			{rig.Reply{Status: 401, Body: "No key %73ecret-%6Bey-0123456789"}, "unifapi: 401: No key REDACTED"},
			{rig.Reply{Status: 401, Body: "%41 " + rig.Key}, "unifapi: 401: %41 REDACTED"},
			{rig.Reply{Status: 304}, "unifapi: 304: Not Modified"},
			{rig.Reply{Status: 401, Body: `{"error":{"message":"No key ` + rig.Key + `."}}`}, "unifapi: 401: No key REDACTED."},
		} {
			s := m.script(c.Reply)
			client := s.Client()
			_, typed := unifapi.Get[struct{}](t.Context(), client, "/x", nil)
			resp, err := client.Get("/x")
			plain := unifapi.CheckResponse(resp)
			for _, err := range []error{typed, plain} {
				if e, ok := errors.AsType[*unifapi.Error](err); !ok || e.StatusCode != c.Status || e.Error() != c.want || strings.Contains(string(e.Body), rig.Key) {
					t.Errorf("got %q, want %q", err, c.want)
				}
			}
			if got := rig.Finish(resp, err); got.Body != c.Body || s.Open.Load() != 0 {
				t.Errorf("the body then read %q, and %d are open", got.Body, s.Open.Load())
			}
		}
		resp, err := m.script(rig.Reply{Status: 204}).Client().Get("/x")
		if rig.Finish(resp, err); unifapi.CheckResponse(resp) != nil {
			t.Error("a 204 is an error")
		}
	})
}

func TestErrorsHideEverySpellingOfTheKey(t *testing.T) {
	unpairedModes.run(t, "", func(t *testing.T, m *mode) {
		const key = "secret/key+0123456789"
		for _, r := range []rig.Reply{
			{Status: 401, Body: `{"error":{"message":"No key secret\/key\u002b0123456789."}}`},
			{Status: 502, Body: "No key secret%2Fkey%2B0123456789."},
			{Status: 403, Header: "Content-Encoding: gzip", Body: rig.Compressed("gzip", "No key "+key)},
			{Err: errors.New("malformed HTTP response " + key)},
		} {
			client := unifapi.NewClient(key, m.options(unifapi.WithTransport(m.script(r)), unifapi.WithPrivatePacer())...)
			_, err := unifapi.Get[struct{}](t.Context(), client, "/x/users/1", nil)
			text := err.Error()
			if e, ok := errors.AsType[*unifapi.Error](err); ok {
				text += string(e.Body)
			}
			if strings.Contains(text, "0123456789") || !strings.Contains(text, "REDACTED") {
				t.Errorf("got %s", text)
			}
		}
	})
}

func TestCheckResponseAfterGeneratedCode(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		const body = `{"error":{"type":"insufficient_credits","message":"Top up.","billing":{"credits_required":50}}}`
		for _, encoding := range []string{"identity", "gzip", "deflate", "br", "zstd"} {
			for _, read := range []int64{0, 10, 1000} {
				client := m.script(rig.Reply{Status: 402, Header: "Content-Encoding: " + encoding, Body: rig.Compressed(encoding, body)}).Client()
				client.Timeout = time.Minute // which wraps the body
				resp, _ := client.Get("/x")
				if _, err := io.CopyN(io.Discard, resp.Body, read); err != nil {
					resp.Body.Close()
				}
				e, _ := errors.AsType[*unifapi.Error](unifapi.CheckResponse(resp))
				if resp.Body.Close(); e.Type != "insufficient_credits" || e.Message != "Top up." || e.Billing.CreditsRequired != 50 {
					t.Errorf("%s, after %d bytes: got %+v", encoding, read, e)
				}
			}
		}
	})
}

func TestACompressedErrorStaysWithinItsLimit(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		s := m.script(rig.Reply{Status: 500, Header: "Content-Encoding: gzip", Body: rig.Compressed("gzip", strings.Repeat("a", 8<<20))})
		_, err := unifapi.Get[struct{}](t.Context(), s.Client(), "/x", nil)
		if e, ok := errors.AsType[*unifapi.Error](err); !ok || len(e.Body) != 1<<20 {
			t.Errorf("got %v", err)
		}
	})
}

func TestRetryAfter(t *testing.T) {
	allModes.run(t, "is the same for a 429 and an early refusal", func(t *testing.T, m *mode) {
		client := m.script(rig.Refusal("30")).Client()
		ctx, cancel := context.WithTimeout(t.Context(), 20*sec)
		defer cancel()
		_, refused := unifapi.Get[struct{}](ctx, client, "/x", nil)
		_, early := unifapi.Get[struct{}](ctx, client, "/x", nil)
		time.Sleep(10 * sec)
		for _, err := range []error{refused, fmt.Errorf("wrapped: %w", early)} {
			if wait, ok := unifapi.RetryAfter(err); !ok || wait.Round(sec) != 20*sec {
				t.Errorf("%v gave %v, %v", err, wait, ok)
			}
		}
		_, notFound := unifapi.Get[struct{}](t.Context(), m.script(rig.Quota(60, 5).As(404)).Client(), "/x/users/1", nil)
		for _, err := range []error{nil, io.EOF, notFound} {
			if wait, ok := unifapi.RetryAfter(err); ok || wait != 0 {
				t.Errorf("%v gave %v, %v", err, wait, ok)
			}
		}
	})
}

func TestARedirectToAURLThatHoldsTheKey(t *testing.T) {
	to := func(location string) rig.Reply {
		return rig.Reply{Status: http.StatusFound, Header: "Location: " + location}
	}
	down := rig.Reply{Err: errors.New("down")}
	for name, replies := range map[string][]rig.Reply{
		"a loop":                     {to("/login?token=" + rig.Key)},
		"not a URL":                  {to("http://%zz/" + rig.Key)},
		"the same origin fails":      {to("/login?token=" + rig.Key), down},
		"another origin, in a path":  {to("https://cdn.example/" + rig.Key), down},
		"another origin, in a query": {to("https://cdn.example/?token=" + rig.Key), down},
		"another origin, as Referer": {to("/login?token=" + rig.Key), to("https://cdn.example/"), down},
	} {
		unpairedModes.run(t, name, func(t *testing.T, m *mode) {
			s := rig.NewScript(replies...)
			got := rig.Finish(s.Client(m.options()...).Get("/x/users/1"))
			if got.Status == http.StatusOK {
				t.Errorf("got %+v", got)
			}
			for err := got.Err; err != nil; err = errors.Unwrap(err) {
				if strings.Contains(err.Error(), rig.Key) {
					t.Errorf("a %T holds the key: %v", err, err)
					break
				}
			}
			for _, send := range s.Sends() {
				if seen := fmt.Sprint(send.URL, send.Header); send.URL.Host == "cdn.example" && strings.Contains(seen, rig.Key) {
					t.Errorf("another origin saw %s", seen)
				}
			}
		})
	}
}
