package unifapitest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
)

// CheckStore tests that store keeps the contract of [unifapi.Store], and returns
// the first breach. It uses random names that expire within a minute, and takes
// a little over a second, as it waits for a value to expire.
func CheckStore(ctx context.Context, store unifapi.Store) error {
	const binary = "\x00\xff\r\n"
	a, b := rand.Text(), rand.Text()
	var first, last time.Time
	for _, step := range []struct {
		what, name, old, next, want string
		pause, ttl                  time.Duration
	}{
		{"reading no value", a, "", "", "", 0, time.Minute},
		{"replacing a value that is not there", a, "x", "y", "", 0, time.Minute},
		{"creating a value", a, "", binary, binary, 0, time.Minute},
		{"creating it again", a, "", "y", binary, 0, time.Minute},
		{"reading under another name", b, "", "", "", 0, time.Minute},
		{"creating under that name", b, "", "b", "b", 0, time.Minute},
		{"reading, with a short ttl", b, "b", "b", "b", 0, time.Second},
		{"replacing the wrong value", a, "x", "y", binary, 0, time.Minute},
		{"replacing the right value", a, binary, "z", "z", 0, time.Second},
		{"reading it after its ttl", a, "", "", "", 1200 * time.Millisecond, time.Minute},
		{"reading a value whose ttl a read must not change", b, "", "", "b", 0, time.Minute},
	} {
		if err := halt.Sleep(ctx, step.pause); err != nil {
			return err
		}
		got, now, err := store.Swap(ctx, step.name, []byte(step.old), []byte(step.next), step.ttl)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", step.what, err)
		case string(got) != step.want:
			return fmt.Errorf("%s: got %q, want %q", step.what, got, step.want)
		case first.IsZero():
			first = now
		}
		last = now
	}
	if passed := last.Sub(first); passed < 1100*time.Millisecond {
		return fmt.Errorf("the store's clock moved %v in over 1.2 s", passed)
	}
	return checkAtomic(ctx, store)
}

// checkAtomic has goroutines count together, which loses counts unless Swap is atomic.
func checkAtomic(ctx context.Context, store unifapi.Store) error {
	const writers, each = 8, 10
	name := rand.Text()
	errs := make([]error, writers)
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() {
			var seen []byte
			for done := 0; done < each && errs[writer] == nil; {
				next := string(seen) + strconv.Itoa(writer)
				seen, _, errs[writer] = store.Swap(ctx, name, seen, []byte(next), time.Minute)
				if string(seen) == next {
					done++
				}
			}
		})
	}
	wg.Wait()
	got, _, err := store.Swap(ctx, name, nil, nil, time.Minute)
	err = errors.Join(err, errors.Join(errs...))
	if err == nil && len(got) != writers*each {
		return fmt.Errorf("%d concurrent swaps succeeded, but %d took effect", writers*each, len(got))
	}
	return err
}
