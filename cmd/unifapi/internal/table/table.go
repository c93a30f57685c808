// Package table reads a bulk job's input as people save it: a CSV or TSV file, a plain list, a
// workbook or JSON Lines. It refuses what a spreadsheet has damaged, and names the line. It also
// writes CSV files and workbooks, which it reads back with the same values.
package table

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// Table is a checked copy of the user's input. Being a copy, it can be read several times, and
// cannot change meanwhile.
type Table struct {
	Name  string   // what messages call the input
	Hash  string   // the SHA-256 of the original bytes, in hex
	Names []string // of all the columns
	Notes []string // tell the user what was passed over

	options   Options
	positions []int // of the wanted columns, in Names
	hasHeader bool
	// rival is the column data.NAME, if the wanted column NAME is of X's ids and there is one, or else -1.
	rival int
	file  *os.File // holds the rows
	// These are for adding rows.
	encoder       *gob.Encoder
	rows, repeats int
	ids           []longIDs
}

// Options say what to read.
type Options struct {
	Columns []Column
	// HeaderLine is the header's line, from 1. It is 0 if there is no header, and nil to find that out.
	HeaderLine *int
	Sheet      string // of a workbook, or "" for the first that shows data
}

// Row is one row of a table.
type Row struct {
	Index  int      // among the rows, from 0
	Line   int      // in the input, from 1
	Cells  []string // as they were, one for each of the table's Names
	Values []string // the cleaned cells of the wanted columns, in that order
	// Flaw, if not nil, is why the row can make no call.
	Flaw *Flaw
}

// Flaw is what is wrong with one cell, as the type and the message of an error.
type Flaw struct{ Type, Message string }

// Read checks and copies a file, or standard input for "-". The caller must close the table.
func Read(ctx context.Context, path string, options Options) (*Table, error) {
	source, err := Open(path)
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	defer source.Close()
	t := &Table{Name: path, options: options, rival: -1, ids: make([]longIDs, len(options.Columns))}
	if path == "-" {
		t.Name = "standard input"
	}
	if t.file, err = createScratch(); err != nil {
		return nil, err
	}
	if err := t.load(ctx, source); err != nil {
		t.Close()
		return nil, cmp.Or(context.Cause(ctx), exit.Usagef("%s%w", t.Name, err))
	}
	return t, nil
}

func createScratch() (*os.File, error) {
	file, err := os.CreateTemp("", "unifapi-input-")
	if err == nil {
		_ = os.Remove(file.Name()) // so that a kill leaves nothing behind; Windows refuses this until Close
	}
	return file, err
}

// Close deletes the copy.
func (t *Table) Close() {
	_ = t.file.Close()
	_ = os.Remove(t.file.Name())
}

// load adds source's rows. The text of its error follows the input's name.
func (t *Table) load(ctx context.Context, source io.Reader) error {
	hash, out := sha256.New(), bufio.NewWriterSize(t.file, 64<<10)
	in := bufio.NewReader(io.TeeReader(source, hash))
	t.encoder = gob.NewEncoder(out)
	start, _ := in.Peek(4) // the next read reports any error
	var err error
	switch {
	case bytes.Equal(start, []byte("PK\x03\x04")):
		err = t.readWorkbook(ctx, in)
	case bytes.Equal(start, []byte("\xd0\xcf\x11\xe0")):
		err = errors.New("it is an old .xls workbook, or has a password; save it as .xlsx, with none")
	case t.options.Sheet != "":
		err = errors.New("it is not a workbook, so it has no --sheet")
	default:
		err = t.readText(AsUTF8(in))
	}
	for i, c := range t.options.Columns {
		err = cmp.Or(err, t.ids[i].check(c))
	}
	if t.repeats > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("rows that repeat the header (%d) are passed over", t.repeats))
	}
	t.Hash = fmt.Sprintf("%x", hash.Sum(nil))
	err = cmp.Or(err, out.Flush())
	if at, ok := errors.AsType[lineError](err); ok {
		return fmt.Errorf(", line %d: %w", at.line, at.error)
	} else if err != nil {
		return fmt.Errorf(": %w", err)
	}
	return nil
}

