package replay_test

import (
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/replay"
)

func TestNoSecretReachesTheFile(t *testing.T) {
	leaky := upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", "session=0123456789")
		w.Header().Set("X-Echo", "key "+secret)
		fmt.Fprint(w, secret, url.QueryEscape(url.QueryEscape(secret)), html.EscapeString(secret),
			`sk\/live\u002B0123456789&#61;`)
	})
	line := func(key string) string {
		return "POST http://ada:0123456789@unifapi.test/a/" + url.PathEscape(key) + "?key=" + url.QueryEscape(key) +
			` {"key":"` + key + `"}`
	}
	path, live := record(t, leaky, []string{line(secret)})
	if text := read(t, path); strings.Contains(text, "0123456789") || !strings.Contains(text, "key REDACTED") {
		t.Errorf("the file holds:\n%s", text)
	}
	if !strings.HasPrefix(live[0].body, secret) || live[0].header.Get("Set-Cookie") != "session=0123456789" {
		t.Errorf("the live caller got %+v", live[0])
	}
	for _, key := range []string{secret, "another/key+0123", "k", ""} {
		if got := call(load(t, path), key, line(key)); got.status != http.StatusOK {
			t.Errorf("under the key %q: %v", key, got.err)
		}
	}
	if got := call(load(t, path), "k", line("list")); got.err == nil {
		t.Error("a word that is no key matched in its place")
	}
	err := errors.Unwrap(call(load(t, path), secret, "PUT"+line(secret)[4:]).err)
	if err == nil || strings.Contains(err.Error(), "0123456789") {
		t.Errorf("a miss said %v", err)
	}
}

func TestScrubHook(t *testing.T) {
	hook := replay.WithScrub(func(field, text string) string {
		if field == "X-Trace" {
			return "trace"
		}
		return strings.NewReplacer("ada@example.com", "REDACTED", `"ada"`, `"someone"`).Replace(text)
	})
	lines := []string{"POST " + origin + `/p?to=ada%40example.com {"name":"ada"}`}
	path, _ := record(t, upstream(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Trace", "t-77")
		_, _ = io.Copy(w, r.Body)
	}), lines, hook)
	if text := read(t, path); strings.Contains(text, "ada") || strings.Contains(text, "t-77") {
		t.Errorf("the file holds:\n%s", text)
	}
	if got := call(load(t, path, hook), "", lines[0]); got.body != `{"name":"someone"}` {
		t.Errorf("got %+v", got)
	}
	if got := call(load(t, path, hook), "", strings.Replace(lines[0], "ada%40", "bob%40", 1)); got.err == nil {
		t.Error("someone else's request matched")
	}
}

func TestAKeyWithEscapedLettersIsNotRecorded(t *testing.T) {
	path, _ := record(t, upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "/?key=%73"+secret[1:])
		fmt.Fprintf(w, `{"key":"\u0073%s"}`, secret[1:])
	}), []string{"GET " + origin})
	if file := read(t, path); strings.Contains(file, secret[1:]) {
		t.Errorf("the key is in %s", file)
	}
}

func TestAnExportsKeyIsNotShown(t *testing.T) {
	client := load(t, write(t, har(entry("http://h/y?key=the-exports-key", `{"status":204}`),
		`{"request":{"method":"GET","url":"http://h/x?key=the-exports-key",
		"headers":[{"name":"x-api-key","value":"the-exports-key"}]},"response":{"status":200}}`)))
	if err := call(client, "", "GET /y").err; err == nil || strings.Contains(err.Error(), "exports-key") {
		t.Errorf("got %v", err)
	}
	if got := call(client, "", "GET /x?key=another-key"); got.status != 200 {
		t.Errorf("got %+v", got)
	}
}
