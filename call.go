package unifapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/wire"
)

// call is one caller's request to the API. It is the upper of the transport's two layers:
//
//	spare key → cache → join a job, or start one → wait
//
// The lower one is [job].
type call struct {
	*Transport
	req *http.Request // as the caller made it, but with a full URL
	// key is the key to send. owner is the one that the request came with, under which its
	// answer is cached.
	key   credential
	owner keyID
	stop  *halt.Signal // of the caller's pool, if any
	// hasSpare is true if the call can still turn to the spare key. waited is how long it has
	// waited before it did.
	hasSpare bool
	waited   time.Duration
}

// outcome is how a call ended.
type outcome struct {
	share.Result
	key credential // that was sent
	// shared is true if others may have the same response, so that the caller needs a copy.
	shared, cached, triedSpare bool
}

// do makes the call, and tells the hooks how it ended. If invalid is not nil, the call fails
// with that error, unsent.
func (c *call) do(invalid error) (resp *http.Response, err error) {
	var o outcome
	if len(c.hooks) > 0 {
		began := time.Now()
		defer func() { c.reporter().done(&o, time.Since(began), resp, err) }()
	}
	switch {
	case invalid != nil:
		o.Cause = invalid
	case c.spare.header != nil && c.key.id == c.Transport.key.id:
		o = c.fetchWithSpare()
	default:
		o = c.fetch()
	}
	billable := o.Billable || redirected(c.req)
	resp, err = c.conclude(&o, billable)
	if err != nil {
		return nil, wire.Mark(err, !billable)
	}
	return resp, nil
}

// fetch gets the call's answer under c.key. The request is rewindable if it can be.
func (c *call) fetch() (o outcome) {
	switch id, body, how := c.chooseSharing(); how {
	case alone:
		o.Result = c.runAlone()
	case private:
		o.Result = c.awaitPrivate(&id, body)
	case shared:
		o.Result, o.cached = c.awaitShared(&id, body)
		o.shared = true
	}
	o.key, o.Cause = c.key, deadlineError(o.Cause)
	return o
}

// sharing is how a call gets its answer.
type sharing int

const (
	alone   sharing = iota // it runs its job itself
	private                // its job has a goroutine, so that it can outlive the caller
	shared                 // it may also get a cached answer, or share its job with others
)

// chooseSharing decides how the call gets its answer. For a call that does not go alone, it also
// returns the request's identity and a copy of its body, and closes the body.
func (c *call) chooseSharing() (id identity, body []byte, how sharing) {
	// A metered call needs a group even if nobody shares it: its job must run on to the bill if
	// the caller leaves, and an earlier caller may have abandoned a job for the same request.
	if c.table.RunToAnswer && c.meter != nil && (c.req.Context().Done() != nil || c.table.HasAbandoned()) {
		how = private
	}
	if !c.shares && how == alone {
		return identity{}, nil, alone
	}
	body, ok := wire.CopyBody(c.req)
	if !ok {
		return identity{}, nil, alone
	}
	id = c.identify(body)
	if c.shares && id.repeatable {
		how = shared
	}
	if how != alone {
		wire.Close(c.req.Body)
	}
	return id, body, how
}

func (c *call) runAlone() share.Result {
	lone := share.NewLone(c.caller())
	j := &job{Transport: c.Transport, ctx: c.req.Context(), party: lone, req: c.req, key: c.key, stop: c.stop}
	return lone.Finish(j.run())
}

// awaitShared gets an answer that identical calls may get too.
func (c *call) awaitShared(id *identity, body []byte) (_ share.Result, cached bool) {
	ctx, control := c.req.Context(), c.cacheControl()
	if err := c.stop.Interrupted(ctx); err != nil {
		return share.Result{Cause: err}, false
	}
	// The item is opened first, so that an answer that arrives while the cache is read is not missed.
	item := c.table.Open(id.hash, control.fresh)
	defer item.Close()
	hit, save := c.lookUp(id.cacheHash, control)
	if err := halt.ContextError(ctx); err != nil {
		return share.Result{Cause: err}, false
	}
	if hit.Response != nil {
		return share.Result{Last: hit}, true
	}
	r := share.Request{Form: id.form, Kind: id.kind, Value: id.value, Save: save, SaveAs: id.cacheHash}
	r.Run = c.detachedJob(body, id.form, true)
	return item.Await(ctx, c.caller(), r), false
}

