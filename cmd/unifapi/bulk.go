package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"golang.org/x/term"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/bulk"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
	"github.com/unifapi/unifapi/sqlitestore"
)

// A job with more than manyWorkers collects its garbage sooner, so that a million rows still fit
// in 200 MiB.
const manyWorkers = 1000

type bulkCommand struct {
	Path       string   `arg:"" help:"The operation's path. {column} stands for each row's cell, here, in the fields and in --data."`
	Args       []string `arg:"" optional:"" sep:"none" name:"file" help:"An .xlsx, .csv, .tsv or .jsonl file, or a list with one value a line (default: standard input), and any fields of the query as name=value."`
	Data       *string  `placeholder:"JSON" help:"POST this JSON object. @FILE reads it from a file."`
	Sheet      string   `placeholder:"NAME" help:"Read this sheet of a workbook (default: the first with data)."`
	HeaderLine *int     `placeholder:"N" help:"Take line N for the header, or 0 for none (default: the line that names the columns)."`

	listingFlags
	Since string `placeholder:"DATE" help:"Follow each listing's pages, and keep the rows from this date on, such as 2026-10-01."`
	New   bool   `help:"Add each listing's new rows to a job that has run before."`

	Out       string   `placeholder:"FILE" help:"Write an .xlsx or .csv table here, or else JSON Lines, and keep all that was bought in FILE.journal (default: standard output)."`
	Select    []string `placeholder:"[NAME=]PATH" help:"Give a table only these columns of the data, such as followers=public_metrics.followers_count."`
	Journal   string   `placeholder:"FILE" help:"Use this journal, such as that of a job with another --out."`
	Overwrite bool     `help:"Buy a finished job again, and replace --out once that is finished."`
	Resume    bool     `help:"Go on with the journal, however old it is and whatever became of the output."`
	Restart   bool     `help:"Give up what the journal holds, and start anew."`
	DryRun    bool     `help:"Check the input and tell the most that the job can cost, with no call."`
	settings
}

func (c *bulkCommand) Run(ctx context.Context) error {
	debug.SetGCPercent(50) // most of the heap is an index that never becomes garbage
	inputPath, fields, err := c.splitArgs()
	if err != nil {
		return err
	}
	options, err := c.options(inputPath)
	if err != nil {
		return err
	}
	r, err := parseRequest(c.Path, fields, c.Data)
	if err != nil {
		return err
	}
	template, err := bulk.NewTemplate(r, c.All || c.Limit != nil || c.Since != "" || c.New)
	if err != nil {
		return err
	}
	input, err := table.Read(ctx, inputPath,
		table.Options{Columns: template.Columns, HeaderLine: c.HeaderLine, Sheet: c.Sheet})
	if err != nil {
		return err
	}
	defer input.Close()
	job, err := bulk.NewJob(template, input)
	if err != nil {
		return err
	}
	for _, text := range input.Notes {
		note("%s: %s", input.Name, text)
	}
	if job.Flawed > 0 {
		note("%v; rows with a cell that is empty or cannot be right (%d) get an error and no call", job.FirstFlaw, job.Flawed)
	}
	if job.Workers() > manyWorkers {
		debug.SetGCPercent(20)
	}

	defer job.Close()
	if err := job.Open(options); err != nil {
		return err
	}
	if c.DryRun {
		_, err := fmt.Fprintf(stdout{}, "rows: %d\ndistinct calls: %d\n%s\n",
			job.Rows, job.Calls, job.Cost.Describe(c.spendLimit()))
		return err
	}
	return c.runJob(ctx, job)
}

func (c *bulkCommand) runJob(ctx context.Context, job *bulk.Job) error {
	session, err := c.openOwn(unifapi.WithBatching())
	if err != nil {
		return err
	}
	note("%s", job.Cost.Describe(c.spendLimit()))
	err = job.Run(ctx, session.Client, func() func() { return showJob(ctx, job, session) })
	session.close()
	for _, line := range job.Summary(session.Meter.Spent()) {
		note("%s", line)
	}
	return err
}

// options checks the flags that the job itself reads.
func (c *bulkCommand) options(inputPath string) (bulk.Options, error) {
	limit, limitErr := c.limit()
	format, formatErr := table.FormatOf(c.Out)
	picks, pickErr := bulk.ParsePicks(c.Select)
	o := bulk.Options{
		BaseURL: c.baseURL(), Input: inputPath, Out: c.Out, Journal: c.Journal, Limit: limit, Since: bulk.ParseDate(c.Since),
		New: c.New, Overwrite: c.Overwrite, Resume: c.Resume, Restart: c.Restart,
		DryRun: c.DryRun, Warn: note, Format: format, Select: picks,
	}
	switch err := cmp.Or(limitErr, formatErr, pickErr); {
	case err != nil:
		return o, err
	case picks != nil && format == table.JSONLines:
		return o, exit.Usagef("--select picks the columns of a table, so --out must end in .xlsx or .csv")
	case c.HeaderLine != nil && *c.HeaderLine < 0:
		return o, exit.Usagef("--header-line must be 0 or more")
	case c.Since != "" && o.Since.IsZero():
		return o, exit.Usagef("--since takes a date such as 2026-10-01 or 2026-10-01T09:00:00+02:00, and not %q", c.Since)
	case c.New && limit > 0:
		return o, exit.Usagef("--new takes no --limit, which could leave a gap above the old rows; use --max-credits")
	case c.Restart && (c.New || c.Resume):
		return o, exit.Usagef("--restart gives up the journal, which --new and --resume need")
	case c.Out == "" || c.Out == "-":
		state, err := sqlitestore.DefaultPath()
		o.Out, o.Stdout, o.StateDir = "", stdout{}, filepath.Dir(state)
		return o, err
	}
	return o, nil
}

// splitArgs separates the input's path from the fields. A field has an =, and is not a file's name.
func (c *bulkCommand) splitArgs() (inputPath string, fields []string, err error) {
	for _, arg := range c.Args {
		info, statErr := os.Stat(arg)
		switch {
		case strings.Contains(arg, "=") && (statErr != nil || info.IsDir()):
			fields = append(fields, arg)
		case inputPath != "":
			return "", nil, exit.Usagef("give one input file, and not both %q and %q", inputPath, arg)
		default:
			inputPath = arg
		}
	}
	if inputPath == "" && term.IsTerminal(int(os.Stdin.Fd())) {
		return "", nil, exit.Usagef("give an input file, or pipe one in")
	}
	return cmp.Or(inputPath, "-"), fields, nil
}
