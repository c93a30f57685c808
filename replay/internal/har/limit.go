package har

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

const (
	// maxSize limits a file. It also limits the file's contents, once attached files
	// are read and compression is undone.
	maxSize = 256 << 20
	// Each entry and each header value counts as this much beyond its text, for the
	// memory that holds it. Write spends more bytes than this on each.
	entryOverhead, valueOverhead = 640, 64
)

// ErrTooLarge means that a [Tally] has passed the limit.
var ErrTooLarge = fmt.Errorf("the recording is over the limit of %d MiB, as a file or with its bodies decoded",
	maxSize>>20)

// Tally counts bytes against the limit. It is safe for concurrent use.
type Tally struct{ total atomic.Int64 }

// Add counts n more bytes, and returns [ErrTooLarge] once the total is too high.
func (t *Tally) Add(n int) error {
	if t.total.Add(int64(n)) > maxSize {
		return ErrTooLarge
	}
	return nil
}

// Write counts p, and discards it.
func (t *Tally) Write(p []byte) (int, error) { return len(p), t.Add(len(p)) }

// readSized reads and counts r, which holds about size bytes. It takes half the memory of io.ReadAll.
func (t *Tally) readSized(r io.Reader, size int64) ([]byte, error) {
	if size > maxSize-t.total.Load() {
		return nil, ErrTooLarge
	}
	buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := buffer.ReadFrom(io.TeeReader(r, t))
	return buffer.Bytes(), err
}

// Overhead is how many bytes e counts as, apart from its bodies.
func (e *Entry) Overhead() int {
	n := entryOverhead + len(e.URL)
	for _, header := range []http.Header{e.Request.Header, e.Response.Header} {
		for name, values := range header {
			for _, value := range values {
				n += valueOverhead + len(name) + len(value)
			}
		}
	}
	return n
}
