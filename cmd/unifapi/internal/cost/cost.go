// Package cost adds up the most that some calls can cost, and puts it in words.
package cost

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/unifapi/unifapi"
)

const (
	creditsPerDollar = 1000
	callsPerMinute   = 60 // the documented quota
)

// Estimate is what some calls cost if every record is found and none of them fails.
type Estimate struct {
	Calls int
	// Endless is true if there may be any number of calls more.
	Endless bool

	credits float64
	guessed bool // some call's price is not known
	// missesCost is true if a record that is missing is asked for again, in calls that have a minimum.
	missesCost bool
	noBound    string // why nothing bounds the credits, and what would
}

// AddCall adds one call, which serves n requests like info. Only a batch serves more than one.
func (e *Estimate) AddCall(info unifapi.RequestInfo, n int) {
	e.Calls++
	// Each further record costs a credit. The minimum is counted beside them, and not against them,
	// as a few of a batch's records may go in a call of their own.
	e.credits += info.Price + float64(n-1)
	e.guessed = e.guessed || !info.PriceKnown
	e.missesCost = e.missesCost || info.BatchSize > 1 && info.MinPrice > 1
}

// AddListing adds the pages for so many rows of a listing, or for all of them if rows is 0.
// smallPages is how many more calls the listing may take, because it starts with small pages.
func (e *Estimate) AddListing(info unifapi.RequestInfo, rows, smallPages int) {
	switch {
	case info.Unpaged && info.PageSize == 0:
		e.AddCall(info, 1)
	case info.Unpaged:
		e.addPages(info, 1, min(cmp.Or(rows, info.PageSize), info.PageSize))
	case rows > 0 && info.PageSize > 0:
		e.addPages(info, (rows-1)/info.PageSize+1, rows)
		e.Calls += smallPages
		e.credits += float64(smallPages) * max(info.MinPrice-1, 0) // each may cost the minimum for one row
	default:
		e.Calls++
		e.Endless = true
		if info.PageSize == 0 && rows > 0 {
			e.noBound = "--limit stops each listing, but the size of its pages is not known; --max-credits sets one"
		} else if info.Price > 0 {
			e.noBound = "a listing may be of any length; --limit (not with --new) or --max-credits sets one"
		}
	}
}

func (e *Estimate) addPages(info unifapi.RequestInfo, pages, rows int) {
	e.Calls += pages
	if info.Price > 0 {
		e.credits += max(float64(rows), float64(pages)*info.MinPrice)
	}
}

// Describe returns the estimate as a line. maxCredits is the run's spend limit, or 0.
func (e *Estimate) Describe(maxCredits float64) string {
	if e.Calls == 0 {
		return "cost: 0 credits, as there is nothing to buy"
	}
	calls := fmt.Sprintf("%s and %s, at %d calls a minute", Count(e.Calls, "call"),
		Duration(time.Duration((e.Calls-1)/callsPerMinute)*time.Minute), callsPerMinute)
	if e.Endless {
		calls = "at least " + Count(e.Calls, "call")
	} else {
		calls = "about " + calls
	}
	switch {
	case maxCredits > 0 && (e.noBound != "" || e.credits > maxCredits):
		return fmt.Sprintf("cost: at most %s, where --max-credits stops it; the whole job takes %s",
			Credits(maxCredits), calls)
	case e.noBound != "":
		return fmt.Sprintf("cost: no bound, as %s; %s", e.noBound, calls)
	case e.missesCost:
		return fmt.Sprintf("cost: at most %s, if every value has a record; %s", Credits(e.credits), calls)
	case e.guessed:
		return fmt.Sprintf("cost: at most %s, if a call of unknown price costs as much as the dearest; %s",
			Credits(e.credits), calls)
	}
	return fmt.Sprintf("cost: at most %s; %s", Credits(e.credits), calls)
}

// Credits returns an amount with its worth, such as "1500 credits ($1.50)".
func Credits(n float64) string {
	dollars := strings.TrimSuffix(fmt.Sprintf("%.3f", n/creditsPerDollar), "0")
	return fmt.Sprintf("%s ($%s)", Count(n, "credit"), dollars)
}

// Duration returns d in round words, such as "3 days".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return Count(int(d.Round(day)/day), "day")
	case d >= 3*time.Hour:
		return Count(int(d.Round(time.Hour)/time.Hour), "hour")
	case d >= time.Minute:
		return Count(int(d/time.Minute), "minute")
	}
	return "under a minute"
}

// Count returns a number and its noun, which takes an s unless the number is 1.
func Count[N int | float64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%.15g %s", float64(n), noun)
}
