package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
)

// finalErrors are the API's types of error that a later run would only get again.
var finalErrors = []string{"validation_error", "invalid_id", "not_found", "upstream_error", "response_shape_error"}

// maxOddAnswers is how many answers that are not pages it takes to stop a job with --all.
const maxOddAnswers = 10

// jobStopper is an error that every further call would share.
type jobStopper struct{ error }

func (e jobStopper) Unwrap() error { return e.error }

// fetch completes one call, and returns its last record. It also returns the call's error,
// so that the pool can stop on those that it knows.
func (b *bulkJob) fetch(ctx context.Context, client *http.Client, c rowCall) (record, error) {
	if !b.all {
		resp, err := c.fetch(ctx, client)
		switch {
		case resp != nil && errors.Is(err, unifapi.ErrTruncated): // calls that the stop kept back match too
			return b.keepCut(record{Call: c.id, Data: resp.Data}, err)
		case err != nil:
			return b.fail(c.id, "", err)
		}
		return b.save(record{Call: c.id, Data: resp.Data})
	}
	r := record{Open: true, Next: c.next}
	for page, err := range c.pages(ctx, client, r.Next) {
		if err != nil {
			return b.fail(c.id, page.Next, err)
		}
		b.listed.Store(true)
		rows := encodeLine(append([]json.RawMessage{}, page.Items...))
		if page.Billing.TruncatedDueToBalance { // its error follows
			r, err = b.keepCut(record{Call: c.id, Data: rows, Next: r.Next}, nil)
		} else {
			r, err = b.save(record{Call: c.id, Data: rows, Open: !page.Last, Next: page.Next})
		}
		if err != nil {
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

// keepCut saves a page that may have been cut short, to be shown until a later run buys it
// whole. It stops the job with cause, if that is not nil.
func (b *bulkJob) keepCut(r record, cause error) (record, error) {
	r.Open, r.Error = true, &failure{Status: http.StatusOK, Type: "cut_short", Message: "The credits ran out, so the last page may be incomplete."}
	r, err := b.save(r)
	if err == nil && cause != nil {
		err = jobStopper{cause}
	}
	return r, err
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
		r.Error = &failure{Status: api.StatusCode, Type: cmp.Or(api.Type, "http_error"), Message: api.Message}
		r.Open = !slices.Contains(finalErrors, api.Type)
	case undecodable:
		r.Error = &failure{Status: http.StatusOK, Type: "unreadable_answer", Message: odd.Error()}
		// The API's own answer would be the same next time, unlike a gateway's or one that broke off.
		if json.Valid(odd.Body) && (odd.RequestID != "" || odd.Billing.CreditsCharged > 0) {
			r.Open, r.Error.Answer = false, odd.Body
			if b.oddAnswers.Add(1) >= maxOddAnswers && b.isNoListing() {
				err = jobStopper{errNoListing}
			}
		}
	case errors.Is(err, unifapi.ErrBrokenPaging):
		r.Error, r.Open = &failure{Status: http.StatusOK, Type: "broken_paging", Message: err.Error()}, false
	}
	if last, _, _ := b.journal.last(id); last.Error != nil { // a cut page stays until it is bought whole
		r.Data = last.Data
	}
	r, saveErr := b.save(r)
	return r, cmp.Or(saveErr, err)
}

// isNoListing reports whether a job with --all has had answers, and none that was a page.
func (b *bulkJob) isNoListing() bool {
	return b.all && b.oddAnswers.Load() > 0 && !b.listed.Load()
}
