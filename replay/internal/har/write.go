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
	"unicode/utf8"

	"github.com/natefinch/atomic"
)

const (
	fileStart = `{
  "log": {
    "version": "1.2",
    "creator": {
      "name": "` + creatorName + `",
      "version": "` + currentFormat + `"
    },
    "entries": [`
	entryIndent = "      "
	fileEnd     = "\n    ]\n  }\n}\n"
)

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
	w := bufio.NewWriter(io.MultiWriter(limit, file)) // it keeps the first error for Flush
	_, _ = w.WriteString(fileStart)
	separator := "\n"
	for _, e := range entries {
		_, _ = w.WriteString(separator + entryIndent)
		writeEntry(w, e)
		separator = ",\n"
	}
	_, _ = w.WriteString(fileEnd)
	// A recording is committed like source, so it must not keep a temporary file's private mode.
	if err := cmp.Or(w.Flush(), file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return atomic.ReplaceFile(file.Name(), path)
}

// writeEntry marshals e with empty bodies, and streams each body into its place.
// Package json would hold several copies of it.
func writeEntry(w io.Writer, e Entry) {
	entry := newEntryJSON(e)
	rest := marshal(entry)
	fill := func(field string, body []byte, encoding string) {
		opening := []byte(`"` + field + `": "`) // no string holds this, as its quotes would be escaped
		end := bytes.Index(rest, opening) + len(opening)
		_, _ = w.Write(rest[:end])
		rest = rest[end:]
		writeBody(w, body, encoding)
	}
	if post := entry.Request.PostData; post != nil {
		fill("text", e.Request.Body, post.Encoding)
	}
	fill("text", e.Response.Body, entry.Response.Content.Encoding)
	if e.Response.compressed != nil {
		fill("_unifapiWire", e.Response.compressed, "base64")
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

// newEntryJSON fixes or drops the times that a replay has no use for, since they would
// change with each recording.
func newEntryJSON(e Entry) entryJSON {
	request, response := e.Request, e.Response
	if !needsDate(response.Header) {
		response.Header.Del("Date")
	}
	entry := entryJSON{
		StartedDateTime: "2000-01-01T00:00:00.000Z",
		Request:         requestJSON{Method: e.Method, URL: e.URL, messageJSON: newMessageJSON(request)},
		Response: responseJSON{
			Status: e.Status, StatusText: http.StatusText(e.Status), messageJSON: newMessageJSON(response),
			RedirectURL: response.Header.Get("Location"),
			Content: contentJSON{
				Size: len(response.Body), MimeType: response.Header.Get("Content-Type"), Encoding: encodingFor(response),
			},
		},
		Timings: json.RawMessage(`{"send":0,"wait":0,"receive":0}`),
	}
	if response.compressed != nil {
		entry.Response.Content.Wire = new(string)
	}
	var query url.Values
	if u, err := url.Parse(e.URL); err == nil {
		query = u.Query()
	}
	entry.Request.QueryString = sortedPairs(query)
	if len(request.Body) > 0 {
		entry.Request.PostData = &postDataJSON{MimeType: request.Header.Get("Content-Type"), Encoding: encodingFor(request)}
	}
	return entry
}

// needsDate reports whether a wait is given as a date or a Unix time, and so is measured
// from Date. Both have over 8 characters, which a delay in seconds never has.
func needsDate(header http.Header) bool {
	waits := []string{"Retry-After", "RateLimit-Reset", "X-RateLimit-Reset"}
	return slices.ContainsFunc(waits, func(name string) bool { return len(header.Get(name)) > 8 })
}

func newMessageJSON(m Message) messageJSON {
	return messageJSON{HTTPVersion: "HTTP/1.1", Headers: sortedPairs(m.Header), HeadersSize: -1, BodySize: len(m.Wire())}
}

func sortedPairs(fields map[string][]string) []pairJSON {
	pairs := []pairJSON{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		for _, value := range fields[name] {
			pairs = append(pairs, pairJSON{name, value})
		}
	}
	return pairs
}

// encodingFor is "" for text, and "base64" for any other body.
func encodingFor(m Message) string {
	if utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0 {
		return ""
	}
	return "base64"
}
