package timeout_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/internal/timeout"
)

type key struct{}

// observe tells all that callers can see of ctx and its children, once it has ended.
func observe(ctx context.Context) string {
	start := time.Now()
	first, cancelFirst := context.WithCancel(ctx)
	second, cancelSecond := context.WithCancel(ctx)
	defer cancelSecond()
	cancelFirst()
	<-second.Done()
	<-ctx.Done()
	late, cancelLate := context.WithCancel(ctx)
	defer cancelLate()
	deadline, _ := ctx.Deadline()
	return fmt.Sprint(time.Since(start), deadline.Sub(start), ctx.Value(key{}), ctx.Err(), context.Cause(ctx), first.Err(), context.Cause(second), late.Err())
}

func TestIsLikeTheStandardContext(t *testing.T) {
	const never = time.Hour
	for _, c := range []struct{ parentDeadline, parentCancel, cancel time.Duration }{
		{never, never, never}, {time.Second, never, never}, {never, time.Second, never}, {never, never, time.Second}, {-1, never, never},
	} {
		synctest.Test(t, func(t *testing.T) {
			parent := func() context.Context {
				ctx, cancel := context.WithCancelCause(context.WithValue(t.Context(), key{}, "value"))
				time.AfterFunc(c.parentCancel, func() { cancel(io.EOF) })
				ctx, release := context.WithTimeout(ctx, c.parentDeadline)
				t.Cleanup(release)
				return ctx
			}
			standard, cancel := context.WithTimeout(parent(), time.Minute)
			time.AfterFunc(c.cancel, cancel)
			want := observe(standard)

			ours := new(timeout.Context)
			ours.Start(parent(), time.Minute)
			time.AfterFunc(c.cancel, ours.Cancel)
			if got := observe(ours); got != want || ours.Expired() != (min(c.parentDeadline, c.parentCancel, c.cancel) == never) {
				t.Errorf("%+v: got %s, expired %v; want %s", c, got, ours.Expired(), want)
			}
		})
	}
}

func TestErrFollowsTheParentAtOnce(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	ours := new(timeout.Context)
	ours.Start(parent, time.Minute)
	if cancel(); !errors.Is(ours.Err(), context.Canceled) {
		t.Errorf("got %v", ours.Err())
	}
}
