package replay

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
	"unicode/utf8"

	"github.com/natefinch/atomic"
)

const (
	creatorName = "unifapi/replay"
	// formatVersion is written as the creator's version. Format 1 has the same
	// fields, but matches the values of a repeated query name in any order.
	formatVersion = "2"

	fileStart = `{
  "log": {
    "version": "1.2",
    "creator": {
      "name": "` + creatorName + `",
      "version": "` + formatVersion + `"
    },
    "entries": [`
	entryIndent = "      "
	fileEnd     = "\n    ]\n  }\n}\n"
)

// identified is an exchange with the identity of its request.
type identified struct {
	exchange
	id identity
}

// writeFile replaces the file atomically. It writes the same bytes to limit, whose
// error leaves the earlier file in place.
func writeFile(path string, exchanges []identified, limit io.Writer) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	w := bufio.NewWriter(io.MultiWriter(limit, file)) // it keeps the first error for Flush
	_, _ = w.WriteString(fileStart)
	separator := "\n"
	for _, e := range exchanges {
		_, _ = w.WriteString(separator + entryIndent)
		writeEntry(w, e.exchange)
		separator = ",\n"
	}
	_, _ = w.WriteString(fileEnd)
	// It is a source file like any other, not a private temporary one.
	if err := cmp.Or(w.Flush(), file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return atomic.ReplaceFile(file.Name(), path)
}

// writeEntry writes each body in pieces, where package json would hold several
// copies of it.
func writeEntry(w *bufio.Writer, e exchange) {
	entry := newEntry(e)
	rest := marshal(entry)
	fill := func(field string, body []byte, encoding string) {
		// This cannot occur inside a string, where quotes are escaped.
		opening := []byte(`"` + field + `": "`)
		end := bytes.Index(rest, opening) + len(opening)
		_, _ = w.Write(rest[:end])
		rest = rest[end:]
		writeBody(w, body, encoding)
	}
	if post := entry.Request.PostData; post != nil {
		fill("text", e.request.body, post.Encoding)
	}
	fill("text", e.response.body, entry.Response.Content.Encoding)
	if e.response.wire != nil {
		fill("_unifapiWire", e.response.wire, "base64")
	}
	_, _ = w.Write(rest)
}

// writeBody writes the inside of a JSON string.
func writeBody(w io.Writer, body []byte, encoding string) {
	if encoding == "base64" {
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(body)
		_ = encoder.Close()
		return
	}
	for len(body) > 0 {
		end := min(len(body), 32<<10)
		for end < len(body) && !utf8.RuneStart(body[end]) {
			end++
		}
		quoted := marshal(string(body[:end]))
		_, _ = w.Write(quoted[1 : len(quoted)-1])
		body = body[end:]
	}
}

func marshal(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent(entryIndent, "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // entries and strings always encode
	return bytes.TrimSpace(out.Bytes())
}

// newEntry gives times a fixed value: replay has no use for them, and they would
// change with each recording.
func newEntry(e exchange) harEntry {
	if !needsDate(e.response.header) {
		e.response.header.Del("Date")
	}
	entry := harEntry{
		StartedDateTime: "2000-01-01T00:00:00.000Z",
		Request:         harRequest{Method: e.method, URL: e.url, harMessage: newHARMessage(e.request)},
		Response: harResponse{
			Status: e.status, StatusText: http.StatusText(e.status), harMessage: newHARMessage(e.response),
			RedirectURL: e.response.header.Get("Location"),
			Content: harContent{
				Size: len(e.response.body), MimeType: e.response.header.Get("Content-Type"), Encoding: encodingFor(e.response.body),
			},
		},
		Timings: json.RawMessage(`{"send":0,"wait":0,"receive":0}`),
	}
	if e.response.wire != nil {
		entry.Response.Content.Wire = new(string)
	}
	var query url.Values
	if u, err := url.Parse(e.url); err == nil {
		query = u.Query()
	}
	entry.Request.QueryString = sortedPairs(query)
	if len(e.request.body) > 0 {
		entry.Request.PostData = &harPostData{MimeType: e.request.header.Get("Content-Type"), Encoding: encodingFor(e.request.body)}
	}
	return entry
}

// needsDate reports a wait that is given as a date or a Unix time, and so is
// measured from Date. A plain delay is never that long.
func needsDate(header http.Header) bool {
	return slices.ContainsFunc([]string{"Retry-After", "RateLimit-Reset", "X-RateLimit-Reset"}, func(name string) bool {
		return len(header.Get(name)) > 8
	})
}

func newHARMessage(m message) harMessage {
	size := len(m.body)
	if m.wire != nil {
		size = len(m.wire)
	}
	return harMessage{HTTPVersion: "HTTP/1.1", Headers: sortedPairs(m.header), HeadersSize: -1, BodySize: size}
}

func sortedPairs(fields map[string][]string) []harPair {
	pairs := []harPair{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		for _, value := range fields[name] {
			pairs = append(pairs, harPair{name, value})
		}
	}
	return pairs
}

// encodingFor is "" for text, and "base64" for any other body.
func encodingFor(body []byte) string {
	if utf8.Valid(body) && bytes.IndexByte(body, 0) < 0 {
		return ""
	}
	return "base64"
}
