package replay_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

// Chromium 156's DevTools exported this file, from a page that called a gzipping
// unifapitest server with a made-up key.
func TestChromiumExport(t *testing.T) {
	export := read(t, "testdata/chromium.har")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(export)
	for _, text := range []string{export, "\uFEFF" + strings.ReplaceAll(export, "\n", "\r\n"), utf16} {
		client := replay.Client(t, write(t, text))
		user, err := unifapi.Get[struct{ Name string }](t.Context(), client, "/x/users/by/username/ada", nil)
		if err != nil || user.Data.Name != "ADA" {
			t.Errorf("got %+v, %v", user, err)
		}
		got := call(client, "", "GET /x/users/101/tweets?"+url.Values{"max_results": {"25"}, "note": {"100%"}}.Encode())
		if got.header.Get("Content-Encoding") != "" || got.header.Get("Content-Length") != strconv.Itoa(len(got.body)) || !strings.Contains(got.body, "Post 24") {
			t.Errorf("got %+v", got)
		}
		if got := call(client, "", `POST /seo/keywords/ideas {"keywords":["thé"],"limit":2}`); !strings.Contains(got.body, "thé 1") {
			t.Errorf("got %+v", got)
		}
		if err := call(load(t, write(t, text)), "", "GET /hang").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("an aborted entry gave %v", err)
		}
	}
}

func TestQuirksOfExports(t *testing.T) {
	for response, want := range map[string]string{
		`{"status":200,"headers":[{"name":":status","value":"200"},{"name":"vary","value":"a\nb"}],"headersSize":null,"_x":1}`:                 `map[Vary:[a b]] "" <nil>`,
		`{"status":200,"headers":[{"name":"content-encoding","value":"br"},{"name":"content-length","value":"9"}],"content":{"text":"hi"}}`:    `map[Content-Length:[2]] "hi" <nil>`,
		`{"status":200,"headers":[{"name":"Content-Encoding","value":"deflate"}],"content":{"encoding":"base64","text":"eJzLyAQA\nATsA0g=="}}`: `map[] "hi" <nil>`,
		`{"status":200,"content":{"size":5}}`:                     "entry 2 was exported without its whole response body",
		`{"status":304,"content":{"size":5}}`:                     `map[] "" <nil>`,
		`{"status":200,"_error":"net::ERR_ABORTED","content":{}}`: "was not recorded",
		`{"status":-1}`: "was not recorded",
		`{"status":200,"_error":"net::ERR_FAILED","content":{"text":"{"}}`: "was not recorded",
		`{"status":200,"_error":null,"content":{"text":"{"}}`:              `"{" <nil>`,
		`{"status":200,"bodySize":500,"content":{"size":0}}`:               "without its whole",
		`null`: "was not recorded",
	} {
		got := call(load(t, write(t, har(entry("data:,x", `{"status":200}`), entry(origin, response), entry(origin+"/%%AD%%/a%b%c", `{"status":200}`)))), "", "GET /")
		if text := fmt.Sprintf("%v %q %v", got.header, got.body, got.err); !strings.Contains(text, want) {
			t.Errorf("%s: got %s", response, text)
		}
	}
}

func TestAnExportsKeyIsNotShown(t *testing.T) {
	client := load(t, write(t, har(entry("http://h/y?key=the-exports-key", `{"status":204}`), `{"request":{"method":"GET","url":"http://h/x?key=the-exports-key",
		"headers":[{"name":"x-api-key","value":"the-exports-key"}]},"response":{"status":200}}`)))
	if err := call(client, "", "GET /y").err; err == nil || strings.Contains(err.Error(), "exports-key") {
		t.Errorf("got %v", err)
	}
	if got := call(client, "", "GET /x?key=another-key"); got.status != 200 {
		t.Errorf("got %+v", got)
	}
}

var good = entry(origin, `{"status":200}`)

var brokenFiles = map[string]string{
	"":           "not a HAR file",
	"PK\x03\x04": "unpack it",
	`{"log":{"entries":[],"creator":{"name":"unifapi/replay","version":"3"}}}`: "a later version",
	`{"entries":[]}`:                         `no "log"`,
	`{"log":{"entries":{}}}`:                 "expected a JSON array",
	har(good) + "x":                          "after entry 1",
	har(good, good)[:len(good)+40]:           "entry 2: unexpected EOF",
	har(good, `{"request":,}`):               "entry 2: invalid character",
	har(good, `{}`):                          "entry 2: its request has no method",
	har(entry(origin, `{"status":""}`)):      "entry 1: json: cannot unmarshal",
	har(entry("http://[", `{"status":200}`)): "entry 1: its URL",
	har(entry(origin, `{"status":200,"content":{"encoding":"base64","text":"?"}}`)): "entry 1: its response body",
}

func TestBrokenFiles(t *testing.T) {
	for text, want := range brokenFiles {
		path := write(t, text)
		if _, err := replay.Load(path); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	path := write(t, "")
	if err := os.Truncate(path, 256<<20+1); err != nil {
		t.Fatal(err)
	}
	if _, err := replay.Load(path); err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("a huge file gave %v", err)
	}
	if _, err := replay.Load(path + ".none"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

// These files must keep opening as they are, whatever later versions write.
func TestStoredFormats(t *testing.T) {
	for _, path := range []string{"testdata/version1.har", "testdata/version2.har"} {
		client := load(t, path)
		for line, want := range map[string]string{
			"GET /text?key=": "/text?key=REDACTED-KEY ", "POST /binary \xff": "/binary \xff", "GET /deflate": "x\x9c\xcb\xc8\x04\x00\x01;\x00\xd2",
		} {
			expect(t, path+": "+line, call(client, "", line), want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for text := range brokenFiles {
		f.Add(text)
	}
	f.Add(har(good, entry(origin+"/REDACTED-KEY?a=%zz", `{"status":200,"headers":[{"name":"Content-Encoding","value":"deflate"}],
		"content":{"text":"ho","_unifapiWire":"eJzLyAQAATsA0g=="}}`),
		`{"request":{"method":"POST","url":"http://h","headers":[{"name":"authorization","value":"Bearer a-long/key"}],
		"postData":{"text":"{\"a\":1.0}"}},"response":{"status":200,"content":{"size":9,"encoding":"base64","text":"aGk="}}}`))
	path := filepath.Join(f.TempDir(), "fuzz.har")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		player, err := replay.Load(path)
		if err != nil {
			if !strings.Contains(err.Error(), path) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		client := over(player)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		for _, line := range []string{"GET " + origin, `POST http://h {"a":1}`, "GET /some-long-key?a=%25zz"} {
			got := call(client, "", line)
			if length := got.header.Get("Content-Length"); length != "" && length != strconv.Itoa(len(got.body)) || got.err == nil && got.status < 200 {
				t.Errorf("%s gave %+v", line, got)
			}
		}
	})
}
