package replay

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/natefinch/atomic"
)

// formatVersion is written as the creator's version.
const formatVersion = "1"

func writeFile(path string, entries []harEntry) error {
	var file harFile
	file.Log.Version, file.Log.Entries = "1.2", entries
	file.Log.Creator.Name, file.Log.Creator.Version = "unifapi/replay", formatVersion

	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(file); err != nil {
		return err
	}
	if out.Len() > maxSize {
		return errTooLarge
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := atomic.WriteFile(path, &out); err != nil {
		return err
	}
	return os.Chmod(path, 0o644) // a source file like any other, not a private temporary one
}

// newEntry gives times a fixed value: replay has no use for them, and they would
// change with each recording.
func newEntry(e exchange) harEntry {
	if !needsDate(e.response.header) {
		e.response.header.Del("Date")
	}
	text, encoding := encodeBody(e.response.body)
	entry := harEntry{
		StartedDateTime: json.RawMessage(`"2000-01-01T00:00:00.000Z"`),
		Time:            json.RawMessage(`0`),
		Request:         harRequest{Method: e.method, URL: e.url, harMessage: newHARMessage(e.request)},
		Response: &harResponse{
			Status: e.status, StatusText: http.StatusText(e.status), harMessage: newHARMessage(e.response),
			RedirectURL: e.response.header.Get("Location"),
			Content: harContent{
				Size: float64(len(e.response.body)), MimeType: e.response.header.Get("Content-Type"),
				Text: &text, Encoding: encoding, Wire: e.response.wire,
			},
		},
		Cache:   json.RawMessage(`{}`),
		Timings: json.RawMessage(`{"send":0,"wait":0,"receive":0}`),
	}
	var query url.Values
	if u, err := url.Parse(e.url); err == nil {
		query = u.Query()
	}
	entry.Request.QueryString, _ = json.Marshal(sortedPairs(query)) // strings always encode
	if len(e.request.body) > 0 {
		post := &harPostData{MimeType: e.request.header.Get("Content-Type")}
		post.Text, post.Encoding = encodeBody(e.request.body)
		entry.Request.PostData = post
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
	return harMessage{
		HTTPVersion: json.RawMessage(`"HTTP/1.1"`), Cookies: json.RawMessage(`[]`), Headers: sortedPairs(m.header),
		HeadersSize: json.RawMessage(`-1`), BodySize: json.RawMessage(strconv.Itoa(size)),
	}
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

func encodeBody(body []byte) (text, encoding string) {
	if utf8.Valid(body) && !slices.Contains(body, 0) {
		return string(body), ""
	}
	return base64.StdEncoding.EncodeToString(body), "base64"
}
