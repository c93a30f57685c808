package bulk

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/cost"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
)

// Run buys what the journal lacks, and writes the output, even after a stop. It calls watch when
// fetching starts, and the func that watch returned when fetching ends.
func (j *Job) Run(ctx context.Context, client request.Client, watch func() func()) error {
	stopWatching := watch()
	stopped := j.fetchAll(ctx, client)
	stopWatching()
	if len(j.journal.latest) == 0 { // there is nothing to show
		return stopped
	}

	end := finish{Name: j.files.name(), Left: j.Progress().Left}
	end.MostLeft = 2*end.Left > j.Rows
	triedAll := stopped == nil
	if triedAll && end.Left > 0 {
		stopped = exit.Errorf(exit.Unfinished, "%s failed for a reason that may be temporary", cost.Count(end.Left, "row"))
	}
	kept, err := j.writeOutput(triedAll && !end.MostLeft)
	readerGone := errors.Is(err, exit.ErrReaderGone)
	switch {
	case exit.Status(err) == exit.Usage, readerGone && stopped == nil:
		return err
	case readerGone: // why the run stopped is what the user needs to hear
	case err != nil:
		stopped = errors.Join(stopped, fmt.Errorf("writing the output: %w", err))
	case triedAll:
		stopped = errors.Join(stopped, j.recordEnd(end))
	}
	if stopped == nil {
		return nil
	}
	if kept && j.files.found != "" {
		stopped = fmt.Errorf("%w\n%s stays as it was until the job is finished", stopped, j.options.Out)
	}
	return j.withAdvice(stopped)
}

// recordEnd tells the journal that a run has tried every row. The usual journal of a job to standard
// output is deleted instead, once no row is left to try.
func (j *Job) recordEnd(end finish) error {
	if end.MostLeft && !j.journal.saving { // a run that got nowhere leaves the file as it was
		return nil
	}
	if end.Left == 0 && j.options.Out == "" && j.options.Journal == "" {
		return j.journal.remove()
	}
	_, err := j.journal.add(entry{Finished: &end})
	return err
}

// withAdvice tells how to go on after a stop.
func (j *Job) withAdvice(stopped error) error {
	advice := "Run the same command to go on"
	switch _, isHopeless := errors.AsType[hopeless](stopped); {
	case j.journal.replacesPaid && !j.journal.saving:
		return fmt.Errorf("%w\nNothing was bought, so %s still holds the earlier job. Run the same command to try again. "+
			"To go past bad rows with --resume, delete that file first", stopped, j.files.journal)
	case isHopeless:
		return stopped
	case strings.Contains(exit.Message(stopped), exit.PerCallFlag): // it would only buy the same cut page
		advice = "Run the command with a higher " + exit.PerCallFlag + " to go on"
	case j.options.Restart:
		advice = "Run the command without --restart to go on"
	}
	return fmt.Errorf("%w\nWhat was fetched is kept in %s. %s", stopped, j.files.journal, advice)
}

// writeOutput writes what the journal holds for the input. But until the job is finished, it keeps
// a file that the job did not write, or to which this run has nothing to add.
func (j *Job) writeOutput(finished bool) (kept bool, err error) {
	f := j.files
	switch {
	case f.out == "":
		return false, writeBuffered(j.options.Stdout, j.writeRows)
	case finished:
	case f.found != "" && !j.ownsOutput, !j.journal.saving && (f.found != "" || j.journal.replacesPaid):
		return true, nil
	}
	return false, f.replace(j.writeRows, func(hash string) error {
		if hash == f.found && j.Cost.Calls == 0 && j.idleIsMistake {
			return exit.Usagef("%s exists already and is complete; "+
				"pass --overwrite to buy it again, or --new for the new rows of listings", j.options.Out)
		}
		// The journal learns of the file first, so that after a crash it does not look edited.
		_, err := j.journal.add(entry{Output: &outputFile{Name: f.name(), Hash: hash}})
		return errors.Join(err, j.journal.file.Sync())
	})
}
