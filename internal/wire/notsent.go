package wire

import "errors"

// ErrNotSent is the public error of that name.
var ErrNotSent = errors.New("unifapi: call not sent")

// markedError settles whether a failure matches ErrNotSent, whatever its cause
// matches. A cause can be another call's error, as when errgroup cancels.
type markedError struct {
	cause  error
	unsent bool
}

// Mark returns cause as an error that matches [ErrNotSent] if unsent is true, and only then.
func Mark(cause error, unsent bool) error { return &markedError{cause, unsent} }

// MaybeSent keeps cause from matching [ErrNotSent], and wraps it only if it would.
func MaybeSent(cause error) error {
	if errors.Is(cause, ErrNotSent) {
		return &markedError{cause, false}
	}
	return cause
}

func (e *markedError) Error() string {
	switch {
	case e.unsent == errors.Is(e.cause, ErrNotSent):
		return e.cause.Error()
	case e.unsent:
		return ErrNotSent.Error() + ": " + e.cause.Error()
	}
	return "unifapi: the call may have been billed before this ended it: " + e.cause.Error()
}

// Unwrap hides a cause that would wrongly match ErrNotSent. Is and As still reach it.
func (e *markedError) Unwrap() error {
	if !e.unsent && errors.Is(e.cause, ErrNotSent) {
		return nil
	}
	return e.cause
}

func (e *markedError) Is(target error) bool {
	if target == ErrNotSent {
		return e.unsent
	}
	return errors.Is(e.cause, target)
}

func (e *markedError) As(target any) bool { return errors.As(e.cause, target) }

// Timeout is here because url.Error asks only the error that it wraps directly.
func (e *markedError) Timeout() bool {
	var cause interface{ Timeout() bool }
	return errors.As(e.cause, &cause) && cause.Timeout()
}
