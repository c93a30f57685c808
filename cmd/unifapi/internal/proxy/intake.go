package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/unifapi/unifapi"
)

const (
	// Only maxLarge answers at a time are read from the API past their first smallAnswer bytes.
	maxLarge, smallAnswer = 4, 256 << 10
	// turnTimeout is how long after its call was sent an answer is read, turn or no turn. It is paid
	// for, so neither the API nor the attempt timeout may give up on it.
	turnTimeout = time.Minute
	// handoverTimeout is how long an answer that has been read keeps its turn, on its way to [answers].
	handoverTimeout = 5 * time.Second
)

var errFull = fmt.Errorf("%w: callers have yet to read %d MiB of answers", unifapi.ErrNotSent, maxUnread>>20)

// intake lies beneath the pacing transport, and limits how fast answers come into memory.
type intake struct {
	base    http.RoundTripper
	answers *answers
	turns   *semaphore.Weighted
}

// newNetwork returns a transport that is tuned like the library's default, except that
// HTTP/2 buffers less of an answer that waits for its turn.
func newNetwork() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.IdleConnTimeout = 1024, 1024, 30*time.Second
	t.HTTP2 = &http.HTTP2Config{
		SendPingTimeout: 20 * time.Second, PingTimeout: 15 * time.Second, WriteByteTimeout: 30 * time.Second,
		MaxReceiveBufferPerStream: 512 << 10,
	}
	return t
}

func (in *intake) RoundTrip(req *http.Request) (*http.Response, error) {
	if in.answers.full() { // they have piled up while this call queued
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, errFull
	}
	latest := time.Now().Add(turnTimeout)
	resp, err := in.base.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	takeTurn := sync.OnceFunc(func() { in.takeTurn(req.Context(), latest) })
	if resp.ContentLength > smallAnswer { // the transport sets that much aside before it reads
		takeTurn()
	}
	resp.Body = &arrivingBody{ReadCloser: resp.Body, takeTurn: takeTurn}
	return resp, nil
}

// takeTurn waits until latest at most. ctx ends when the transport has done with the body.
func (in *intake) takeTurn(ctx context.Context, latest time.Time) {
	waiting, cancel := context.WithDeadline(ctx, latest)
	defer cancel()
	if in.turns.Acquire(waiting, 1) != nil {
		return
	}
	context.AfterFunc(ctx, func() {
		defer in.turns.Release(1)
		select {
		case <-callOf(ctx).answered:
		case <-time.After(handoverTimeout):
		}
	})
}

// arrivingBody waits for a turn once it proves to be large.
type arrivingBody struct {
	io.ReadCloser
	takeTurn func()
	read     int
}

func (b *arrivingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.read += n
	if b.read > smallAnswer {
		b.takeTurn()
	}
	return n, err
}
