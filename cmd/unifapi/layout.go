package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// layout is how an input is arranged.
type layout struct {
	// delimiter is 0 for a plain list, whose lines are its values.
	delimiter rune
	// header is zero for a list that has none. skipped counts the lines of text above it.
	header  line
	skipped int
	// names are the columns' names, and positions where the template's are among them.
	names     []string
	positions []int
}

func newCSVReader(r io.Reader, delimiter rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	return reader
}

// candidate is a line that may be the header, split into cells.
type candidate struct {
	line
	delimiter rune
	cells     []string
}

// split splits a line at the delimiter with which it names the columns, or else at the one
// that gives the most cells. If a quoted cell goes on into the text that follows, the
// candidate has the number and the end of its last line.
func (l line) split(following, extension string, columns []column) (best candidate) {
	delimiters := ",;\t|"
	if extension == ".tsv" {
		delimiters = "\t,;|"
	}
	for _, d := range delimiters {
		c := candidate{line: l, delimiter: d}
		r := newCSVReader(strings.NewReader(l.text+"\n"+following), d)
		if cells, err := r.Read(); err == nil {
			more := following[:int(r.InputOffset())-len(l.text)-1]
			c.cells, c.number, c.end = cells, l.number+strings.Count(more, "\n"), l.end+int64(len(more))
		} else { // its quotes are only text
			r = newCSVReader(strings.NewReader(l.text), d)
			r.LazyQuotes = true
			c.cells, _ = r.Read()
		}
		if c.names(columns) {
			return c
		} else if len(c.cells) > len(best.cells) {
			best = c
		}
	}
	return best
}

// names reports whether the cells name each of the columns.
func (c candidate) names(columns []column) bool {
	ok, _ := new(layout).match(c.cells, columns)
	return ok
}

// filled counts the cells that are not empty.
func (c candidate) filled() int {
	return len(slices.DeleteFunc(slices.Clone(c.cells), func(cell string) bool { return trim(cell) == "" }))
}

// findLayout finds the header among an input's first lines. That is the first of them that
// names all of the template's columns. With none, a file that is not a .csv or a .tsv can
// be a plain list.
func findLayout(first []candidate, extension string, columns []column) (layout, error) {
	if len(first) == 0 {
		return layout{}, errors.New("it is empty")
	}
	table := extension == ".csv" || extension == ".tsv"
	for i, c := range first {
		found := layout{delimiter: c.delimiter, header: c.line, skipped: i}
		ok, err := found.match(c.cells, columns)
		if ok && err == nil {
			ok, err = isHeader(first[i:], table, columns)
		}
		switch {
		case err != nil:
			return found, fmt.Errorf("line %d: %w", c.number, err)
		case !ok:
		case table || len(c.cells) > 1 || strings.Contains(c.text, `"`):
			return found, nil
		case i == 0 || c.number > first[i-1].number+1: // a title has an empty line below it
			found.delimiter = 0
			return found, nil
		default:
			return found, fmt.Errorf("line %d: %q could be a header or a value; make it the first line, or add it there too", c.number, c.text)
		}
	}
	if !table && len(columns) == 1 && !looksLikeTable(first) {
		return layout{names: []string{columns[0].name}, positions: []int{0}}, nil
	}

	// The likeliest header is the widest line.
	widest := slices.MaxFunc(first, func(a, b candidate) int { return len(a.cells) - len(b.cells) })
	missing := slices.IndexFunc(columns, func(c column) bool {
		return !slices.ContainsFunc(widest.cells, func(name string) bool { return sameName(name, c.name) })
	})
	return layout{}, fmt.Errorf("line %d: there is no column %q among %.40q; add a header that names it, or change the placeholder",
		widest.number, columns[max(missing, 0)].name, widest.cells)
}

// isHeader reports whether the first of lines, which names the columns, is the header. It may
// instead be a title, if it holds nothing else and the next line names them too. If a line
// further down does, the lines between could be rows or more titles, so that is an error.
func isHeader(lines []candidate, table bool, columns []column) (bool, error) {
	top := lines[0]
	bare := top.filled() == len(columns)
	for i := 1; i < len(lines); i++ {
		c := lines[i]
		afterGap, padded := c.number > lines[i-1].number+1, bare && len(top.cells) > len(columns)
		switch {
		case !c.names(columns):
		case i == 1 && bare && (table || afterGap || looksLikeTable(lines)):
			return false, nil
		case padded && c.filled() > len(columns), afterGap && (len(top.cells) == 1 || !slices.EqualFunc(c.cells, top.cells, sameName)):
			return false, fmt.Errorf("either this or line %d could be the header; delete the one that is not", c.number)
		}
	}
	return true, nil
}

// looksLikeTable reports whether most lines have several cells, a few titles aside. Two lines
// with tabs are enough, since values seldom hold one.
func looksLikeTable(first []candidate) bool {
	const usualTitles = 3
	wide, narrow, tabbed := 0, 0, 0
	for i, c := range first {
		if c.delimiter == '\t' && c.filled() > 1 {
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

// listValue returns the value on a line of a plain list. A list with a header may be a CSV file
// of one column, so it loses the quotes that such a file needs. Any others are part of the value.
func (l layout) listValue(text string) string {
	if l.header.number > 0 && strings.HasPrefix(text, `"`) {
		if cells, err := newCSVReader(strings.NewReader(text), ',').Read(); err == nil && len(cells) == 1 && strings.ContainsAny(cells[0], `,;"`) {
			return cells[0]
		}
	}
	return text
}

// match sets names and positions, if cells name each of the columns.
func (l *layout) match(cells []string, columns []column) (ok bool, err error) {
	for _, c := range columns {
		is := func(cell string) bool { return sameName(cell, c.name) }
		at := slices.IndexFunc(cells, is)
		if at < 0 {
			return false, nil
		}
		if slices.ContainsFunc(cells[at+1:], is) {
			err = fmt.Errorf("two columns are named %q", c.name)
		}
		l.positions = append(l.positions, at)
	}
	for _, cell := range cells {
		l.names = append(l.names, trim(cell))
	}
	for i, at := range l.positions {
		l.names[at] = columns[i].name
	}
	return true, err
}
