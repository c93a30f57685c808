package table

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

// The limits on a workbook. Its file and the parts that are no cells are held in memory, and its
// sheets and their text are unzipped to temporary files.
const (
	maxWorkbook = 256 << 20
	maxSheets   = 4 << 30
	maxText     = 256 << 20
	maxOther    = 64 << 20
	// inMemory is the size of the largest sheet, or of its text, that is not unzipped to a file.
	inMemory = 1 << 20
)

// dateMark starts the text of a date cell. It is a character for private use, which no text starts with.
const dateMark = "\uF8F1"

// readWorkbook adds the rows of one sheet.
func (t *Table) readWorkbook(in io.Reader) error {
	book, err := openWorkbook(in)
	if err != nil {
		return err
	}
	defer book.Close()
	sheets := book.GetSheetList()
	sheet := t.options.Sheet
	if sheet == "" {
		isVisible := func(name string) bool { visible, _ := book.GetSheetVisible(name); return visible }
		sheet = sheets[max(slices.IndexFunc(sheets, isVisible), 0)]
	} else if i := indexOfName(sheets, sheet); i >= 0 {
		sheet = sheets[i]
	} else {
		return fmt.Errorf("it has no sheet %q, but %s", sheet, Nearest(sheet, sheets))
	}
	if len(sheets) > 1 && t.options.Sheet == "" {
		t.Name += fmt.Sprintf(" (sheet %q of %s; see --sheet)", sheet, few(sheets))
		t.Notes = append(t.Notes, "only that sheet is read")
	}

	var first []candidate
	err = eachSheetRow(book, sheet, func(number int, cells []string) error {
		if !t.wantsCandidate(number, len(first)) {
			return io.EOF
		}
		first = append(first, candidate{number: number, cells: cells})
		return nil
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	header, err := t.findHeader(first, false)
	if err != nil {
		return err
	}
	return eachSheetRow(book, sheet, func(number int, cells []string) error {
		if number <= header.number {
			return nil
		}
		// A cell cannot have slipped out of its column, so one beyond the header is in a column with no name.
		t.Names = append(t.Names, make([]string, max(len(cells)-len(t.Names), 0))...)
		return t.addBelowHeader(number, cells)
	})
}

func openWorkbook(in io.Reader) (*excelize.File, error) {
	file, err := io.ReadAll(io.LimitReader(in, maxWorkbook+1))
	if err != nil || len(file) > maxWorkbook {
		return nil, cmp.Or(err, errors.New("the workbook is over 256 MiB; save the sheet as CSV"))
	}
	archive, err := zip.NewReader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, fmt.Errorf("the workbook is damaged: %w", err)
	}
	if err := checkUnzipped(archive); err != nil {
		return nil, err
	}
	book, err := excelize.OpenReader(bytes.NewReader(file), excelize.Options{
		UnzipXMLSizeLimit: inMemory, ShortDatePattern: `"` + dateMark + `"yyyy-mm-dd"T"hh:mm:ss`,
	})
	if err == nil && len(book.GetSheetList()) > 0 {
		showValues(book)
		return book, nil
	}
	if book != nil {
		_ = book.Close()
	}
	return nil, fmt.Errorf("it cannot be read as an .xlsx workbook (%w); save it as one", cmp.Or(err, errors.New("no sheet")))
}

// checkUnzipped refuses a workbook that is too large unzipped. No part can be larger than it says.
func checkUnzipped(archive *zip.Reader) error {
	var sheets, text, other float64
	for _, part := range archive.File {
		switch name, size := strings.ToLower(part.Name), float64(part.UncompressedSize64); {
		case name == "xl/sharedstrings.xml":
			text += size
		case strings.HasPrefix(name, "xl/worksheets/sheet") && size > inMemory:
			sheets += size
		default:
			other += size
		}
	}
	if sheets > maxSheets || text > maxText || other > maxOther {
		return errors.New("unzipped, the workbook has over 4 GiB of sheets, 256 MiB of text or 64 MiB of " +
			"pictures and the rest; save the sheet as CSV")
	}
	return nil
}

// notDateCode matches the parts of a number format whose letters do not stand for parts of a date.
var notDateCode = regexp.MustCompile(`(?i)"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm`)

// showValues changes the workbook's number formats in memory, as excelize gives a cell as it is shown.
// A date then shows in ISO form, a time of day as 09:30:00, and any other number as its value.
func showValues(book *excelize.File) {
	const isoDate, timeOfDay, none = 14, 21, -1 // the first has Options.ShortDatePattern
	styles, formats := book.Styles, map[int]int{}
	for _, ids := range [][2]int{{14, 17}, {22, 22}, {27, 31}, {36, 36}, {50, 58}} { // those that are built in
		for id := ids[0]; id <= ids[1]; id++ {
			formats[id] = isoDate
		}
	}
	for _, id := range []int{18, 19, 20, 21, 32, 33, 34, 35, 45, 47} {
		formats[id] = timeOfDay
	}
	if styles.NumFmts != nil {
		for _, custom := range styles.NumFmts.NumFmt {
			switch code := strings.ToLower(notDateCode.ReplaceAllString(custom.FormatCode, "")); {
			case strings.ContainsAny(code, "yd") || strings.Contains(code, "mmm"):
				formats[custom.NumFmtID] = isoDate
			case strings.Contains(code, "h"):
				formats[custom.NumFmtID] = timeOfDay
			default:
				formats[custom.NumFmtID] = none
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
func eachSheetRow(book *excelize.File, sheet string, visit func(number int, cells []string) error) error {
	rows, err := book.Rows(sheet)
	if err != nil {
		return err
	}
	defer rows.Close()
	for number := 1; rows.Next(); number++ {
		cells, err := rows.Columns()
		if err != nil {
			return lineError{err, number}
		}
		for i, cell := range cells {
			if date, isDate := strings.CutPrefix(cell, dateMark); isDate {
				cells[i] = strings.TrimSuffix(date, "T00:00:00")
			}
		}
		if cells = withoutEmptyEnd(cells); len(cells) == 0 {
			continue
		}
		if err := visit(number, cells); err != nil {
			return err
		}
	}
	return rows.Error()
}
