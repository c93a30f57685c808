package unifapitest_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// flawed is a store with the named flaw, or with none.
type flawed struct {
	sim.Store
	flaw string
}

func (f *flawed) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	switch f.flaw {
	case "after its ttl":
		ttl = time.Hour
	case "another name":
		name = ""
	case "took effect": // it compares, and only later writes
		seen, now, err := f.Store.Swap(ctx, name, nil, nil, ttl)
		if string(seen) != string(old) {
			return seen, now, err
		}
		_, now, err = f.Store.Swap(ctx, name, old, next, ttl)
		return next, now, err
	}
	current, now, err := f.Store.Swap(ctx, name, old, next, ttl)
	if f.flaw == "clock" {
		now = time.Unix(1, 0)
	}
	return current, now, err
}

func TestCheckStore(t *testing.T) {
	for _, flaw := range []string{"", "after its ttl", "another name", "took effect", "clock"} {
		synctest.Test(t, func(t *testing.T) {
			err := unifapitest.CheckStore(t.Context(), &flawed{sim.Store{Latency: time.Millisecond}, flaw})
			if (err == nil) != (flaw == "") || err != nil && !strings.Contains(err.Error(), flaw) {
				t.Errorf("with the flaw %q: %v", flaw, err)
			}
		})
	}
}
