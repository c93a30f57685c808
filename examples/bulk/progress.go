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

// progress draws a bar on a terminal, and prints a line a second elsewhere.
type progress struct {
	done    atomic.Int64
	quit    chan struct{}
	drawing sync.WaitGroup
}

func showProgress(out io.Writer, transport *unifapi.Transport, total int) *progress {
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

	p := &progress{quit: make(chan struct{})}
	p.drawing.Go(func() {
		defer fmt.Fprint(out, end)
		for running := true; running; {
			select {
			case <-time.After(interval):
			case <-p.quit:
				running = false
			}
			done := int(p.done.Load())
			draw(done, status(transport.Snapshot(), total-done))
		}
	})
	return p
}

func (p *progress) add() { p.done.Add(1) }

func (p *progress) stop() {
	close(p.quit)
	p.drawing.Wait()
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
