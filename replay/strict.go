package replay

import (
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
)

// strictPlayer fails a test for each request that its player cannot answer.
type strictPlayer struct {
	player *Player

	mu sync.Mutex
	// test is nil once the test has ended, when failing it would panic.
	test testing.TB
	// retries counts those that the client has announced and not yet sent.
	retries int
}

func newStrictPlayer(t testing.TB, player *Player) *strictPlayer {
	s := &strictPlayer{player: player, test: t}
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.test = nil
	})
	return s
}

// noteRetry is the client's hook.
func (s *strictPlayer) noteRetry(e unifapi.Event) {
	if e.Kind == unifapi.EventSend && e.Attempt > 1 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retries++
	}
}

// RoundTrip excuses one kind of miss: the client's own retry of a 429 or 5xx that
// the recorded call gave up on. The caller then gets that response, as it did live.
func (s *strictPlayer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, lastStatus, err := s.player.play(req)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.retries > 0 && (lastStatus == http.StatusTooManyRequests || lastStatus >= 500):
		s.retries--
	case s.test != nil && errors.As(err, new(miss)):
		s.test.Error(err)
	}
	return resp, err
}
