package unifapi_test

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/unifapi/unifapi"
)

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		reply
		want string
	}{
		{
			reply{status: 400, body: `{"error":{"type":"new_kind","message":"Bad\nid.","request_id":"r1","issues":[{"path":["id"]}]}}`},
			`unifapi: 400 new_kind: Bad id. [{"path":["id"]}] (request r1)`,
		},
		{reply{status: 502, body: "\n<html>Oops</html>"}, "unifapi: 502: Bad Gateway"},
		{reply{status: 503, body: "no healthy upstream\n"}, "unifapi: 503: no healthy upstream"},
		{reply{status: 500, body: `{"error":"boom"}`}, `unifapi: 500: {"error":"boom"}`},
		{reply{status: 401, body: `{"error":{"message":"No key \u0073ecret\u002Dkey-\u0030123456789."}}`}, "unifapi: 401: No key REDACTED."},
		{reply{status: 401, body: "No key %73ecret-%6Bey-0123456789"}, "unifapi: 401: No key REDACTED"},
		{reply{status: 401, body: "%41 " + testKey}, "unifapi: 401: %41 REDACTED"},
		{reply{status: 304}, "unifapi: 304: Not Modified"},
		{reply{status: 401, body: `{"error":{"message":"No key ` + testKey + `."}}`}, "unifapi: 401: No key REDACTED."},
	} {
		s := newScript(c.reply)
		client := s.client()
		_, typed := unifapi.Get[User](t.Context(), client, "/x", nil)
		resp, err := client.Get("/x")
		plain := unifapi.CheckResponse(resp)
		for _, err := range []error{typed, plain} {
			if e, ok := errors.AsType[*unifapi.Error](err); !ok || e.StatusCode != c.status || e.Error() != c.want || strings.Contains(string(e.Body), testKey) {
				t.Errorf("got %q, want %q", err, c.want)
			}
		}
		if got := finish(resp, err); got.body != c.body || s.open.Load() != 0 {
			t.Errorf("the body then read %q, and %d are open", got.body, s.open.Load())
		}
	}
	resp, err := newScript(reply{status: 204}).client().Get("/x")
	if finish(resp, err); unifapi.CheckResponse(resp) != nil {
		t.Error("a 204 is an error")
	}
}

func TestErrorsHideEverySpellingOfTheKey(t *testing.T) {
	const key = "secret/key+0123456789"
	for _, r := range []reply{
		{status: 401, body: `{"error":{"message":"No key secret\/key\u002b0123456789."}}`},
		{status: 502, body: "No key secret%2Fkey%2B0123456789."},
		{status: 403, header: "Content-Encoding: gzip", body: compressed("gzip", "No key "+key)},
		{err: errors.New("malformed HTTP response " + key)},
	} {
		_, err := unifapi.Get[User](t.Context(), unifapi.NewClient(key, unifapi.WithTransport(newScript(r)), unifapi.WithPrivatePacer()), "/x", nil)
		text := err.Error()
		if e, ok := errors.AsType[*unifapi.Error](err); ok {
			text += string(e.Body)
		}
		if strings.Contains(text, "0123456789") || !strings.Contains(text, "REDACTED") {
			t.Errorf("got %s", text)
		}
	}
}

func compressed(encoding, text string) string {
	var out strings.Builder
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "br":
		w = brotli.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out)
	default:
		return text
	}
	_, _ = io.WriteString(w, text)
	w.Close()
	return out.String()
}

func TestCheckResponseAfterGeneratedCode(t *testing.T) {
	const body = `{"error":{"type":"insufficient_credits","message":"Top up.","billing":{"credits_required":50}}}`
	for _, encoding := range []string{"identity", "gzip", "deflate", "br", "zstd"} {
		for _, read := range []int64{0, 10, 1000} {
			client := newScript(reply{status: 402, header: "Content-Encoding: " + encoding, body: compressed(encoding, body)}).client()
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
}

func TestACompressedErrorStaysWithinItsLimit(t *testing.T) {
	s := newScript(reply{status: 500, header: "Content-Encoding: gzip", body: compressed("gzip", strings.Repeat("a", 8<<20))})
	_, err := unifapi.Get[User](t.Context(), s.client(), "/x", nil)
	if e, ok := errors.AsType[*unifapi.Error](err); !ok || len(e.Body) != 1<<20 {
		t.Errorf("got %v", err)
	}
}

func TestRetryAfter(t *testing.T) {
	bubble(t, "is the same for a 429 and an early refusal", func(t *testing.T) {
		client := newScript(refusal("30")).client()
		ctx, cancel := context.WithTimeout(t.Context(), 20*sec)
		defer cancel()
		_, refused := unifapi.Get[User](ctx, client, "/x", nil)
		_, early := unifapi.Get[User](ctx, client, "/x", nil)
		time.Sleep(10 * sec)
		for _, err := range []error{refused, fmt.Errorf("wrapped: %w", early)} {
			if wait, ok := unifapi.RetryAfter(err); !ok || wait.Round(sec) != 20*sec {
				t.Errorf("%v gave %v, %v", err, wait, ok)
			}
		}
		_, notFound := unifapi.Get[User](t.Context(), newScript(quota(60, 5).as(404)).client(), "/x", nil)
		for _, err := range []error{nil, io.EOF, notFound} {
			if wait, ok := unifapi.RetryAfter(err); ok || wait != 0 {
				t.Errorf("%v gave %v, %v", err, wait, ok)
			}
		}
	})
}
