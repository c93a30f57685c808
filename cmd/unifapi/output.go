package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/unifapi/unifapi/sqlitestore"
)

// destination is where a job's output and its journal go. Only one run holds it at a time.
type destination struct {
	out     string // "" for standard output
	journal string
	lock    *flock.Flock
}

// claimDestination locks a job's files, and checks that the output may be written.
func claimDestination(out string, overwrite bool, inputName string, j job) (*destination, error) {
	d := &destination{out: out}
	if out == "" || out == "-" {
		state, err := sqlitestore.DefaultPath()
		if err != nil {
			return nil, err
		}
		d.out, d.journal = "", filepath.Join(filepath.Dir(state), fmt.Sprintf("job-%.8x.journal", sha256.Sum256(encodeLine(j))))
	} else {
		if target, err := filepath.EvalSymlinks(out); err == nil {
			d.out = target
		}
		d.journal = d.out + ".journal"
	}
	d.lock = flock.New(d.journal + ".lock")
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, usagef("cannot write beside %s: %w", d.journal, err)
	} else if !locked {
		return nil, usagef("another run is at work on %s", cmp.Or(d.out, "this job"))
	}
	if err := d.check(overwrite, inputName); err != nil {
		d.release()
		return nil, err
	}
	return d, nil
}

// check refuses to replace a file, unless it is this job's unfinished output or was asked to.
func (d *destination) check(overwrite bool, inputName string) error {
	existing, err := os.Stat(d.out)
	if d.out == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	input, _ := os.Stat(inputName)
	_, noJournal := os.Stat(d.journal)
	switch {
	case !existing.Mode().IsRegular():
		return usagef("--out must be a regular file; leave it out to write to standard output")
	case input != nil && os.SameFile(input, existing):
		return usagef("--out is the input file")
	case noJournal != nil && !overwrite:
		return usagef("%s exists already; choose another --out, or pass --overwrite to buy its rows again", d.out)
	}
	return nil
}

// release gives the lock up. Its file stays for as long as there is a journal to guard.
func (d *destination) release() {
	_ = d.lock.Close()
	if _, err := os.Stat(d.journal); err != nil {
		_ = os.Remove(d.lock.Path())
	}
}

// write has fill write the output. A file is replaced only once the new one is whole.
func (d *destination) write(fill func(*bufio.Writer) error) error {
	buffered := func(to io.Writer) error {
		w := bufio.NewWriterSize(to, 64<<10)
		return cmp.Or(fill(w), w.Flush())
	}
	if d.out == "" {
		return buffered(stdout{})
	}
	draft, err := os.Create(d.journal + ".out")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := cmp.Or(buffered(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), d.out)
}

// writeRows writes a line for each row that has a result, in the input's order. Errors of w
// are left for its Flush, but end the work early.
func (b *bulkJob) writeRows(w *bufio.Writer) error {
	for c, err := range b.calls() {
		if err != nil {
			return err
		}
		r, found, err := b.journal.last(c.id)
		if err != nil {
			return err
		}
		switch {
		case c.empty != nil:
			r.Error = &failure{Type: "empty_cell", Message: c.empty.Error()}
		case !found:
			continue
		case r.Open && r.Error == nil:
			r.Error = &failure{Type: "unfinished", Message: "The job stopped before the listing's last page."}
		}
		_, _ = w.WriteString(`{"input":`)
		_, _ = w.Write(inputObject(b.input.names, c.cells))
		if b.all {
			err = b.writeListing(w, r)
		} else if r.Data != nil {
			_, _ = fmt.Fprintf(w, `,"data":%s`, []byte(r.Data))
		}
		if r.Error != nil {
			_, _ = fmt.Fprintf(w, `,"error":%s`, bytes.TrimSpace(encodeLine(r.Error)))
		}
		if _, writeErr := w.WriteString("}\n"); err != nil || writeErr != nil {
			return cmp.Or(err, writeErr)
		}
	}
	return nil
}

// writeListing writes the rows of all the pages that lead up to last, as one array. A listing
// that failed keeps the rows that it had got.
func (b *bulkJob) writeListing(w *bufio.Writer, last record) error {
	var earlier []int64 // the pages that have rows, from the last to the first
	for offset := last.Before; offset != 0; {
		r, err := b.journal.at(offset)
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
	_, _ = w.WriteString(`,"data":[`)
	separator := ""
	writePage := func(rows json.RawMessage) {
		if len(rows) > len("[]") {
			_, _ = fmt.Fprintf(w, "%s%s", separator, []byte(rows[1:len(rows)-1]))
			separator = ","
		}
	}
	for _, offset := range slices.Backward(earlier) {
		r, err := b.journal.at(offset)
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
	object := []byte("{")
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) {
			if name = fmt.Sprint("column ", i+1); cells[i] == "" {
				continue
			}
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(append(append(object, bytes.TrimSpace(encodeLine(name))...), ':'), bytes.TrimSpace(encodeLine(cells[i]))...)
	}
	return append(object, '}')
}
