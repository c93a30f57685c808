package bench

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

// compare times ours and base in turn, each of which does so many units of work,
// so that both meet the same load on the machine. It reports the median time per
// unit of each, and the median of ours over base.
func compare(b *testing.B, units int, ours, base func()) {
	var oursTimes, baseTimes, ratios []float64
	for b.Loop() {
		o, p := timed(ours)/float64(units), timed(base)/float64(units)
		oursTimes, baseTimes, ratios = append(oursTimes, o), append(baseTimes, p), append(ratios, o/p)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(oursTimes), "ours-ns")
	b.ReportMetric(median(baseTimes), "base-ns")
	b.ReportMetric(median(ratios), "ours/base")
}

// timed starts from a collected heap, so that f pays for no garbage but its own.
func timed(f func()) float64 {
	runtime.GC()
	start := time.Now()
	f()
	return float64(time.Since(start))
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// liveHeap is the size of all reachable objects.
func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// canned answers every request with the same header and body, from memory.
func canned(header http.Header, body []byte) http.RoundTripper {
	return sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body))}, nil
	})
}

func clientOver(base http.RoundTripper) *http.Client {
	return unifapi.NewClient("bench-key", unifapi.WithTransport(base), unifapi.WithPrivatePacer())
}
