package replay_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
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

func post(fields string) string {
	return `{"request":{"method":"POST","url":"` + origin + `",` + fields + `},` +
		`"response":` + ok200(`{"text":"posted"}`) + `}`
}

func TestExportedResponses(t *testing.T) {
	const text, zipped = "Content-Type: text/plain; charset=", "Content-Encoding: gzip"
	const bodiless = "!exported without its whole response body"
	archive, long := gzipped("hi"), strings.Repeat("a", 50)+"\uFFFD"
	binary := func(size int, body string) string {
		return fmt.Sprintf(`{"size":%d,"encoding":"base64","text":%q}`, size, inBase64(body))
	}
	for response, want := range map[string]string{
		ok200(`{"size":0}`, "Content-Length: 812"):                  bodiless,
		ok200(`{"size":0,"text":""}`, "content-length: 812"):        bodiless,
		ok200(`{"size":0,"text":""}`, "Content-Length: 99", zipped): bodiless,
		ok200(`null`, "Content-Length: 2"):                          bodiless,
		ok200(`{"size":"812"}`):                                     bodiless,
		ok200(`{"size":812,"text":"<p>"}`, "Content-Length: 812"):   "!shorter",
		ok200(`{"size":812,"mimeType":"text/json","text":"[1,"}`):   "!shorter",
		ok200(`{"size":812,"text":"[1]"}`, "Content-Length: 812"):   "[1]",
		ok200(`{"size":-1}`, "Content-Length: 0"):                   "",
		ok200(`{"size":0,"text":""}`, "Content-Length: 20", zipped): "",
		ok200(`{"text":{"a":1}}`):                                   "!not a JSON string",
		ok200(`{"text":"\udce9"}`):                                  "!not valid Unicode",
		ok200("{\"text\":\"caf\xe9\"}"):                             "!not valid Unicode",
		ok200(`{"size":4,"text":"\ufffdPNG"}`):                      "!U+FFFD",

		ok200(`{"size":8,"text":"{\"data\":"}`, "Content-Length: 812"):        "!shorter",
		ok200(`{"size":-1,"text":"<html>"}`, "Content-Length: 812"):           "!shorter",
		ok200(`{"size":5000,"text":"a,b\n1,"}`):                               "!shorter",
		ok200(`{"size":5000,"text":"123"}`):                                   "!shorter",
		ok200(`{"size":4,"text":"<p>"}`):                                      "!shorter",
		ok200(`{"size":5000,"text":"<html>"}`, "Content-Length: 900", zipped): "!shorter",
		ok200(`{"size":900,"text":"<html>"}`, "Content-Length: 900", zipped):  "!shorter",
		ok200(binary(5000, "\x89PNG\r\n")):                                    "!shorter",
		ok200(binary(9, "\x89PNG\r\n")):                                       "!shorter",
		ok200(`{"mimeType":"application/json","text":"[1,"},"bodySize":812`):  "!shorter",
		ok200(`{"size":0,"text":""},"bodySize":812`):                          bodiless,
		ok200(`{"size":-1,"text":""}`):                                        bodiless,
		ok200(`{"size":0,"text":""},"bodySize":812`, "Content-Length: 0"):     "",
		ok200(`{"size":3,"text":"<p>"},"bodySize":812`):                       "<p>",
		ok200(`{"size":6,"text":"<p>"}`, "Content-Length: 6"):                 "<p>",
		ok200(`{"size":23,"text":"<p>"}`, "Content-Length: 23", zipped):       "<p>",
		ok200(`{"size":23,"text":"<p>"},"bodySize":23`, zipped):               "<p>",
		ok200(`{"size":30,"text":"`+long+`"}`, "Content-Length: 30", zipped):  long,
		ok200(`{"size":30,"text":"`+long+`"}`, zipped):                        long,
		ok200(`{"size":51,"text":"`+long+`"}`, "Content-Length: 30", zipped):  "!U+FFFD",

		ok200(`{"text":"café"}`, text+"iso-8859-1"):                                                "caf\xe9",
		ok200(`{"text":"\u0085"}`, text+"ISO-8859-1"):                                              "\x85",
		ok200(`{"text":"€"}`, text+`"Windows-1252"; x`):                                            "\x80",
		ok200(`{"text":"日本"}`, text+"Shift_JIS"):                                                   "\x93\xfa\x96\x7b",
		ok200(`{"text":"é"}`, text+"utf-16"):                                                       "\xff\xfe\xe9\x00",
		ok200(`{"text":"é"}`, text+"utf-16be"):                                                     "\x00\xe9",
		ok200(`{"size":4,"text":"é"}`, text+"utf-16be"):                                            "\xfe\xff\x00\xe9",
		ok200(`{"mimeType":"text/plain;charset=latin1","text":"é"}`):                               "\xe9",
		ok200(`{"text":"é"}`, text+"utf8"):                                                         "é",
		ok200(`{"text":"a"}`, text+"binary"):                                                       "a",
		ok200(`{"text":"é"}`, text+"unheard-of"):                                                   "!its charset",
		ok200(`{"text":"日本"}`, text+"iso-8859-1"):                                                  "!its charset",
		ok200(binary(2, "é"), text+"iso-8859-1"):                                                   "é",
		ok200(`{"encoding":"base64","text":"aGk"}`):                                                "hi",
		ok200(binary(len(archive), archive), zipped):                                               archive,
		ok200(binary(2, archive[:15]), zipped):                                                     "!still compressed",
		ok200(binary(len(archive), archive), zipped, fmt.Sprint("Content-Length: ", len(archive))): "hi",

		`{"status":"200","statusText":7,"redirectURL":null,"bodySize":{},"cookies":"",
			"headers":[{"name":"Age","value":3},null],
			"content":{"size":null,"mimeType":[],"encoding":null,"text":"hi"}}`: "hi",
		`{"status":200.0,"headers":{"content-type":["text/plain; charset=latin1"]},"content":{"text":"é"}}`: "\xe9",
	} {
		expect(t, response, call(load(t, write(t, har(entry(origin, response)))), "", "GET /"), want)
	}
}

