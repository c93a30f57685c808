package replay

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// codec is one Content-Encoding. Bodies are stored without it, so that they can
// be read, and searched for secrets.
type codec struct {
	reader func(io.Reader) (io.Reader, error)
	writer func(io.Writer) io.WriteCloser
}

var codecs = map[string]codec{
	"gzip": {
		func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	},
	"deflate": {
		func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
		func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	},
	"br": {
		func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
		func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
	},
	"zstd": { // with a concurrency of 1, it starts no goroutine
		func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
		func(w io.Writer) io.WriteCloser {
			encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) // only a bad option fails
			return encoder
		},
	},
}

// codings lists a message's encodings, in the order that they were applied.
func codings(header http.Header) []string {
	list := strings.ReplaceAll(strings.ToLower(strings.Join(header["Content-Encoding"], ",")), "x-gzip", "gzip")
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	return slices.DeleteFunc(names, func(name string) bool { return name == "identity" })
}

// decompress reports false if data is not in the encodings that header names.
func decompress(header http.Header, data []byte) ([]byte, bool) {
	for _, name := range slices.Backward(codings(header)) {
		c, known := codecs[name]
		if !known {
			return nil, false
		}
		r, err := c.reader(bytes.NewReader(data))
		if err == nil {
			data, err = readAll(r)
		}
		if err != nil {
			return nil, false
		}
	}
	return data, true
}

// setBody replaces the body, and encodes it for the wire as the old one was.
func (m *message) setBody(body []byte) {
	switch {
	case m.wire == nil || bytes.Equal(body, m.body):
	case m.opaque:
		m.wire = body
	default:
		m.wire = body
		for _, name := range codings(m.header) {
			var encoded bytes.Buffer
			w := codecs[name].writer(&encoded)
			_, _ = w.Write(m.wire) // to memory, which cannot fail
			_ = w.Close()
			m.wire = encoded.Bytes()
		}
	}
	m.body = body
}
