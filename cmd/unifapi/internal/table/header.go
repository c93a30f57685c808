package table

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// headerReach is how many lines, empty ones aside, can be the header.
const headerReach = 21

// notAName matches a cell that is surely a value: an id, a handle or a link.
var notAName = regexp.MustCompile(`^["']?(\d+|@\w+|\S+\.\w+/\S+)"?$`)

// candidate is a line that may be the header.
type candidate struct {
	number int
	cells  []string
	// For text, these are what parts the cells, and the offset and the number of the next line.
	delimiter  byte
	end, below int
}

// wantsCandidate reports whether a line can be the header, after so many others that could.
func (t *Table) wantsCandidate(number, before int) bool {
	if given := t.options.HeaderLine; given != nil && *given > 0 {
		return number <= *given
	}
	return before < headerReach
}

// missing returns the first of the wanted columns that no cell names, or "".
func (t *Table) missing(cells []string) string {
	for _, column := range t.options.Columns {
		if indexOfName(cells, column.Name) < 0 {
			return column.Name
		}
	}
	return ""
}

// findHeader sets the table's columns from an input's first lines, and returns the header. That is
// the line that names all of the wanted columns. If none does, the input is a list, provided that
// it can be one and a single column is wanted. The header of a list is zero.
func (t *Table) findHeader(first []candidate, mayBeList bool) (header candidate, err error) {
	if len(first) == 0 {
		return header, errors.New("it is empty")
	}
	top := first[0]
	if given := t.options.HeaderLine; given != nil && *given == 0 {
		return header, t.useNoHeader()
	} else if given != nil {
		first = slices.DeleteFunc(first, func(c candidate) bool { return c.number != *given })
		if len(first) == 0 {
			return header, errorAt(*given, "it is empty or past the end, so it cannot be the --header-line")
		}
	}
	widest := slices.MaxFunc(first, func(a, b candidate) int { return len(a.cells) - len(b.cells) })
	mayBeList = mayBeList || len(widest.cells) == 1 && notAName.MatchString(trim(top.cells[0]))
	for _, c := range first {
		switch {
		case t.missing(c.cells) != "":
		case header.number == 0:
			header = c
		case !sameHeader(c.cells, header.cells):
			return header, fmt.Errorf("both line %d, %s, and line %d, %s, could be the header; name it with --header-line",
				header.number, few(header.cells), c.number, few(c.cells))
		}
	}
	if header.number > top.number && t.options.HeaderLine == nil {
		justAbove := func(c candidate) bool { return c.number == header.number-1 }
		if mayBeList && len(header.cells) == 1 && slices.ContainsFunc(first, justAbove) {
			return header, errorAt(header.number, "%s could be the header or a value of the list; "+
				"name the header with --header-line, or pass 0 for none", few(header.cells))
		}
		t.Notes = append(t.Notes, fmt.Sprintf("the header is line %d, and only the lines below it are rows", header.number))
	}
	if header.number > 0 {
		return header, t.useHeader(header)
	}

	if t.options.HeaderLine == nil && len(t.options.Columns) == 1 && mayBeList {
		return header, t.useNoHeader()
	}
	missing := t.missing(widest.cells)
	return header, errorAt(widest.number, "there is no column %q among %s; add a header that names it, "+
		"change the placeholder, or pass --header-line 0 for a plain list", missing, Nearest(missing, widest.cells))
}

func (t *Table) useNoHeader() error {
	if len(t.options.Columns) > 1 {
		return errors.New("the template has several columns, so the input needs a header that names them")
	}
	t.Names, t.positions = []string{t.options.Columns[0].Name}, []int{0}
	return nil
}

func (t *Table) useHeader(header candidate) error {
	t.hasHeader = true
	for _, cell := range header.cells {
		t.Names = append(t.Names, trim(cell))
	}
	for _, column := range t.options.Columns {
		at := indexOfName(t.Names, column.Name)
		if indexOfName(t.Names[at+1:], column.Name) >= 0 {
			return errorAt(header.number, "two columns are named %q", column.Name)
		}
		t.positions = append(t.positions, at)
		if column.X == XUserID || column.X == XPostID {
			t.rival = indexOfName(t.Names, "data."+column.Name)
		}
	}
	return nil
}

// sameHeader reports whether two lines have the same names. A lone name must be in the same case
// too, as it could as well be a value.
func sameHeader(a, b []string) bool {
	a, b = withoutEmptyEnd(a), withoutEmptyEnd(b)
	return slices.EqualFunc(a, b, SameName) && (len(a) != 1 || trim(a[0]) == trim(b[0]))
}

// SameName reports whether two column names are equal, but for case and the space around them.
func SameName(a, b string) bool { return strings.EqualFold(trim(a), trim(b)) }

// indexOfName returns the index of the first cell that holds name, or -1.
func indexOfName(cells []string, name string) int {
	return slices.IndexFunc(cells, func(cell string) bool { return SameName(cell, name) })
}

// Nearest quotes the few of names that are most like name, as a whole or in their last part.
func Nearest(name string, names []string) string {
	last := func(path string) string { return path[strings.LastIndex(path, ".")+1:] }
	name = strings.ToLower(name)
	distance := func(other string) int {
		other = strings.ToLower(fmt.Sprintf("%.200s", other))
		if strings.Contains(other, last(name)) {
			return 0
		}
		return min(levenshtein.ComputeDistance(name, other), levenshtein.ComputeDistance(last(name), last(other)))
	}
	return few(slices.SortedStableFunc(slices.Values(names), func(a, b string) int {
		return cmp.Compare(distance(a), distance(b))
	}))
}

// few quotes the first of some texts, to fit in a message.
func few(texts []string) string {
	const most = 5
	if len(texts) > most {
		return fmt.Sprintf("%.50q and %d more", texts[:most], len(texts)-most)
	}
	return fmt.Sprintf("%.50q", texts)
}