func TestExportedRequests(t *testing.T) {
	const bodiless = "!exported without its whole request body"
	for _, c := range []struct{ fields, body, want string }{
		{`"postData":{"text":"x","params":[{"name":"a","value":{"b":1}}]}`, "x", "posted"},
		{`"postData":{"params":[{"name":"a","value":{"b":1}}]}`, "", bodiless},
		{`"postData":{"params":[{"name":"a","value":1},{"name":"b","value":[true,"c"]}]}`, "a=1&b=true&b=c", "posted"},
		{`"postData":{"mimeType":7,"text":"x","params":{}},"queryString":7,"headers":null`, "x", "posted"},
		{`"postData":""`, "", "posted"},
		{`"bodySize":9`, "", bodiless},
		{`"postData":{"mimeType":"text/plain; charset=latin1","text":"é"}`, "\xe9", "posted"},
	} {
		client := load(t, write(t, har(post(c.fields), good)))
		expect(t, c.fields, call(client, "", "POST / "+c.body), c.want)
		expect(t, c.fields, call(client, "", "GET /"), "")
	}
}

func TestABrowsersRevalidationDoesNotAnswerAPlainRequest(t *testing.T) {
	export := har(`{"request":{"method":"GET","url":"http://h","headers":[{"name":"if-none-match","value":"1"}]},
		"response":{"status":304}}`)
	expect(t, export, call(load(t, write(t, export)), "", "GET /"), "!cache off")
}

func TestARevalidationWithTheCachedBody(t *testing.T) {
	for content, want := range map[string]string{
		`{"size":3,"mimeType":"application/json","text":"[1]"}`:             "[1]",
		`{"mimeType":"application/json","encoding":"base64","text":"WzFd"}`: "[1]",
		`{"size":812,"mimeType":"application/json","text":"[1,"}`:           "!shorter",
	} {
		// An export does not always show the condition that the browser added.
		for _, headers := range []string{`{"If-None-Match":"1"}`, `{}`} {
			revalidation := `{"request":{"method":"GET","url":"http://h","headers":` + headers + `},"response":` +
				`{"status":304,"headers":{"Content-Length":"0","Content-Encoding":"gzip"},"content":` + content + `}}`
			client := load(t, write(t, har(revalidation, revalidation)))
			got := call(client, "", "GET /")
			expect(t, revalidation, got, want)
			const wantHead = "200 map[Content-Length:[3] Content-Type:[application/json]]"
			if head := fmt.Sprint(got.status, got.header); got.err == nil && head != wantHead {
				t.Errorf("%s: got %s", revalidation, head)
			}

			req := httptest.NewRequest(http.MethodGet, "/", nil)
			req.Header.Set("If-None-Match", "1")
			resp, err := client.Transport.RoundTrip(req)
			must(t, err)
			must(t, resp.Body.Close())
			if resp.StatusCode != http.StatusNotModified || resp.ContentLength != 0 {
				t.Errorf("%s: a conditional request got %+v", revalidation, resp)
			}
		}
	}
}

