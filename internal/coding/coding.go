// Package coding undoes and applies a message's Content-Encoding. net/http undoes
// only gzip, and only if the caller did not set Accept-Encoding.
package coding

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxLayers bounds the memory of the decoders that one header can ask for.
	maxLayers = 4
	// maxZstdWindow is the largest window that RFC 9659 allows in HTTP.
	maxZstdWindow = 8 << 20
)

// Names lists a message's encodings, in the order that they were applied.
func Names(header http.Header) []string {
	list := strings.ReplaceAll(strings.ToLower(strings.Join(header["Content-Encoding"], ",")), "x-gzip", "gzip")
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	return slices.DeleteFunc(names, func(name string) bool { return name == "identity" })
}

// NewReader returns body with the encodings that header names undone. The
// result can be far longer than body, so the caller must limit what it reads.
func NewReader(header http.Header, body io.Reader) (io.Reader, error) {
	names := Names(header)
	if len(names) > maxLayers {
		return nil, fmt.Errorf("it has over %d layers of Content-Encoding", maxLayers)
	}
	for _, name := range slices.Backward(names) {
		var err error
		body, err = undo(name, body)
		if err != nil {
			return nil, fmt.Errorf("its Content-Encoding, %.20q: %w", name, err)
		}
	}
	return body, nil
}

func undo(name string, r io.Reader) (io.Reader, error) {
	switch name {
	case "gzip":
		return gzip.NewReader(r)
	case "deflate":
		return zlib.NewReader(r)
	case "br":
		return brotli.NewReader(r), nil
	case "zstd": // with a concurrency of 1, it starts no goroutine
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	}
	return nil, errors.ErrUnsupported
}

// Apply returns data in the named encodings, applied in order. It skips a name that it does not know.
func Apply(data []byte, names ...string) []byte {
	for _, name := range names {
		var encoded bytes.Buffer
		var w io.WriteCloser
		switch name {
		case "gzip":
			w = gzip.NewWriter(&encoded)
		case "deflate":
			w = zlib.NewWriter(&encoded)
		case "br":
			w = brotli.NewWriter(&encoded)
		case "zstd":
			w, _ = zstd.NewWriter(&encoded, zstd.WithEncoderConcurrency(1)) // only a bad option fails
		default:
			continue
		}
		_, _ = w.Write(data) // to memory, which cannot fail
		_ = w.Close()
		data = encoded.Bytes()
	}
	return data
}
