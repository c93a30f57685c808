package replay

import (
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/unifapi/unifapi/internal/stock"
)

// strictPlayer fails a test for each request that its player cannot answer.
type strictPlayer struct {
	player *Player

	mu sync.Mutex
	// test is nil once the test has ended, when failing it would panic.
	test testing.TB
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

// RoundTrip excuses one kind of miss. If the recorded call gave up on a 429 or 5xx, the
// client's retry of it finds no entry, and the caller gets that response as it did live.
func (s *strictPlayer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.player.RoundTrip(req)
	m, missed := errors.AsType[miss](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if missed && s.test != nil && (!m.surplus || !stock.IsRetry(req.Context())) {
		s.test.Error(err)
	}
	return resp, err
}
