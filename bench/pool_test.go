package bench

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi/pool"
)

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); {
			i++
		}
	}
}

func double(_ context.Context, i int) (int, error) { return 2 * i, nil }

// The base is an errgroup with SetLimit(64) that sums the same results.
func BenchmarkMap(b *testing.B) {
	for _, n := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			compare(b, n, func() {
				sum := 0
				for r := range pool.Map(b.Context(), upTo(n), double) {
					sum += r.Value
				}
			}, func() {
				var sum atomic.Int64
				var group errgroup.Group
				group.SetLimit(64)
				for i := range n {
					group.Go(func() error {
						v, err := double(b.Context(), i)
						sum.Add(int64(v))
						return err
					})
				}
				must(group.Wait())
			})

			before := liveHeap()
			for r := range pool.Map(b.Context(), upTo(n), double) {
				if r.Index == n-100 {
					b.ReportMetric((liveHeap()-before)/1024, "KiB-held")
				}
			}
		})
	}
}
