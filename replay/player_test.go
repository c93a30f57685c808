package replay_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

func TestRepeatsAndConcurrentPosts(t *testing.T) {
	lines := []string{"GET " + origin + "/x?a=1&b=2", "GET " + origin + "/x?a=1&b=2"}
	for i := range 20 {
		lines = append(lines, fmt.Sprintf(`POST %s/p {"n":%d}`, origin, i))
	}
	refused := false
	path, _ := record(t, upstream(func(w http.ResponseWriter, r *http.Request) {
		if !refused {
			refused = true
			w.WriteHeader(http.StatusTooManyRequests)
		}
		echo(w, r)
	}), lines)

	client := load(t, path)
	for _, want := range []int{429, 200} {
		if got := call(client, "", "GET /x?b=2&a=1"); got.status != want {
			t.Errorf("got %+v, want %d", got, want)
		}
	}
	err := call(client, "", lines[0]).err
	if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "only 2 were recorded") {
		t.Errorf("one too many gave %v", err)
	}
	var wg sync.WaitGroup
	for i, line := range lines[2:] {
		wg.Go(func() {
			if got := call(client, "", line); got.body != fmt.Sprintf(`/p {"n":%d}`, i) {
				t.Errorf("%s got %+v", line, got)
			}
		})
	}
	wg.Wait()
}

func TestACancelledCallUsesNoEntry(t *testing.T) {
	player, _ := replay.Load(write(t, har(entry(origin, `{"status":200}`))))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, origin, nil)
	_, err := player.RoundTrip(req)
	if !errors.Is(err, context.Canceled) || call(over(player), "", "GET /").status != 200 {
		t.Errorf("got %v", err)
	}
}
