package sim

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// Job makes 1,000 calls on 64 workers, and unlike [Scenario.Run] makes none again. It
// returns how many did not end in a 200, and when the last of the others ended.
func Job(ctx context.Context, client *http.Client) (failed int, took time.Duration) {
	var mu sync.Mutex
	var next atomic.Int64
	var workers sync.WaitGroup
	s, began := Scenario{}.withDefaults(), time.Now()
	for range s.Workers {
		workers.Go(func() {
			for n := int(next.Add(1) - 1); n < s.Calls; n = int(next.Add(1) - 1) {
				ok := Call(ctx, client, n)
				mu.Lock()
				if ok {
					took = time.Since(began)
				} else {
					failed++
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return failed, took
}

// Outage is [Scenario.Network], except that bad answers in place of server between
// two times from now. It reports to httptrace, so a client takes it for a real network.
func (s Scenario) Outage(server http.RoundTripper, from, to time.Duration, bad http.RoundTripper) http.RoundTripper {
	began, network := time.Now(), s.Network(server)
	return RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		httptrace.ContextClientTrace(req.Context()).GetConn("api")
		if at := time.Since(began); at >= from && at < to {
			return bad.RoundTrip(req)
		}
		return network.RoundTrip(req)
	})
}

// RefusingSource returns a strict server whose data source answers 429 to the calls that
// refuse picks. The key's limiter has let those calls in, so they show the quota left.
func RefusingSource(refuse func(number int) bool) *unifapitest.Server {
	return unifapitest.NewMemoryServer(unifapitest.Config{
		Rule: unifapitest.Strict,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refuse(callNumber(r)) {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			time.Sleep(200 * time.Millisecond)
		}),
	})
}
