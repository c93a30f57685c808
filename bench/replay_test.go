package bench

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"gopkg.in/dnaeon/go-vcr.v4/pkg/cassette"
	"gopkg.in/dnaeon/go-vcr.v4/pkg/recorder"

	"github.com/unifapi/unifapi/replay"
)

// The base is go-vcr with no latency and a matcher on the method and URL alone,
// which is quicker than its default. Each loads n entries of 1 KiB, and replays
// them all.
func BenchmarkReplay(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "recording")
			api := canned(http.Header{"Content-Type": {"application/json"}, "Ratelimit": {`"api-key";r=57;t=60`}}, pageOf(1<<10))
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
				r, err := recorder.New(path, recorder.WithMode(mode), recorder.WithRealTransport(api), recorder.WithSkipRequestLatency(true),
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
