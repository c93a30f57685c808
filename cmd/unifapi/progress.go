package main

import (
	"fmt"
	"math"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// showProgress draws a bar on a terminal, and elsewhere prints a line every 5 seconds.
func showProgress(b *bulkJob, s *session) (stop func()) {
	total := len(b.copies)
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return every(5*time.Second, func() { note("%d/%d rows, %s", b.rowsDone.Load(), total, b.status(s)) })
	}
	bar := progressbar.NewOptions(total,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(15), progressbar.OptionShowCount(),
		progressbar.OptionShowDescriptionAtLineEnd(),
		// The bar's own guess is an average, which knows nothing of silences.
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	draw := func() {
		bar.Describe("rows, " + b.status(s))
		_ = bar.Set64(b.rowsDone.Load())
	}
	stopDrawing := every(200*time.Millisecond, draw)
	return func() {
		stopDrawing()
		draw()
		fmt.Fprintln(os.Stderr)
	}
}

// status tells the credits spent, and how long the rows that are left will take.
func (b *bulkJob) status(s *session) string {
	text, budget := fmt.Sprintf("%.10g credits", s.meter.Spent()), s.transport.Snapshot()
	left := len(b.copies) - int(b.rowsDone.Load()+b.rowsOpen.Load())
	if left == 0 || !budget.Known {
		return text
	}
	if budget.Remaining == 0 && budget.Queued > 0 && !budget.Reset.IsZero() {
		text += fmt.Sprintf(", quota back in %v", time.Until(budget.Reset).Round(time.Second))
	}
	calls := int(math.Ceil(float64(left) * float64(b.apiCalls) / float64(len(b.copies))))
	toGo := budget.Estimate(calls - budget.Queued - budget.InFlight).Round(time.Second)
	if b.all { // nobody knows how many pages there are
		return fmt.Sprintf("%s, at least %v to go", text, toGo)
	}
	return fmt.Sprintf("%s, %v to go", text, toGo)
}
