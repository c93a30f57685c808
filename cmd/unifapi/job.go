package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
)

// workers is enough to keep batches full at the documented quota.
const workers = 1000

// bulkJob is one call for each row of an input.
type bulkJob struct {
	template *template
	input    *input
	all      bool
	journal  *journal

	// copies says for each row how many rows make its call, if it is the first of them, and is
	// 0 for the others.
	copies []int32
	// distinct counts the calls, and apiCalls the fewest that batching can make of them.
	distinct, apiCalls int
	// emptyRows counts the rows that make no call as a cell is empty. firstEmpty names the first.
	emptyRows  int
	firstEmpty error

	// These count rows: those with a final result, those among them whose result is an
	// error, and those whose error may pass.
	rowsDone, rowsFailed, rowsOpen atomic.Int64
}

// rowCall is a row, and its call.
type rowCall struct {
	row
	request
	index     int
	id        callID
	batchSize int
	// empty is set if the row has no call, and says which of its cells is empty.
	empty error
}

// calls yields the call of each row. An error is the last thing yielded.
func (b *bulkJob) calls() iter.Seq2[rowCall, error] {
	return func(yield func(rowCall, error) bool) {
		index := 0
		for r, err := range b.input.rows() {
			if err != nil {
				yield(rowCall{}, err)
				return
			}
			c, err := b.callOf(r, index)
			if index++; !yield(c, err) || err != nil {
				return
			}
		}
	}
}

func (b *bulkJob) callOf(r row, index int) (rowCall, error) {
	c := rowCall{row: r, index: index}
	if i := slices.Index(r.values, ""); i >= 0 {
		c.empty = fmt.Errorf("{%s} is empty", b.template.columns[i].name)
		return c, nil
	}
	c.request = b.template.fill(r.values)
	info, err := c.inspect()
	if err != nil {
		return c, b.input.errorAt(r.line, err)
	}
	if c.id, c.batchSize = callID(info.Hash[:]), info.BatchSize; info.Sample {
		binary.BigEndian.PutUint64(c.id[8:], uint64(index)) // each row buys a sample of its own
	}
	return c, nil
}

// plan checks every row, and finds those that make the same call.
func (b *bulkJob) plan() error {
	first, bySize := map[callID]int32{}, map[int]int{}
	for c, err := range b.calls() {
		if err != nil {
			return err
		}
		b.copies = append(b.copies, 0)
		if c.empty != nil {
			if b.emptyRows++; b.firstEmpty == nil {
				b.firstEmpty = b.input.errorAt(c.line, c.empty)
			}
			continue
		}
		at, seen := first[c.id]
		if !seen {
			at, first[c.id] = int32(c.index), int32(c.index)
			bySize[c.batchSize]++
		}
		b.copies[at]++
	}
	if b.distinct = len(first); b.distinct == 0 {
		return cmp.Or(b.firstEmpty, usagef("%s has a header but no rows", b.input.name))
	}
	b.rowsDone.Store(int64(b.emptyRows))
	b.rowsFailed.Store(int64(b.emptyRows))
	for size, n := range bySize {
		b.apiCalls += (n + size - 1) / size
	}
	return nil
}

// fetchAll makes the calls that the journal lacks. It returns why it stopped early, if it did.
func (b *bulkJob) fetchAll(ctx context.Context, client *http.Client) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	firstCalls := func(yield func(rowCall) bool) {
		for c, err := range b.calls() {
			if err != nil {
				stop(err)
				return
			}
			if b.copies[c.index] > 0 && !yield(c) {
				return
			}
		}
	}
	work := func(ctx context.Context, c rowCall) (record, error) {
		r, err := b.fetch(ctx, client, c)
		if _, ok := errors.AsType[jobStopper](err); ok {
			stop(err)
		}
		return r, err
	}

	var stopped error
	for result := range pool.Map(ctx, firstCalls, work, pool.WithWorkers(workers)) {
		rows := int64(b.copies[result.Input.index])
		switch r := result.Value; {
		case errors.Is(result.Err, pool.ErrStopped):
			stopped = cmp.Or(stopped, result.Err)
		case r.Open && r.Error != nil:
			b.rowsOpen.Add(rows)
		case !r.Open:
			if b.rowsDone.Add(rows); r.Error != nil {
				b.rowsFailed.Add(rows)
			}
		}
	}
	if int(b.rowsDone.Load()) == len(b.copies) {
		return nil
	}
	return cmp.Or(context.Cause(ctx), stopped)
}

// jobStopper is an error that every further call would share.
type jobStopper struct{ error }

func (e jobStopper) Unwrap() error { return e.error }

// fetch completes one call, and returns its last record. It also returns the call's error,
// so that the pool can stop on those that it knows.
func (b *bulkJob) fetch(ctx context.Context, client *http.Client, c rowCall) (record, error) {
	r, _, err := b.journal.last(c.id)
	if err != nil {
		return record{Open: true}, jobStopper{err}
	}
	if !r.Open {
		return r, nil
	}
	if !b.all {
		resp, err := c.fetch(ctx, client)
		if err != nil {
			return b.fail(c.id, "", err)
		}
		return b.save(record{Call: c.id, Data: resp.Data})
	}
	for page, err := range c.pages(ctx, client, r.Next) {
		if err != nil {
			return b.fail(c.id, page.Next, err)
		}
		if page.Billing.TruncatedDueToBalance {
			continue // its error follows, and it will be bought again whole
		}
		rows := encodeLine(append([]json.RawMessage{}, page.Items...))
		if r, err = b.save(record{Call: c.id, Data: rows, Open: !page.Last, Next: page.Next}); err != nil {
			return r, err
		}
	}
	return r, nil
}

func (b *bulkJob) save(r record) (record, error) {
	if err := b.journal.add(r); err != nil {
		return record{Open: true}, jobStopper{fmt.Errorf("writing the journal: %w", err)}
	}
	return r, nil
}

// fail notes a call's error, unless it is the job's and not this call's.
func (b *bulkJob) fail(id callID, next string, err error) (record, error) {
	r := record{Call: id, Next: next, Open: true, Error: &failure{Type: "network_error", Message: err.Error()}}
	api, answered := errors.AsType[*unifapi.Error](err)
	odd, undecodable := errors.AsType[*unifapi.DecodeError](err)
	switch {
	case errors.Is(err, pool.ErrStopped):
		return record{Open: true}, err
	case outOfCredits(err) || answered && api.StatusCode == http.StatusUnauthorized:
		return record{Open: true}, jobStopper{err}
	case answered:
		r.Error, r.Open = &failure{api.StatusCode, cmp.Or(api.Type, "http_error"), api.Message}, mayPass(api)
	case undecodable: // whole JSON would be the same next time, but a body that broke off would not
		r.Error, r.Open = &failure{http.StatusOK, "unreadable_answer", odd.Error()}, !json.Valid(odd.Body)
	case errors.Is(err, unifapi.ErrBrokenPaging):
		r.Error, r.Open = &failure{http.StatusOK, "broken_paging", err.Error()}, false
	}
	r, saveErr := b.save(r)
	return r, cmp.Or(saveErr, err)
}

// mayPass reports whether a failed call is worth making again in a later run.
func mayPass(e *unifapi.Error) bool {
	switch e.Type {
	case "upstream_error", "response_shape_error": // the vendor says that these are not
		return false
	case "": // it was not the API that answered
		return true
	}
	return e.StatusCode >= 500 || e.StatusCode == http.StatusTooManyRequests
}
