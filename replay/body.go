package replay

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

	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/internal/coding"
)

// A fault says why an entry's body is missing or damaged. It fails only that entry,
// while any other error refuses the whole file.
type fault string

func (f fault) Error() string { return string(f) }

const (
	errLeftOut fault = "export it again with its content"
	errCut     fault = "the text is shorter than the size that the entry states"
	errGarbled fault = "the text is not valid Unicode, or has U+FFFD in place of bytes that were lost"
)

// asFault returns err as the first result if it is a fault, and else as the second.
func asFault(err error) (spoilsEntry, refusesFile error) {
	if errors.As(err, new(fault)) {
		return err, nil
	}
	return nil, err
}

// storedBody is a request's postData or a response's content.
type storedBody struct {
	text, params, wire       rawValue
	mimeType, encoding, file string
	// size is the body's own field of that name, and bodySize is its message's.
	size, bodySize float64
}

func newStoredBody(object, bodySize rawValue) storedBody {
	b := storedBody{bodySize: bodySize.number()}
	for name, value := range members(object) {
		switch name {
		case "text":
			b.text = value
		case "params":
			b.params = value
		case "_unifapiWire":
			b.wire = value
		case "mimeType":
			b.mimeType = value.String()
		case "encoding", "_encoding": // HAR has no such field for a request, and tools make up either
			b.encoding = cmp.Or(b.encoding, strings.ToLower(value.String()))
		case "_file":
			b.file = value.String()
		case "size":
			b.size = value.number()
		}
	}
	return b
}

func (b storedBody) hasText() bool { return !b.text.isNull() && string(b.text) != `""` }

// isBinary reports whether b is stored as bytes, to which no charset applies.
func (b storedBody) isBinary() bool { return b.encoding == "base64" || !b.hasText() }

// read returns the bytes that b holds or names. In an export, text is turned back
// into its charset. A Recorder stores text only if it is the very bytes that travelled.
func (r *reader) read(b storedBody, header http.Header) (body []byte, err error) {
	switch {
	case !b.hasText() && b.file != "":
		return r.attachment(b.file)
	case !b.hasText():
		return nil, nil
	case !b.text.startsWith('"'):
		return nil, fault("the text is not a JSON string")
	case !canonical.IsUnicode(b.text):
		return nil, errGarbled
	}
	body = b.text.bytes()
	switch b.encoding {
	case "base64":
		if body, err = decodeBase64(body); err != nil {
			return nil, err
		}
	case "", "utf-8", "utf8":
		if r.version != "" {
			break
		}
		length := statedLength(b, header)
		if lostBytes(body, length) {
			return nil, errGarbled
		}
		if charset := charsetOf(cmp.Or(header.Get("Content-Type"), b.mimeType)); charset != "" {
			return encodeText(body, charset, length, &r.size)
		}
	default:
		return nil, fmt.Errorf("the encoding %.20q is not known", b.encoding)
	}
	return body, r.size.add(len(body))
}

func decodeBase64(text []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
}

// requestBody sets e's request body, free of any Content-Encoding.
func (r *reader) requestBody(e *entry, b storedBody) (err error) {
	m := &e.request
	if m.body, err = r.read(b, m.header); err != nil || r.version != "" {
		return err
	}
	if len(m.body) > 0 {
		if m.body, err = r.decompressed(b, *m); err == nil && b.file != "" {
			err = r.size.add(len(m.body)) // each entry that shares the file keeps its own spelling of it
		}
		return err
	}
	if m.body, err = r.form(b); err != nil {
		return err
	}
	if len(m.body) == 0 && (contentLength(m.header) > 0 || b.bodySize > 0 && e.method != http.MethodGet && e.method != http.MethodHead) {
		return errLeftOut
	}
	return nil
}

// form rebuilds a body that an export gives only as a list of fields.
func (r *reader) form(b storedBody) ([]byte, error) {
	form := url.Values{}
	for name, value := range pairs(b.params) {
		if value.startsWith('{') || strings.HasPrefix(b.mimeType, "multipart/") {
			return nil, fault("it has only params, which do not tell the bytes that were sent")
		}
		const escaped = len("%00") // the most that a byte can grow to
		if err := r.size.add(valueOverhead + escaped*(len(name)+len(value))); err != nil {
			return nil, err
		}
		form.Add(name, value.String())
	}
	return []byte(form.Encode()), nil
}

// responseBody sets e's response body, and makes its header agree with it.
func (r *reader) responseBody(e *entry, content, bodySize rawValue) (err error) {
	m, b := &e.response, newStoredBody(content, bodySize)
	if !b.wire.isNull() && len(coding.Names(m.header)) > 0 {
		return r.wireBody(m, b)
	}
	defer m.header.Del("Content-Encoding") // HAR stores a body decoded, under its wire headers
	export := r.version == ""
	e.conditional = export && e.status == http.StatusNotModified && isConditional(e.request.header)
	noneDue := e.method == http.MethodHead || slices.Contains([]int{http.StatusNoContent, http.StatusResetContent, http.StatusNotModified}, e.status)
	if export && noneDue {
		return nil // a browser may show a body from its cache
	}
	if !content.isNull() && !content.startsWith('{') {
		return fault("the content is not a JSON object")
	}
	if m.body, err = r.read(b, m.header); err != nil {
		return err
	}
	if !export {
		if len(m.body) == 0 && b.size > 0 {
			return errLeftOut
		}
		return nil
	}
	stored := len(m.body)
	if m.body, err = r.decompressed(b, *m); err != nil || len(m.body) != stored {
		return err // what was decompressed to its end is whole
	}
	if len(m.body) == 0 && e.status/100 == 3 && m.header.Get("Location") != "" {
		return nil // browsers drop the body of a redirect, as an http.Client does
	}
	return checkWhole(b, *m)
}

// wireBody sets a body that the recorded caller read still compressed. If someone
// has edited the text since, the text wins.
func (r *reader) wireBody(m *message, b storedBody) (err error) {
	if m.wire, err = decodeBase64(b.wire.bytes()); err != nil {
		return err
	}
	// The text is not kept, so only what the wire expands to counts against the limit.
	b.file = ""
	text, err := (&reader{version: formatVersion}).read(b, m.header)
	if err != nil {
		return err
	}
	decoded := sha256.New()
	switch err := decompressTo(decoded, m.header, m.wire, &r.size); {
	case errors.Is(err, errTooLarge):
		return err
	case err == nil && [sha256.Size]byte(decoded.Sum(nil)) != sha256.Sum256(text):
		m.wire = compress(m.header, text)
	}
	return nil
}

// decompressed undoes the Content-Encoding of a body that a proxy stored as it
// travelled. A body whose length equals the entry's size but not its Content-Length
// is already decoded, and stays as it is even if it is itself an archive.
func (r *reader) decompressed(b storedBody, m message) ([]byte, error) {
	names := coding.Names(m.header)
	if len(names) == 0 || len(m.body) == 0 || !b.isBinary() || b.size == float64(len(m.body)) && contentLength(m.header) != len(m.body) {
		return m.body, nil
	}
	switch body, err := decompress(m.header, m.body, &r.size); {
	case err == nil || errors.Is(err, errTooLarge):
		return body, err
	case contentLength(m.header) == len(m.body) && b.size != float64(len(m.body)) && b.size > 0,
		names[len(names)-1] == "gzip" && bytes.HasPrefix(m.body, []byte("\x1f\x8b")):
		return nil, fault(fmt.Sprintf("it is still compressed, and cannot be decoded: %v", err))
	}
	return m.body, nil
}
