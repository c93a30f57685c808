package bulk

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/cost"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
)

const (
	// A job stops after maxFailures calls that failed in a row, or with nothing to show that it can
	// work. That is one round of the documented quota. A failure that was paid for counts as paidWeight.
	maxFailures, paidWeight = 60, 6
	// One failure can hit all the lookups of a batch, so an outage takes so many batches.
	outageBatches = 5
)

// Progress counts a job's rows.
type Progress struct {
	Done   int // they have a result, which may be an error
	Failed int // those of Done whose result is an error
	Left   int // they failed for a reason that may be temporary
	Due    int // the run has had to buy something for them, or still has to
}

// tally is what has become of a run's rows. It is safe for concurrent use.
type tally struct {
	mu sync.Mutex
	Progress
	failures map[string]int // rows, by the type of their error
	answers  int            // that this run has bought
	// reused counts the rows that have data from an earlier run, and oldest is when the first was bought.
	reused int
	oldest time.Time

	// works is set once a call has shown that the job is sound. Until then, doubt weighs the final
	// failures that suggest it is not, of which doubted is the last.
	works   bool
	doubt   int
	doubted *failure
	// trusted is true if the user has vouched for the job, so that a free failure raises no doubt.
	trusted bool
	// streak counts the calls in a row that failed for a reason that may be temporary.
	// Those that had failed before count only while retriesCount, as they may just be bad rows.
	streak       int
	retriesCount bool
	outage       error
}

func (t *tally) start(trusted, wasFinished bool) {
	t.failures, t.trusted, t.retriesCount = map[string]int{}, trusted, !trusted && !wasFinished
}

// noteFlaw counts a row that makes no call.
func (t *tally) noteFlaw(errorType string) {
	t.Done++
	t.Failed++
	t.failures[errorType]++
}

// noteFound counts a call, for so many rows, as the run finds it in a journal.
func (t *tally) noteFound(c call, rows int, s state, lastWrite time.Time) {
	if s.held.offset != 0 {
		bought := lastWrite
		if at := time.Unix(s.held.At, 0); s.held.At > 0 && at.Before(bought) {
			bought = at
		}
		if t.reused == 0 || bought.Before(t.oldest) {
			t.oldest = bought
		}
		t.reused += rows
	}
	t.works = t.works || s.works
	if s.due {
		t.Due += rows
	} else {
		t.noteTried(c, rows, s, never)
	}
}

func (t *tally) noteAnswer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answers++
	t.retriesCount = false
}

// noteTried counts a call, for so many rows, for which the run can do no more.
func (t *tally) noteTried(c call, rows int, s state, turn turn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.works = t.works || s.works
	f := s.failure
	if f != nil {
		t.failures[f.Type] += rows
	}
	if s.due {
		t.Left += rows
		if turn != retry || t.retriesCount {
			t.streak++
		}
		if t.streak >= max(maxFailures, outageBatches*c.info.BatchSize) && t.outage == nil {
			t.outage = exit.Errorf(exit.Unfinished,
				"%d calls in a row failed, so the job stopped (if only these rows are bad, pass --resume); the last: %s",
				t.streak, f)
		}
		return
	}
	t.Done, t.streak = t.Done+rows, 0
	if f == nil {
		return
	}
	t.Failed += rows
	switch {
	case f.Answer != nil || f.Type == noDate:
		t.doubt, t.doubted = t.doubt+paidWeight, f
	case !t.trusted && (!c.info.Known || !slices.Contains(recordErrors, f.Type)):
		t.doubt, t.doubted = t.doubt+1, f
	}
}

// verdict returns why the job is hopeless, or nil if it is not. Its input has so many rows.
func (t *tally) verdict(rows int, listings bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.doubted
	if t.works || f == nil || t.doubt < maxFailures && t.Failed < rows {
		return t.outage
	}
	advice := "Check the path and the parameters. If they are right, pass --resume to go past these rows"
	switch {
	case f.Answer != nil && listings:
		return hopeless{fmt.Errorf("%w\nIts answers are kept, under error.answer. To run the job as single calls, "+
			"pass --restart, and leave --all out", request.ErrNoListing)}
	case f.Type == noDate:
		advice = "Use --limit or --all in their place; the pages so far are kept"
	}
	return hopeless{fmt.Errorf("no call has succeeded, so the job stopped; the last: %s\n%s", f, advice)}
}

// hopeless is the error of a job that the same command would not take any further.
type hopeless struct{ error }

func (f *failure) String() string {
	if f.Status == 0 {
		return fmt.Sprintf("%s: %s", f.Type, f.Message)
	}
	return fmt.Sprintf("%d %s: %s", f.Status, f.Type, f.Message)
}

// Progress may be called while the job runs.
func (j *Job) Progress() Progress {
	j.tally.mu.Lock()
	defer j.tally.mu.Unlock()
	return j.tally.Progress
}

// Summary tells what a run that spent so many credits has bought and reused, and what failed.
func (j *Job) Summary(spent float64) []string {
	t := &j.tally
	reused := "reused nothing"
	if t.reused > 0 {
		reused = fmt.Sprintf("reused the answers for %s, the oldest from %s ago",
			cost.Count(t.reused, "row"), cost.Duration(time.Since(t.oldest)))
	}
	lines := []string{
		fmt.Sprintf("%d of %d rows are done, %d of them with an error", t.Done, j.Rows, t.Failed),
		fmt.Sprintf("bought %s for %s, and %s", cost.Count(t.answers, "answer"), cost.Credits(spent), reused),
	}
	var failed []string
	for _, errorType := range slices.Sorted(maps.Keys(t.failures)) {
		failed = append(failed, fmt.Sprintf("%d %.40s", t.failures[errorType], errorType))
	}
	if failed != nil {
		lines = append(lines, "failed: "+strings.Join(failed, ", "))
	}
	return lines
}
