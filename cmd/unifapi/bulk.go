package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi"
	"golang.org/x/term"
)

// documentedQuota is the calls a minute that a dry run assumes.
const documentedQuota = 60

type bulkCommand struct {
	Path      string   `arg:"" help:"The operation's path. {column} stands for each row's cell, here, in the fields and in --data."`
	Args      []string `arg:"" optional:"" sep:"none" name:"file" help:"A .csv or .tsv with a header, or a list with one value a line (default: standard input), and any fields of the query as name=value."`
	Data      *string  `placeholder:"JSON" help:"POST this JSON object. @FILE reads it from a file."`
	All       bool     `help:"Follow each listing's pages, so that data holds all of its rows."`
	Out       string   `placeholder:"FILE" help:"Write the JSON lines here, and keep the progress in FILE.journal (default: standard output)."`
	Overwrite bool     `help:"Replace a finished --out file."`
	DryRun    bool     `help:"Check the input and tell what the job would take, with no call."`
}

func (c *bulkCommand) Run(ctx context.Context, s *settings) error {
	debug.SetGCPercent(50) // most of the heap is an index that never becomes garbage
	inputName, fieldArgs, err := c.splitArgs()
	if err != nil {
		return err
	}
	path, fields, err := splitTarget(c.Path, fieldArgs)
	if err != nil {
		return err
	}
	body, err := readData(c.Data)
	if err != nil {
		return err
	}
	b := &bulkJob{all: c.All}
	if b.template, err = newTemplate(path, fields, body); err != nil {
		return err
	}
	if b.input, err = readInput(inputName, b.template.columns); err != nil {
		return err
	}
	defer b.input.close()
	if err := b.plan(); err != nil {
		return err
	}
	if b.input.skipped > 0 || strings.Contains(strings.Join(b.input.names, ""), "\n") {
		note("%s: the header ends on line %d, and only the lines below it are rows", b.input.name, b.input.header.number)
	}
	if b.emptyRows > 0 {
		note("%v; rows with an empty cell (%d) get an error and no call", b.firstEmpty, b.emptyRows)
	}
	if c.DryRun {
		return b.printPlan()
	}
	return c.execute(ctx, s, b, inputName, job{journalVersion, s.baseURL(), c.describe(path, fields, body), b.input.hash})
}

// splitArgs tells the input's name from the fields, which have an = in them.
func (c *bulkCommand) splitArgs() (inputName string, fields []string, err error) {
	for _, arg := range c.Args {
		info, statErr := os.Stat(arg)
		switch {
		case strings.Contains(arg, "=") && (statErr != nil || info.IsDir()):
			fields = append(fields, arg)
		case inputName != "":
			return "", nil, usagef("give one input file, and not both %q and %q", inputName, arg)
		default:
			inputName = arg
		}
	}
	if inputName == "" && term.IsTerminal(int(os.Stdin.Fd())) {
		return "", nil, usagef("give an input file, or pipe one in")
	}
	return cmp.Or(inputName, "-"), fields, nil
}

// describe is the template as the journal names it.
func (c *bulkCommand) describe(path string, fields []field, body []byte) string {
	words := []string{path}
	for _, f := range fields {
		words = append(words, strconv.Quote(f.name+"="+f.value))
	}
	if body != nil {
		words = append(words, "--data", string(body))
	}
	if c.All {
		words = append(words, "--all")
	}
	return strings.Join(words, " ")
}

func (b *bulkJob) printPlan() error {
	least := time.Duration(max(b.apiCalls-1, 0)/documentedQuota) * time.Minute
	text := fmt.Sprintf("rows:           %d\ndistinct calls: %d\nafter batching: %d\nleast time:     %v, at %d calls a minute\n",
		len(b.copies), b.distinct, b.apiCalls, least, documentedQuota)
	if b.all {
		text += "Each further page of a listing is another call.\n"
	}
	_, err := fmt.Fprint(stdout{}, text)
	return err
}

// execute fetches what the journal lacks, and writes the output, also after a stop.
func (c *bulkCommand) execute(ctx context.Context, s *settings, b *bulkJob, inputName string, j job) error {
	session, err := s.openOwn(unifapi.WithBatching())
	if err != nil {
		return err
	}
	defer session.close()
	to, err := claimDestination(c.Out, c.Overwrite, inputName, j)
	if err != nil {
		return err
	}
	defer to.release()
	if b.journal, err = openJournal(to.journal, j); err != nil {
		return err
	}
	defer b.journal.file.Close()

	stopShowing := showProgress(b, session)
	stopSyncing := every(time.Second, func() { _ = b.journal.file.Sync() }) // against a power cut
	stopTelling := context.AfterFunc(ctx, func() { note("stopping once the calls in flight are saved; press Ctrl-C again to give them up") })
	stopped := b.fetchAll(ctx, session.client)
	stopTelling()
	stopSyncing()
	stopShowing()

	done, open := int(b.rowsDone.Load()), int(b.rowsOpen.Load())
	note("%d of %d rows are done, %d of them with an error; this run spent %.10g credits", done, len(b.copies), b.rowsFailed.Load(), session.meter.Spent())
	if len(b.journal.latest) == 0 && stopped != nil { // there is nothing to keep
		return errors.Join(stopped, b.journal.remove())
	}
	err = to.write(b.writeRows)
	if err != nil && !errors.Is(err, errReaderGone) {
		stopped = errors.Join(stopped, fmt.Errorf("writing the output: %w", err))
	}
	if stopped == nil && open > 0 {
		stopped = statusError{fmt.Errorf("%d rows failed for a reason that may be temporary", open), exitUnfinished}
	}
	if b.isNoListing() {
		return fmt.Errorf("%w\nIts answers are in the output, under error.answer. Delete %s, and leave --all out", stopped, to.journal)
	}
	if stopped != nil {
		return fmt.Errorf("%w\nWhat was fetched is kept in %s. Run the same command to go on", stopped, to.journal)
	}
	if err != nil { // the reader has gone, so keep the rows for the next one
		return err
	}
	return b.journal.remove()
}
