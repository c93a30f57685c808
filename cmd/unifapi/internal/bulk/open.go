package bulk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/cost"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

const (
	// A run within retryWindow of one that left rows to try again is taken for its retry.
	retryWindow = 15 * time.Minute
	// After staleAge, a stopped job's answers are too old to pass for new.
	staleAge = 12 * time.Hour
)

// Options are a run's flags and surroundings.
type Options struct {
	BaseURL  string
	Input    string    // the input's file, which Out must not be
	Out      string    // the output's file, or "" for Stdout
	Journal  string    // the journal's file, or "" for the usual one
	Stdout   io.Writer // its error is exit.ErrReaderGone if nobody reads it
	StateDir string    // the folder for the usual journal of a job to Stdout
	Format   table.Format
	Select   []Pick // a table's columns of data, or nil for all

	Limit int       // the most rows of each listing, or 0
	Since time.Time // the date of the oldest row that is wanted, or zero

	New, Overwrite, Resume, Restart bool
	// DryRun changes no file, and warns of a refusal in place of failing.
	DryRun bool
	Warn   func(format string, args ...any)
}

// fresh reports whether the run asks for new answers, as a scheduled one does.
func (o Options) fresh() bool { return o.Overwrite || o.Out == "" }

// Open takes the job's files, decides whether it goes on or starts anew, and works out its Cost.
// The caller must call Close, also after an error.
func (j *Job) Open(o Options) error {
	id := identity{journalVersion, o.BaseURL, j.template.text}
	j.options, j.files = o, newFiles(o, id, j.input.Hash)
	file, err := j.files.open(o)
	if err != nil && (!o.DryRun || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	j.journal, err = readJournal(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}

	anew, err := j.decide(id)
	if anew && o.New {
		err = exit.Usagef("--new updates the job in %s, which holds no rows of this template; "+
			"run the command once without --new, and with --out or --journal", j.files.journal)
	}
	if err != nil && !o.DryRun {
		return err
	} else if err != nil {
		o.Warn("a real run would be refused: %v", err)
	}
	j.goal, j.wasFinished = j.chooseGoal(anew), j.journal.finished() && !anew
	lastWrite := j.journal.lastWrite
	j.begin(id, anew)
	return j.survey(lastWrite)
}

// decide returns whether the job starts anew. With an error the run is refused, and anew tells
// whether the journal would be of no use to it. The first case that fits decides.
func (j *Job) decide(id identity) (anew bool, err error) {
	o, past, f := j.options, &j.journal.history, j.files
	ours := past.BaseURL == id.BaseURL && past.Template == id.Template
	_, known := past.outputs[f.found]
	foreign := f.found != "" && !known && past.Version != 1 // format 1 does not know its output
	age := time.Since(past.answered)
	stale, isRetry := o.fresh() && age > staleAge, ours && past.awaitsRetry()

	switch {
	case o.Restart && past.paid:
		return true, nil
	case !past.paid && foreign && !o.Overwrite:
		return true, exit.Usagef("%s exists already; choose another --out, or pass --overwrite to replace it", o.Out)
	case o.Resume && ours && (past.paid || !o.New):
		return false, nil
	case !past.paid:
		return true, nil
	case foreign && !o.fresh():
		return !ours, exit.Usagef("%s has been edited, or is not this job's; pass --resume to rewrite it "+
			"from %s at no cost, or --overwrite (without --new) to buy it again", o.Out, f.journal)
	case ours && o.New, isRetry && !stale:
		return false, nil
	case past.finished() && !isRetry && (o.Overwrite || o.Journal == "" && f.found == ""):
		return true, nil
	case !ours:
		other := fmt.Sprintf("template, %#q", past.Template)
		if past.BaseURL != id.BaseURL {
			other = fmt.Sprintf("base URL, %q", past.BaseURL)
		}
		return true, exit.Usagef("%s is of a job with another %s; to use it, give that job's path, fields and flags; "+
			"to start anew, choose another name, or pass --restart to give up what it bought", f.journal, other)
	case stale, o.fresh() && past.finished():
		return false, exit.Usagef("%s has answers from %s ago, worth %s; "+
			"pass --resume to go on with those, or --restart to buy new ones",
			f.journal, cost.Duration(age), cost.Credits(past.credits))
	}
	j.idleIsMistake = past.finished()
	return false, nil
}

// chooseGoal returns the run's goal.
func (j *Job) chooseGoal(anew bool) goal {
	o, past := j.options, &j.journal.history
	g := goal{Limit: o.Limit, Since: o.Since}
	if !o.New || anew {
		return g
	}
	if o.Since.IsZero() { // the output keeps its rows, and new input rows get the same as the others
		var found bool
		if g, found = past.goals[j.files.name()]; !found {
			g = *past.lastRun
		}
	}
	// An update that is under way goes on, so that no listing is read twice for it.
	g.UpdateFrom = past.lastRun.UpdateFrom
	interrupted := past.lastEnd == nil && (o.Resume || time.Since(past.lastWrite) <= staleAge)
	if g.UpdateFrom == 0 || !interrupted && !past.awaitsRetry() {
		g.UpdateFrom = j.journal.size
	}
	return g
}

// begin adds the entries with which a run opens.
func (j *Job) begin(id identity, anew bool) {
	f, past := j.files, &j.journal.history
	j.ownsOutput = (past.outputs[f.found] || past.Version == 1) && (!anew || !past.paid)
	if anew {
		j.journal.startAnew(id)
	}
	j.journal.append(entry{Run: &j.goal})
	if f.found != "" {
		found := &outputFile{Hash: f.found}
		if j.ownsOutput {
			found.Name = f.name()
		}
		j.journal.append(entry{Output: found})
	}
}

// Close lets go of the job's files.
func (j *Job) Close() {
	if j.journal != nil && j.journal.file != nil {
		info, err := j.journal.file.Stat()
		_ = j.journal.file.Close() // each write was checked
		if err == nil && info.Size() == 0 && !j.options.DryRun {
			_ = os.Remove(j.files.journal)
		}
	}
	j.files.unlock()
}
