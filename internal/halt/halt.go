// Package halt has the ways in which a wait ends early. Above all it lets a pool stop
// the calls that have not been sent, without cancelling those that have. That signal
// travels in a context's values.
package halt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Signal tells calls that their run has stopped. A nil Signal never does.
type Signal struct {
	// Stop is done once nothing more is to be sent, and Abort once sent calls
	// are cancelled too.
	Stop, Abort context.Context
	// Why explains a Stop that is done.
	Why func() error
}

type key struct{}

// With returns a context that carries s.
func With(ctx context.Context, s *Signal) context.Context {
	return context.WithValue(ctx, key{}, s)
}

// From returns the signal that ctx carries, or nil.
func From(ctx context.Context) *Signal {
	s, _ := ctx.Value(key{}).(*Signal)
	return s
}

// Done is closed when the run stops.
func (s *Signal) Done() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.Stop.Done()
}

// Err says why the run has stopped, or is nil if it has not.
func (s *Signal) Err() error {
	if s == nil || s.Stop.Err() == nil {
		return nil
	}
	return s.Why()
}

// Interrupted says why a call should send nothing more: ctx has ended, or the run has
// stopped. It is nil if neither has happened.
func (s *Signal) Interrupted(ctx context.Context) error {
	return cmp.Or(ContextError(ctx), s.Err())
}

// Bind returns a context that ends with ctx, or when the run stops.
func (s *Signal) Bind(ctx context.Context) (bound context.Context, release func()) {
	if s == nil {
		return ctx, func() {}
	}
	bound, cancel := context.WithCancel(ctx)
	unlink := context.AfterFunc(s.Stop, cancel)
	return bound, func() { unlink(); cancel() }
}

// Sleep waits for d, and returns ctx's error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	Await(ctx, nil, d)
	return ctx.Err()
}

// Await waits until done is closed or ctx ends, but for no longer than most.
func Await(ctx context.Context, done <-chan struct{}, most time.Duration) {
	if most > 0 {
		select {
		case <-done:
		case <-time.After(most):
		case <-ctx.Done():
		}
	}
}

// TimeLeft is the time until a deadline, or a century if that is zero.
func TimeLeft(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return 100 * 365 * 24 * time.Hour
	}
	return time.Until(deadline)
}

// ContextError is ctx's error, made to match its cause too; nil if ctx is live.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Fatal marks a failure that every further call would share, such as a missing
// key. A pool stops on it.
type Fatal struct{ Err error }

func (f *Fatal) Error() string { return f.Err.Error() }
func (f *Fatal) Unwrap() error { return f.Err }
