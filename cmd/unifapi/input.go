package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// maxLine is the longest line of an input.
	maxLine = 1 << 20
	// maxTitle is how many lines of text may stand above the header.
	maxTitle = 20
)

var errOpenQuote = errors.New("a quote is not closed where its cell ends")

// input is a checked copy of the user's file, as UTF-8 with plain line ends. Being a copy,
// it can be read several times, and cannot change meanwhile.
type input struct {
	name string // for messages
	hash string // of the file as it was
	file *os.File
	size int64

	layout
	columns []column
}

// line is one of the first lines of an input that are not blank.
type line struct {
	text   string
	number int
	end    int64 // the offset of the next line
}

// row is one row of an input.
type row struct {
	line int
	// cells are all of its cells, and values those of the template's columns.
	cells, values []string
}

// readInput copies a file, or standard input for "-", and finds the columns in it.
func readInput(name string, columns []column) (_ *input, err error) {
	source, err := openInput(name)
	if err != nil {
		return nil, usagef("%w", err)
	}
	defer source.Close()
	in := &input{name: name, columns: columns}
	if name == "-" {
		in.name = "standard input"
	}
	if in.file, err = os.CreateTemp("", "unifapi-input-"); err != nil {
		return nil, err
	}
	_ = os.Remove(in.file.Name()) // so that a kill leaves nothing behind; Windows refuses this until close
	defer func() {
		if err != nil {
			in.close()
		}
	}()
	first, err := in.copy(source)
	if err != nil {
		return nil, err
	}
	extension := strings.ToLower(filepath.Ext(name))
	var candidates []candidate
	for _, l := range first {
		following, err := io.ReadAll(io.NewSectionReader(in.file, l.end, maxLine))
		if err != nil {
			return nil, err
		}
		candidates = append(candidates, l.split(string(following), extension, columns))
	}
	if in.layout, err = findLayout(candidates, extension, columns); err != nil {
		return nil, usagef("%s: %w", in.name, err)
	}
	return in, in.checkQuotes()
}

func (in *input) close() {
	_ = in.file.Close()
	_ = os.Remove(in.file.Name())
}

// copy writes the source to in.file, and returns its first lines.
func (in *input) copy(source io.Reader) (first []line, err error) {
	hash, out := sha256.New(), bufio.NewWriter(in.file)
	lines := bufio.NewScanner(asUnicode(io.TeeReader(source, hash)))
	lines.Buffer(nil, maxLine)
	lines.Split(scanAnyLines)
	number := 1
	for ; lines.Scan(); number++ {
		text := lines.Bytes()
		if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, in.errorAt(number, errors.New(`this is not Unicode text; save the file as "CSV UTF-8"`))
		}
		_, _ = out.Write(text) // Flush reports any error
		_ = out.WriteByte('\n')
		blank := func() bool { return strings.Trim(strings.ReplaceAll(trim(string(text)), `""`, ""), ",;\t ") == "" }
		if in.size += int64(len(text)) + 1; len(first) <= maxTitle && !blank() {
			first = append(first, line{string(text), number, in.size})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, in.errorAt(number, errors.New("the line is over 1 MiB"))
	} else if lines.Err() != nil {
		return nil, usagef("%w", lines.Err())
	}
	in.hash = hex.EncodeToString(hash.Sum(nil))
	return first, out.Flush()
}

// scanAnyLines is bufio.ScanLines, but a lone carriage return also ends a line.
func scanAnyLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

func (in *input) errorAt(line int, err error) error {
	return usagef("%s, line %d: %w", in.name, line, err)
}

// body reads what follows the header.
func (in *input) body() io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(in.file, in.header.end, in.size), 64<<10)
}

// checkQuotes refuses a quote that is not closed, which would swallow the rows after it. A
// quote within a cell, as in 5" nail, is only text.
func (in *input) checkQuotes() error {
	if in.delimiter == 0 {
		return nil
	}
	for r := newCSVReader(in.body(), in.delimiter); ; {
		_, err := r.Read()
		if broken, ok := errors.AsType[*csv.ParseError](err); ok && errors.Is(err, csv.ErrQuote) {
			return in.errorAt(in.header.number+broken.StartLine, errOpenQuote)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !ok {
			return err
		}
	}
}

// records yields each record's line and cells. An error is the last thing yielded.
func (in *input) records(yield func(row, error) bool) {
	if in.delimiter == 0 {
		lines := bufio.NewScanner(in.body())
		lines.Buffer(nil, maxLine)
		for number := in.header.number + 1; lines.Scan(); number++ {
			if !yield(row{line: number, cells: []string{in.listValue(lines.Text())}}, nil) {
				return
			}
		}
		if lines.Err() != nil {
			yield(row{}, lines.Err())
		}
		return
	}
	r := newCSVReader(in.body(), in.delimiter)
	for r.LazyQuotes = true; ; {
		start := r.InputOffset()
		cells, err := r.Read()
		if err != nil {
			_ = errors.Is(err, io.EOF) || yield(row{}, err)
			return
		}
		number, _ := r.FieldPos(0)
		number += in.header.number
		// checkQuotes sees nothing past a quote that is only text, so a row that goes on
		// over several lines must have none of those.
		if slices.ContainsFunc(cells, func(cell string) bool { return strings.Contains(cell, "\n") }) {
			text := io.NewSectionReader(in.file, in.header.end+start, r.InputOffset()-start)
			if _, err := newCSVReader(text, in.delimiter).Read(); err != nil {
				yield(row{}, in.errorAt(number, errOpenQuote))
				return
			}
		}
		if !yield(row{line: number, cells: cells}, nil) {
			return
		}
	}
}

// rows yields the rows that are not empty, cleaned and checked. An error is the last thing yielded.
func (in *input) rows() iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		for r, err := range in.records {
			if err == nil {
				if err = in.clean(&r); err != nil {
					err = in.errorAt(r.line, err)
				}
			}
			if (err != nil || r.values != nil) && !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// clean trims a row's cells and sets its values, unless it is empty or repeats the header.
func (in *input) clean(r *row) (err error) {
	for i, cell := range r.cells {
		r.cells[i] = trim(cell)
	}
	used := len(r.cells)
	for used > 0 && r.cells[used-1] == "" {
		used--
	}
	switch {
	case used == 0:
		return nil
	case len(in.names) > 1 && slices.EqualFunc(r.cells, in.names, sameName): // files were joined
		return nil
	case used > 1 && !slices.ContainsFunc(r.cells[:used], in.isNoName) && !sameName(r.cells[0], r.cells[1]):
		return errors.New("it is a header with its columns in another order; put each table in a file of its own")
	case used > len(in.names):
		return fmt.Errorf("it has %d cells and the header has %d; put quotes around a cell that holds %q", used, len(in.names), in.delimiter)
	}
	r.cells = append(r.cells[:used], make([]string, len(in.names)-used)...)
	r.values = make([]string, len(in.columns))
	for i, at := range in.positions {
		if r.values[i], err = in.columns[i].clean(r.cells[at]); err != nil {
			return err
		}
		r.cells[at] = r.values[i]
	}
	return nil
}

// isNoName reports whether a cell is anything but the name of a column.
func (in *input) isNoName(cell string) bool {
	return cell == "" || !slices.ContainsFunc(in.names, func(name string) bool { return sameName(name, cell) })
}