func TestAttachedFiles(t *testing.T) {
	outside := write(t, "outside")
	folder := filepath.Join(filepath.Dir(outside), "export")
	put := func(name, text string) string {
		path := filepath.Join(folder, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	put("ab12.json", "caf\xe9")
	put("sub/empty", "")
	must(t, os.Symlink("ab12.json", filepath.Join(folder, "in")))
	must(t, os.Symlink("../given.har", filepath.Join(folder, "out")))
	const unread = "!cannot be read"
	for name, want := range map[string]string{
		"ab12.json": "caf\xe9", "in": "caf\xe9", "sub/empty": "",
		"missing": unread, "sub": unread, "out": unread, "../given.har": unread, outside: unread,
	} {
		stored := fmt.Sprintf(`{"size":-1,"mimeType":"text/plain; charset=latin1","_file":%q}`, name)
		client := load(t, put("a.har", har(entry(origin, ok200(stored)), post(`"postData":`+stored))))
		expect(t, name, call(client, "", "GET /"), want)
		if want == unread {
			expect(t, name, call(client, "", "POST / outside"), unread)
		} else {
			expect(t, name, call(client, "", "POST / "+want), "posted")
		}
	}
}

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
		if got.header.Get("Content-Encoding") != "" || got.header.Get("Content-Length") != strconv.Itoa(len(got.body)) ||
			!strings.Contains(got.body, "Post 24") {
			t.Errorf("got %+v", got)
		}
		got = call(client, "", `POST /seo/keywords/ideas {"keywords":["thé"],"limit":2}`)
		if !strings.Contains(got.body, "thé 1") {
			t.Errorf("got %+v", got)
		}
		if err := call(load(t, write(t, text)), "", "GET /hang").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("an aborted entry gave %v", err)
		}
	}
}

func TestQuirksOfExports(t *testing.T) {
	for response, want := range map[string]string{
		`{"status":200,"headers":[{"name":":status","value":"200"},{"name":"vary","value":"a\nb"}],
			"headersSize":null,"_x":1}`: `map[Vary:[a b]] "" <nil>`,
		`{"status":200,"headers":[{"name":"content-encoding","value":"br"},{"name":"content-length","value":"9"}],
			"content":{"text":"hi"}}`: `map[Content-Length:[2]] "hi" <nil>`,
		`{"status":200,"headers":[{"name":"Content-Encoding","value":"deflate"}],
			"content":{"encoding":"base64","text":"eJzLyAQA\nATsA0g=="}}`: `map[] "hi" <nil>`,
		`{"status":200,"content":{"size":5}}`:                     "entry 2 was exported without its whole response body",
		`{"status":304,"content":{"size":5}}`:                     `map[] "" <nil>`,
		`{"status":200,"_error":"net::ERR_ABORTED","content":{}}`: "was not recorded",
		`{"status":-1}`: "was not recorded",
		`{"status":200,"_error":"net::ERR_FAILED","content":{"text":"{"}}`: "was not recorded",
		`{"status":200,"_error":null,"content":{"text":"{"}}`:              `"{" <nil>`,
		`{"status":200,"bodySize":500,"content":{"size":0}}`:               "without its whole",
		`null`: "was not recorded",
	} {
		const ok = `{"status":200}`
		export := har(entry("data:,x", ok), entry(origin, response), entry(origin+"/%%AD%%/a%b%c", ok))
		got := call(load(t, write(t, export)), "", "GET /")
		if text := fmt.Sprintf("%v %q %v", got.header, got.body, got.err); !strings.Contains(text, want) {
			t.Errorf("%s: got %s", response, text)
		}
	}
}
