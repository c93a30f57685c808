package bulk

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// Destination is where a job's output and its journal go.
type Destination struct {
	Out       string    // the output's file, with the journal beside it, or "" for Stdout
	Overwrite bool      // allows Out to replace a finished file
	Input     string    // the input's file, which Out must not be
	Stdout    io.Writer // its error is exit.ErrReaderGone if nobody reads it
	StateDir  string    // the folder for the journal of a job to Stdout

	journal string // the journal's path, which claim sets
}

// claim locks a job's files against other runs, and checks that the output may be written.
func (d *Destination) claim(id identity) (release func(), err error) {
	d.journal = filepath.Join(d.StateDir, fmt.Sprintf("job-%.8x.journal", sha256.Sum256(encodeLine(id))))
	if d.Out != "" {
		if target, err := filepath.EvalSymlinks(d.Out); err == nil {
			d.Out = target
		}
		d.journal = d.Out + ".journal"
	}
	lock := flock.New(d.journal + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return nil, exit.Usagef("cannot write beside %s: %w", d.journal, err)
	} else if !locked {
		return nil, exit.Usagef("another run is at work on %s", cmp.Or(d.Out, "this job"))
	}
	release = func() {
		_ = lock.Close()
		if _, err := os.Stat(d.journal); err != nil { // the lock's file stays while there is a journal to guard
			_ = os.Remove(lock.Path())
		}
	}
	if err := d.check(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// check refuses to replace a file, unless it is a job's unfinished output or Overwrite is set.
func (d *Destination) check() error {
	existing, err := os.Stat(d.Out)
	if d.Out == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	input, _ := os.Stat(d.Input)
	_, noJournal := os.Stat(d.journal)
	switch {
	case !existing.Mode().IsRegular():
		return exit.Usagef("--out must be a regular file; leave it out to write to standard output")
	case input != nil && os.SameFile(input, existing):
		return exit.Usagef("--out is the input file")
	case noJournal != nil && !d.Overwrite:
		return exit.Usagef("%s exists already; choose another --out, or pass --overwrite to buy its rows again", d.Out)
	}
	return nil
}

// write calls fill to write the output. A file is replaced only once the new one is whole.
func (d *Destination) write(fill func(*bufio.Writer) error) error {
	buffered := func(to io.Writer) error {
		w := bufio.NewWriterSize(to, 64<<10)
		return cmp.Or(fill(w), w.Flush())
	}
	if d.Out == "" {
		return buffered(d.Stdout)
	}
	draft, err := os.Create(d.journal + ".out")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := cmp.Or(buffered(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), d.Out)
}

// writeRows writes a line for each row that has a result, in the input's order. An error of w
// is sticky, so only the last write of each line is checked.
func (j *Job) writeRows(w *bufio.Writer) error {
	return j.eachCall(func(c call) error {
		r, found, err := j.journal.last(c.id)
		switch {
		case err != nil:
			return err
		case c.empty != nil:
			r.Error = &failure{Type: "empty_cell", Message: c.empty.Error()}
		case !found:
			return nil
		case r.Pending && r.Error == nil:
			r.Error = &failure{Type: "unfinished", Message: "The job stopped before the listing's last page."}
		}
		fmt.Fprintf(w, `{"input":%s`, inputObject(j.input.Names, c.Cells))
		if j.template.all {
			err = j.writeListing(w, r)
		} else if r.Data != nil {
			fmt.Fprintf(w, `,"data":%s`, []byte(r.Data))
		}
		if r.Error != nil {
			fmt.Fprintf(w, `,"error":%s`, encode(r.Error))
		}
		_, writeErr := w.WriteString("}\n")
		return cmp.Or(err, writeErr)
	})
}

// writeListing writes the items of last and of the pages before it, as one array. It holds only
// one page at a time. A listing that failed keeps the items that it had got.
func (j *Job) writeListing(w *bufio.Writer, last record) error {
	var earlier []int64 // the offsets of the pages that have items, from the last to the first
	for offset := last.Before; offset != 0; {
		r, err := j.journal.at(offset)
		if err != nil {
			return err
		}
		if len(r.Data) > len("[]") && r.Error == nil {
			earlier = append(earlier, offset)
		}
		offset = r.Before
	}
	if last.Data == nil && len(earlier) == 0 {
		return nil
	}
	fmt.Fprint(w, `,"data":[`)
	separator := ""
	writePage := func(items []byte) {
		if len(items) > len("[]") {
			fmt.Fprintf(w, "%s%s", separator, items[1:len(items)-1])
			separator = ","
		}
	}
	for _, offset := range slices.Backward(earlier) {
		r, err := j.journal.at(offset)
		if err != nil {
			return err
		}
		writePage(r.Data)
	}
	writePage(last.Data)
	return w.WriteByte(']')
}

// inputObject is a row as a JSON object, in the order of its columns. A column with no name
// of its own is named by its number, and is left out where it is empty.
func inputObject(names, cells []string) []byte {
	var members [][]byte
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) {
			if cells[i] == "" {
				continue
			}
			name = fmt.Sprint("column ", i+1)
		}
		members = append(members, slices.Concat(encode(name), []byte(":"), encode(cells[i])))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
}

// encode is encodeLine without the line's end.
func encode[T any](v T) []byte { return bytes.TrimSpace(encodeLine(v)) }
