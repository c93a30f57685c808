package bulk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/tick"
	"github.com/unifapi/unifapi/pool"
)

const (
	// A job with batches has workers for this many, to keep them full at the documented quota.
	batchesAtOnce = 10
	// A worker takes about 25 KiB, so more than the most would take a million rows past 200 MiB.
	minBatchWorkers, maxBatchWorkers = 1000, 3500

	callWorkers = 64 // for a job with no batches: few, so that a stop leaves few listings half read
	maxUnusable = 10 // this many answers, with no page among them, stop a job with --all
)

// finalErrors are the API's types of error that a later run would only get again.
var finalErrors = []string{"validation_error", "invalid_id", "not_found", "upstream_error", "response_shape_error"}

// Workers is how many of the job's requests may be under way at once.
func (j *Job) Workers() int {
	if j.Batched == j.Calls {
		return callWorkers
	}
	return min(max(batchesAtOnce*j.batchSize, minBatchWorkers), maxBatchWorkers)
}

// fetchAll makes the calls that the journal lacks. It returns why it stopped early, if it did.
func (j *Job) fetchAll(ctx context.Context, client *http.Client) error {
	defer tick.Every(time.Second, func() { _ = j.journal.file.Sync() })() // against a power cut
	ctx, j.stop = context.WithCancelCause(ctx)
	defer j.stop(nil)
	pending := func(yield func(call) bool) {
		if err := j.yieldPending(ctx, yield); err != nil && !errors.Is(err, pool.ErrStopped) {
			j.stop(err)
		}
	}
	work := func(ctx context.Context, c call) (none struct{}, err error) { return none, j.fetch(ctx, client, c) }
	var stopped error
	for result := range pool.Map(ctx, pending, work, pool.WithWorkers(j.Workers())) {
		if errors.Is(result.Err, pool.ErrStopped) {
			stopped = cmp.Or(stopped, result.Err)
		}
	}
	switch done, _, _ := j.Progress(); {
	case j.isNoListing():
		return request.ErrNoListing
	case done == j.Rows:
		return nil
	}
	return cmp.Or(context.Cause(ctx), stopped)
}

// yieldPending yields each distinct call that has more to fetch, and counts those that an earlier
// run completed. It returns pool.ErrStopped if yield wants no more.
func (j *Job) yieldPending(ctx context.Context, yield func(call) bool) error {
	return j.eachCall(func(c call) error {
		if j.sharers[c.Index] == 0 {
			return nil
		}
		last, _, err := j.journal.last(c.id)
		if last.Data != nil {
			j.sawPage.Store(true)
		} else if last.Error != nil && last.Error.Answer != nil {
			j.unusable.Add(1)
		}
		c.next = last.Next
		switch {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case !last.Pending:
			j.count(c, last)
		case !yield(c):
			return pool.ErrStopped
		}
		return nil
	})
}

// count adds the rows that share a call to the job's progress, by the call's last record.
func (j *Job) count(c call, last record) {
	switch rows := int64(j.sharers[c.Index]); {
	case !last.Pending:
		j.done.Add(rows)
		if last.Error != nil {
			j.failed.Add(rows)
		}
	case last.Error != nil:
		j.retryable.Add(rows)
	}
}

// fetch completes one call. It returns the call's error, because some errors make the pool stop.
func (j *Job) fetch(ctx context.Context, client *http.Client, c call) error {
	if !j.template.all {
		resp, err := c.Send(ctx, client)
		switch {
		case resp != nil && errors.Is(err, unifapi.ErrTruncated): // an unsent call can have this error too
			return j.stopAtCut(c, resp.Data, err)
		case err != nil:
			return j.fail(c, "", err)
		}
		return j.save(c, record{Data: resp.Data})
	}
	var cut json.RawMessage // the items of a page that was cut short, whose error comes next
	for page, err := range c.Pages(ctx, client, c.next) {
		switch {
		case cut != nil:
			return j.stopAtCut(c, cut, err)
		case err != nil:
			return j.fail(c, page.Next, err)
		}
		j.sawPage.Store(true)
		r := record{Data: encode(append([]json.RawMessage{}, page.Items...)), Pending: !page.Last, Next: page.Next}
		if page.Billing.TruncatedDueToBalance {
			cut = r.Data
			continue
		}
		if err := j.save(c, r); err != nil {
			return err
		}
		c.next = r.Next
	}
	return nil
}

// save adds a call's record to the journal and to the progress. It stops the job if it cannot.
func (j *Job) save(c call, r record) error {
	r.Call = c.id
	if err := j.journal.add(r); err != nil {
		j.stop(fmt.Errorf("writing the journal: %w", err))
		return err
	}
	j.count(c, r)
	return nil
}

// stopAtCut saves a page that may be incomplete, and stops the job. The output shows its data
// until a later run buys the page again.
func (j *Job) stopAtCut(c call, data json.RawMessage, cause error) error {
	defer j.stop(cause) // after the save, whose own error would matter more
	cut := &failure{Status: http.StatusOK, Type: "cut_short", Message: exit.Message(cause)}
	return cmp.Or(j.save(c, record{Data: data, Error: cut, Pending: true, Next: c.next}), cause)
}

// fail saves a call's error. An error of the whole job, such as a lack of credits, stops it instead.
func (j *Job) fail(c call, next string, err error) error {
	r := record{Next: next, Pending: true, Error: &failure{Type: "network_error", Message: err.Error()}}
	last, _, _ := j.journal.last(c.id) // an error leaves it empty
	api, answered := errors.AsType[*unifapi.Error](err)
	odd, undecodable := errors.AsType[*unifapi.DecodeError](err)
	switch {
	case errors.Is(err, pool.ErrStopped):
		return err
	case exit.OutOfCredits(err) || answered && api.StatusCode == http.StatusUnauthorized:
		j.stop(err)
		return err
	case answered:
		r.Error = &failure{Status: api.StatusCode, Type: cmp.Or(api.Type, "http_error"), Message: api.Message}
		// A lookup's 5xx may be that of its whole batch, so it is final only when it comes again.
		inDoubt := c.batchSize > 1 && api.StatusCode >= 500 && (last.Error == nil || last.Error.Type != api.Type)
		r.Pending = inDoubt || !slices.Contains(finalErrors, api.Type)
	case undecodable:
		r.Error = &failure{Status: http.StatusOK, Type: "unreadable_answer", Message: odd.Error()}
		// The API's own answer would be the same next time, unlike a gateway's or one that broke off.
		if json.Valid(odd.Body) && (odd.RequestID != "" || odd.Billing.CreditsCharged > 0) {
			r.Pending, r.Error.Answer = false, odd.Body
			if j.unusable.Add(1) >= maxUnusable && j.isNoListing() {
				j.stop(request.ErrNoListing)
			}
		}
	case errors.Is(err, unifapi.ErrBrokenPaging):
		r.Error, r.Pending = &failure{Status: http.StatusOK, Type: "broken_paging", Message: err.Error()}, false
	}
	if last.Error != nil { // a cut page stays until it is bought whole
		r.Data = last.Data
	}
	return cmp.Or(j.save(c, r), err)
}

// isNoListing reports whether a job with --all has had answers, and none that was a page.
func (j *Job) isNoListing() bool { return j.template.all && j.unusable.Load() > 0 && !j.sawPage.Load() }
