package bench

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

// cachedAnswerBytes is about what the cache keeps for one of unifapitest's profiles.
const cachedAnswerBytes = 400

func openSQLite(b *testing.B, path string, opts ...sqlitestore.Option) *sqlitestore.Store {
	store, err := sqlitestore.Open(path, opts...)
	must(err)
	b.Cleanup(func() { must(store.Close()) })
	return store
}

// openRedis uses the server at UNIFAPI_BENCH_REDIS, and removes its entries afterwards.
func openRedis(b *testing.B) unifapi.Store {
	addr := os.Getenv("UNIFAPI_BENCH_REDIS")
	if addr == "" {
		b.Skip("UNIFAPI_BENCH_REDIS is not set")
	}
	rdb, prefix := redis.NewClient(&redis.Options{Addr: addr}), fmt.Sprint("unifapi-bench:", time.Now().UnixNano(), ":")
	b.Cleanup(func() {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			names, next, err := rdb.Scan(context.Background(), cursor, prefix+"*", 10_000).Result()
			if must(err); len(names) > 0 {
				must(rdb.Unlink(context.Background(), names...).Err())
			}
			cursor = next
		}
		must(rdb.Close())
	})
	return redisstore.New(rdb, redisstore.WithPrefix(prefix))
}

// fillStore writes n entries that are shaped like cached answers.
func fillStore(ctx context.Context, store unifapi.Store, n int) {
	const writers = 64
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() (err error) {
			value := make([]byte, cachedAnswerBytes)
			for i := writer; i < n && err == nil; i += writers {
				_, _, err = store.Swap(ctx, fmt.Sprintf("cache:%x", sha256.Sum256([]byte(strconv.Itoa(i)))), nil, value, time.Hour)
			}
			return err
		})
	}
	must(group.Wait())
}

// cachingClient panics on a failure of the store, which would pass for a quick miss.
func cachingClient(api *unifapitest.Server, store unifapi.Store, opts ...unifapi.Option) *http.Client {
	return api.Client(append(opts, unifapi.WithCache(store, time.Hour), unifapi.WithHook(func(e unifapi.Event) {
		if e.Kind == unifapi.EventCacheError || e.Kind == unifapi.EventStoreDown {
			panic(e.Err)
		}
	}))...)
}

// Calls go through a client to unifapitest in memory, under a quota that does not bind.
// "hit" and "miss" make one call at a time, and the hits go round 1,000 answers. A miss
// includes its call, which "uncached" times alone. "round" is 6,000 misses at once, in
// batches, with the budget in the store too. Each miss adds an entry.
func BenchmarkCache(b *testing.B) {
	const hot, round = 1000, 6000
	api, lastID := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1e9, Credits: 1e9}), hot
	lookUp := func(client *http.Client, id int) {
		call(context.Background(), client, api.URL+"/x/users/by/username/u"+strconv.Itoa(id), "")
	}
	misses := func(client *http.Client) func(*testing.B) {
		return func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				lastID++
				lookUp(client, lastID)
			}
		}
	}
	b.Run("uncached", misses(api.Client()))
	for _, kind := range []struct {
		name string
		open func(*testing.B) unifapi.Store
	}{
		{"memory", func(*testing.B) unifapi.Store { return memstore.New(1 << 30) }},
		{"sqlite", func(b *testing.B) unifapi.Store { return openSQLite(b, filepath.Join(b.TempDir(), "store.db")) }},
		{"redis", openRedis},
	} {
		for _, entries := range []int{1000, 1_000_000} {
			b.Run(fmt.Sprint(kind.name, "/", entries), func(b *testing.B) {
				store := kind.open(b)
				fillStore(b.Context(), store, entries-hot)
				client := cachingClient(api, store)
				for id := range hot {
					lookUp(client, id)
				}
				b.Run("hit", func(b *testing.B) {
					b.ReportAllocs()
					served := api.Counts().Served
					for id := 0; b.Loop(); id++ {
						lookUp(client, id%hot)
					}
					if api.Counts().Served != served {
						b.Fatal("a hit reached the server")
					}
				})
				b.Run("miss", misses(client))
				b.Run("round", func(b *testing.B) {
					client := cachingClient(api, store, unifapi.WithBatching(), unifapi.WithStore(store))
					for b.Loop() {
						var workers sync.WaitGroup
						for range round {
							lastID++
							id := lastID
							workers.Go(func() { lookUp(client, id) })
						}
						workers.Wait()
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/round")
				})
			})
		}
	}
}

// What a short-lived process pays for a store that exists: open, one write, close.
func BenchmarkSQLiteOpen(b *testing.B) {
	path := filepath.Join(b.TempDir(), "store.db")
	var opening time.Duration
	for i := 0; b.Loop(); i++ {
		began := time.Now()
		store, err := sqlitestore.Open(path)
		must(err)
		opening += time.Since(began)
		_, _, err = store.Swap(b.Context(), strconv.Itoa(i), nil, []byte("budget"), time.Minute)
		must(err)
		must(store.Close())
	}
	b.ReportMetric(opening.Seconds()*1000/float64(b.N), "ms/open")
}

// A budget is swapped each millisecond, while answers are written flat out through its
// own store, or through others on the same file, as other processes would.
func BenchmarkSQLiteBudget(b *testing.B) {
	for _, c := range []struct {
		name        string
		own, others int
	}{{"idle", 0, 0}, {"own-answers", 1, 0}, {"four-other-stores", 0, 4}} {
		b.Run(c.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "store.db")
			store := openSQLite(b, path)
			flooded := slices.Repeat([]unifapi.Store{store}, c.own)
			for range c.others {
				flooded = append(flooded, openSQLite(b, path))
			}
			ctx, stop := context.WithCancel(b.Context())
			var writers sync.WaitGroup
			defer writers.Wait()
			defer stop()
			for writer := range 64 * len(flooded) {
				writers.Go(func() {
					for i := 0; ctx.Err() == nil; i++ {
						name := fmt.Sprintf("cache:%x", sha256.Sum256(fmt.Append(nil, writer, i)))
						if _, _, err := flooded[writer/64].Swap(ctx, name, nil, make([]byte, cachedAnswerBytes), time.Hour); ctx.Err() == nil {
							must(err)
						}
					}
				})
			}
			var took []time.Duration
			for held := []byte(nil); b.Loop(); time.Sleep(time.Millisecond) {
				began := time.Now()
				current, _, err := store.Swap(ctx, "budget", held, fmt.Appendf(nil, "%1000d", len(took)), time.Minute)
				must(err)
				held, took = current, append(took, time.Since(began))
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(took[len(took)-1].Seconds()*1000, "worst-ms")
		})
	}
}

// The heap that a full memstore takes, over its maxBytes, after its entries have been
// replaced a few times.
func BenchmarkMemstoreHeap(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, maxBytes := range []int{4 << 20, 20 << 20, 43 << 20} {
		b.Run(fmt.Sprint(maxBytes>>20, "MiB"), func(b *testing.B) {
			for b.Loop() {
				before, store := heap(), memstore.New(maxBytes)
				fillStore(b.Context(), store, 4*maxBytes/cachedAnswerBytes)
				b.ReportMetric((heap()-before)/float64(maxBytes), "heap/maxBytes")
				runtime.KeepAlive(store)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
