package har

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/unifapi/unifapi/internal/coding"
)

// encoders apply a Content-Encoding again to a body that was scrubbed or edited.
var encoders = map[string]func(io.Writer) io.WriteCloser{
	"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
	"zstd": func(w io.Writer) io.WriteCloser { // with a concurrency of 1, it starts no goroutine
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) // only a bad option fails
		return encoder
	},
}

// compress applies the encodings that header names, which must all be known.
func compress(header http.Header, data []byte) []byte {
	for _, name := range coding.Names(header) {
		var encoded bytes.Buffer
		w := encoders[name](&encoded)
		_, _ = w.Write(data) // to memory, which cannot fail
		_ = w.Close()
		data = encoded.Bytes()
	}
	return data
}

// decompressTo undoes the encodings that header names, and counts the result.
func decompressTo(w io.Writer, header http.Header, data []byte, size *Tally) error {
	r, err := coding.NewReader(header, bytes.NewReader(data))
	if err == nil {
		_, err = io.Copy(io.MultiWriter(size, w), r)
	}
	return err
}

// decompress measures the result before it keeps any, so that data that expands
// past the limit takes no memory.
func decompress(header http.Header, data []byte, size *Tally) ([]byte, error) {
	var length Tally
	if err := decompressTo(&length, header, data, size); err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, length.total.Load()))
	err := decompressTo(body, header, data, new(Tally))
	return body.Bytes(), err
}
