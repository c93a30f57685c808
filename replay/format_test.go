package replay_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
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
)

// These files must keep opening as they are, whatever later versions write.
func TestStoredFormats(t *testing.T) {
	for _, path := range []string{"testdata/version1.har", "testdata/version2.har"} {
		client := load(t, path)
		for line, want := range map[string]string{
			"GET /text?key=":    "/text?key=REDACTED-KEY ",
			"POST /binary \xff": "/binary \xff",
			"GET /deflate":      "x\x9c\xcb\xc8\x04\x00\x01;\x00\xd2",
		} {
			expect(t, path+": "+line, call(client, "", line), want)
		}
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
		text := read(t, path)
		if !strings.Contains(text, `"text": "<é> readable"`) || !strings.Contains(text, `"text": "AP8="`) ||
			!strings.Contains(text, "a REDACTED") {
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

func TestARecordedBodyIsNotConvertedToItsCharset(t *testing.T) {
	body := strings.Repeat("é\"日", 20_000) // long enough to be written in pieces
	path, _ := record(t, upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=iso-8859-1")
		fmt.Fprint(w, body)
	}), []string{"GET " + origin})
	for _, path := range []string{path, asFormat1(t, path)} {
		if got := call(load(t, path), "", "GET /"); got.body != body {
			t.Errorf("got %.20q and %v", got.body, got.err)
		}
	}
}

// The pinned file has a text, a binary and a compressed body. Its headers are taken from
// the file itself, so any difference is in how a recording is laid out.
func TestRecordingAReplayGivesTheSameFile(t *testing.T) {
	const pinned = "testdata/version2.har"
	path, _ := record(t, load(t, pinned).Transport, []string{
		"GET " + origin + "/deflate",
		"GET " + origin + "/text?key=" + url.QueryEscape(secret),
		"POST " + origin + "/binary \xff",
	})
	// The pinned file's queryString, which no replay reads, has a shorter mark for the key.
	same := strings.NewReplacer("\r\n", "\n", `"value": "REDACTED-KEY"`, `"value": "REDACTED"`)
	if got := read(t, path); same.Replace(got) != same.Replace(read(t, pinned)) {
		t.Errorf("the file holds:\n%s", got)
	}
}
