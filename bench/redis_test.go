package bench

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/unifapitest"
)

// commandCounter is a go-redis hook.
type commandCounter struct{ atomic.Int64 }

func (*commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

// Each process is a client with its own pacer and connection, and 120 workers
// are spread over them. Redis is the server at UNIFAPI_BENCH_REDIS, or miniredis.
func BenchmarkRedis(b *testing.B) {
	for _, c := range []struct {
		name   string
		config unifapitest.Config
		calls  int64
	}{
		{"rounds", unifapitest.Config{Window: 2 * time.Second, Latency: 20 * time.Millisecond}, 360},
		{"flat-out", unifapitest.Config{Quota: 1e9}, 3000},
	} {
		for _, processes := range []int{1, 8, 50} {
			b.Run(fmt.Sprint(c.name, "/", processes), func(b *testing.B) {
				addr := cmp.Or(os.Getenv("UNIFAPI_BENCH_REDIS"), miniredis.RunT(b).Addr())
				c.config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
				var commands commandCounter
				var outages, refused, calls atomic.Int64
				for b.Loop() {
					api, prefix := unifapitest.NewMemoryServer(c.config), fmt.Sprint("unifapi-bench:", time.Now().UnixNano(), ":")
					var clients []*http.Client
					for range processes {
						rdb := redis.NewClient(&redis.Options{Addr: addr})
						b.Cleanup(func() { must(rdb.Close()) })
						must(rdb.Ping(b.Context()).Err())
						rdb.AddHook(&commands)
						clients = append(clients, api.Client(unifapi.WithStore(redisstore.New(rdb, redisstore.WithPrefix(prefix))),
							unifapi.WithHook(func(e unifapi.Event) {
								if e.Kind == unifapi.EventStoreDown {
									outages.Add(1)
								}
							})))
					}
					var taken atomic.Int64
					var workers sync.WaitGroup
					for i := range 120 {
						workers.Go(func() {
							for taken.Add(1) <= c.calls && sim.Call(b.Context(), clients[i%processes], 0) {
								calls.Add(1)
							}
						})
					}
					workers.Wait()
					refused.Add(int64(api.Counts().Refused))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(calls.Load()), "µs/call")
				b.ReportMetric(float64(commands.Load())/float64(calls.Load()), "commands/call")
				b.ReportMetric(float64(refused.Load()), "refused")
				b.ReportMetric(float64(outages.Load()), "outages")
			})
		}
	}
}
