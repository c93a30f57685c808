package bulk

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/tick"
	"github.com/unifapi/unifapi/pool"
)

// Those of the job's own types of error that it looks for.
const (
	cutShort = "cut_short"
	noDate   = "no_date"
)

// These are the API's types of error that can be final.
var (
	// recordErrors are about the record that was asked for. They and a validation_error are final at once.
	recordErrors = []string{"invalid_id", "not_found"}
	// lastingErrors are final once maxStrikes runs have got one for the row's own call, outside an outage.
	lastingErrors = []string{"upstream_error", "response_shape_error"}
)

const maxStrikes = 3

// fetchAll makes the calls that the journal lacks. It returns why it stopped early, if it did.
func (j *Job) fetchAll(ctx context.Context, client request.Client) error {
	verdict := func() error { return j.tally.verdict(j.Rows, j.template.all) }
	if err := verdict(); err != nil {
		return err
	}
	defer tick.Every(time.Second, func() { _ = j.journal.file.Sync() })() // against a power cut
	ctx, j.stop = context.WithCancelCause(ctx)
	defer j.stop(nil)
	due := func(yield func(call) bool) {
		if err := j.yieldDue(ctx, yield); err != nil && !errors.Is(err, pool.ErrStopped) {
			j.stop(err)
		}
	}
	work := func(ctx context.Context, c call) (none struct{}, err error) {
		err = j.fetch(ctx, client, c)
		if err := verdict(); err != nil {
			j.stop(err)
		}
		return none, err
	}
	var stopped error
	for result := range pool.Map(ctx, due, work, pool.WithWorkers(j.Workers())) {
		if errors.Is(result.Err, pool.ErrStopped) {
			stopped = cmp.Or(stopped, result.Err)
		}
	}
	if j.Progress().Done == j.Rows && j.tally.outage == nil {
		return verdict()
	}
	return cmp.Or(context.Cause(ctx), stopped)
}

