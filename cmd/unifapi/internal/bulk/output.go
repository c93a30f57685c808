package bulk

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

// writeRows writes the output, in the input's order.
func (j *Job) writeRows(w *bufio.Writer) error {
	if j.options.Format == table.JSONLines {
		return j.writeJSONLines(w)
	}
	return j.writeTable(w)
}

// eachResult calls visit with each row and its state, in which a call that is due has a failure.
func (j *Job) eachResult(visit func(table.Row, state) error) error {
	return j.eachCall(func(c call) error {
		s, err := j.stateOf(c)
		if err != nil {
			return err
		}
		if s.due && s.failure == nil {
			s.failure = unfinished
		}
		return visit(c.Row, s)
	})
}

var unfinished = &failure{Type: "unfinished", Message: "The job stopped before it had all of this row's data."}

// writeJSONLines writes a line for each row that a run has got to. An error of w is sticky, so only
// the last write of each line is checked.
func (j *Job) writeJSONLines(w *bufio.Writer) error {
	return j.eachResult(func(row table.Row, s state) (err error) {
		if s.failure == unfinished && s.held.offset == 0 {
			return nil
		}
		fmt.Fprintf(w, `{"input":%s`, inputObject(j.input.Cleaned(row)))
		if s.held.offset != 0 {
			fmt.Fprint(w, `,"data":`)
			err = j.writeData(w, s)
		}
		if s.failure != nil {
			fmt.Fprintf(w, `,"error":%s`, encode(s.failure))
		}
		_, writeErr := w.WriteString("}\n")
		return cmp.Or(err, writeErr)
	})
}

// writeData writes a call's answer, or its listing's rows as one array.
func (j *Job) writeData(w *bufio.Writer, s state) error {
	if s.listing == nil {
		_, err := w.Write(s.held.Data)
		return err
	}
	separator := ""
	fmt.Fprint(w, "[")
	err := s.listing.eachRow(j.journal, func(row gjson.Result) error {
		_, err := fmt.Fprint(w, separator, row.Raw)
		separator = ","
		return err
	})
	return cmp.Or(err, w.WriteByte(']'))
}

// inputObject is a row as a JSON object, in the order of its columns. A column with no name
// of its own is named by its number, and is left out where it is empty.
func inputObject(names, cells []string) []byte {
	var members [][]byte
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) {
			if cells[i] == "" {
				continue
			}
			name = fmt.Sprint("column ", i+1)
		}
		members = append(members, slices.Concat(encode(name), []byte(":"), encode(cells[i])))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
}
