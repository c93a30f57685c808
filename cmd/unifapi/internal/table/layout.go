package table

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// layout is how an input is arranged.
type layout struct {
	Names []string // of all the columns

	positions []int // of the wanted columns, in Names
	delimiter rune  // 0 for a plain list, whose lines are its values
	header    line  // zero for a list that has none
	titled    bool  // there is text above the header
}

// HeaderEnd returns the header's last line, and whether the user may expect rows to start above
// it: the header is below a title, or takes several lines.
func (l layout) HeaderEnd() (number int, surprising bool) {
	return l.header.number, l.titled || strings.Contains(strings.Join(l.Names, ""), "\n")
}

// line is one line of an input.
type line struct {
	text   string
	number int
	end    int64 // the offset of the next line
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
func (l line) split(following, extension string, columns []Column) (best candidate) {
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
		if c.missing(columns) < 0 {
			return c
		} else if len(c.cells) > len(best.cells) {
			best = c
		}
	}
	return best
}

// missing returns the index of the first of the columns that no cell names, or -1.
func (c candidate) missing(columns []Column) int {
	return slices.IndexFunc(columns, func(column Column) bool { return indexOfName(c.cells, column.Name) < 0 })
}

// filled counts the cells that are not empty.
func (c candidate) filled() int {
	return len(slices.DeleteFunc(slices.Clone(c.cells), func(cell string) bool { return trim(cell) == "" }))
}

// findLayout finds the header among an input's first lines. That is the first of them that
// names all of the columns. With none, a file that is not a .csv or a .tsv can be a plain list.
func findLayout(first []candidate, extension string, columns []Column) (layout, error) {
	if len(first) == 0 {
		return layout{}, errors.New("it is empty")
	}
	delimited := extension == ".csv" || extension == ".tsv"
	for i, c := range first {
		if c.missing(columns) >= 0 {
			continue
		}
		found, duplicate := c.asHeader(columns)
		found.titled = i > 0
		ok, doubt := isHeader(first[i:], delimited, columns)
		switch err := cmp.Or(duplicate, doubt); {
		case err != nil:
			return found, fmt.Errorf("line %d: %w", c.number, err)
		case !ok:
		case delimited || len(c.cells) > 1 || strings.Contains(c.text, `"`):
			return found, nil
		case i == 0 || c.number > first[i-1].number+1: // a title has an empty line below it
			found.delimiter = 0
			return found, nil
		default:
			return found, fmt.Errorf("line %d: %q could be a header or a value; "+
				"make it the first line, or add it there too", c.number, c.text)
		}
	}
	if !delimited && len(columns) == 1 && !looksDelimited(first) {
		return layout{Names: []string{columns[0].Name}, positions: []int{0}}, nil
	}

	// The likeliest header is the widest line.
	widest := slices.MaxFunc(first, func(a, b candidate) int { return len(a.cells) - len(b.cells) })
	return layout{}, fmt.Errorf(
		"line %d: there is no column %q among %.40q; add a header that names it, or change the placeholder",
		widest.number, columns[max(widest.missing(columns), 0)].Name, widest.cells)
}

// isHeader reports whether lines[0], which names the columns, is the header. It is a title
// instead if it holds nothing else and the next line names them too. If a later line could as
// well be the header, that is an error, since the lines between may be rows or more titles.
func isHeader(lines []candidate, delimited bool, columns []Column) (bool, error) {
	top := lines[0]
	bare := top.filled() == len(columns)
	for i := 1; i < len(lines); i++ {
		c := lines[i]
		afterGap, padded := c.number > lines[i-1].number+1, bare && len(top.cells) > len(columns)
		repeatsTop := len(top.cells) > 1 && slices.EqualFunc(c.cells, top.cells, SameName)
		switch {
		case c.missing(columns) >= 0:
		case i == 1 && bare && (delimited || afterGap || looksDelimited(lines)):
			return false, nil
		case padded && c.filled() > len(columns), afterGap && !repeatsTop:
			return false, fmt.Errorf("either this or line %d could be the header; delete the one that is not", c.number)
		}
	}
	return true, nil
}

// looksDelimited reports whether most lines have several cells, a few titles aside. Two lines
// with tabs are enough, since values seldom hold one.
func looksDelimited(first []candidate) bool {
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
		cells, err := newCSVReader(strings.NewReader(text), ',').Read()
		if err == nil && len(cells) == 1 && strings.ContainsAny(cells[0], `,;"`) {
			return cells[0]
		}
	}
	return text
}

// asHeader returns the layout whose header is c, which names all of the columns.
func (c candidate) asHeader(columns []Column) (l layout, err error) {
	l = layout{delimiter: c.delimiter, header: c.line}
	for _, cell := range c.cells {
		l.Names = append(l.Names, trim(cell))
	}
	for _, column := range columns {
		at := indexOfName(c.cells, column.Name)
		if indexOfName(c.cells[at+1:], column.Name) >= 0 {
			err = fmt.Errorf("two columns are named %q", column.Name)
		}
		l.Names[at], l.positions = column.Name, append(l.positions, at)
	}
	return l, err
}