// lineError is an error on one line of the input.
type lineError struct {
	error
	line int
}

func errorAt(line int, format string, args ...any) error {
	return lineError{fmt.Errorf(format, args...), line}
}

// ErrorAt returns err as a usage error that names the input and the line.
func (t *Table) ErrorAt(line int, err error) error {
	return exit.Usagef("%s, line %d: %w", t.Name, line, err)
}

// Open opens a file, or standard input for "-".
func Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(path)
}

// AsUTF8 drops a byte order mark. If the mark is that of UTF-16, it also converts the text.
func AsUTF8(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// underline matches what PowerShell and Markdown put below a header.
var underline = regexp.MustCompile(`^[\s|:+]*-[-\s|:+]*$`)

// addBelowHeader adds a line of a table, unless it is empty, or underlines or repeats the header.
func (t *Table) addBelowHeader(line int, cells []string) error {
	all, cells := cells[:min(len(cells), len(t.Names))], withoutEmptyEnd(cells)
	isValue := func(cell string) bool { return trim(cell) == "" || indexOfName(t.Names, cell) < 0 }
	switch {
	case len(cells) == 0, t.hasHeader && t.rows == 0 && underline.MatchString(strings.Join(cells, "")):
		return nil
	case t.hasHeader && sameHeader(cells, t.Names): // as in files that were joined
		t.repeats++
		return nil
	case len(cells) > 1 && !slices.ContainsFunc(cells, isValue) && !SameName(cells[0], cells[1]):
		return errorAt(line, "it is a header with its columns in another order; put each table in a file of its own")
	}
	return t.add(line, all)
}

// add checks a row and adds it to the copy.
func (t *Table) add(line int, cells []string) error {
	r := Row{Index: t.rows, Line: line, Cells: cells, Values: make([]string, len(t.positions))}
	for i, at := range t.positions {
		column := t.options.Columns[i]
		value, flaw, err := column.clean(cellAt(cells, at))
		if err != nil {
			return lineError{err, line}
		}
		// An earlier job's table has its input's id under this name, and X's under the other.
		if other := cellAt(cells, t.rival); column.X != nil && other != "" && value != "" && other != value {
			return errorAt(line, "{%s} is %.30s, but the column %q has %.30s; name that one in the path, or else rename it",
				column.Name, value, t.Names[t.rival], other)
		}
		r.Values[i], r.Flaw = value, cmp.Or(r.Flaw, flaw)
		t.ids[i].add(value, line)
	}
	t.rows++
	return t.encoder.Encode(r)
}

// Each calls visit for each row, and stops at the first error.
func (t *Table) Each(visit func(Row) error) error {
	decoder := gob.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(t.file, 0, math.MaxInt64), 64<<10))
	for range t.rows {
		var r Row
		if err := decoder.Decode(&r); err != nil {
			return err
		}
		r.Cells = append(r.Cells, make([]string, len(t.Names)-len(r.Cells))...)
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// Cleaned returns a row's names and cells without the space around them. The wanted columns have
// the names that they were asked for by, and their cleaned values.
func (t *Table) Cleaned(r Row) (names, cells []string) {
	names = slices.Clone(t.Names)
	for _, cell := range r.Cells {
		cells = append(cells, trim(cell))
	}
	for i, at := range t.positions {
		names[at], cells[at] = t.options.Columns[i].Name, r.Values[i]
	}
	return names, cells
}

// cellAt returns a row's cell, or "" if it has none there.
func cellAt(cells []string, at int) string {
	if at < 0 || at >= len(cells) {
		return ""
	}
	return cells[at]
}

func withoutEmptyEnd(cells []string) []string {
	for len(cells) > 0 && trim(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
