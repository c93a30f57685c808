// Package timeout is context.WithTimeout for one HTTP request.
//
// net/http derives a context from each request's. A standard parent makes a map
// for that one child, which is the largest part of what the client adds to a call
// over loopback. This one keeps no list of children, and can be embedded in what
// a request allocates anyway. The child watches it from a goroutine instead, which
// ends with the request, and measures faster than an AfterFunc method does.
package timeout

import (
	"context"
	"sync"
	"time"
)

// Context ends when its parent does, when its time is up, or on Cancel. Call
// Start once, before anything else.
type Context struct {
	parent   context.Context
	deadline time.Time
	done     chan struct{}

	mu      sync.Mutex
	err     error
	expired bool
	timer   *time.Timer // nil if the parent's deadline comes first
	unlink  func() bool // nil if the parent never ends
}

// Start begins the time.
func (c *Context) Start(parent context.Context, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parent, c.deadline, c.done = parent, time.Now().Add(d), make(chan struct{})
	if deadline, ok := parent.Deadline(); ok && !deadline.After(c.deadline) {
		c.deadline = deadline
	} else {
		c.timer = time.AfterFunc(d, func() { c.end(context.DeadlineExceeded, true) })
	}
	if err := parent.Err(); err != nil {
		c.endLocked(err, false)
	} else if parent.Done() != nil {
		c.unlink = context.AfterFunc(parent, func() { c.end(parent.Err(), false) })
	}
}

// Cancel ends the context, and frees its timer.
func (c *Context) Cancel() { c.end(context.Canceled, false) }

// Expired reports whether it was the context's own time that ended it.
func (c *Context) Expired() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.expired
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) { return c.deadline, true }

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.done }

// Value implements context.Context.
func (c *Context) Value(key any) any { return c.parent.Value(key) }

// Err implements context.Context.
func (c *Context) Err() error {
	if err := c.parent.Err(); err != nil {
		c.end(err, false) // word of it may still be on its way
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Context) end(err error, expired bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(err, expired)
}

func (c *Context) endLocked(err error, expired bool) {
	if c.err != nil {
		return
	}
	c.err, c.expired = err, expired
	close(c.done)
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.unlink != nil {
		c.unlink()
	}
}
