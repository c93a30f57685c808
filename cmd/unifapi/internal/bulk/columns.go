package bulk

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

// shortNumber matches text that a spreadsheet shows the same as a number.
var shortNumber = regexp.MustCompile(`^(0|-?[1-9]\d{0,10}|-?(0|[1-9]\d{0,7})\.\d{0,6}[1-9])$`)

// Pick is a column that --select asks for.
type Pick struct{ Name, Path string }

// ParsePicks reads the values of --select, each of which is PATH or NAME=PATH.
func ParsePicks(values []string) (picks []Pick, err error) {
	for _, value := range values {
		name, path, named := strings.Cut(value, "=")
		if !named {
			path = name
		}
		p := Pick{strings.TrimSpace(name), strings.TrimSpace(path)}
		if p.Name == "" || p.Path == "" {
			return nil, exit.Usagef("--select takes PATH or NAME=PATH, parted by commas, and not %q", value)
		}
		picks = append(picks, p)
	}
	return picks, nil
}

// line is one line of a table: an input row, and one row of its data.
type line struct {
	input table.Row
	// row does not exist if the input row has none. beside is what an answer has beside its results.
	row, beside gjson.Result
	failure     *failure
}

// eachLine calls visit with a line for each row of each listing or answer, and at least one for each input row.
func (j *Job) eachLine(visit func(line) error) error {
	return j.eachResult(func(input table.Row, s state) (err error) {
		l, lines := line{input: input, failure: s.failure}, 0
		visitRow := func(row gjson.Result) error {
			l.row, lines = row, lines+1
			return visit(l)
		}
		if s.listing != nil {
			err = s.listing.eachRow(j.journal, visitRow)
		} else {
			data := gjson.ParseBytes(s.held.Data)
			if results := data.Get("results"); data.IsObject() && results.IsArray() {
				beside, _ := sjson.Delete(data.Raw, "results") // it is an object
				data, l.beside = results, gjson.Parse(beside)
			}
			for _, row := range data.Array() { // which is data itself, if that is no array
				err = cmp.Or(err, visitRow(row))
			}
		}
		if err != nil || lines > 0 {
			return err
		}
		return visit(l)
	})
}

// spread returns a line's values, each in the column that paths gives it.
func (l line) spread(paths *table.Paths, into []gjson.Result) (values []gjson.Result, err error) {
	values = into[:0]
	for _, part := range []gjson.Result{l.row, l.beside} {
		if part.IsObject() && err == nil {
			values, err = paths.Spread(values, "", part)
		} else if part.Exists() && err == nil {
			values, err = paths.Spread(values, "data", part)
		}
	}
	return values, err
}

// dataColumns are the columns between the input's and the error.
type dataColumns struct {
	names, paths []string
	// values returns a line's value for each, or fewer if the rest are empty.
	values func(line) ([]gjson.Result, error)
}

// allColumns returns a column for each path that any line has.
func (j *Job) allColumns() (dataColumns, error) {
	var paths table.Paths
	var values []gjson.Result
	spread := func(l line) (_ []gjson.Result, err error) {
		values, err = l.spread(&paths, values)
		return values, err
	}
	err := j.eachLine(func(l line) error {
		_, err := spread(l)
		return err
	})
	return dataColumns{paths.Names, paths.Names, spread}, err
}

// pickedColumns returns the columns of --select. Their values func takes each path that it finds out of missing.
func pickedColumns(picks []Pick, missing map[string]bool) (c dataColumns) {
	// A path can mean three things, in gjson's syntax: nested names, one name with dots in it, and the
	// name of a column that got the prefix "data.".
	var queries [][]string
	for _, p := range picks {
		c.names, c.paths, missing[p.Path] = append(c.names, p.Name), append(c.paths, p.Path), true
		nested := strings.ReplaceAll(gjson.Escape(p.Path), `\.`, ".")
		queries = append(queries, []string{nested, gjson.Escape(p.Path), strings.TrimPrefix(nested, "data.")})
	}
	c.values = func(l line) ([]gjson.Result, error) {
		values := make([]gjson.Result, len(picks))
		for i, p := range picks {
			for _, query := range queries[i] {
				for _, part := range []gjson.Result{l.row, l.beside} {
					if !values[i].Exists() {
						values[i] = part.Get(query)
					}
				}
			}
			if values[i].Exists() {
				delete(missing, p.Path)
			}
		}
		return values, nil
	}
	return c
}

