package bench

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

// BenchmarkBatchedLookup starts many lookups at once, holds their batches in the network
// until all are there, and then answers them. It reports the time and the heap per lookup,
// with 100 and with 100,000 waiting. The base is dataloadgen.
func BenchmarkBatchedLookup(b *testing.B) {
	ours := func(network http.RoundTripper) sim.LookUp {
		return sim.Singly(sim.Unifapi(unifapi.WithBatching())(network))
	}
	base := func(network http.RoundTripper) sim.LookUp {
		return gathered(inOneBatch(network), batchSize, time.Second)
	}
	var oursFew, oursMany, baseFew, baseMany lookupCosts
	for b.Loop() {
		for range 25 {
			oursFew.measure(100, ours)
			baseFew.measure(100, base)
		}
		oursMany.measure(100_000, ours)
		baseMany.measure(100_000, base)
	}
	b.ReportMetric(0, "ns/op")
	for name, c := range map[string]lookupCosts{"ours-100": oursFew, "ours-100k": oursMany, "base-100": baseFew, "base-100k": baseMany} {
		b.ReportMetric(median(c.times), name+"-ns")
		b.ReportMetric(median(c.heaps), name+"-B")
	}
	b.ReportMetric(median(oursMany.times)/median(oursFew.times), "100k/100-time")
	b.ReportMetric(median(oursMany.heaps)/median(oursFew.heaps), "100k/100-heap")
}

// lookupCosts holds the nanoseconds and the bytes per lookup of each run.
type lookupCosts struct{ times, heaps []float64 }

// measure adds a run of n lookups.
func (c *lookupCosts) measure(n int, open newLookUp) {
	var held atomic.Int64
	allHeld, release, header := make(chan struct{}), make(chan struct{}), quotaHeader()
	lookUp := open(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		names, data := strings.Split(req.URL.Query().Get("usernames"), ","), "[%s]"
		if !req.URL.Query().Has("usernames") {
			names, data = []string{path.Base(req.URL.Path)}, "%s"
		}
		if strings.HasPrefix(names[0], "user") {
			if held.Add(int64(len(names))) == int64(n) {
				close(allHeld)
			}
			<-release
		}
		return canned(header, profiles(data, names)).RoundTrip(req)
	}))
	mustFind := func(name string) {
		got, _, err := lookUp(context.Background(), []string{name})
		if err != nil || got[0] != name {
			panic(fmt.Sprintf("looking up %s gave %q, %v", name, got, err))
		}
	}
	var callers sync.WaitGroup
	start := func(prefix string, count int) {
		for i := range count {
			callers.Go(func() { mustFind(fmt.Sprint(prefix, i)) })
		}
	}
	start("first", batchSize) // from whose answer our client learns the quota
	callers.Wait()

	runtime.GC() // a sync.Pool is emptied only by the second collection
	before := liveHeap()
	queueing := timed(func() { start("user", n); <-allHeld })
	c.heaps = append(c.heaps, (liveHeap()-before)/float64(n))
	answering := timed(func() { close(release); callers.Wait() })
	c.times = append(c.times, (queueing+answering)/float64(n))
}

// profiles returns an envelope with a record for each name, in data of the given format.
func profiles(data string, names []string) []byte {
	records := make([]string, len(names))
	for i, name := range names {
		records[i] = `{"id":"101","name":"A Name","username":"` + name + `","public_metrics":{"followers_count":42}}`
	}
	return fmt.Appendf(nil, `{"request_id":"unif_0a1b","data":`+data+`,"billing":{"credits_charged":%d,"records_charged":%[2]d,"balance_remaining":980}}`,
		strings.Join(records, ","), len(names))
}
