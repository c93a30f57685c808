package table

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

// dateMark starts the text of a date cell. It is a character for private use, which no text starts with.
const dateMark = "\uF8F1"

// readWorkbook adds the rows of one sheet.
func (t *Table) readWorkbook(ctx context.Context, in io.Reader) error {
	book, err := openWorkbook(in)
	if err != nil {
		return err
	}
	defer book.Close()
	err = t.readSheet(ctx, book)
	return cmp.Or(checkScratchSpace(), err)
}

func (t *Table) readSheet(ctx context.Context, book workbook) error {
	sheets := book.GetSheetList()
	index := book.findSheet(ctx, t.options.Sheet)
	if index < 0 {
		return fmt.Errorf("it has no sheet %q, but %s", t.options.Sheet, Nearest(t.options.Sheet, sheets))
	}
	sheet := sheets[index]
	if len(sheets) > 1 && t.options.Sheet == "" {
		t.Name += fmt.Sprintf(" (sheet %q of %s; see --sheet)", sheet, few(sheets))
		t.Notes = append(t.Notes, "only that sheet is read")
	}
	longNumbers, err := checkSheet(ctx, book, index)
	if err != nil {
		return fmt.Errorf("%w; open the workbook in a spreadsheet, recalculate it (Ctrl+Shift+F9 in LibreOffice), "+
			"and save it again", err)
	}

	var first []candidate
	err = eachSheetRow(ctx, book, sheet, func(number int, cells []string) error {
		if !t.wantsCandidate(number, len(first)) {
			return io.EOF
		}
		first = append(first, candidate{number: number, cells: withoutEmptyEnd(cells)})
		return nil
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	header, err := t.findHeader(first, false)
	if err != nil {
		return err
	}
	return eachSheetRow(ctx, book, sheet, func(number int, cells []string) error {
		if number <= header.number {
			return nil
		}
		// A cell cannot have slipped out of its column, so one beyond the header is in a column with no name.
		t.Names = append(t.Names, make([]string, max(len(withoutEmptyEnd(cells))-len(t.Names), 0))...)
		for i, at := range t.positions {
			if cell, column := cellAt(cells, at), t.options.Columns[i]; column.ID && longNumbers[cell] {
				return errorAt(number, "{%s} is %s, a number that a spreadsheet has rounded; %s", column.Name, cell, getAgain)
			}
		}
		return t.addBelowHeader(number, cells)
	})
}

// workbook is an open workbook.
type workbook struct {
	*excelize.File
	parts parts
}

// findSheet returns the index of the sheet with a name, or -1. With no name, it picks the first
// visible sheet that has data, which a chart's sheet does not, or else the first visible one.
func (w workbook) findSheet(ctx context.Context, name string) int {
	sheets := w.GetSheetList()
	if name != "" {
		if exact := slices.Index(sheets, name); exact >= 0 {
			return exact
		}
		return indexOfName(sheets, name)
	}
	isVisible := func(sheet string) bool { visible, _ := w.GetSheetVisible(sheet); return visible }
	for index, sheet := range sheets {
		if isVisible(sheet) && !w.isEmpty(ctx, index) {
			return index
		}
	}
	return max(slices.IndexFunc(sheets, isVisible), 0)
}

// isEmpty reports whether a sheet can be read to its end without meeting a cell that has content.
func (w workbook) isEmpty(ctx context.Context, index int) bool {
	sheet, err := w.sheetPart(index)
	return err == nil && eachCell(ctx, sheet, "c", func(c xmlCell) error {
		if c.hasValue || c.hasFormula || c.kind == "inlineStr" {
			return errors.New("not empty")
		}
		return nil
	}) == nil
}

func openWorkbook(in io.Reader) (book workbook, err error) {
	file, err := io.ReadAll(io.LimitReader(in, maxWorkbook+1))
	if err != nil || len(file) > maxWorkbook {
		return book, cmp.Or(err, errors.New("the workbook is over 256 MiB; save the sheet as CSV"))
	}
	archive, err := zip.NewReader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return book, fmt.Errorf("the workbook is damaged: %w", err)
	}
	book.parts, err = partsOf(archive)
	if err != nil {
		return book, err
	}
	book.File, err = excelize.OpenReader(bytes.NewReader(file), excelize.Options{
		UnzipXMLSizeLimit: inMemory, ShortDatePattern: `"` + dateMark + `"yyyy-mm-dd"T"hh:mm:ss`,
	})
	if err == nil && len(book.GetSheetList()) > 0 {
		showValues(book.File)
		return book, nil
	}
	if book.File != nil {
		_ = book.Close()
	}
	return book, fmt.Errorf("it cannot be read as an .xlsx workbook (%w); save it as one", cmp.Or(err, errors.New("no sheet")))
}

var (
	// dateCode matches what stands for a part of a date in a number format, once notDateCode is taken out.
	dateCode    = regexp.MustCompile(`(?i)[ydh]|mmm`)
	notDateCode = regexp.MustCompile(`(?i)"[^"]*"|\[[^\]]*\]|[\\_*].`)
	// dayZero matches the date of a cell that has only a time.
	dayZero = regexp.MustCompile(`^(1899-12-3.|1900-01-00|1904-01-01)T`)
)

// shortDate leaves out the part of an ISO date and time that the cell does not have.
func shortDate(date string) string {
	return strings.TrimSuffix(dayZero.ReplaceAllString(date, ""), "T00:00:00")
}

// showValues changes the workbook's number formats in memory, as excelize gives a cell as it is shown.
// A date or a time then shows in ISO form, and any other number as its value.
func showValues(book *excelize.File) {
	const (
		isoDate = 14 // excelize shows this format by Options.ShortDatePattern
		none    = -1
	)
	styles, formats := book.Styles, map[int]int{}
	for _, ids := range [][2]int{{14, 22}, {27, 36}, {45, 45}, {47, 47}, {50, 58}} { // those that are built in
		for id := ids[0]; id <= ids[1]; id++ {
			formats[id] = isoDate
		}
	}
	if styles.NumFmts != nil {
		for _, custom := range styles.NumFmts.NumFmt {
			formats[custom.NumFmtID] = none
			if dateCode.MatchString(notDateCode.ReplaceAllString(custom.FormatCode, "")) {
				formats[custom.NumFmtID] = isoDate
			}
		}
	}
	styles.NumFmts = nil
	for i := 0; styles.CellXfs != nil && i < len(styles.CellXfs.Xf); i++ {
		if id := styles.CellXfs.Xf[i].NumFmtID; id != nil {
			*id = cmp.Or(formats[*id], none)
		}
	}
}

// eachSheetRow calls visit with each row that is not empty, and stops at the first error.
func eachSheetRow(
	ctx context.Context, book workbook, sheet string, visit func(number int, cells []string) error,
) error {
	rows, err := book.Rows(sheet)
	if err != nil {
		return err
	}
	defer rows.Close()
	for number := 1; rows.Next(); number++ {
		cells, err := rows.Columns()
		for i, cell := range cells {
			if date, isDate := strings.CutPrefix(cell, dateMark); isDate {
				cells[i] = shortDate(date)
			}
		}
		switch {
		case err != nil || ctx.Err() != nil:
			return lineError{cmp.Or(err, ctx.Err()), number}
		case len(withoutEmptyEnd(cells)) > 0:
			err = visit(number, cells)
		}
		if err != nil {
			return err
		}
	}
	return rows.Error()
}
