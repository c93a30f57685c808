// Package pool runs a function over many inputs, and stops without throwing
// away what was paid for.
//
// The pool does no pacing of its own. Its workers share a unifapi client, which
// holds them back as the quota requires.
package pool

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"
)

const (
	defaultWorkers = 64
	maxWorkers     = 100_000
	// grace is how long the functions of a stopped run may go on. It lies above
	// the client's default attempt timeout.
	grace = 5 * time.Minute
)

// ErrStopped is matched by the error of each input that a stop cut short, and
// of the first input that it kept from starting.
var ErrStopped = errors.New("pool: the run stopped")

// Result is what became of one input.
type Result[In, Out any] struct {
	// Index is the input's position in the sequence, from 0.
	Index int
	Input In
	// Value is what the function returned, beside an error too.
	Value Out
	Err   error
}

// An Option configures [Map].
type Option func(*config)

type config struct{ workers int }

// newConfig returns a usable config even beside an error, so that the run can
// start and report that error.
func newConfig(opts []Option) (config, error) {
	c := config{workers: defaultWorkers}
	for _, opt := range opts {
		if opt == nil {
			return config{workers: 1}, errors.New("an option is nil")
		}
		opt(&c)
	}
	if c.workers < 1 || c.workers > maxWorkers {
		return config{workers: 1}, fmt.Errorf("WithWorkers: %d is not between 1 and %d", c.workers, maxWorkers)
	}
	return c, nil
}

// WithWorkers sets how many inputs are worked on at once, from 1 to 100,000.
// The default is 64, enough to have a whole quota of 60 in flight. With
// [unifapi.WithBatching], use ten for each place in a batch, so that batches fill.
func WithWorkers(n int) Option {
	return func(c *config) { c.workers = n }
}

// Map calls fn on each input, concurrently, and yields each input's result
// exactly once, as it finishes. Each range over the sequence is a new run.
//
// An input keeps its worker until the loop's body has dealt with its result. So
// memory does not depend on the number of inputs, which may be endless, and a
// slow consumer slows the work.
//
// # Stopping
//
// One input's failure does not stop the rest, unless every call would share it:
// a [*unifapi.Error] with status 401 or 402, [unifapi.ErrSpendLimit], a missing or
// malformed key, a bad client option, or an untrusted certificate. That, or the end of
// ctx, stops the run: no new input starts, calls not yet sent fail with
// [unifapi.ErrNotSent], and sent ones finish and are yielded. The last result is then the
// first input that never started, if there is one, with an error that matches [ErrStopped].
//
// For this to work, fn must make its calls with the context that it is given.
// That context has ctx's values but not its deadline. A stop cancels it only if
// the run is still going 5 minutes later. The end of the run does not cancel it,
// so a response that fn returned can be read after the loop.
//
// Leaving the loop early cancels it at once. So does a panic in fn or inputs, which
// is raised again in the caller's goroutine with its stack. That cuts sent calls off,
// unless the client has a cache or a spend limit; see [unifapi.Transport.Drain].
// The loop ends only when every fn has returned. Except after a panic it also
// waits for inputs, so a sequence that blocks holds it until its next value.
func Map[In, Out any](
	ctx context.Context, inputs iter.Seq[In], fn func(context.Context, In) (Out, error), opts ...Option,
) iter.Seq[Result[In, Out]] {
	c, configErr := newConfig(opts)
	return func(yield func(Result[In, Out]) bool) {
		r := newRun(ctx)
		defer r.close()
		if configErr != nil {
			r.stop(configErr)
		}

		// A slot covers an input from its start until it has been yielded, so a
		// send to results never blocks.
		slots := make(chan struct{}, c.workers)
		results := make(chan Result[In, Out], c.workers)
		var running sync.WaitGroup
		work := func(result Result[In, Out]) {
			defer running.Done()
			defer func() { results <- result }()
			r.guard(func() {
				result.Value, result.Err = fn(r.ctx, result.Input)
				if cause := findStopCause(result.Err); cause != nil {
					r.stop(cause)
				}
			})
		}
		var unstarted *Result[In, Out]
		go func() {
			defer close(results)
			defer running.Wait()
			r.guard(func() {
				index := 0
				for input := range inputs {
					select {
					case slots <- struct{}{}:
					case <-r.signal.Done():
					}
					if err := r.unstartedError(); err != nil {
						unstarted = &Result[In, Out]{Index: index, Input: input, Err: err}
						return
					}
					running.Add(1)
					go work(Result[In, Out]{Index: index, Input: input})
					index++
				}
			})
		}()
		finished := false
		defer func() {
			if finished {
				return
			}
			r.abort()
			// Drain results until it is closed, which waits for inputs too. After a panic, inputs
			// may be blocked, so end once the only slot taken is that of the last result received.
			for r.fault.Load() == nil || len(slots) > 1 {
				if _, open := <-results; !open {
					break
				}
				<-slots
			}
		}()

		for result := range results {
			if r.fault.Load() != nil || !yield(result) {
				return
			}
			<-slots
		}
		finished = r.fault.Load() == nil
		if finished && unstarted != nil {
			yield(*unstarted)
		}
	}
}
