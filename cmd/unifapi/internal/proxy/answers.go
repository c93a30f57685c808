package proxy

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
)

const (
	// maxAnswer is the largest body of an answer.
	maxAnswer = 64 << 20
	// maxInMemory is the most memory for all answers that callers are reading. Others go to temporary files.
	maxInMemory = 64 << 20
	// maxUnread is the size of all those answers together at which no more calls are sent.
	maxUnread = 1 << 30
)

// digest tells bodies apart by 128 bits, under secret seeds. SHA-256 would take seconds for a crowd.
type digest [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// answers holds the answers that callers are reading, each once however many read it.
type answers struct {
	size atomic.Int64 // in memory and in files

	mu       sync.Mutex
	byHash   map[digest]*answer
	inMemory int64
	spare    bytes.Buffer // the copy of a body that is made to tell whether it is held already
}

type answer struct {
	content io.ReaderAt
	discard func()
	readers int
}

func (a *answers) full() bool { return a.size.Load() >= maxUnread }

// hold reads resp's body to its end, and gives resp one that is held here until it is closed. So an
// answer that breaks off can be reported as an error. The only other way is to drop the connection,
// and many clients would then retry and pay again.
func (a *answers) hold(resp *http.Response) error {
	defer resp.Body.Close()
	if resp.ContentLength > maxAnswer {
		return fmt.Errorf("its answer is over %d MiB", maxAnswer>>20)
	}
	source := io.Reader(http.MaxBytesReader(nil, resp.Body, maxAnswer))
	// The transport has a success in memory, but a long failure may still be arriving. Nobody must wait for that.
	if resp.StatusCode >= http.StatusMultipleChoices {
		failure, err := io.ReadAll(source)
		if err != nil {
			return brokeOff(err)
		}
		source = bytes.NewReader(failure)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	body := &a.spare
	body.Reset()
	body.Grow(int(max(resp.ContentLength, 0)) + bytes.MinRead)
	size, err := body.ReadFrom(source)
	if err != nil {
		return brokeOff(err)
	}
	hash := digest{maphash.Bytes(seeds[0], body.Bytes()), maphash.Bytes(seeds[1], body.Bytes())}
	if a.byHash[hash] == nil {
		a.byHash[hash] = a.place(body.Bytes())
		a.size.Add(size)
	}
	held := a.byHash[hash]
	held.readers++
	release := sync.OnceFunc(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		held.readers--
		if held.readers == 0 {
			held.discard()
			delete(a.byHash, hash)
			a.size.Add(-size)
		}
	})
	resp.Body = heldBody{io.NewSectionReader(held.content, 0, size), release}
	resp.ContentLength = size // with a length, it is not flushed piece by piece
	return nil
}

func brokeOff(err error) error {
	return fmt.Errorf("its answer broke off, or is too large: %w", err)
}

// place copies data to memory, or to a file if that is full. If no file takes it, memory must, as it is paid for.
func (a *answers) place(data []byte) *answer {
	size := int64(len(data))
	if a.inMemory+size > maxInMemory {
		if filed, err := inFile(data); err == nil {
			return filed
		}
	}
	a.inMemory += size
	return &answer{content: bytes.NewReader(bytes.Clone(data)), discard: func() { a.inMemory -= size }}
}

func inFile(data []byte) (*answer, error) {
	file, err := os.CreateTemp("", "unifapi-answer-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // so that a crash leaves nothing; Windows allows it only after Close
	discard := func() {
		_ = file.Close()
		_ = os.Remove(file.Name())
	}
	if _, err := file.Write(data); err != nil {
		discard()
		return nil, err
	}
	return &answer{content: file, discard: discard}, nil
}

type heldBody struct {
	io.Reader
	release func()
}

func (b heldBody) Close() error {
	b.release()
	return nil
}
