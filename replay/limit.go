package replay

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

const (
	// maxSize limits a recording's file, and also its contents: all that it holds
	// once attached files are read and compression is undone.
	maxSize = 256 << 20
	// Each entry and each header value counts as this much beyond its text, for
	// the memory that holds it. Both take more in a file that a Recorder writes.
	entryOverhead, valueOverhead = 640, 64
)

var errTooLarge = fmt.Errorf("the recording is over the limit of %d MiB, as a file or with its bodies decoded", maxSize>>20)

// tally counts bytes against maxSize. It is safe for concurrent use.
type tally struct{ total atomic.Int64 }

// add counts n more bytes, and returns errTooLarge once the total is too high.
func (t *tally) add(n int) error {
	if t.total.Add(int64(n)) > maxSize {
		return errTooLarge
	}
	return nil
}

// Write counts p, and discards it.
func (t *tally) Write(p []byte) (int, error) { return len(p), t.add(len(p)) }

// readAll reads and counts r. With an error, it returns what it has read.
func (t *tally) readAll(r io.Reader) ([]byte, error) { return io.ReadAll(io.TeeReader(r, t)) }

// readSized is readAll with half the memory, for a reader of about size bytes.
func (t *tally) readSized(r io.Reader, size int64) ([]byte, error) {
	if size > maxSize-t.total.Load() {
		return nil, errTooLarge
	}
	buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := buffer.ReadFrom(io.TeeReader(r, t))
	return buffer.Bytes(), err
}

// overhead is what e counts as, apart from its bodies.
func (e exchange) overhead() int {
	n := entryOverhead + len(e.url)
	for _, header := range []http.Header{e.request.header, e.response.header} {
		for name, values := range header {
			for _, value := range values {
				n += valueOverhead + len(name) + len(value)
			}
		}
	}
	return n
}