// writeTable writes the output as a CSV file or a workbook.
func (j *Job) writeTable(w *bufio.Writer) (err error) {
	o, missing, loss := j.options, map[string]bool{}, ""
	columns := pickedColumns(o.Select, missing)
	if o.Select == nil {
		columns, err = j.allColumns()
	}
	switch {
	case err != nil:
	case o.Format == table.CSV:
		err = table.WriteCSV(w, j.tableRows(columns))
	default:
		loss, err = table.WriteWorkbook(w, j.tableRows(columns))
	}

	again := func(extension string) string {
		return fmt.Sprintf("to have it all, at no cost, run the job with --out %s --journal %s",
			strings.TrimSuffix(o.Out, filepath.Ext(o.Out))+extension, j.files.journal)
	}
	switch {
	case errors.Is(err, table.ErrTooLong):
		return hopeless{fmt.Errorf("%w; %s", err, again(".csv"))}
	case errors.Is(err, table.ErrTooWide):
		return hopeless{fmt.Errorf("%w; pick some with --select, or %s", err, again(".jsonl"))}
	case err == nil && loss != "":
		o.Warn("%s: %s; %s", o.Out, loss, again(".csv"))
	}
	if err == nil && len(missing) > 0 {
		all, _ := j.allColumns() // whatever it finds will do
		for _, p := range o.Select {
			if missing[p.Path] && len(all.paths) > 0 {
				o.Warn("--select: no row has %q, so its column is empty; the nearest paths are %s. "+
					"A change of --select buys nothing", p.Path, table.Nearest(p.Path, all.paths))
			}
		}
	}
	return err
}

// tableRows returns the table: the input's columns, those of the data, and the error.
func (j *Job) tableRows(data dataColumns) table.Rows {
	width := len(j.input.Names)
	cells := make([]table.Cell, width+len(data.names)+1)
	isID := make([]bool, len(cells))
	for i, name := range slices.Concat(j.input.Names, data.paths) {
		inPath := func(c table.Column) bool { return i < width && c.ID && table.SameName(c.Name, name) }
		isID[i] = idName.MatchString(name) || slices.ContainsFunc(j.template.Columns, inPath)
	}
	return func(write func([]table.Cell) error) error {
		for i, name := range headerOf(j.input.Names, data.names) {
			cells[i].Text = name
		}
		if err := write(cells); err != nil {
			return err
		}
		return j.eachLine(func(l line) error {
			clear(cells)
			for i, text := range l.input.Cells {
				cells[i] = table.Cell{Text: text, IsNumber: !isID[i] && shortNumber.MatchString(text)}
			}
			values, err := data.values(l)
			for i, value := range values {
				cells[width+i] = table.Cell{Text: table.Text(value), IsNumber: !isID[width+i] && value.Type == gjson.Number}
			}
			if l.failure != nil {
				cells[len(cells)-1].Text = l.failure.String()
			}
			return cmp.Or(err, write(cells))
		})
	}
}

// headerOf returns the names of the input's columns, those of the data and the error. A name that
// is taken, in any case, gets the prefix "data.".
func headerOf(input, data []string) []string {
	taken := map[string]bool{}
	for _, name := range input {
		taken[strings.ToLower(name)] = true
	}
	take := func(name string) string {
		for taken[strings.ToLower(name)] {
			name = "data." + name
		}
		taken[strings.ToLower(name)] = true
		return name
	}
	header, errorName := slices.Clone(input), take("error")
	for _, name := range data {
		header = append(header, take(name))
	}
	return append(header, errorName)
}
