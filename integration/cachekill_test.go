package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

// The test runs itself as a second process, which it kills.
func TestACachedJobLosesOnlyTheCallsInFlightToAKill(t *testing.T) {
	const users, workers = 200, 8
	run := func(baseURL, path string) {
		store, err := sqlitestore.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		client := unifapi.NewClient(unifapitest.Key, unifapi.WithBaseURL(baseURL), unifapi.WithPrivatePacer(),
			unifapi.WithCache(store, time.Hour))
		defer client.CloseIdleConnections()
		var paths []string
		for i := range users {
			paths = append(paths, fmt.Sprint("/x/users/by/username/user", i))
		}
		get := func(ctx context.Context, path string) (*unifapi.Response[any], error) {
			return unifapi.Get[any](ctx, client, path, nil)
		}
		for result := range pool.Map(t.Context(), slices.Values(paths), get, pool.WithWorkers(workers)) {
			if result.Err != nil {
				t.Error(result.Err)
			}
		}
	}
	if baseURL := os.Getenv("KILL_TEST_URL"); baseURL != "" {
		run(baseURL, os.Getenv("KILL_TEST_CACHE"))
		t.Fatal("the job ended before the kill")
	}

	api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 100_000})
	untilHalfway, kill := context.WithCancel(t.Context())
	defer kill()
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api.ServeHTTP(w, r)
		if calls.Add(1) == users/2 { // this call is billed, and never answered
			kill()
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "cache.db")
	child := exec.CommandContext(untilHalfway, os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), "KILL_TEST_URL="+server.URL, "KILL_TEST_CACHE="+path)
	if output, err := child.CombinedOutput(); untilHalfway.Err() == nil {
		t.Fatalf("the first run ended by itself: %v\n%s", err, output)
	}

	run(server.URL, path)
	if twice := api.Counts().Charged - users; twice < 1 || twice > workers {
		t.Errorf("paid for %d calls twice, want 1 to %d", twice, workers)
	}
}
