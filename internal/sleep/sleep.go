// Package sleep waits until a time has passed or a context is done.
package sleep

import (
	"context"
	"time"
)

// For waits for d, and returns ctx's error if ctx is done first.
func For(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
