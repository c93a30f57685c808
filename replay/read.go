package replay

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// numbered is an exchange and its entry's place in the file, counted from 1.
type numbered struct {
	number int
	exchange
}

// readFile returns the entries that can be replayed.
func readFile(path string) ([]numbered, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > maxSize {
		return nil, errTooLarge
	}
	data, err := readAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	return parse(data)
}

func parse(data []byte) (entries []numbered, err error) {
	w := jsonwalk.New(data)
	within := func(wanted string, read func()) {
		found := false
		w.Object(func(name string) {
			if name != wanted {
				w.Skip()
				return
			}
			found = true
			read()
		})
		if !found {
			w.Fail(fmt.Errorf("there is no %q", wanted))
		}
	}
	var number int
	var entryErr error
	readEntry := func() {
		var entry harEntry
		if w.Value(&entry); w.Err() == nil {
			e, ok, err := entry.exchange()
			if w.Fail(err); ok {
				entries = append(entries, numbered{number + 1, e})
			}
		}
		number, entryErr = number+1, w.Err()
	}
	within("log", func() { within("entries", func() { w.Array(readEntry) }) })

	switch err := w.Finish(); {
	case entryErr != nil:
		return nil, fmt.Errorf("entry %d: %w", number, entryErr)
	case err != nil && number > 0:
		return nil, fmt.Errorf("after entry %d: %w", number, err)
	case err != nil:
		return nil, fmt.Errorf("it is not a HAR file: %w", err)
	}
	return entries, nil
}

// exchange reports false for an entry that got no whole HTTP response.
func (h *harEntry) exchange() (e exchange, ok bool, err error) {
	req, resp := &h.Request, h.Response
	if req.Method == "" || req.URL == "" {
		return e, false, errors.New("its request has no method or no URL")
	}
	if resp == nil || resp.Status < 200 || !strings.HasPrefix(strings.ToLower(req.URL), "http") {
		return e, false, nil
	}
	if resp.Status > 999 {
		return e, false, fmt.Errorf("%d is not a status", resp.Status)
	}

	e = exchange{method: req.Method, url: req.URL, status: resp.Status}
	e.request.header = req.header()
	if e.request.body, err = req.PostData.body(); err != nil {
		return e, false, fmt.Errorf("its request body: %w", err)
	}
	if e.response, err = resp.message(); err != nil {
		return e, false, fmt.Errorf("its response body: %w", err)
	}
	if req.Method == http.MethodHead || resp.Status == http.StatusNoContent || resp.Status/100 == 3 {
		return e, true, nil // no body is due, whatever the export says of one
	}
	e.bodiless = resp.lacksBody(len(e.response.body))
	brokeOff := max(len(resp.Error), len(resp.FailureText)) > len("false") // longer than any way to say none
	return e, !brokeOff, nil
}

// lacksBody reports a body that the export left out, or cut as Firefox does.
func (r *harResponse) lacksBody(length int) bool {
	if length > 0 {
		return length > 1e6 && float64(length) < r.Content.Size
	}
	wireSize, _ := strconv.ParseFloat(string(r.BodySize), 64)
	return r.Content.Size > 0 || r.Content.Text == nil && (r.Content.Size < 0 || wireSize > 0)
}

func (m *harMessage) header() http.Header {
	header := make(http.Header, len(m.Headers))
	for _, pair := range m.Headers {
		if strings.HasPrefix(pair.Name, ":") { // a pseudo header of HTTP/2
			continue
		}
		for value := range strings.SplitSeq(pair.Value, "\n") { // as Firefox joins repeats
			header.Add(pair.Name, value)
		}
	}
	header.Del("Transfer-Encoding")
	return header
}

func (p *harPostData) body() ([]byte, error) {
	if p == nil {
		return nil, nil
	}
	if p.Text != "" {
		return decodeBody(p.Text, cmp.Or(p.Encoding, p.OtherEncoding))
	}
	form := url.Values{}
	for _, pair := range p.Params {
		form.Add(pair.Name, pair.Value)
	}
	return []byte(form.Encode()), nil
}

func (r *harResponse) message() (message, error) {
	header, content := r.header(), &r.Content
	body, err := decodeBody(*cmp.Or(content.Text, new(string)), content.Encoding)
	if content.Wire != nil {
		m := newMessage(header, content.Wire)
		m.setBody(body) // the text wins, in case someone has edited it
		return m, err
	}
	// HAR stores a body decoded, under its wire headers. A few proxies store it
	// still compressed, which shows in a size that is not its length.
	if content.Encoding != "" && content.Size != float64(len(body)) {
		body = newMessage(header, body).body
	}
	header.Del("Content-Encoding")
	return message{header: header, body: body}, err
}

func decodeBody(text, encoding string) ([]byte, error) {
	switch strings.ToLower(encoding) {
	case "", "utf-8", "utf8":
		return []byte(text), nil
	case "base64":
		return base64.StdEncoding.DecodeString(text)
	}
	return nil, fmt.Errorf("the encoding %q is not known", encoding)
}
