package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

const apiURL = "https://api.unifapi.com/x/users/101/tweets"

// call makes a GET, with a key of its own if it is given one.
func call(ctx context.Context, client *http.Client, url, authorization string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(err)
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	resp, err := client.Do(req)
	must(err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	must(err)
	if resp.StatusCode != http.StatusOK {
		panic(resp.Status)
	}
}

// The base is a bare http.Client with a tuned pool. Both call unifapitest, in
// the same process, under a quota that does not bind.
func BenchmarkLoopback(b *testing.B) {
	b.Run("tiny", func(b *testing.B) { benchmarkLoopback(b, []byte("{}")) })
	b.Run("1KiB", func(b *testing.B) { benchmarkLoopback(b, pageOf(1<<10)) })
}

func benchmarkLoopback(b *testing.B, page []byte) {
	const goroutines, each = 32, 100
	server := unifapitest.NewServer(unifapitest.Config{Quota: 1e9, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(page)
	})})
	defer server.Close()
	batch := func(ctx context.Context, client *http.Client, authorization string) func() {
		return func() {
			var wg sync.WaitGroup
			for range goroutines {
				wg.Go(func() {
					for range each {
						call(ctx, client, server.URL+"/x", authorization)
					}
				})
			}
			wg.Wait()
		}
	}
	ours := unifapi.NewClient("ours", unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())
	bare := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * goroutines}}
	for name, ctx := range map[string]context.Context{"background": context.Background(), "cancellable": b.Context()} {
		b.Run(name, func(b *testing.B) {
			compare(b, goroutines*each, batch(ctx, ours, ""), batch(ctx, bare, "Bearer bare"))
		})
	}
}

// quotaHeader is the vendor's headers, for a quota that does not bind.
func quotaHeader() http.Header {
	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	req.Header.Set("Authorization", "Bearer any")
	unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1e9}).ServeHTTP(w, req)
	return w.Header()
}

// The base is a bare http.Client over the same canned response. Each request
// brings its own key.
func BenchmarkMemory(b *testing.B) {
	const calls = 10_000
	for _, n := range []int{1, 10_000} {
		b.Run(fmt.Sprint(n, "-keys"), func(b *testing.B) {
			keys := make([]string, n)
			for i := range keys {
				keys[i] = fmt.Sprint("Bearer key-", i)
			}
			batch := func(client *http.Client) func() {
				return func() {
					for i := range calls {
						call(context.Background(), client, apiURL, keys[i%n])
					}
				}
			}
			api := canned(quotaHeader(), nil)
			ours, bare := batch(clientOver(api)), batch(&http.Client{Transport: api})
			compare(b, calls, ours, bare)
			b.ReportMetric(testing.AllocsPerRun(1, ours)/calls, "ours-allocs")
			b.ReportMetric(testing.AllocsPerRun(1, bare)/calls, "base-allocs")
		})
	}
}

// n callers, each with a deadline, queue up during a silence and are then let
// through. The base parks as many in a bare client's transport. The silence
// itself is not timed.
func BenchmarkQueue(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			var oursTimes, baseTimes, held []float64
			api := canned(quotaHeader(), nil)
			for b.Loop() {
				var parked atomic.Int64
				release := make(chan struct{})
				bare := &http.Client{Transport: sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
					parked.Add(1)
					<-release
					return api.RoundTrip(req)
				})}
				baseTime, baseHeap := queueUp(n, bare, func() int { return int(parked.Load()) }, func() { close(release) })

				opened := make(chan struct{})
				open := sync.OnceFunc(func() { close(opened) })
				next := canned(http.Header{"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {fmt.Sprint(0.2 + float64(n)/20_000)}}, nil)
				client := clientOver(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req) }))
				call(b.Context(), client, apiURL, "")
				next = sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) { open(); return api.RoundTrip(req) })
				oursTime, oursHeap := queueUp(n, client, func() int { return client.Transport.(*unifapi.Transport).Snapshot().Queued }, func() { <-opened })

				oursTimes, baseTimes, held = append(oursTimes, oursTime), append(baseTimes, baseTime), append(held, oursHeap-baseHeap)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(oursTimes), "ours-ns")
			b.ReportMetric(median(baseTimes), "base-ns")
			b.ReportMetric(median(oursTimes)/median(baseTimes), "ours/base")
			b.ReportMetric(median(held), "B/waiter")
			if median(held) >= 2048 {
				b.Error("a waiter holds 2 KiB or more")
			}
		})
	}
}

// queueUp returns the time and the heap per caller.
func queueUp(n int, client *http.Client, waiting func() int, release func()) (ns, heap float64) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var callers sync.WaitGroup
	before := liveHeap()
	ns = timed(func() {
		for range n {
			callers.Go(func() { call(ctx, client, apiURL, "") })
		}
		for waiting() < n {
			must(ctx.Err())
			runtime.Gosched()
		}
	})
	heap = liveHeap() - before
	release()
	start := time.Now()
	callers.Wait()
	return (ns + float64(time.Since(start))) / float64(n), heap / float64(n)
}
