package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/unifapi/unifapi"
)

// showProgress draws a bar on a terminal, and prints a line a second elsewhere, until stop is called.
func showProgress(out io.Writer, transport *unifapi.Transport, finished *atomic.Int64, total int) (stop func()) {
	interval, end := time.Second, ""
	draw := func(done int, status string) { fmt.Fprintf(out, "%d/%d  %s\n", done, total, status) }
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		bar := progressbar.NewOptions(total,
			progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(15), progressbar.OptionShowCount(),
			progressbar.OptionShowDescriptionAtLineEnd(),
			// The bar's own guess is an average, which knows nothing of silences.
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
		interval, end = 100*time.Millisecond, "\n"
		draw = func(done int, status string) {
			bar.Describe(status)
			_ = bar.Set(done)
		}
	}

	quit := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		defer fmt.Fprint(out, end)
		for running := true; running; {
			select {
			case <-time.After(interval):
			case <-quit:
				running = false
			}
			done := int(finished.Load())
			draw(done, status(transport.Snapshot(), total-done))
		}
	})
	return func() {
		close(quit)
		drawing.Wait()
	}
}

// status describes the quota, and how long the lookups that are left will take.
func status(s unifapi.Snapshot, lookups int) string {
	left := (lookups + batchSize - 1) / batchSize
	switch {
	case left == 0:
		return "done"
	case !s.Known:
		return "learning the quota"
	case left <= s.InFlight:
		return "waiting for the last answers"
	}
	text := fmt.Sprintf("quota %d/%d", s.Remaining, s.Limit)
	if s.Remaining == 0 && !s.Reset.IsZero() {
		text += fmt.Sprintf(", silent for %.1fs", time.Until(s.Reset).Seconds())
	}
	return fmt.Sprintf("%s, %v to go", text, s.Estimate(left-s.Queued-s.InFlight).Round(time.Second))
}