// awaitPrivate gets a response that is this call's alone, as the server sent it.
func (c *call) awaitPrivate(id *identity, body []byte) share.Result {
	ctx := c.req.Context()
	if err := c.stop.Interrupted(ctx); err != nil {
		return share.Result{Cause: err}
	}
	hash := id.hash
	if c.cacheControl().fresh || c.req.Header.Get("Accept-Encoding") != "" { // no other call's response will do
		hash = share.Hash{}
	}
	item := c.table.OpenPrivate(hash)
	defer item.Close()
	r := item.Await(ctx, c.caller(), share.Request{Run: c.detachedJob(body, nil, false)})
	if r.Last.Body.TooLarge() { // the rest is still to come, and only while the caller wants it
		rest := r.Last.Response.Body
		context.AfterFunc(ctx, func() { wire.Close(rest) })
	}
	return r
}

// detachedJob returns what makes c's job for a group. The caller may be gone by then, so it
// keeps nothing of the caller's: not its buffer, and not the channel through which
// http.Client enforces a Timeout.
func (c *call) detachedJob(body []byte, form *operation.BatchForm, shared bool) func(context.Context, *share.Group) {
	t, key, template := c.Transport, c.key, c.req.Clone(context.Background())
	template.Cancel = nil //nolint:staticcheck // http.Client still sets it
	if shared {           // the callers may accept different encodings, so all of them get none
		template.Header.Del("Accept-Encoding")
	}
	return func(ctx context.Context, g *share.Group) {
		j := &job{Transport: t, ctx: ctx, party: g, req: template.WithContext(ctx), key: key, form: form, shared: shared}
		wire.SetBody(j.req, body)
		last, cause := j.run()
		if g.Finish(last, cause) {
			j.reporter().abandoned(last)
		}
	}
}

// caller describes c to a job that it joins now.
func (c *call) caller() share.Caller {
	caller := gate.Caller{Since: time.Now(), HasFallback: c.hasSpare}
	if !c.playing { // a replay takes no time, so no deadline is too near for it
		caller.Deadline, _ = c.req.Context().Deadline()
	}
	if c.maxWait > 0 {
		caller.SendBy = caller.Since.Add(c.maxWait - c.waited)
	}
	return share.Caller{Caller: caller, Stop: c.stop}
}

// conclude turns an outcome into the caller's response or error.
//
// If a retry could not be made, the caller gets the response that was to be retried. But a
// call that was cancelled or stopped, or met a spend limit, gets an error, which tells both
// that and the last failure.
func (c *call) conclude(o *outcome, billable bool) (*http.Response, error) {
	if o.Last.Response == nil {
		return nil, afterFailure(o.Cause, o.Last.Err)
	}
	resp := c.respond(o)
	if o.Cause == nil || c.stop.Interrupted(c.req.Context()) == nil && !errors.Is(o.Cause, ErrSpendLimit) {
		return resp, nil
	}
	last := CheckResponse(resp)
	if !billable {
		last = errors.New(last.Error()) // an *Error would suggest a bill
	}
	return nil, afterFailure(o.Cause, last)
}

// afterFailure joins why a call ended to the failure of its last attempt. One of them may be nil.
func afterFailure(cause, last error) error {
	switch {
	case cause == nil:
		return last
	case last == nil:
		return cause
	}
	return fmt.Errorf("%w; the last attempt failed: %w", cause, last)
}

// respond returns the caller's own response for an outcome that has one.
func (c *call) respond(o *outcome) *http.Response {
	resp, body := o.Last.Response, o.Last.Body
	switch {
	case o.Last.CutBy != "": // it reads as a page that the balance cut short, so that no reader takes it for whole
		body.Data = envelope.MarkTruncated(body.Data)
		resp = body.Response(resp.StatusCode, resp.Header)
		resp.Header.Set(cutHeader, o.Last.CutBy)
	case o.shared:
		resp = body.Response(resp.StatusCode, resp.Header)
	}
	annotate(resp, c.req, annotation{key: o.key, body: body, batched: o.Last.Batched})
	return resp
}

func (c *call) reporter() reporter { return reporter{config: &c.config, req: c.req, key: c.key} }
