package replay_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/replay"
)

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
		_, err := replay.Load(path)
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), want) {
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

func FuzzLoad(f *testing.F) {
	for text := range brokenFiles {
		f.Add(text)
	}
	f.Add(har(good, entry(origin+"/REDACTED-KEY?a=%zz", `{"status":200,
		"headers":[{"name":"Content-Encoding","value":"deflate"}],
		"content":{"text":"ho","_unifapiWire":"eJzLyAQAATsA0g=="}}`),
		`{"request":{"method":"POST","url":"http://h","headers":[{"name":"authorization","value":"Bearer a-long/key"}],
		"postData":{"text":"{\"a\":1.0}"}},
		"response":{"status":200,"content":{"size":9,"encoding":"base64","text":"aGk="}}}`))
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
			length := got.header.Get("Content-Length")
			if length != "" && length != strconv.Itoa(len(got.body)) || got.err == nil && got.status < 200 {
				t.Errorf("%s gave %+v", line, got)
			}
		}
	})
}
