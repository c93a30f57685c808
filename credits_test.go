package unifapi_test

import (
	"io"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
)

func TestEventsCountEachBillOnce(t *testing.T) {
	billed503 := reply{status: 503, after: sec, body: `{"error":{"type":"a","billing":{"credits_charged":10}}}`}
	for name, c := range map[string]struct {
		limit   float64
		callers int
	}{"merged callers whose retry is lost": {0, 2}, "a retry that the limit stops": {10, 1}} {
		bubble(t, name, func(t *testing.T) {
			var mu sync.Mutex
			var credits float64
			meter := &unifapi.Meter{Limit: c.limit}
			client := newScript(billed503, reply{err: io.ErrUnexpectedEOF}).client(unifapi.WithBatching(), unifapi.WithMeter(meter),
				unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) {
					mu.Lock()
					defer mu.Unlock()
					credits += e.Credits
				}))
			var callers sync.WaitGroup
			for range c.callers {
				callers.Go(func() { get(t.Context(), client, "/x") })
			}
			callers.Wait()
			if credits != 10 || meter.Spent() != 10 {
				t.Errorf("the events have %v credits, and the meter %v", credits, meter.Spent())
			}
		})
	}
}
