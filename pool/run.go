package pool

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
)

// run is the life of one range over Map: its goroutines, and the ways it ends.
type run struct {
	ctx    context.Context // for fn
	signal halt.Signal
	// stop keeps anything more from being sent; cancel ends sent calls too.
	stop, cancel context.CancelCauseFunc

	// watcher cancels a stopped run after the grace period, unless endWatch comes first.
	watcher  sync.WaitGroup
	endWatch context.CancelFunc

	unlink []func() bool
	fault  atomic.Pointer[fault]
}

func newRun(parent context.Context) *run {
	r := new(run)
	r.signal.Stop, r.stop = context.WithCancelCause(parent)
	r.signal.Abort, r.cancel = context.WithCancelCause(context.WithoutCancel(parent))
	r.signal.Why = sync.OnceValue(func() error {
		cause := halt.ContextError(parent)
		if cause == nil {
			cause = context.Cause(r.signal.Stop)
		}
		if errors.Is(cause, ErrStopped) {
			return cause
		}
		return fmt.Errorf("%w: %w", ErrStopped, cause)
	})
	r.ctx = halt.With(r.signal.Abort, &r.signal)

	// A pool within a pool's function ends as the outer one does.
	if outer := halt.From(parent); outer != nil {
		if err := outer.Err(); err != nil {
			r.stop(err)
		}
		r.unlink = append(r.unlink,
			context.AfterFunc(outer.Stop, func() { r.stop(outer.Err()) }),
			context.AfterFunc(outer.Abort, r.abort))
	}
	var watching context.Context
	watching, r.endWatch = context.WithCancel(r.ctx)
	r.watcher.Go(func() {
		<-r.signal.Done()
		if halt.Sleep(watching, grace) == nil {
			r.cancel(r.signal.Why())
		}
	})
	return r
}

// stopCause stands for a failure that every further call would share. It has that failure's
// text but does not wrap it: the inputs that it stops got no response themselves, so their
// errors must not hold a *unifapi.Error.
type stopCause struct {
	text     string
	sentinel error // unifapi.ErrSpendLimit if the failure matched it, or else nil
}

func (c *stopCause) Error() string { return c.text }
func (c *stopCause) Unwrap() error { return c.sentinel }

// findStopCause returns nil if err is no reason to stop. It searches err's whole tree,
// whereas errors.As would end at a 404 that is joined before a 402.
func findStopCause(err error) *stopCause {
	if errors.Is(err, unifapi.ErrSpendLimit) {
		return &stopCause{text: err.Error(), sentinel: unifapi.ErrSpendLimit}
	}
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case *stopCause, *halt.Fatal:
		return &stopCause{text: e.Error()}
	case *unifapi.Error:
		if e != nil && (e.StatusCode == http.StatusUnauthorized || e.StatusCode == http.StatusPaymentRequired) {
			return &stopCause{text: e.Error()}
		}
	case interface{ Unwrap() error }:
		return findStopCause(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if cause := findStopCause(inner); cause != nil {
				return cause
			}
		}
	}
	return nil
}

// unstartedError is nil while new inputs may start.
func (r *run) unstartedError() error {
	if err := r.signal.Err(); err != nil {
		return fmt.Errorf("%w; this input and any after it never started (%w)", err, unifapi.ErrNotSent)
	}
	return nil
}

func (r *run) abort() {
	r.stop(context.Canceled)
	r.cancel(nil)
}

// guard calls f, and aborts the run if f does not return.
func (r *run) guard(f func()) {
	returned := false
	defer func() {
		if !returned {
			r.fault.CompareAndSwap(nil, &fault{recover(), debug.Stack()})
			r.abort()
		}
	}()
	f()
	returned = true
}

// close frees a run whose functions have all returned, and passes on a fault.
// It does not cancel their context, which a response body needs until it is read.
func (r *run) close() {
	r.stop(errors.New("it was over before this call was made"))
	r.endWatch()
	for _, unlink := range r.unlink {
		unlink()
	}
	r.watcher.Wait()
	switch f := r.fault.Load(); {
	case f == nil:
	case f.value == nil:
		runtime.Goexit() // as t.Fatal in fn intends
	default:
		panic(f)
	}
}

// fault is a goroutine's panic, or its runtime.Goexit if value is nil.
type fault struct {
	value any
	stack []byte
}

func (f *fault) Error() string {
	return fmt.Sprintf("%v\n\nin a pool's %s", f.value, f.stack)
}

func (f *fault) Unwrap() error {
	err, _ := f.value.(error)
	return err
}
