package replay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// entry is an exchange as it was read from a file.
type entry struct {
	exchange
	number int // its place in the file, counted from 1
	// requestFault and responseFault say why the file lacks that message as it
	// travelled. Such an entry fails when it is asked for; the others still replay.
	requestFault, responseFault error
	// conditional marks an export's 304 in answer to a conditional request.
	conditional bool
}

// reader reads the entries of one HAR file.
type reader struct {
	// version is the format of a file that a Recorder wrote, and "" for an export.
	version  string
	folder   string
	attached map[string][]byte // files read so far, by name
	size     tally
}

// readFile returns the entries that got a response, and the file's version.
func readFile(path string) (entries []entry, version string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, "", errors.Unwrap(err) // the caller names the path
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, "", err
	}
	data, err := new(tally).readSized(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), info.Size())
	if err != nil {
		return nil, "", err
	}
	r := reader{folder: filepath.Dir(path), attached: map[string][]byte{}}
	entries, err = r.parse(bytes.TrimSpace(data))
	return entries, r.version, err
}

func (r *reader) parse(file rawValue) (entries []entry, err error) {
	log := file.member("log")
	list := log.member("entries")
	switch {
	case bytes.HasPrefix(file, []byte("PK")):
		return nil, errors.New("it is not a HAR file but a zip archive; unpack it, and load the HAR file inside")
	case log == nil:
		return nil, errors.New(`it is not a HAR file: there is no "log"`)
	case !list.startsWith('['):
		return nil, errors.New(`it is not a HAR file: expected a JSON array as "entries"`)
	}
	if creator := log.member("creator"); creator.member("name").String() == creatorName {
		if r.version = creator.member("version").String(); r.version != formatVersion && r.version != "1" {
			return nil, fmt.Errorf("its format, %.20q, is not known; a later version of unifapi may read it", r.version)
		}
	}
	number := 0
	for text, whole := range split(list) {
		number++
		if !whole {
			return nil, fmt.Errorf("entry %d: %w", number, io.ErrUnexpectedEOF)
		}
		e, answered, err := r.entry(text)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", number, err)
		}
		if e.number = number; answered {
			entries = append(entries, e)
		}
	}
	if err := json.Unmarshal(file, new(struct{})); err != nil {
		return nil, fmt.Errorf("it is not valid JSON, before or after entry %d: %w", number, err)
	}
	return entries, nil
}

// rawEntry is the fields of an entry that a replay needs. Tools disagree on
// their types, so none is decoded until it is used.
type rawEntry struct {
	Request struct {
		Method, URL, Headers, BodySize, PostData rawValue
	}
	Response struct {
		Status, Headers, BodySize, Content rawValue
		// Chrome and Playwright give the reason for a transfer that broke off.
		Error       rawValue `json:"_error"`
		FailureText rawValue `json:"_failureText"`
	}
}

// entry reports false for an entry that got no whole HTTP response.
func (r *reader) entry(text []byte) (e entry, answered bool, err error) {
	var raw rawEntry
	if err := json.Unmarshal(text, &raw); err != nil {
		return e, false, err
	}
	req, resp := &raw.Request, &raw.Response
	if e.method, e.url = req.Method.String(), req.URL.String(); e.method == "" || e.url == "" {
		return e, false, errors.New("its request has no method or no URL")
	}
	status := resp.Status.number()
	if status == 0 && !resp.Status.isNull() && resp.Status.String() != "0" {
		if err := json.Unmarshal(resp.Status, &status); err != nil {
			return e, false, fmt.Errorf("%w, as its status", err)
		}
	}
	if status < 200 || !strings.HasPrefix(strings.ToLower(e.url[:min(len(e.url), 4)]), "http") {
		return e, false, nil
	}
	if e.status = int(status); status > 999 || status != float64(e.status) {
		return e, false, fmt.Errorf("%v is not a status", status)
	}
	brokeOff := max(len(resp.Error), len(resp.FailureText)) > len("false") // null, false and "" mean that it did not
	if brokeOff && e.method != http.MethodHead && e.status != http.StatusNoContent && e.status/100 != 3 {
		return e, false, nil
	}

	if err := r.size.add(entryOverhead + len(e.method) + len(e.url)); err != nil {
		return e, false, err
	}
	if e.request.header, err = r.header(req.Headers); err != nil {
		return e, false, err
	}
	if e.response.header, err = r.header(resp.Headers); err != nil {
		return e, false, err
	}
	if e.requestFault, err = asFault(r.requestBody(&e, newStoredBody(req.PostData, req.BodySize))); err != nil {
		return e, false, fmt.Errorf("its request body: %w", err)
	}
	if e.responseFault, err = asFault(r.responseBody(&e, resp.Content, resp.BodySize)); err != nil {
		return e, false, fmt.Errorf("its response body: %w", err)
	}
	return e, true, nil
}

func (r *reader) header(list rawValue) (http.Header, error) {
	header := http.Header{}
	for name, joined := range pairs(list) {
		if name == "" || name[0] == ':' { // a pseudo header of HTTP/2
			continue
		}
		for value := range strings.SplitSeq(joined.String(), "\n") { // as Firefox joins repeats
			if err := r.size.add(valueOverhead + len(name) + len(value)); err != nil {
				return nil, err
			}
			header.Add(name, value)
		}
	}
	header.Del("Transfer-Encoding")
	return header, nil
}

// pairs yields the names and values of a HAR list, or of an object in its place.
// An array as a value stands for a name that repeats.
func pairs(list rawValue) iter.Seq2[string, rawValue] {
	return func(yield func(string, rawValue) bool) {
		yieldEach := func(name string, value rawValue) bool {
			if !value.startsWith('[') {
				return yield(name, value)
			}
			for element := range split(value) {
				if !yield(name, element) {
					return false
				}
			}
			return true
		}
		for name, value := range members(list) {
			if !yieldEach(name, value) {
				return
			}
		}
		if list.startsWith('[') {
			for pair := range split(list) {
				if !yieldEach(pair.member("name").String(), pair.member("value")) {
					return
				}
			}
		}
	}
}
