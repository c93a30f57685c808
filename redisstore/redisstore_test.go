package redisstore_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	if spec := os.Getenv(workerVariable); spec != "" {
		os.Exit(work(spec))
	}
	goleak.VerifyTestMain(m)
}

func connect(t *testing.T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestContractOnMiniredis(t *testing.T) {
	server := miniredis.RunT(t)
	// Its entries age only when told to.
	ctx, cancel := context.WithCancel(t.Context())
	var ageing sync.WaitGroup
	defer ageing.Wait()
	defer cancel()
	ageing.Go(func() {
		for last := time.Now(); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			now := time.Now()
			server.FastForward(now.Sub(last))
			last = now
		}
	})
	if err := unifapitest.CheckStore(ctx, redisstore.New(connect(t, server.Addr()))); err != nil {
		t.Error(err)
	}
}

func lookUp(client func(...unifapi.Option) *http.Client, store *redisstore.Store) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	_, err := unifapi.Get[struct{}](ctx, client(unifapi.WithStore(store)), "/x/users/by/username/ada", nil)
	return err
}

func TestWhatRedisHolds(t *testing.T) {
	server := miniredis.RunT(t)
	server.SetTime(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))
	api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 2})
	store := redisstore.New(connect(t, server.Addr()), redisstore.WithPrefix("app:"))
	if err := lookUp(api.Client, store); err != nil {
		t.Fatal(err)
	}
	name := server.Keys()[0]
	value, _ := server.Get(name)
	if ttl := server.TTL(name); len(server.Keys()) != 1 || !strings.HasPrefix(name, "app:") ||
		strings.Contains(name+value, unifapitest.Key) ||
		!strings.Contains(value, `"version":1`) || !strings.Contains(value, `"clock":"2040-`) || ttl < time.Minute ||
		ttl > 2*time.Minute {
		t.Errorf("Redis holds %q, with %s for %v", server.Keys(), value, ttl)
	}

	server.Del(name)
	server.HSet(name, "of another", "type")
	if err := lookUp(api.Client, store); err != nil {
		t.Fatal(err)
	}
	if err := lookUp(api.Client, store); !errors.Is(err, unifapi.ErrNotSent) || api.Counts().Refused > 0 {
		t.Errorf("a third process got %v, and the API saw %+v", err, api.Counts())
	}
}

func TestAHungServerIsLeftWhenTheContextEnds(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // it never accepts, let alone answers
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	rdb := redis.NewClient(&redis.Options{Addr: listener.Addr().String(), ReadTimeout: -1})
	defer rdb.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, _, err := redisstore.New(rdb).Swap(ctx, "a", nil, nil, time.Second); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestANilArgumentIsReportedAndFailsNoCall(t *testing.T) {
	const nilClient = "redisstore: the Redis client is nil"
	for name, c := range map[string]struct {
		store *redisstore.Store
		want  string
	}{
		"nil":            {redisstore.New(nil), nilClient},
		"*Client":        {redisstore.New((*redis.Client)(nil)), nilClient},
		"*ClusterClient": {redisstore.New((*redis.ClusterClient)(nil)), nilClient},
		"*Ring":          {redisstore.New((*redis.Ring)(nil)), nilClient},
		"the zero Store": {new(redisstore.Store), nilClient},
		"option":         {redisstore.New(connect(t, miniredis.RunT(t).Addr()), nil), "redisstore: an option is nil"},
	} {
		if _, _, err := c.store.Swap(t.Context(), "a", nil, nil, time.Second); err == nil || err.Error() != c.want {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
		if err := lookUp(unifapitest.NewMemoryServer(unifapitest.Config{}).Client, c.store); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
