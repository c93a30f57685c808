// Package bulk makes one call for each row of a table.
//
// The journal is the job. Each answer goes there as it arrives, under a hash of its request. A run
// buys what the journal lacks for today's input, and then writes the output, which is a view of the
// journal. So a job can be stopped, changed and brought up to date, and nothing is bought twice.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/cost"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

// Job is a template and the table that fills it. Call [Job.Open], and then [Job.Run] once.
type Job struct {
	Rows      int           // all of the input's
	Calls     int           // the distinct calls that they make
	Flawed    int           // the rows that make no call, because a cell is empty or cannot be right
	FirstFlaw error         // names the first of those
	Cost      cost.Estimate // of what the journal lacks

	template *Template
	input    *table.Table
	// sharers has an entry for each row. For the first row that makes a call, it counts all the
	// rows that make that call. For any other row it is 0.
	sharers []int32
	// respelled holds, by row, the id of an earlier row's call that differs only in its spelling,
	// as Shop1 does from shop1. That call stands for the row's own.
	respelled map[int32]callID
	batchSize int // the largest of any call

	options Options
	files   *files
	journal *journal
	goal    goal
	// idleIsMistake is true if the run is to be refused when it would change nothing.
	idleIsMistake bool
	// ownsOutput is true if even a run that stops may replace the file that it found: this job
	// wrote it, or it holds nothing that was paid for.
	ownsOutput bool
	// wasFinished is true if the run goes on with a finished job. Most of its rows are good then, so
	// one that fails again is not in an outage.
	wasFinished bool
	turns       []turn // of each row
	tally       tally
	stop        context.CancelCauseFunc // for an error that every further call would get too
}

// call is a row and the request that it makes. A row with a Flaw makes none.
type call struct {
	table.Row
	request.Request
	info unifapi.RequestInfo
	id   callID
}

// foldedID is the same for lookups of one X username in any letter case. For other calls it is the id.
func (c call) foldedID() callID {
	lower := strings.ToLower(c.Path)
	if c.info.BatchSize == 1 || lower == c.Path || !strings.Contains(c.Path, "x/users/by/username/") {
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
	firstRow := map[callID]int32{} // by foldedID
	var ids []callID               // of each row
	err := j.eachCall(func(c call) error {
		j.sharers, ids = append(j.sharers, 0), append(ids, c.id)
		if c.Flaw != nil {
			j.Flawed++
			if j.FirstFlaw == nil {
				j.FirstFlaw = input.ErrorAt(c.Line, errors.New(c.Flaw.Message))
			}
			return nil
		}
		folded := c.foldedID()
		first, seen := firstRow[folded]
		if !seen {
			first = int32(c.Index)
			firstRow[folded] = first
		} else if ids[first] != c.id {
			j.respelled[int32(c.Index)] = ids[first]
		}
		j.sharers[first]++
		j.batchSize = max(j.batchSize, c.info.BatchSize)
		return nil
	})
	if err != nil || len(firstRow) == 0 {
		return nil, cmp.Or(err, j.FirstFlaw, exit.Usagef("%s has a header but no rows", input.Name))
	}
	j.Rows, j.Calls = len(j.sharers), len(firstRow)
	return j, nil
}

// eachCall calls visit for each row, and stops at the first error.
func (j *Job) eachCall(visit func(call) error) error {
	samples := map[callID]int{}
	return j.input.Each(func(row table.Row) error {
		if row.Flaw != nil {
			return visit(call{Row: row})
		}
		r := j.template.fill(row.Values)
		info, err := r.Inspect()
		if err != nil {
			return j.input.ErrorAt(row.Line, err)
		}
		if err := r.CheckListing(info); j.template.all && err != nil {
			return err
		}
		id := callID(info.Hash[:])
		if info.Sample { // each row buys a sample of its own
			samples[id]++
			id = sampleID(id, samples[id]-1)
		}
		return visit(call{Row: row, Request: r, info: info, id: cmp.Or(j.respelled[int32(row.Index)], id)})
	})
}

// state is where a call stands.
type state struct {
	due bool // there is something to buy
	// failure is why the call has no complete answer. It is final unless the call is due.
	failure *failure
	// held is the oldest record that has data, or for a call that is no listing its only one.
	// Its offset is 0 if there is none.
	held record
	// works is true if the call got data that the run can use, which shows that the job is sound.
	works   bool
	strikes int
	listing *listing // nil unless the job follows listings
}

// stateOf reads a call's state from the journal.
func (j *Job) stateOf(c call) (state, error) {
	if c.Flaw != nil {
		return state{failure: &failure{Type: c.Flaw.Type, Message: c.Flaw.Message}}, nil
	}
	last, err := j.journal.last(c.id)
	if err != nil || !j.template.all {
		return stateAfter(last, nil), err
	}
	l, err := j.journal.readListing(last, j.goal)
	return stateAfter(last, l), err
}

// stateAfter returns the state of a call whose last record is last. l is its listing, if it has one.
func stateAfter(last record, l *listing) state {
	s := state{due: last.Pending, failure: last.Error, works: last.Data != nil}
	if l != nil {
		s = l.state()
	} else if last.Data != nil {
		s.held = last
	}
	s.strikes, s.listing = last.Strikes, l
	return s
}
