package replay_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

func TestNoSecretReachesTheFile(t *testing.T) {
	leaky := upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", "session=0123456789")
		w.Header().Set("X-Echo", "key "+secret)
		fmt.Fprint(w, secret, url.QueryEscape(url.QueryEscape(secret)), html.EscapeString(secret), `sk\/live\u002B0123456789&#61;`)
	})
	line := func(key string) string {
		return "POST http://ada:0123456789@unifapi.test/a/" + url.PathEscape(key) + "?key=" + url.QueryEscape(key) + ` {"key":"` + key + `"}`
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

func TestBodiesComeBackByteForByte(t *testing.T) {
	for coding, encoder := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":    func(w io.Writer) io.WriteCloser { z, _ := gzip.NewWriterLevel(w, gzip.BestSpeed); return z },
		"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd":    func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z },
	} {
		encode := func(text string) string {
			var out bytes.Buffer
			w := encoder(&out)
			fmt.Fprint(w, text)
			w.Close()
			return out.String()
		}
		bodies := []string{encode("<é> readable"), encode("\x00\xff"), encode("a " + secret)}
		line := "GET " + origin
		next := slices.Clone(bodies)
		path, live := record(t, upstream(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", coding)
			fmt.Fprint(w, next[0])
			next = next[1:]
		}), slices.Repeat([]string{line}, len(bodies)))

		client := load(t, path)
		for i, body := range bodies {
			got := call(client, "", line)
			if live[i].body != body || (got.body == body) == (i == 2) || got.header.Get("Content-Encoding") != coding {
				t.Errorf("%s, body %d: live %q, replayed %+v", coding, i, live[i].body, got)
			}
			if coding == "gzip" && i == 2 {
				z, _ := gzip.NewReader(strings.NewReader(got.body))
				if text, _ := io.ReadAll(z); string(text) != "a REDACTED-KEY" {
					t.Errorf("the scrubbed body holds %q", text)
				}
			}
		}
		if text := read(t, path); !strings.Contains(text, `"text": "<é> readable"`) || !strings.Contains(text, `"text": "AP8="`) || !strings.Contains(text, "a REDACTED") {
			t.Errorf("%s: the file holds:\n%s", coding, text)
		}
	}
	line := "POST " + origin + " \xff\x00"
	path, live := record(t, upstream(echo), []string{line})
	if got := call(load(t, path), "", line); got.body != live[0].body || !strings.HasSuffix(got.body, "\xff\x00") {
		t.Errorf("a binary exchange gave %+v", got)
	}
}

func TestRecordingAgainChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := []string{"GET " + origin + "/a", "POST " + origin + "/b {}"}
		steady := func(w http.ResponseWriter, _ *http.Request) { clear(w.Header()) }
		first, _ := record(t, upstream(steady), lines)
		time.Sleep(time.Hour)
		slices.Reverse(lines)
		if second, _ := record(t, upstream(steady), lines); read(t, first) != read(t, second) {
			t.Errorf("%s\nbecame\n%s", read(t, first), read(t, second))
		}
	})
}

func TestDateIsKeptWhereAWaitDependsOnIt(t *testing.T) {
	path, live := record(t, upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", time.Now().UTC().Format(http.TimeFormat))
	}), []string{"GET " + origin})
	if got := call(load(t, path), "", "GET "+origin).header.Get("Date"); got == "" || got != live[0].header.Get("Date") {
		t.Errorf("got the date %q", got)
	}
}

func TestAFailedRecordingLeavesTheEarlierFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, fail := range map[string]func(*http.Client){
			"too short": func(c *http.Client) {
				if err := call(c, "abc", "GET "+origin).err; !errors.Is(err, unifapi.ErrNotSent) {
					t.Errorf("a short key gave %v", err)
				}
			},
			"cannot be searched": func(c *http.Client) { call(c, secret, "GET "+origin+"/opaque") },
			"would corrupt":      func(c *http.Client) { call(c, "12345678", "POST "+origin+` {"id":123456789}`) },
			"beneath the client": func(c *http.Client) { call(c, "", "GET /x") },
			"dropped":            func(c *http.Client) { call(c, secret, "GET "+origin+"/drop?key="+url.QueryEscape(secret)) },
			"in flight":          func(c *http.Client) { go call(c, secret, "GET "+origin); synctest.Wait() },
		} {
			path := write(t, "earlier")
			recorder := replay.Record(path, upstream(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/opaque" {
					w.Header().Set("Content-Encoding", "gzip")
					fmt.Fprint(w, "not what it claims")
				}
				if time.Sleep(time.Second); r.URL.Path == "/drop" {
					panic(http.ErrAbortHandler)
				}
			}))
			fail(over(recorder))
			err := recorder.Close()
			time.Sleep(time.Minute)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "0123456789") || recorder.Close() == nil || read(t, path) != "earlier" {
				t.Errorf("%s: got %v, and the file holds %q", want, err, read(t, path))
			}
		}
	})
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
