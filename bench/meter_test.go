package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

// The base is the same typed call over loopback, from a client with no meter.
func BenchmarkMeter(b *testing.B) {
	for _, page := range []struct {
		name        string
		size, calls int
	}{{"1KiB", 1 << 10, 200}, {"10MiB", 10 << 20, 1}} {
		body := pageOf(page.size)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
		b.Cleanup(server.Close)
		typedCalls := func(b *testing.B, opts ...unifapi.Option) func() {
			client := unifapi.NewClient("bench-key", append(opts, unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())...)
			return func() {
				for range page.calls {
					_, err := unifapi.Get[[]post](b.Context(), client, "/x/users/101/tweets", nil)
					must(err)
				}
			}
		}
		for name, limit := range map[string]float64{"counting": 0, "limiting": 1e12} {
			b.Run(page.name+"/"+name, func(b *testing.B) {
				meter := &unifapi.Meter{Limit: limit}
				compare(b, page.calls, typedCalls(b, unifapi.WithMeter(meter)), typedCalls(b))
				if want := float64(20 * page.calls * b.N); meter.Spent() != want {
					b.Errorf("the meter counted %v credits, want %v", meter.Spent(), want)
				}
			})
		}
	}
}

// A limit lets only as many calls be under way as there are reserves in what is left of it.
// Each lookup costs one credit, and the limit is what the job needs, plus some extra. A PerCall
// of 0 is the default.
func TestSpreadMeter(t *testing.T) {
	for name, job := range map[string]struct {
		load sim.Lookups
		opts []unifapi.Option
	}{
		"single":  {sim.Lookups{Count: 600, Workers: 64}, nil},
		"batched": {sim.Lookups{Count: 20_000, Workers: 1000}, []unifapi.Option{unifapi.WithBatching()}},
	} {
		for _, m := range []struct{ extra, perCall float64 }{{10_000, 0}, {0, 0}, {0, 100}, {0, 20}} {
			limit := float64(job.load.Count) + m.extra
			overSeeds(t, fmt.Sprintf("%s/Limit %v PerCall %v", name, limit, m.perCall), func(t *testing.T, seed uint64) map[string]float64 {
				load, meter := job.load, &unifapi.Meter{Limit: limit, PerCall: m.perCall}
				load.Seed = seed
				base := load.Run(sim.Unifapi(job.opts...))
				got := load.Run(sim.Unifapi(append([]unifapi.Option{unifapi.WithMeter(meter)}, job.opts...)...))
				if got.Wrong > 0 || got.Counts.Refused > 0 || meter.Spent() != float64(got.Counts.Charged) {
					t.Errorf("seed %d: %d lookups failed, the meter has %v, and the server saw %+v", seed, got.Wrong, meter.Spent(), got.Counts)
				}
				return map[string]float64{"a minute": got.PerMinute(), "% of no meter": 100 * got.PerMinute() / base.PerMinute()}
			})
		}
	}
}
