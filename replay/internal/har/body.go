package har

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/internal/coding"
)

// A fault says why a body is missing or damaged. It fails only that body's entry,
// while any other error refuses the whole file.
type fault string

func (f fault) Error() string { return string(f) }

const (
	errLeftOut fault = "export it again with its content"
	errCut     fault = "the text is shorter than the size that the entry states"
	errGarbled fault = "the text is not valid Unicode, or has U+FFFD in place of bytes that were lost"
)

// keep stores the outcome of reading m's body. It returns err unless that is a fault.
func (m *Message) keep(body []byte, err error) error {
	if errors.As(err, new(fault)) {
		m.Fault = err
		return nil
	}
	m.Body = body
	return err
}

// storedBody is a request's postData or a response's content, with what its message says about it.
type storedBody struct {
	header                   http.Header
	text                     string // still as JSON, or "" for null
	params, wire             gjson.Result
	mimeType, encoding, file string
	// The three lengths that a file may state: the body's size, its message's bodySize,
	// and the header's Content-Length, which is -1 if absent.
	size, bodySize, contentLength int
}

func newStoredBody(message, object gjson.Result, header http.Header) storedBody {
	b := storedBody{header: header, bodySize: lengthOf(message.Get("bodySize")), contentLength: contentLength(header)}
	for name, raw := range object.AllRaw() {
		if name == "text" && raw != "null" {
			b.text = raw // parsing it would copy it
			continue
		}
		switch value := gjson.Parse(raw); name {
		case "params":
			b.params = value
		case "_unifapiWire":
			b.wire = value
		case "mimeType":
			b.mimeType = value.String()
		case "encoding", "_encoding": // HAR has no such field for a request, so tools use either name
			b.encoding = cmp.Or(b.encoding, strings.ToLower(value.String()))
		case "_file":
			b.file = value.String()
		case "size":
			b.size = lengthOf(value)
		}
	}
	return b
}

func (b storedBody) hasText() bool { return b.text != "" && b.text != `""` }

// holdsBytes reports whether b is stored as bytes, to which no charset applies.
func (b storedBody) holdsBytes() bool { return b.encoding == "base64" || !b.hasText() }

// decodeText returns the bytes that b's text stands for.
func (b storedBody) decodeText() ([]byte, error) {
	switch {
	case !b.hasText():
		return nil, nil
	case b.text[0] != '"':
		return nil, fault("the text is not a JSON string")
	case !canonical.IsUnicode(asBytes(b.text)):
		return nil, errGarbled
	case b.encoding == "base64":
		return decodeBase64(unquote(b.text))
	case b.encoding == "", b.encoding == "utf-8", b.encoding == "utf8":
		return unquote(b.text), nil
	}
	return nil, fmt.Errorf("the encoding %.20q is not known", b.encoding)
}

func decodeBase64(text []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
}

// read returns and counts the bytes that b holds or names. An export's text is turned
// back into its charset. A recording's text is already the bytes that travelled.
func (r *reader) read(b storedBody) ([]byte, error) {
	if !b.hasText() && b.file != "" {
		return r.attachment(b.file)
	}
	body, err := b.decodeText()
	if err != nil {
		return nil, err
	}
	if r.isExport() && !b.holdsBytes() {
		if b.lostBytes(body) {
			return nil, errGarbled
		}
		if charset := charsetOf(cmp.Or(b.header.Get("Content-Type"), b.mimeType)); charset != "" {
			return toCharset(body, charset, b.statedLength(), &r.size)
		}
	}
	return body, r.size.Add(len(body))
}

// requestBody returns e's request body, free of any Content-Encoding.
func (r *reader) requestBody(e *Entry, request gjson.Result) ([]byte, error) {
	b := newStoredBody(request, request.Get("postData"), e.Request.Header)
	body, err := r.read(b)
	if err != nil || !r.isExport() {
		return body, err
	}
	if len(body) > 0 {
		body, err = r.decompressed(b, body)
		if err == nil && b.file != "" {
			err = r.size.Add(len(body)) // entries can share a file, but matching keeps a copy for each
		}
		return body, err
	}
	body, err = r.form(b)
	hadBody := b.contentLength > 0 || b.bodySize > 0 && e.Method != http.MethodGet && e.Method != http.MethodHead
	if err == nil && len(body) == 0 && hadBody {
		return nil, errLeftOut
	}
	return body, err
}

