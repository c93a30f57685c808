// Package halt lets a pool stop the calls that have not been sent, without
// cancelling those that have. The signal travels in a context's values.
package halt

import (
	"context"
	"errors"
	"fmt"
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
