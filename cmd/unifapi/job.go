package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/unifapi/unifapi/pool"
)

// batchWorkers is enough to keep batches full at the documented quota. A job with no
// batches has callWorkers, so that a stop finds few listings begun and not finished.
const batchWorkers, callWorkers = 1000, 64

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
	// error, and those whose error may be temporary.
	rowsDone, rowsFailed, rowsOpen atomic.Int64
	// listed is set once an answer has shown that the operation is a listing.
	listed atomic.Bool
	// oddAnswers counts the API's answers that could not be used.
	oddAnswers atomic.Int64
}

// rowCall is a row, and its call.
type rowCall struct {
	row
	request
	index     int
	id        callID
	batchSize int
	// next is where an earlier run left the call's listing.
	next string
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
	if b.all && info.BatchSize > 1 {
		return c, usagef("%w", errNoListing)
	}
	if c.id, c.batchSize = callID(info.Hash[:]), info.BatchSize; info.Sample {
		binary.BigEndian.PutUint64(c.id[8:], uint64(index)) // each row buys a sample of its own
	}
	return c, nil
}

// plan checks every row, and finds those that make the same call.
func (b *bulkJob) plan() error {
	first, bySize := map[callID]int32{}, map[int]int{}
	digits := make([]longIDs, len(b.template.columns))
	for c, err := range b.calls() {
		if err != nil {
			return err
		}
		for i, value := range c.values {
			digits[i].add(value, c.line)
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
	for i, ids := range digits {
		if err := ids.check(b.template.columns[i]); err != nil {
			return b.input.errorAt(ids.line, err)
		}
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
			if b.copies[c.index] == 0 {
				continue
			}
			last, _, err := b.journal.last(c.id)
			if last.Data != nil {
				b.listed.Store(true)
			} else if last.Error != nil && last.Error.Answer != nil {
				b.oddAnswers.Add(1)
			}
			switch {
			case err != nil || ctx.Err() != nil:
				stop(err)
				return
			case !last.Open: // an earlier run completed it
				b.count(c, last)
			default:
				if c.next = last.Next; !yield(c) {
					return
				}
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

	workers := callWorkers
	if b.apiCalls < b.distinct {
		workers = batchWorkers
	}
	var stopped error
	for result := range pool.Map(ctx, firstCalls, work, pool.WithWorkers(workers)) {
		if errors.Is(result.Err, pool.ErrStopped) {
			stopped = cmp.Or(stopped, result.Err)
		} else {
			b.count(result.Input, result.Value)
		}
	}
	switch {
	case b.isNoListing():
		return errNoListing
	case int(b.rowsDone.Load()) == len(b.copies):
		return nil
	}
	return cmp.Or(context.Cause(ctx), stopped)
}

// count adds the rows that make a call to the job's totals, by the call's last record.
func (b *bulkJob) count(c rowCall, last record) {
	switch rows := int64(b.copies[c.index]); {
	case last.Open && last.Error != nil:
		b.rowsOpen.Add(rows)
	case !last.Open:
		if b.rowsDone.Add(rows); last.Error != nil {
			b.rowsFailed.Add(rows)
		}
	}
}
