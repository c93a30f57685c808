package har

import (
	"bytes"
	"io"
	"net/http"

	"github.com/unifapi/unifapi/internal/coding"
)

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
