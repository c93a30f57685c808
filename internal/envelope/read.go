package envelope

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/unifapi/unifapi/internal/coding"
)

const (
	// maxSize is the largest body that Read accepts, after decompression.
	maxSize = 64 << 20
	// headSize is how much of a body is worth examining once it is known to be
	// too large or broken.
	headSize = 1 << 20
	// maxChunk is the most that Read allocates ahead of a body of unknown length.
	maxChunk = 1 << 20
)

// ErrTooLarge reports a body over the limit.
var ErrTooLarge = errors.New("it is over the limit of 64 MiB; ask for a smaller page, or use the http.Client directly")

// Read returns resp's body with its Content-Encoding undone. With an error it
// returns what it had read, or at most the first MiB of a body over 64 MiB.
// The caller closes the body.
func Read(resp *http.Response) ([]byte, error) {
	if resp.ContentLength > maxSize {
		return nil, ErrTooLarge
	}
	body, err := coding.NewReader(resp.Header, resp.Body)
	if err != nil {
		return nil, err
	}
	chunks, err := readChunks(body, resp.ContentLength)
	if errors.Is(err, ErrTooLarge) {
		return head(chunks), err
	}
	return join(chunks), err
}

// ReadRaw reads a body as it is, of the given length or -1. With an error, ErrTooLarge
// too, it returns all that it has read.
func ReadRaw(body io.Reader, length int64) ([]byte, error) {
	if length > maxSize {
		return nil, ErrTooLarge
	}
	chunks, err := readChunks(body, length)
	return join(chunks), err
}

func readChunks(body io.Reader, length int64) (chunks [][]byte, err error) {
	// Chunks are joined only once the body is known to fit. One buffer that grew
	// would allocate several times the limit before it found out.
	chunk := make([]byte, 0, max(length, 0)+bytes.MinRead)
	for size := 0; err == nil; {
		if len(chunk) == cap(chunk) {
			chunks = append(chunks, chunk)
			chunk = make([]byte, 0, min(2*size, maxChunk))
		}
		var n int
		n, err = body.Read(chunk[len(chunk):cap(chunk)])
		chunk = chunk[:len(chunk)+n]
		if size += n; size > maxSize {
			return append(chunks, chunk), ErrTooLarge
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return append(chunks, chunk), err
}

func join(chunks [][]byte) []byte {
	if len(chunks) == 1 {
		return chunks[0]
	}
	return bytes.Join(chunks, nil)
}

// head returns the first headSize bytes of chunks.
func head(chunks [][]byte) []byte {
	text := make([]byte, 0, headSize)
	for _, chunk := range chunks {
		text = append(text, chunk[:min(len(chunk), headSize-len(text))]...)
	}
	return text
}
