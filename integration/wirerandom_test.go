package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
)

// randomActions are drawn with equal chance, so the repeated ones are more likely.
var randomActions = map[protocol][]action{
	overHTTP1: {
		answer200, answer200, answer200, answer200, answer200, answerFree429, answerFree429, answerBilled429, answer503,
		answerAndClose, cutHeader, cutBody, closeConn, closeConn, resetConn, resetConn, stall,
	},
	overHTTP2: {
		answer200, answer200, answer200, answer200, answer200, answer200, answer200, answer200, answer200, answer200,
		answerFree429, answerFree429, answerFree429, answerFree429, answerBilled429, answerBilled429, answer503,
		answerAndClose, cutHeader, cutBody, closeConn, resetConn, stall, stall,
		protocolError, protocolError, internalError, refusedStream, goAway,
	},
}

// randomCall is one call's plan, which the seed fixes, and what came of it.
type randomCall struct {
	path, method string
	body         io.Reader
	actions      []action // for its arrivals, in order
	maxRetries   int
	// If not 0, these end the call at whatever point it has reached by then.
	cancelAfter, attemptTimeout time.Duration

	ctx    context.Context
	cancel context.CancelCauseFunc

	sends, retries atomic.Int32
	outcome        rig.Outcome
}

func newRandomCall(ctx context.Context, random *rand.Rand, p protocol, path string) *randomCall {
	c := &randomCall{path: path, method: http.MethodGet}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	switch random.IntN(4) {
	case 0:
		c.method, c.body = http.MethodPost, strings.NewReader("{}")
	case 1:
		c.method, c.body = http.MethodPost, io.MultiReader(strings.NewReader("{}")) // has no GetBody
	}
	for range 4 {
		c.actions = append(c.actions, randomActions[p][random.IntN(len(randomActions[p]))])
	}
	soon := 1 + time.Duration(random.Int64N(int64(5*ms)))>>random.IntN(6)
	switch random.IntN(10) {
	case 0, 1:
		c.cancelAfter = soon
	case 2:
		c.attemptTimeout = soon
	case 3:
		c.maxRetries = 1
	}
	return c
}

// interrupt cancels the call as errgroup does when a sibling fails unsent.
func (c *randomCall) interrupt() { c.cancel(fmt.Errorf("another call: %w", unifapi.ErrNotSent)) }

// run makes the call on a budget of its own, so that no call's failure holds
// another back. The connections are shared through base.
func (c *randomCall) run(server *wireServer, base *http.Transport) {
	defer c.cancel(nil)
	opts := []unifapi.Option{
		unifapi.WithBaseURL(server.url), unifapi.WithPrivatePacer(), unifapi.WithTransport(base), unifapi.WithMaxRetries(c.maxRetries),
		unifapi.WithHook(func(e unifapi.Event) {
			switch e.Kind {
			case unifapi.EventSend:
				c.sends.Add(1)
			case unifapi.EventRetry:
				c.retries.Add(1)
			}
		}),
	}
	if c.attemptTimeout > 0 {
		opts = append(opts, unifapi.WithAttemptTimeout(c.attemptTimeout))
	}
	if c.cancelAfter > 0 {
		defer time.AfterFunc(c.cancelAfter, c.interrupt).Stop()
	}
	c.outcome = rig.Finish(unifapi.NewClient(rig.Key, opts...).Do(rig.Request(c.ctx, c.method, c.path, c.body)))
}

// brokenPromise says what is wrong with the call, given what the server read, or is "".
func (c *randomCall) brokenPromise(p protocol, arrivals []arrival) string {
	attempts := 1 + int(c.retries.Load())
	var repeatable, billable int
	for _, a := range arrivals {
		switch a.action {
		case closeConn, resetConn:
			if p == overHTTP1 && c.method == http.MethodGet {
				repeatable++
			}
		case protocolError, refusedStream, goAway:
			repeatable++
		}
		if a.action != answerFree429 {
			billable++
		}
	}
	switch {
	case len(arrivals) > 2*attempts:
		return "an attempt arrived more than twice"
	case len(arrivals) > attempts+repeatable:
		return "an attempt was repeated where net/http would not repeat it"
	case len(arrivals) > int(c.sends.Load()):
		return "an arrival was not shown to the hook"
	case errors.Is(c.outcome.Err, unifapi.ErrNotSent) && billable > 0:
		return "the error matches ErrNotSent, but the call may have been billed"
	}
	return ""
}

// The seed fixes each call's plan, but not how the calls interleave. So each
// check has to hold for any timing.
func TestWireRandomFailures(t *testing.T) {
	rig.Long(t)
	const calls, atOnce = 600, 6
	eachProtocol(t, fmt.Sprint("seed ", *rig.Seed), func(t *testing.T, p protocol) {
		t.Parallel()
		random := rand.New(rand.NewPCG(*rig.Seed, 0))
		ctx := patientContext(t)
		var plan []*randomCall
		byPath := map[string]*randomCall{}
		for i := range calls {
			c := newRandomCall(ctx, random, p, fmt.Sprint("/", i))
			plan, byPath[c.path] = append(plan, c), c
		}

		server := newWireServer(t, p, func(a arrival) action {
			c := byPath[a.path]
			act := c.actions[min(a.nth, len(c.actions))-1]
			if act == stall {
				time.AfterFunc(5*ms, c.interrupt)
			}
			return act
		})
		server.retryAfter = 1
		server.rejectConn = func(conn int) bool { return rand.New(rand.NewPCG(*rig.Seed, uint64(conn))).IntN(12) == 0 }
		server.listen(t)
		base := trustingTransport()
		defer base.CloseIdleConnections()

		// A call that takes long, as in a backoff, lets the next one start.
		var running sync.WaitGroup
		slots := make(chan struct{}, atOnce)
		for _, c := range plan {
			slots <- struct{}{}
			release := sync.OnceFunc(func() { <-slots })
			running.Go(func() {
				defer release()
				defer time.AfterFunc(50*ms, release).Stop()
				c.run(server, base)
			})
		}
		running.Wait()
		server.close()
		if ctx.Err() != nil {
			t.Error("a call hung")
		}

		var served, repeated, unsent int
		for _, c := range plan {
			arrivals := server.arrived(c.path)
			if broken := c.brokenPromise(p, arrivals); broken != "" {
				t.Errorf("%s %s: %s\n%d sends, %d retries, %+v\narrivals: %+v", c.method, c.path, broken, c.sends.Load(), c.retries.Load(), c.outcome, arrivals)
			}
			switch {
			case errors.Is(c.outcome.Err, unifapi.ErrNotSent):
				unsent++
			case len(arrivals) > 1+int(c.retries.Load()):
				repeated++
			case c.outcome.Err == nil && c.outcome.Status == http.StatusOK:
				served++
			}
		}
		t.Logf("of %d calls, %d were served at once, %d repeated by net/http and %d unsent", calls, served, repeated, unsent)
		if served == 0 || repeated == 0 || unsent == 0 {
			t.Error("the run did not reach every kind of outcome")
		}
	})
}
