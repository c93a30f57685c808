package bulk

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// writeRows writes a line for each row that has a result, in the input's order. An error of w
// is sticky, so only the last write of each line is checked.
func (j *Job) writeRows(w *bufio.Writer) error {
	return j.eachCall(func(c call) error {
		s, err := j.stateOf(c)
		switch {
		case err != nil:
			return err
		case c.empty != nil:
			s = state{failure: &failure{Type: emptyCell, Message: c.empty.Error()}}
		case s.due && s.failure == nil && s.held.offset == 0: // no run has got to it
			return nil
		case s.due && s.failure == nil:
			s.failure = &failure{Type: "unfinished", Message: "The job stopped before it had all of the listing's rows."}
		}
		fmt.Fprintf(w, `{"input":%s`, inputObject(j.input.Names, c.Cells))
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
