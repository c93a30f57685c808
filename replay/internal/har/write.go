package har

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"unicode/utf8"

	"github.com/natefinch/atomic"
)

// layout is a recording's file. Times are fixed, so that recording again changes nothing.
// It is a template because package json would hold several copies of each body in memory.
// HAR has no field for a binary request or a compressed response; ours start with "_".
const layout = `{
  "log": {
    "version": "1.2",
    "creator": {
      "name": "` + creatorName + `",
      "version": "` + currentFormat + `"
    },
    "entries": [{{range $i, $_ := .}}{{if $i}},{{end}}
      {
        "startedDateTime": "2000-01-01T00:00:00.000Z",
        "time": 0,
        "request": {
          "method": {{json .Method}},
          "url": {{json .URL}},{{template "message" .Request}}
          "queryString": {{query .URL | pairs | json}}{{if .Request.Body}},
          "postData": { {{- template "body" .Request}}{{if isBinary .Request.Body}},
            "_encoding": "base64"{{end}}
          }{{end}}
        },
        "response": {
          "status": {{.Status}},
          "statusText": {{statusText .Status | json}},{{template "message" .Response}}
          "content": {
            "size": {{len .Response.Body}},{{template "body" .Response}}{{if isBinary .Response.Body}},
            "encoding": "base64"{{end}}{{with .Response.Compressed}},
            "_unifapiWire": "{{writeBase64 .}}"{{end}}
          },
          "redirectURL": {{.Response.Header.Get "Location" | json}}
        },
        "cache": {},
        "timings": {
          "send": 0,
          "wait": 0,
          "receive": 0
        }
      }{{end}}
    ]
  }
}
{{define "message"}}
          "httpVersion": "HTTP/1.1",
          "cookies": [],
          "headers": {{pairs .Header | json}},
          "headersSize": -1,
          "bodySize": {{len .Wire}},
{{- end}}{{define "body"}}
            "mimeType": {{.Header.Get "Content-Type" | json}},
            "text": "{{if isBinary .Body}}{{writeBase64 .Body}}{{else}}{{writeText .Body}}{{end}}"
{{- end}}`

// Write replaces the file at path atomically. It also writes the file's bytes to limit,
// and leaves the earlier file in place if that fails.
func Write(path string, entries []Entry, limit io.Writer) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	// A recording is committed like source, so it must not keep a temporary file's private mode.
	err = cmp.Or(render(io.MultiWriter(limit, file), entries), file.Chmod(0o644), file.Sync(), file.Close())
	if err != nil {
		return err
	}
	return atomic.ReplaceFile(file.Name(), path)
}

func render(file io.Writer, entries []Entry) error {
	w := bufio.NewWriter(file) // it keeps the first error for Flush
	err := template.Must(template.New("").Funcs(template.FuncMap{
		"json": marshal, "pairs": sortedPairs, "query": queryOf, "statusText": http.StatusText, "isBinary": isBinary,
		// These two write straight to the file, and leave the template nothing to print.
		"writeText":   func(body []byte) string { writeText(w, body); return "" },
		"writeBase64": func(body []byte) string { writeBase64(w, body); return "" },
	}).Parse(layout)).Execute(w, entries)
	return cmp.Or(w.Flush(), err)
}

func isBinary(body []byte) bool { return !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0 }

func writeBase64(w io.Writer, body []byte) {
	encoder := base64.NewEncoder(base64.StdEncoding, w)
	_, _ = encoder.Write(body)
	_ = encoder.Close()
}

// writeText writes the inside of a JSON string, a piece at a time.
func writeText(w io.Writer, body []byte) {
	for len(body) > 0 {
		end := min(len(body), 32<<10)
		for end < len(body) && !utf8.RuneStart(body[end]) {
			end++
		}
		quoted := marshal(string(body[:end]))
		_, _ = io.WriteString(w, quoted[1:len(quoted)-1])
		body = body[end:]
	}
}

// marshal indents a list as deep as layout has its lists.
func marshal(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("          ", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // strings and pairs always encode
	return strings.TrimSpace(out.String())
}

func queryOf(rawURL string) url.Values {
	if u, err := url.Parse(rawURL); err == nil {
		return u.Query()
	}
	return nil
}

func sortedPairs(fields map[string][]string) []map[string]string {
	list := []map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		for _, value := range fields[name] {
			list = append(list, map[string]string{"name": name, "value": value})
		}
	}
	return list
}
