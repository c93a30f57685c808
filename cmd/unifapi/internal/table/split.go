package table

import (
	"bytes"
	"errors"
	"strings"

	"github.com/xuri/excelize/v2"
)

var (
	errNeedMore = errors.New("the row goes on")
	errQuote    = errors.New("a quote is not closed where its cell ends")
)

// splitRow returns the cells of the row at the start of text, and its length with its line end.
// A delimiter of 0 takes the whole line for one cell. Unless text is all that there is, the error
// may be errNeedMore.
//
// It stands in for encoding/csv, which either refuses a quote in a cell's text or lets an open one
// swallow the next rows, and which changes the line ends within a cell.
func splitRow(text []byte, delimiter byte, isAll bool) (cells []string, length int, err error) {
	for at := 0; ; at++ {
		cell, n, err := cutCell(text[at:], delimiter, isAll)
		cells, at = append(cells, cell), at+n
		switch rest := text[at:]; {
		case err != nil:
			return nil, 0, err
		case len(cells) > excelize.MaxColumns:
			return nil, 0, ErrTooWide
		case len(rest) < 2 && !isAll:
			return nil, 0, errNeedMore
		case bytes.HasPrefix(rest, []byte("\r\n")):
			return cells, at + 2, nil
		case len(rest) == 0 || rest[0] == '\r' || rest[0] == '\n':
			return cells, min(at+1, len(text)), nil
		}
	}
}

// cutCell returns the cell at the start of text, and its length there. A cell is quoted if it starts
// with a quote whose match ends it. Between tabs, where most programs quote nothing, any other
// quote is text.
func cutCell(text []byte, delimiter byte, isAll bool) (cell string, length int, err error) {
	endFrom := func(at int) int {
		for at < len(text) && text[at] != '\r' && text[at] != '\n' && (text[at] != delimiter || delimiter == 0) {
			at++
		}
		return at
	}
	if inner, quoted := bytes.CutPrefix(bytes.TrimLeft(text, " "), []byte(`"`)); quoted && delimiter != 0 {
		closing := closingQuote(inner)
		after := len(text) - len(inner) + closing + 1
		switch end := endFrom(after); {
		case closing < 0 && !isAll:
			return "", 0, errNeedMore
		case closing >= 0 && len(bytes.TrimLeft(text[after:end], " ")) == 0:
			return strings.ReplaceAll(string(inner[:closing]), `""`, `"`), end, nil
		case delimiter != '\t':
			return "", 0, errQuote
		}
	}
	return string(text[:endFrom(0)]), endFrom(0), nil
}

// closingQuote returns the index of the first quote that is not one of a pair, or -1.
func closingQuote(text []byte) int {
	for at := 0; ; at += 2 {
		i := bytes.IndexByte(text[at:], '"')
		if i < 0 {
			return -1
		}
		at += i
		if !bytes.HasPrefix(text[at:], []byte(`""`)) {
			return at
		}
	}
}

func countLineEnds(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
}
