// Package table reads a bulk job's input as people save it: a CSV or TSV file, or a plain list.
// It refuses what a spreadsheet has damaged, and names the line.
package table

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

const (
	maxLine  = 1 << 20 // the most bytes in a line
	maxTitle = 20      // the most lines of text above the header
)

// Table is a copy of the user's input, as UTF-8 with plain line ends. Being a copy, it can be
// read several times, and cannot change meanwhile.
type Table struct {
	Name string // what messages call the input
	Hash string // the SHA-256 of the original bytes, in hex
	layout

	columns []Column
	file    *os.File
	size    int64
}

// Row is one row of a table.
type Row struct {
	Index  int      // among the rows, from 0
	Line   int      // in the input, from 1
	Cells  []string // one for each of the table's Names
	Values []string // the cells of the columns that were given to Read, in that order
}

// Read copies a file, or standard input for "-", and finds the columns in it. The caller must
// close the table.
func Read(path string, columns []Column) (*Table, error) {
	source, err := Open(path)
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	defer source.Close()
	file, err := os.CreateTemp("", "unifapi-input-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // so that a kill leaves nothing behind; Windows refuses this until Close
	t := &Table{Name: path, columns: columns, file: file}
	if path == "-" {
		t.Name = "standard input"
	}
	if err := t.load(source); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close deletes the copy.
func (t *Table) Close() {
	_ = t.file.Close()
	_ = os.Remove(t.file.Name())
}

func (t *Table) load(source io.Reader) error {
	first, err := t.copy(source)
	if err != nil {
		return err
	}
	extension := strings.ToLower(filepath.Ext(t.Name))
	var candidates []candidate
	for _, l := range first {
		following, err := io.ReadAll(io.NewSectionReader(t.file, l.end, maxLine))
		if err != nil {
			return err
		}
		candidates = append(candidates, l.split(string(following), extension, t.columns))
	}
	t.layout, err = findLayout(candidates, extension, t.columns)
	if err != nil {
		return exit.Usagef("%s: %w", t.Name, err)
	}
	return t.scan(func(int, []string) error { return nil }) // a broken quote is reported before any cell
}

// copy writes source to t.file, and returns the first lines that are not blank.
func (t *Table) copy(source io.Reader) (first []line, err error) {
	hash, out := sha256.New(), bufio.NewWriter(t.file)
	lines := bufio.NewScanner(AsUTF8(io.TeeReader(source, hash)))
	lines.Buffer(nil, maxLine)
	lines.Split(scanAnyLines)
	number := 1
	for ; lines.Scan(); number++ {
		text := lines.Bytes()
		if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, t.ErrorAt(number, errors.New(`this is not Unicode text; save the file as "CSV UTF-8"`))
		}
		_, _ = out.Write(text) // Flush reports any error
		_ = out.WriteByte('\n')
		t.size += int64(len(text)) + 1
		if len(first) <= maxTitle && !isBlank(string(text)) {
			first = append(first, line{string(text), number, t.size})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, t.ErrorAt(number, errors.New("the line is over 1 MiB"))
	} else if lines.Err() != nil {
		return nil, exit.Usagef("%w", lines.Err())
	}
	t.Hash = hex.EncodeToString(hash.Sum(nil))
	return first, out.Flush()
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

// isBlank reports whether a line has only empty cells.
func isBlank(text string) bool {
	return strings.Trim(strings.ReplaceAll(trim(text), `""`, ""), ",;\t ") == ""
}

// scanAnyLines is bufio.ScanLines, but a lone carriage return also ends a line.
func scanAnyLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// ErrorAt returns err as a usage error that names the input and the line.
func (t *Table) ErrorAt(line int, err error) error {
	return exit.Usagef("%s, line %d: %w", t.Name, line, err)
}

func (t *Table) belowHeader() io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(t.file, t.header.end, t.size), 64<<10)
}

// Each calls visit for each row, cleaned and checked, and stops at the first error. Some damage
// shows only in a whole column, so the table is sound only once Each has returned nil.
func (t *Table) Each(visit func(Row) error) error {
	index, ids := 0, make([]longIDs, len(t.columns))
	err := t.scan(func(line int, cells []string) error {
		r := Row{Index: index, Line: line, Cells: cells}
		if err := t.clean(&r); err != nil {
			return t.ErrorAt(line, err)
		} else if r.Values == nil {
			return nil
		}
		index++
		for i, value := range r.Values {
			ids[i].add(value, line)
		}
		return visit(r)
	})
	for i, c := range t.columns {
		if cut := ids[i].check(c); err == nil && cut != nil {
			return t.ErrorAt(ids[i].line, cut)
		}
	}
	return err
}

func (t *Table) scanList(visit func(line int, cells []string) error) error {
	lines := bufio.NewScanner(t.belowHeader())
	lines.Buffer(nil, maxLine)
	for number := t.header.number + 1; lines.Scan(); number++ {
		if err := visit(number, []string{t.listValue(lines.Text())}); err != nil {
			return err
		}
	}
	return lines.Err()
}

// scan calls visit with the cells of each row, as they are in the file.
func (t *Table) scan(visit func(line int, cells []string) error) error {
	if t.delimiter == 0 {
		return t.scanList(visit)
	}
	r := newCSVReader(t.belowHeader(), t.delimiter)
	r.LazyQuotes = true
	for {
		start := r.InputOffset()
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		number, _ := r.FieldPos(0)
		number += t.header.number
		// Lazy quotes make the quote in 5" nail plain text, but would also let a quote that is not
		// closed swallow the next rows. So a row with a quote or a line end in a cell is reread strictly.
		if slices.ContainsFunc(cells, func(cell string) bool { return strings.ContainsAny(cell, "\"\n") }) {
			text := io.NewSectionReader(t.file, t.header.end+start, r.InputOffset()-start)
			_, err := newCSVReader(text, t.delimiter).Read()
			if errors.Is(err, csv.ErrQuote) || err != nil && strings.Contains(strings.Join(cells, ""), "\n") {
				return t.ErrorAt(number, errors.New("a quote is not closed where its cell ends"))
			}
		}
		if err := visit(number, cells); err != nil {
			return err
		}
	}
}

// clean trims a row's cells and sets its values. A row that is empty or repeats the header gets none.
func (t *Table) clean(r *Row) error {
	used := 0 // the cells up to the last that is not empty
	for i, cell := range r.Cells {
		r.Cells[i] = trim(cell)
		if r.Cells[i] != "" {
			used = i + 1
		}
	}
	notAName := func(cell string) bool { return cell == "" || indexOfName(t.Names, cell) < 0 }
	switch {
	case used == 0, len(t.Names) > 1 && slices.EqualFunc(r.Cells, t.Names, SameName): // joined files repeat the header
		return nil
	case used > 1 && !slices.ContainsFunc(r.Cells[:used], notAName) && !SameName(r.Cells[0], r.Cells[1]):
		return errors.New("it is a header with its columns in another order; put each table in a file of its own")
	case used > len(t.Names):
		return fmt.Errorf("it has %d cells and the header has %d; put quotes around a cell that holds %q",
			used, len(t.Names), t.delimiter)
	}
	r.Cells = append(r.Cells[:used], make([]string, len(t.Names)-used)...)
	r.Values = make([]string, len(t.columns))
	for i, at := range t.positions {
		value, err := t.columns[i].clean(r.Cells[at])
		if err != nil {
			return err
		}
		r.Cells[at], r.Values[i] = value, value
	}
	return nil
}
