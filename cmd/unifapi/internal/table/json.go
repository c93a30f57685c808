package table

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"
)

// jsonStart matches the start of an object or an array, but not that of a value such as "[live] tea".
var jsonStart = regexp.MustCompile(`^\s*(\{\s*["}]|\[\s*[\[{"\]]|\[\s*\d+\s*[,\r\n]|[\[{][ \t]*[\r\n])`)

func isJSON(head []byte, extension string) bool {
	return slices.Contains([]string{".json", ".jsonl", ".ndjson"}, extension) || jsonStart.Match(head)
}

// Paths gives a column to each value within some JSON objects, named by its path, as in
// public_metrics.followers_count. The zero value has no columns.
type Paths struct {
	Names []string
	index map[string]int
}

// ErrTooWide reports more paths than a sheet has columns.
var ErrTooWide = fmt.Errorf("there are over %d columns", excelize.MaxColumns)

// Spread puts what is within value in its columns of cells, which it returns. The path is that
// of value itself, or "". An array is one cell.
func (p *Paths) Spread(cells []gjson.Result, path string, value gjson.Result) (_ []gjson.Result, err error) {
	if value.IsObject() {
		if path != "" {
			path += "."
		}
		for name, member := range value.ForEach {
			if cells, err = p.Spread(cells, path+name.Str, member); err != nil {
				break
			}
		}
		return cells, err
	}
	at := p.column(path)
	for at < len(cells) && cells[at].Exists() { // two values have one path, as in {"a.b":1,"a":{"b":2}}
		path = "data." + path
		at = p.column(path)
	}
	if at >= excelize.MaxColumns {
		return cells, ErrTooWide
	}
	cells = append(cells, make([]gjson.Result, max(at+1-len(cells), 0))...)
	cells[at] = value
	return cells, nil
}

// column returns a path's column, which it adds if it is new.
func (p *Paths) column(path string) int {
	at, found := p.index[path]
	if !found {
		if p.index == nil {
			p.index = map[string]int{}
		}
		path = strings.Clone(path) // it would keep a whole line in memory
		at = len(p.Names)
		p.index[path], p.Names = at, append(p.Names, path)
	}
	return at
}

// Text returns a value as a cell holds it. A number keeps all its digits, and null is empty.
func Text(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

// readJSONLines adds a row for each object. But if a wanted column lies within an array, as data.id
// does in a listing's output, it adds one for each of the array's elements.
func (t *Table) readJSONLines(in io.Reader) error {
	var paths Paths
	t.positions = slices.Repeat([]int{excelize.MaxColumns}, len(t.options.Columns)) // until they are found
	err := scanRows(in, 0, 1, func(line int, text []string) error {
		object := gjson.Parse(trim(text[0]))
		if trim(text[0]) == "" {
			return nil
		} else if !object.IsObject() || !gjson.Valid(object.Raw) {
			return errorAt(line, "this is not JSON Lines, which has one whole object on each line; "+
				"jq -c '.[]' makes that of an array, and --header-line 0 reads each line as a value")
		}
		for _, row := range t.unrolled(object) {
			values, err := paths.Spread(nil, "", row)
			if err != nil {
				return lineError{err, line}
			}
			for at := len(t.Names); at < len(paths.Names); at++ {
				t.placeColumn(at, paths.Names[at])
			}
			t.Names = paths.Names
			cells := make([]string, len(values))
			for i, value := range values {
				cells[i] = Text(value)
			}
			if err := t.add(line, cells); err != nil {
				return err
			}
		}
		return nil
	})
	switch missing := t.missing(t.Names); {
	case err == nil && t.rows == 0:
		return errors.New("it is empty")
	case err == nil && missing != "":
		return fmt.Errorf("no line has %q; the nearest paths are %s", missing, Nearest(missing, t.Names))
	}
	return err
}

// placeColumn notes where a wanted column is, if name is that of one that has not been found.
func (t *Table) placeColumn(at int, name string) {
	for i, column := range t.options.Columns {
		if SameName(column.Name, name) {
			t.positions[i] = min(t.positions[i], at)
		}
	}
}

// unrolled returns object once for each element of the first array that a wanted column lies within,
// with the element in the array's place. With no such array or no element, it returns object itself.
func (t *Table) unrolled(object gjson.Result) (rows []gjson.Result) {
	for _, column := range t.options.Columns {
		for dot, c := range column.Name {
			if c != '.' {
				continue
			}
			array := object.Get(column.Name[:dot])
			if !array.IsArray() || array.Index == 0 {
				continue
			}
			for _, element := range array.ForEach {
				rows = append(rows, gjson.Parse(object.Raw[:array.Index]+element.Raw+object.Raw[array.Index+len(array.Raw):]))
			}
			if rows != nil {
				return rows
			}
		}
	}
	return []gjson.Result{object}
}
