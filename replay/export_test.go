package replay_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	fmt.Fprint(w, text)
	w.Close()
	return out.String()
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// ok200 is a response with that content, and headers given as "Name: value".
func ok200(content string, headers ...string) string {
	for i, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		headers[i] = fmt.Sprintf(`{"name":%q,"value":%q}`, name, value)
	}
	return `{"status":200,"headers":[` + strings.Join(headers, ",") + `],"content":` + content + `}`
}

func post(fields string) string {
	return `{"request":{"method":"POST","url":"` + origin + `",` + fields + `},"response":` + ok200(`{"text":"posted"}`) + `}`
}

// expect checks a result's body or, if want starts with "!", its error.
func expect(t *testing.T, input string, got result, want string) {
	t.Helper()
	reason, fails := strings.CutPrefix(want, "!")
	if fails && !strings.Contains(fmt.Sprint(got.err), reason) || !fails && (got.err != nil || got.body != want) {
		t.Errorf("%s: got %q and %v, want %q", input, got.body, got.err, want)
	}
}

func TestExportedResponses(t *testing.T) {
	const text, zipped, bodiless = "Content-Type: text/plain; charset=", "Content-Encoding: gzip", "!exported without its whole response body"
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

		`{"status":"200","statusText":7,"redirectURL":null,"bodySize":{},"cookies":"","headers":[{"name":"Age","value":3},null],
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
	export := har(`{"request":{"method":"GET","url":"http://h","headers":[{"name":"if-none-match","value":"1"}]},"response":{"status":304}}`)
	expect(t, export, call(load(t, write(t, export)), "", "GET /"), "!cache off")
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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
