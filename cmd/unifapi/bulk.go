package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/bulk"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
	"github.com/unifapi/unifapi/sqlitestore"
)

// documentedQuota is the calls a minute that a dry run assumes.
const documentedQuota = 60

// A job with more than manyWorkers collects its garbage sooner, so that a million rows still fit
// in 200 MiB.
const manyWorkers = 1000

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
	inputPath, fields, err := c.splitArgs()
	if err != nil {
		return err
	}
	r, err := parseRequest(c.Path, fields, c.Data)
	if err != nil {
		return err
	}
	template, err := bulk.NewTemplate(r, c.All)
	if err != nil {
		return err
	}
	input, err := table.Read(inputPath, template.Columns)
	if err != nil {
		return err
	}
	defer input.Close()
	job, err := bulk.NewJob(template, input)
	if err != nil {
		return err
	}
	if line, surprising := input.HeaderEnd(); surprising {
		note("%s: the header ends on line %d, and only the lines below it are rows", input.Name, line)
	}
	if job.EmptyRows > 0 {
		note("%v; rows with an empty cell (%d) get an error and no call", job.FirstEmpty, job.EmptyRows)
	}
	if c.DryRun {
		return c.printPlan(job)
	}
	if job.Workers() > manyWorkers {
		debug.SetGCPercent(20)
	}

	session, err := s.openOwn(unifapi.WithBatching())
	if err != nil {
		return err
	}
	defer session.close()
	to := bulk.Destination{Out: c.Out, Overwrite: c.Overwrite, Input: inputPath}
	if c.Out == "" || c.Out == "-" {
		state, err := sqlitestore.DefaultPath()
		if err != nil {
			return err
		}
		to = bulk.Destination{Stdout: stdout{}, StateDir: filepath.Dir(state)}
	}
	return job.Run(ctx, session.client, s.baseURL(), to, func() func() { return showJob(ctx, job, c.All, session) })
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

func (c *bulkCommand) printPlan(j *bulk.Job) error {
	least := time.Duration(max(j.Batched-1, 0)/documentedQuota) * time.Minute
	text := fmt.Sprintf("rows:           %d\ndistinct calls: %d\nafter batching: %d\n", j.Rows, j.Calls, j.Batched)
	text += fmt.Sprintf("least time:     %v, at %d calls a minute\n", least, documentedQuota)
	if c.All {
		text += "Each further page of a listing is another call.\n"
	}
	_, err := fmt.Fprint(stdout{}, text)
	return err
}
