package main

import (
	"fmt"
	"math"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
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

// showProgress draws a bar on a terminal, and elsewhere prints a line every 5 seconds.
func showProgress(b *bulkJob, s *session) (stop func()) {
	total := len(b.copies)
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return every(5*time.Second, func() { note("%d/%d rows, %s", b.rowsDone.Load(), total, b.status(s)) })
	}
	bar := progressbar.NewOptions(total,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(barWidth), progressbar.OptionShowCount(),
		progressbar.OptionShowDescriptionAtLineEnd(),
		// The bar's own guess is an average, which knows nothing of silences.
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	draw := func() {
		text := "rows, " + b.status(s)
		// A line that wraps would scroll the screen each time that it is drawn.
		if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
			text = fitClauses(text, width-barWidth-len(fmt.Sprintf(" 100%% |  | (%d/%d)  ", total, total)))
		}
		bar.Describe(text)
		_ = bar.Set64(b.rowsDone.Load())
		midLine.Store(true)
	}
	stopDrawing := every(200*time.Millisecond, draw)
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

// status tells the credits spent, and how long the rows that are left will take.
func (b *bulkJob) status(s *session) string {
	text, budget := fmt.Sprintf("%.10g credits", s.meter.Spent()), s.transport.Snapshot()
	left := len(b.copies) - int(b.rowsDone.Load()+b.rowsOpen.Load())
	if left == 0 || !budget.Known {
		return text
	}
	calls := int(math.Ceil(float64(left) * float64(b.apiCalls) / float64(len(b.copies))))
	toGo := budget.Estimate(calls - budget.Queued - budget.InFlight).Round(time.Second)
	if b.all { // nobody knows how many pages there are
		text += fmt.Sprintf(", at least %v to go", toGo)
	} else {
		text += fmt.Sprintf(", %v to go", toGo)
	}
	if budget.Remaining == 0 && budget.Queued > 0 && !budget.Reset.IsZero() {
		text += fmt.Sprintf(", quota back in %v", time.Until(budget.Reset).Round(time.Second))
	}
	return text
}
