package har

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the entries that got a response, and the file's format, which is "" for
// an export. Its errors leave it to the caller to name the path.
func Read(path string) (entries []*Entry, format string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, "", errors.Unwrap(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, "", err
	}
	data, err := new(Tally).readSized(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), info.Size())
	if err != nil {
		return nil, "", err
	}
	r := reader{folder: filepath.Dir(path), attached: map[string][]byte{}}
	entries, err = r.parse(asString(bytes.TrimSpace(data)))
	return entries, r.format, err
}

// reader reads one file. Tools disagree on the types of fields, so it picks out the
// ones that a replay needs, and lets the others hold anything.
type reader struct {
	format   string
	folder   string
	attached map[string][]byte // the attached files read so far, by name
	size     Tally
}

func (r *reader) isExport() bool { return r.format == "" }

func (r *reader) parse(file string) ([]*Entry, error) {
	log := gjson.Get(file, "log")
	list := log.Get("entries")
	switch {
	case strings.HasPrefix(file, "PK"):
		return nil, errors.New("it is not a HAR file but a zip archive; unpack it, and load the HAR file inside")
	case !log.Exists():
		return nil, errors.New(`it is not a HAR file: there is no "log"`)
	case !list.IsArray():
		return nil, errors.New(`it is not a HAR file: expected a JSON array as "entries"`)
	}
	if creator := log.Get("creator"); creator.Get("name").Str == creatorName {
		r.format = textOf(creator.Get("version"))
		if r.format != currentFormat && r.format != Format1 {
			return nil, fmt.Errorf("its format, %.20q, is not known; a later version of unifapi may read it", r.format)
		}
	}
	if !json.Valid(asBytes(file)) {
		return nil, syntaxError(file, list)
	}
	var entries []*Entry
	for index, object := range list.All() {
		e := &Entry{Number: int(index.Int()) + 1}
		answered, err := r.entry(e, object.Get("request"), object.Get("response"))
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", e.Number, err)
		}
		if answered {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// syntaxError says what is wrong with a file that is not valid JSON, and in which entry.
func syntaxError(file string, list gjson.Result) error {
	number := 0
	for object := range list.Values() {
		number++
		if object.Index+len(object.Raw) == len(file) {
			return fmt.Errorf("entry %d: %w", number, io.ErrUnexpectedEOF)
		}
		if err := json.Unmarshal(asBytes(object.Raw), new(struct{})); err != nil {
			return fmt.Errorf("entry %d: %w", number, err)
		}
	}
	err := json.Unmarshal(asBytes(file), new(struct{}))
	return fmt.Errorf("it is not valid JSON, before or after entry %d: %w", number, err)
}

// entry fills in e. It reports false if the request got no whole HTTP response.
func (r *reader) entry(e *Entry, request, response gjson.Result) (answered bool, err error) {
	e.Method, e.URL = textOf(request.Get("method")), textOf(request.Get("url"))
	if e.Method == "" || e.URL == "" {
		return false, errors.New("its request has no method or no URL")
	}
	status, err := statusOf(response)
	if err != nil || status < 200 || !strings.EqualFold(e.URL[:min(len(e.URL), 4)], "http") {
		return false, err
	}
	e.Status = int(status)
	if status > 999 || status != float64(e.Status) {
		return false, fmt.Errorf("%v is not a status", status)
	}
	needsBody := e.Method != http.MethodHead && e.Status != http.StatusNoContent && e.Status/100 != 3
	if needsBody && brokeOff(response) {
		return false, nil
	}

	if err := r.size.Add(entryOverhead + len(e.Method) + len(e.URL)); err != nil {
		return false, err
	}
	if err := cmp.Or(r.header(&e.Request, request), r.header(&e.Response, response)); err != nil {
		return false, err
	}
	if err := e.Request.keep(r.requestBody(e, request)); err != nil {
		return false, fmt.Errorf("its request body: %w", err)
	}
	if err := e.Response.keep(r.responseBody(e, response)); err != nil {
		return false, fmt.Errorf("its response body: %w", err)
	}
	return true, nil
}

// statusOf accepts a number in quotes too. It is 0 if there is no response or no status.
func statusOf(response gjson.Result) (float64, error) {
	if response.Type != gjson.Null && !response.IsObject() {
		return 0, errors.New("its response is not a JSON object")
	}
	value := response.Get("status")
	status := numberOf(value)
	if status == 0 && value.Exists() && value.Str != "0" {
		if err := json.Unmarshal(asBytes(value.Raw), &status); err != nil {
			return 0, fmt.Errorf("%w, as its status", err)
		}
	}
	return status, nil
}

// brokeOff reports whether Chrome or Playwright gave a reason why the transfer failed.
// A value as short as null, false or "" is no reason.
func brokeOff(response gjson.Result) bool {
	return max(len(response.Get("_error").Raw), len(response.Get("_failureText").Raw)) > len("false")
}

func (r *reader) header(m *Message, message gjson.Result) error {
	m.Header = http.Header{}
	for name, joined := range pairs(message.Get("headers")) {
		if name == "" || name[0] == ':' { // a pseudo header of HTTP/2
			continue
		}
		for value := range strings.SplitSeq(textOf(joined), "\n") { // Firefox joins repeats with line breaks
			if err := r.size.Add(valueOverhead + len(name) + len(value)); err != nil {
				return err
			}
			m.Header.Add(name, value)
		}
	}
	m.Header.Del("Transfer-Encoding")
	return nil
}

// attachment reads a body that Playwright stored beside the HAR file. Neither a
// name nor a symbolic link can lead out of that folder.
func (r *reader) attachment(name string) ([]byte, error) {
	if body, ok := r.attached[name]; ok {
		return body, nil
	}
	body, err := r.readInFolder(name)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case err != nil:
		return nil, fault(fmt.Sprintf("its attached file %.200q cannot be read: %.300v", name, err))
	}
	r.attached[name] = body
	return body, nil
}

func (r *reader) readInFolder(name string) ([]byte, error) {
	root, err := os.OpenRoot(r.folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a named pipe would hang
		return nil, errors.New("it is not a regular file")
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return r.size.readSized(file, info.Size())
}
