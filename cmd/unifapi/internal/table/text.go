package table

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/xuri/excelize/v2"
)

const (
	maxRow   = 64 << 20 // the most bytes in a row of text
	headSize = 1 << 20  // the header must end within so many
)

var errLongRow = errors.New("the row is over 64 MiB")

// readText adds the rows of a table in text, a plain list or JSON Lines.
func (t *Table) readText(source io.Reader) error {
	in := bufio.NewReaderSize(source, headSize)
	head, err := in.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.IndexByte(head[:min(len(head), 2)], 0) >= 0 {
		return errNotUnicode(1)
	}
	extension := strings.ToLower(filepath.Ext(t.Name))
	if t.options.HeaderLine == nil && isJSON(head, extension) {
		return t.readJSONLines(in)
	}
	delimiters, delimited := ",;\t|", extension == ".csv" || extension == ".tsv"
	if extension == ".tsv" {
		delimiters = "\t,;|"
	}
	first := t.firstLines(head, delimiters)
	header, err := t.findHeader(first, !delimited && !looksLikeTable(first))
	if err != nil {
		return err
	}

	isList := !delimited && len(t.Names) == 1
	switch {
	case isList:
		header.delimiter = 0
	case header.number == 0:
		header.delimiter = delimiters[0]
	}
	allQuoted := header.number > 0 && bytes.HasSuffix(bytes.TrimSpace(head[:header.end]), []byte(`"`))
	_, _ = in.Discard(header.end) // it has been peeked at
	return scanRows(in, header.delimiter, max(header.below, 1), func(line int, cells []string) error {
		if !isList {
			cells = withoutGuards(cells)
		} else if t.hasHeader {
			cells[0] = listValue(cells[0], allQuoted)
		}
		if used := len(withoutEmptyEnd(cells)); used > len(t.Names) {
			return errorAt(line, "it has %d cells and the header has %d; put quotes around a cell that holds %q",
				used, len(t.Names), header.delimiter)
		}
		if header.delimiter == '\t' && slices.ContainsFunc(cells, t.mayHideRow) {
			return errorAt(line, "a quoted cell runs over lines that may be rows; remove the stray quote, or use CSV")
		}
		return t.addBelowHeader(line, cells)
	})
}

// mayHideRow reports whether a quoted cell of a TSV file could as well be two stray quotes on two rows.
func (t *Table) mayHideRow(cell string) bool {
	return strings.ContainsAny(cell, "\r\n") && (len(t.Names) == 1 || strings.Contains(cell, "\t"))
}

// scanRows calls visit with each row of in and the number of its first line. in starts at that line.
func scanRows(in io.Reader, delimiter byte, line int, visit func(line int, cells []string) error) error {
	var cells []string
	rows := bufio.NewScanner(filling{in})
	rows.Buffer(make([]byte, 64<<10), maxRow)
	rows.Split(func(text []byte, atEOF bool) (length int, row []byte, err error) {
		cells, length, err = splitRow(text, delimiter, atEOF || len(text) == maxRow)
		switch {
		case len(text) == 0 || errors.Is(err, errNeedMore):
			return 0, nil, nil
		case length == maxRow:
			return 0, nil, errLongRow
		}
		return length, text[:length], err
	})
	for ; rows.Scan(); line += countLineEnds(rows.Bytes()) {
		if !utf8.Valid(rows.Bytes()) {
			return errNotUnicode(line)
		}
		if err := visit(line, cells); err != nil {
			return err
		}
	}
	if rows.Err() != nil {
		return lineError{rows.Err(), line}
	}
	return nil
}

// filling fills each buffer that it is given, so that a long row is split anew only when that has doubled.
type filling struct{ io.Reader }

func (f filling) Read(p []byte) (int, error) {
	n, err := io.ReadFull(f.Reader, p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

func errNotUnicode(line int) error {
	return errorAt(line, `this is not Unicode text; save the file as "CSV UTF-8"`)
}

// firstLines returns the lines of head that can be the header. Each is split at the delimiter with which
// it names the wanted columns, or else at the one that gives the most cells.
func (t *Table) firstLines(head []byte, delimiters string) (first []candidate) {
	for at, number := 0, 1; at < len(head) && t.wantsCandidate(number, len(first)); number++ {
		line, lineLength, _ := splitRow(head[at:], 0, true)
		var best candidate
		for _, delimiter := range []byte(delimiters) {
			cells, length, err := splitRow(head[at:], delimiter, true)
			if err != nil { // a title may have a quote that is not closed
				cells, length = strings.SplitN(line[0], string(delimiter), excelize.MaxColumns), lineLength
			}
			c := candidate{number, withoutGuards(cells), delimiter, at + length, number + countLineEnds(head[at:at+length])}
			if t.missing(cells) == "" {
				best = c
				break
			} else if len(cells) > len(best.cells) {
				best = c
			}
		}
		if len(withoutEmptyEnd(best.cells)) > 0 {
			first = append(first, best)
		}
		at += lineLength
	}
	return first
}

// looksLikeTable reports whether most lines have several cells, a few titles aside. Two lines with
// tabs are enough, since values seldom hold one, and so is a line of dashes.
func looksLikeTable(first []candidate) bool {
	const usualTitles = 3
	wide, narrow, tabbed := 0, 0, 0
	for i, c := range first {
		if text := strings.Join(c.cells, ""); i > 0 && underline.MatchString(text) && strings.Contains(text, "--") {
			return true
		}
		if c.delimiter == '\t' && len(withoutEmptyEnd(c.cells)) > 1 {
			tabbed++
		}
		if len(c.cells) > 1 {
			wide++
		} else if wide > 0 || i >= usualTitles {
			narrow++
		}
	}
	return wide > max(narrow, 1) || tabbed > 1
}

// listValue returns the value on a line of a list with a header. That may be a CSV file of one
// column, so it loses the quotes that such a file needs, or has on every line. Any others are part
// of the value, as in a search for an exact phrase.
func listValue(text string, allQuoted bool) string {
	cells, _, _ := splitRow([]byte(text), ',', true)
	if len(cells) == 1 && (allQuoted || strings.ContainsAny(cells[0], `,;"`)) {
		return cells[0]
	}
	return text
}