// yieldDue yields each call that has something to buy. It returns pool.ErrStopped if yield wants no more.
func (j *Job) yieldDue(ctx context.Context, yield func(call) bool) error {
	for before := range retry {
		now := before + 1
		if !slices.Contains(j.turns, now) {
			continue
		}
		pick := func(c *call) (bool, error) { return j.turns[c.Index] == now, ctx.Err() }
		err := j.eachBatch(pick, func(batch []call) error {
			for _, c := range batch {
				if !yield(c) {
					return pool.ErrStopped
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch takes one call as far as this run can. It returns the call's error, because some errors
// make the pool stop.
func (j *Job) fetch(ctx context.Context, client request.Client, c call) error {
	s, err := j.stateOf(c)
	if err != nil {
		j.stop(fmt.Errorf("reading the journal: %w", err))
		return err
	}
	f := fetcher{Job: j, client: client, call: c, state: s}
	if s.strikes > 0 && c.info.BatchSize > 1 { // no batch takes it, so that its next failure is its own too
		f.opts = []unifapi.CallOption{unifapi.WithHeader("Idempotency-Key", rand.Text())}
	}
	for f.due && (f.last.Error == nil || !f.last.Pending) { // a failure that may pass waits for the next run
		if s.listing == nil {
			err = f.fetchAnswer(ctx)
		} else {
			err = f.fetchPages(ctx, s.listing.due())
		}
		if f.stopped {
			return err
		}
	}
	j.tally.noteTried(c, int(j.sharers[c.Index]), f.state, j.turns[c.Index])
	return err
}

// fetcher is one call's part in a run.
type fetcher struct {
	*Job
	client request.Client
	call   call
	opts   []unifapi.CallOption
	state
	last record // that this run has saved
	// stopped is true if the call has no result, as the whole job stops.
	stopped bool
}

func (f *fetcher) fetchAnswer(ctx context.Context) error {
	resp, err := f.call.Send(ctx, f.client.HTTP, f.opts...)
	if resp == nil {
		return f.fail(record{Data: f.held.Data}, err) // a cut answer stays until it is bought whole
	}
	r := record{Data: resp.Data, Credits: resp.Billing.CreditsCharged}
	if err != nil {
		return f.stopAtCut(r, err)
	}
	return f.save(r)
}

// fetchPages buys pages for the listing's nth pass, for as long as that pass needs them.
func (f *fetcher) fetchPages(ctx context.Context, n int) error {
	l := f.listing
	wanted := func() int {
		switch {
		case !f.call.info.Unpaged:
			return l.wanted(n)
		case n == 0 && l.Limit > 0:
			return l.Limit
		}
		return math.MaxInt // there will be no other page
	}
	var cut *record // a page that was cut short, whose error comes next
	for page, err := range f.call.Pages(ctx, f.client, l.pass(n).next, wanted, f.opts...) {
		switch {
		case cut != nil:
			return f.stopAtCut(*cut, err)
		case err != nil:
			return f.fail(record{Pass: n, Credits: page.Billing.CreditsCharged}, err)
		}
		// The one page of an operation that does not page is bought again only for a larger limit.
		last := page.Last || f.call.info.Unpaged && n > 0
		r := record{
			Data: encode(append([]json.RawMessage{}, page.Items...)), Pending: !last, Next: page.Next,
			Pass: n, Credits: page.Billing.CreditsCharged,
		}
		if page.Billing.TruncatedDueToBalance {
			cut = &r
			continue
		}
		if err := f.save(r); err != nil || l.due() != n {
			return err
		}
	}
	return nil
}

// save adds a record to the journal and to the call's state. It stops the job if it cannot.
func (f *fetcher) save(r record) error {
	r.Call = f.call.id
	r, err := f.journal.add(entry{record: r})
	if err != nil {
		return f.stopJob(fmt.Errorf("writing the journal: %w", err))
	}
	if r.Error == nil || r.Error.Type == cutShort || r.Error.Answer != nil {
		f.tally.noteAnswer()
	}
	if f.listing != nil {
		f.listing.add(newPage(r))
	}
	f.last, f.state = r, stateAfter(r, f.listing)
	return nil
}

func (f *fetcher) stopJob(cause error) error {
	f.stopped = true
	f.stop(cause)
	return cause
}

// stopAtCut saves a page that may be incomplete, and stops the job. The output shows its data
// until a later run buys the page again.
func (f *fetcher) stopAtCut(r record, cause error) error {
	r.Error, r.Pending = &failure{Status: http.StatusOK, Type: cutShort, Message: exit.Message(cause)}, true
	return f.stopJob(cmp.Or(f.save(r), cause))
}

// fail saves a call's error in r. An error of the whole job, such as a lack of credits, stops it instead.
func (f *fetcher) fail(r record, err error) error {
	r.Pending, r.Strikes, r.Error = true, f.strikes, &failure{Type: "network_error", Message: exit.Message(err)}
	api, answered := errors.AsType[*unifapi.Error](err)
	odd, undecodable := errors.AsType[*unifapi.DecodeError](err)
	switch {
	case errors.Is(err, pool.ErrStopped):
		f.stopped = true
		return err
	case exit.OutOfCredits(err) || answered && api.StatusCode == http.StatusUnauthorized:
		return f.stopJob(err)
	case answered:
		r.Error = &failure{Status: api.StatusCode, Type: cmp.Or(api.Type, "http_error"), Message: api.Message}
		if slices.Contains(lastingErrors, api.Type) && !api.Batched && (r.Strikes == 0 || f.wasFinished || f.options.Resume) {
			r.Strikes++
		}
		r.Pending = r.Strikes < maxStrikes && api.Type != "validation_error" && !slices.Contains(recordErrors, api.Type)
	case undecodable:
		r.Error = &failure{Status: http.StatusOK, Type: "unreadable_answer", Message: odd.Error()}
		// The API's own answer would be the same next time, unlike a gateway's or one that broke off.
		if json.Valid(odd.Body) && (odd.RequestID != "" || odd.Billing.CreditsCharged > 0) {
			r.Pending, r.Error.Answer = false, odd.Body
		}
	case errors.Is(err, unifapi.ErrBrokenPaging):
		r.Error, r.Pending = &failure{Status: http.StatusOK, Type: "broken_paging", Message: err.Error()}, false
	}
	return cmp.Or(f.save(r), err)
}
