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

// cells splits a line at whichever delimiter gives the most cells.
func (l line) cells(extension string) (delimiter rune, cells []string) {
	delimiters := ",;\t|"
	if extension == ".tsv" {
		delimiters = "\t,;|"
	}
	for _, d := range delimiters {
		r := newCSVReader(strings.NewReader(l.text), d)
		r.LazyQuotes = true
		if split, _ := r.Read(); len(split) > len(cells) {
			delimiter, cells = d, split
		}
	}
	return delimiter, cells
}

// findLayout finds the header among an input's first lines. That is the first of them that
// names all of the template's columns. With none, a file that is not a .csv or a .tsv can
// be a plain list.
func findLayout(first []line, extension string, columns []column) (layout, error) {
	if len(first) == 0 {
		return layout{}, errors.New("it is empty")
	}
	table := extension == ".csv" || extension == ".tsv"
	for i, l := range first {
		delimiter, cells := l.cells(extension)
		found := layout{delimiter: delimiter, header: l, skipped: i}
		switch ok, err := found.match(cells, columns); {
		case err != nil:
			return found, fmt.Errorf("line %d: %w", l.number, err)
		case !ok:
		case len(found.positions) == countFilled(cells) && hasWiderHeader(first[i+1:], extension, columns): // this is a title
		case table || len(cells) > 1 || strings.Contains(l.text, `"`):
			return found, nil
		case i == 0 || l.number > first[i-1].number+1: // a title has an empty line below it
			found.delimiter = 0
			return found, nil
		default:
			return found, fmt.Errorf("line %d: %q could be a header or a value; make it the first line, or add it there too", l.number, l.text)
		}
	}

	// The likeliest header is the widest line. If most lines have several cells, this is no list.
	widest, split := first[0], 0
	_, names := widest.cells(extension)
	for _, l := range first {
		_, cells := l.cells(extension)
		if len(cells) > 1 {
			split++
		}
		if len(cells) > len(names) {
			widest, names = l, cells
		}
	}
	if !table && len(columns) == 1 && (2*split <= len(first) || len(first) == 1) {
		return layout{names: []string{columns[0].name}, positions: []int{0}}, nil
	}
	missing := slices.IndexFunc(columns, func(c column) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return sameName(name, c.name) })
	})
	return layout{}, fmt.Errorf("line %d: there is no column %q among %.40q; add a header that names it, or change the placeholder",
		widest.number, columns[max(missing, 0)].name, names)
}

func countFilled(cells []string) int {
	return len(slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return trim(cell) == "" }))
}

// hasWiderHeader reports whether one of lines names the columns, and others too.
func hasWiderHeader(lines []line, extension string, columns []column) bool {
	return slices.ContainsFunc(lines, func(l line) bool {
		_, cells := l.cells(extension)
		ok, _ := new(layout).match(cells, columns)
		return ok && countFilled(cells) > len(columns)
	})
}

// endsInQuotes reports whether the line ends inside a quoted cell, which then goes on in the
// next line.
func (l line) endsInQuotes() bool {
	return slices.ContainsFunc([]rune(",;\t|"), func(delimiter rune) bool {
		_, asItIs := newCSVReader(strings.NewReader(l.text), delimiter).Read()
		_, closed := newCSVReader(strings.NewReader(l.text+`"`), delimiter).Read()
		return asItIs != nil && closed == nil
	})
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