// form rebuilds a body that an export gives only as a list of fields.
func (r *reader) form(b storedBody) ([]byte, error) {
	form := url.Values{}
	for name, value := range pairs(b.params) {
		if value.IsObject() || strings.HasPrefix(b.mimeType, "multipart/") {
			return nil, fault("it has only params, which do not tell the bytes that were sent")
		}
		const escaped = len("%00") // the most that a byte can grow to
		if err := r.size.Add(valueOverhead + escaped*(len(name)+len(value.Raw))); err != nil {
			return nil, err
		}
		form.Add(name, textOf(value))
	}
	return []byte(form.Encode()), nil
}

var bodilessStatuses = []int{http.StatusNoContent, http.StatusResetContent, http.StatusNotModified}

// responseBody returns the body that a replay of e gives, and makes e's header agree with it.
func (r *reader) responseBody(e *Entry, response gjson.Result) ([]byte, error) {
	content := response.Get("content")
	b := newStoredBody(response, content, e.Response.Header)
	if b.wire.Type != gjson.Null && isCompressed(b.header) {
		return r.wireBody(b)
	}
	defer b.header.Del("Content-Encoding") // HAR keeps this header, though it stores the body decoded
	notModified := r.isExport() && e.Status == http.StatusNotModified
	hasCachedBody := notModified && e.Method != http.MethodHead && (b.hasText() || b.file != "")
	e.revalidated = hasCachedBody || notModified && isConditional(e.Request.Header)
	if hasCachedBody && b.mimeType != "" { // a 304 seldom repeats the type
		b.header.Set("Content-Type", cmp.Or(b.header.Get("Content-Type"), b.mimeType))
	}
	if r.isExport() && !hasCachedBody && (e.Method == http.MethodHead || slices.Contains(bodilessStatuses, e.Status)) {
		return nil, nil // any body here came from the browser's cache
	}
	if content.Type != gjson.Null && !content.IsObject() {
		return nil, fault("the content is not a JSON object")
	}
	stored, err := r.read(b)
	switch {
	case err != nil:
		return nil, err
	case !r.isExport() && len(stored) == 0 && b.size > 0:
		return nil, errLeftOut
	case !r.isExport():
		return stored, nil
	case len(stored) == 0 && e.Status/100 == 3 && b.header.Get("Location") != "":
		return nil, nil // browsers drop the body of a redirect, as an http.Client does
	}
	body, err := r.decompressed(b, stored)
	if err != nil || len(body) != len(stored) {
		return body, err // a body that decompresses without error is whole
	}
	return body, b.checkWhole(body)
}

// wireBody returns a body that the recorded caller read still compressed. If someone
// has edited the readable text since, it returns that text, compressed anew.
func (r *reader) wireBody(b storedBody) ([]byte, error) {
	wire, err := decodeBase64(asBytes(b.wire.String()))
	if err != nil {
		return nil, err
	}
	// The text is not kept, so only what the wire expands to counts against the limit.
	text, err := b.decodeText()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	switch err := decompressTo(hash, b.header, wire, &r.size); {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case err == nil && [sha256.Size]byte(hash.Sum(nil)) != sha256.Sum256(text):
		return coding.Apply(text, coding.Names(b.header)...), nil
	}
	return wire, nil
}

// decompressed undoes the Content-Encoding of a body that a proxy stored as it travelled.
// It returns any other body unchanged.
func (r *reader) decompressed(b storedBody, stored []byte) ([]byte, error) {
	names := coding.Names(b.header)
	// The lengths tell the two apart, even when the decoded body is itself an archive.
	sizedAsDecoded := len(stored) == b.size && len(stored) != b.contentLength
	sizedAsCompressed := len(stored) == b.contentLength && len(stored) != b.size && b.size > 0
	if len(names) == 0 || len(stored) == 0 || !b.holdsBytes() || sizedAsDecoded {
		return stored, nil
	}
	switch body, err := decompress(b.header, stored, &r.size); {
	case err == nil || errors.Is(err, ErrTooLarge):
		return body, err
	case sizedAsCompressed, names[len(names)-1] == "gzip" && bytes.HasPrefix(stored, []byte("\x1f\x8b")):
		return nil, fault(fmt.Sprintf("it is still compressed, and cannot be decoded: %v", err))
	}
	return stored, nil
}
