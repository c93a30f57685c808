package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/bulk"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/tick"
)

const barWidth = 10

// midLine is true while the terminal's cursor stands at the end of the bar.
var midLine atomic.Bool

// endBarLine moves below the bar, if one was drawn, so that other text starts on its own line.
func endBarLine() {
	if midLine.Swap(false) {
		fmt.Fprintln(os.Stderr)
	}
}

// showJob reports on a job while it fetches, until stop is called.
func showJob(ctx context.Context, job *bulk.Job, s *session) (stop func()) {
	stopShowing := showProgress(job, s)
	stopTelling := context.AfterFunc(ctx, func() {
		note("stopping once the calls in flight are saved; press Ctrl-C again to give them up")
	})
	return func() {
		stopTelling()
		stopShowing()
	}
}

// showProgress draws a bar on a terminal, and elsewhere prints a line every 5 seconds.
func showProgress(job *bulk.Job, s *session) (stop func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return tick.Every(5*time.Second, func() {
			done, text := outlook(job, s)
			note("%d/%d %s", done, job.Rows, text)
		})
	}
	bar := progressbar.NewOptions(job.Rows,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(barWidth), progressbar.OptionShowCount(),
		progressbar.OptionShowDescriptionAtLineEnd(),
		// The bar would predict from the average speed, which is wrong while calls wait for the quota.
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	draw := func() {
		done, text := outlook(job, s)
		// A line that wraps would scroll the screen each time that it is drawn.
		if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
			text = fitClauses(text, width-barWidth-len(fmt.Sprintf(" 100%% |  | (%d/%d)  ", job.Rows, job.Rows)))
		}
		bar.Describe(text)
		_ = bar.Set(done)
		midLine.Store(true)
	}
	stopDrawing := tick.Every(200*time.Millisecond, draw)
	return func() {
		stopDrawing()
		draw()
		endBarLine()
	}
}

// fitClauses drops text's last clauses until it fits in width.
func fitClauses(text string, width int) string {
	for len(text) > max(width, 0) {
		text = text[:max(strings.LastIndex(text, ", "), 0)]
	}
	return text
}

// outlook returns the rows that are done, and a text with the credits spent and the time to go.
func outlook(job *bulk.Job, s *session) (done int, text string) {
	text, budget := fmt.Sprintf("rows, %.10g credits", s.Meter.Spent()), s.transport.Snapshot()
	progress := job.Progress()
	done, left := progress.Done, job.Rows-progress.Done-progress.Left
	if left == 0 || !budget.Known {
		return done, text
	}
	calls := int(math.Ceil(float64(left) * float64(job.Cost.Calls) / float64(progress.Due)))
	toGo := budget.Estimate(calls - budget.Queued - budget.InFlight).Round(time.Second)
	if job.Cost.Endless { // nobody knows how many pages there are
		text += fmt.Sprintf(", at least %v to go", toGo)
	} else {
		text += fmt.Sprintf(", %v to go", toGo)
	}
	if budget.Remaining == 0 && budget.Queued > 0 && !budget.Reset.IsZero() {
		text += fmt.Sprintf(", quota back in %v", time.Until(budget.Reset).Round(time.Second))
	}
	return done, text
}

// showWaits tells the user of each new wait for the quota, until stop is called.
func showWaits(transport *unifapi.Transport) (stop func()) {
	var quietUntil time.Time
	return tick.Every(200*time.Millisecond, func() {
		s := transport.Snapshot()
		if wait := time.Until(s.Reset); s.Queued > 0 && s.Remaining == 0 && wait > 0 && time.Now().After(quietUntil) {
			quietUntil = s.Reset.Add(time.Second)
			note("waiting %v for the quota", wait.Round(time.Second/10))
		}
	})
}

// newWarner returns a hook that tells the user of trouble, each kind at most every 30 s.
func newWarner() func(unifapi.Event) {
	limited := func() func(string, ...any) {
		limit := &rate.Sometimes{Interval: 30 * time.Second}
		return func(format string, args ...any) { limit.Do(func() { note(format, args...) }) }
	}
	storeDown, storeUp, cacheError, retry := limited(), limited(), limited(), limited()
	return func(e unifapi.Event) {
		switch {
		case e.Kind == unifapi.EventStoreDown:
			storeDown("the shared budget is out of reach, so this run paces alone: %v", e.Err)
		case e.Kind == unifapi.EventStoreUp:
			storeUp("the shared budget is back")
		case e.Kind == unifapi.EventCacheError:
			cacheError("the cache failed: %v", e.Err)
		case e.Kind == unifapi.EventRetry && e.Err != nil:
			retry("cannot reach the API, and will try again: %v", e.Err)
		case e.Kind == unifapi.EventRetry:
			retry("the API answered %d; trying again in %v", e.StatusCode, e.Wait.Round(time.Second))
		}
	}
}
