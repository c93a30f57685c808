// Package bulk makes one call for each row of a table. Each answer goes to a journal as it
// arrives, so a job that was stopped can go on. The output is written from the journal at the end.
package bulk

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

// Job is a template and the table that fills it. It can be run once.
type Job struct {
	Rows       int   // all of the input's
	Calls      int   // the distinct calls that they make
	Batched    int   // the fewest calls that batching can make of those
	EmptyRows  int   // the rows that make no call, because a cell is empty
	FirstEmpty error // names the first of those

	template *Template
	input    *table.Table
	journal  *journal
	stop     context.CancelCauseFunc // for an error that every further call would get too
	// sharers has an entry for each row. For the first row that makes a call, it counts all the
	// rows that make that call. For any other row it is 0.
	sharers []int32
	// respelled holds, by row, the id of an earlier row's call that differs only in its spelling,
	// as Shop1 does from shop1. That call stands for the row's own.
	respelled map[int32]callID
	batchSize int // the largest of any call

	done, failed, retryable atomic.Int64 // see Progress
	sawPage                 atomic.Bool  // an answer has shown that the operation is a listing
	unusable                atomic.Int64 // counts the answers that were paid for and could not be decoded
}

// call is a row and the request that it makes.
type call struct {
	table.Row
	request.Request
	id        callID
	batchSize int
	next      string // where the listing goes on
	empty     error  // if not nil, it names an empty cell, and the row makes no request
}

// foldedID is the same for lookups of one X username in any letter case. For other calls it is the id.
func (c call) foldedID() callID {
	lower := strings.ToLower(c.Path)
	if c.batchSize == 1 || lower == c.Path || !strings.Contains(c.Path, "x/users/by/username/") {
		return c.id
	}
	c.Path = lower
	info, _ := c.Inspect() // it is as valid as before
	return callID(info.Hash[:])
}

// NewJob checks every row, and finds those that make the same call. The input must have been
// read for the template's Columns, and stay open while the job is in use.
func NewJob(template *Template, input *table.Table) (*Job, error) {
	j := &Job{template: template, input: input, respelled: map[int32]callID{}}
	firstRow, byBatchSize := map[callID]int32{}, map[int]int{} // firstRow is by foldedID
	var ids []callID                                           // of each row
	err := j.eachCall(func(c call) error {
		j.sharers, ids = append(j.sharers, 0), append(ids, c.id)
		if c.empty != nil {
			j.EmptyRows++
			if j.FirstEmpty == nil {
				j.FirstEmpty = input.ErrorAt(c.Line, c.empty)
			}
			return nil
		}
		folded := c.foldedID()
		first, seen := firstRow[folded]
		if !seen {
			first = int32(c.Index)
			firstRow[folded] = first
			byBatchSize[c.batchSize]++
		} else if ids[first] != c.id {
			j.respelled[int32(c.Index)] = ids[first]
		}
		j.sharers[first]++
		return nil
	})
	if err != nil || len(firstRow) == 0 {
		return nil, cmp.Or(err, j.FirstEmpty, exit.Usagef("%s has a header but no rows", input.Name))
	}
	j.Rows, j.Calls = len(j.sharers), len(firstRow)
	for size, n := range byBatchSize {
		j.Batched += (n + size - 1) / size
		j.batchSize = max(j.batchSize, size)
	}
	return j, nil
}

// eachCall calls visit for each row, and stops at the first error.
func (j *Job) eachCall(visit func(call) error) error {
	return j.input.Each(func(row table.Row) error {
		if i := slices.Index(row.Values, ""); i >= 0 {
			return visit(call{Row: row, empty: fmt.Errorf("{%s} is empty", j.template.Columns[i].Name)})
		}
		r := j.template.fill(row.Values)
		info, err := r.Inspect()
		if err != nil {
			return j.input.ErrorAt(row.Line, err)
		}
		if err := r.CheckListing(info); j.template.all && err != nil {
			return err
		}
		id := cmp.Or(j.respelled[int32(row.Index)], callID(info.Hash[:]))
		if info.Sample {
			binary.BigEndian.PutUint64(id[8:], uint64(row.Index)) // each row buys a sample of its own
		}
		return visit(call{Row: row, Request: r, id: id, batchSize: info.BatchSize})
	})
}

// Progress counts the rows that are done, those of them whose result is an error, and the other
// rows whose error may be temporary. It may be called while the job runs.
func (j *Job) Progress() (done, failed, retryable int) {
	return j.EmptyRows + int(j.done.Load()), j.EmptyRows + int(j.failed.Load()), int(j.retryable.Load())
}

// Run fetches what the journal lacks from the API at baseURL, and writes the output, even after a
// stop. It calls watch when fetching starts, and the func that watch returned when fetching ends.
func (j *Job) Run(ctx context.Context, client *http.Client, baseURL string, to Destination, watch func() func()) error {
	id := identity{journalVersion, baseURL, j.template.text, j.input.Hash}
	release, err := to.claim(id)
	if err != nil {
		return err
	}
	defer release()
	file, err := os.OpenFile(to.journal, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	j.journal, err = readJournal(file, id)
	if err != nil {
		return err
	}

	stopWatching := watch()
	unfinished := j.fetchAll(ctx, client)
	stopWatching()
	if len(j.journal.latest) == 0 && unfinished != nil { // there is nothing to keep
		return errors.Join(unfinished, j.journal.remove())
	}
	err = to.write(j.writeRows)
	if err != nil && !errors.Is(err, exit.ErrReaderGone) {
		unfinished = errors.Join(unfinished, fmt.Errorf("writing the output: %w", err))
	}
	if n := j.retryable.Load(); unfinished == nil && n > 0 {
		unfinished = exit.Errorf(exit.Unfinished, "%d rows failed for a reason that may be temporary", n)
	}
	switch {
	case j.isNoListing():
		return fmt.Errorf("%w\nIts answers are in the output, under error.answer. Delete %s, and leave --all out",
			unfinished, to.journal)
	case unfinished != nil:
		advice := "Run the same command to go on"
		if strings.Contains(exit.Message(unfinished), exit.PerCallFlag) { // it would only buy the same cut page
			advice = "Run the command with a higher " + exit.PerCallFlag + " to go on"
		}
		return fmt.Errorf("%w\nWhat was fetched is kept in %s. %s", unfinished, to.journal, advice)
	case err != nil: // the reader has gone, so keep the journal for the next one
		return err
	}
	return j.journal.remove()
}
