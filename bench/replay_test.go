package bench

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"gopkg.in/dnaeon/go-vcr.v4/pkg/cassette"
	"gopkg.in/dnaeon/go-vcr.v4/pkg/recorder"

	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/replay"
)

// The base is go-vcr with no latency and a matcher on the method and URL alone,
// which is quicker than its default. Each loads n entries of 1 KiB, and replays
// them all.
func BenchmarkReplay(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "recording")
			header := http.Header{"Content-Type": {"application/json"}, "Ratelimit": {`"api-key";r=57;t=60`}}
			api := canned(header, pageOf(1<<10))
			play := func(transport http.RoundTripper) {
				client := &http.Client{Transport: transport}
				for i := range n {
					resp, err := client.Get(fmt.Sprintf("http://unifapi.test/x/users/%d/tweets?max_results=10", i))
					must(err)
					_, err = io.Copy(io.Discard, resp.Body)
					must(err)
					must(resp.Body.Close())
				}
			}
			vcr := func(mode recorder.Mode) {
				var asked *http.Request
				var url string
				r, err := recorder.New(path, recorder.WithMode(mode), recorder.WithRealTransport(api),
					recorder.WithSkipRequestLatency(true),
					recorder.WithMatcher(func(r *http.Request, recorded cassette.Request) bool {
						if r != asked {
							asked, url = r, r.URL.String()
						}
						return r.Method == recorded.Method && url == recorded.URL
					}))
				must(err)
				play(r)
				must(r.Stop())
			}

			ours := replay.Record(path, api)
			play(ours)
			must(ours.Close())
			vcr(recorder.ModeRecordOnly)
			compare(b, n, func() {
				player, err := replay.Load(path)
				must(err)
				play(player)
			}, func() { vcr(recorder.ModeReplayOnly) })
		})
	}
}

// Each case records and then loads 240 MiB of bodies, and reports the peak of the
// heap as a multiple of the limit for a recording.
func BenchmarkRecordingMemory(b *testing.B) {
	const limit, total = 256 << 20, 240 << 20
	for _, n := range []int{1, 240} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "recording")
			api := sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
				body := io.LimitReader(lines{}, int64(total/n))
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, nil
			})
			for b.Loop() {
				b.ReportMetric(peakHeapOf(func() {
					recorder := replay.Record(path, api)
					for range n {
						resp, err := (&http.Client{Transport: recorder}).Get("http://unifapi.test")
						must(err)
						must(resp.Body.Close())
					}
					must(recorder.Close())
				})/limit, "record/limit")
				b.ReportMetric(peakHeapOf(func() {
					_, err := replay.Load(path)
					must(err)
				})/limit, "load/limit")
			}
		})
	}
}

// lines is endless text, with line breaks for JSON to escape.
type lines struct{}

var textLine = strings.Repeat("a", 255) + "\n"

func (lines) Read(p []byte) (int, error) { return copy(p, textLine), nil }

// peakHeapOf samples the heap each millisecond while f runs, garbage included.
func peakHeapOf(f func()) (peak float64) {
	runtime.GC()
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(time.Millisecond):
		}
		metrics.Read(sample)
		peak = max(peak, float64(sample[0].Value.Uint64()))
	}
	return peak
}
