package table

import (
	"archive/zip"
	"cmp"
	"compress/flate"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/xuri/excelize/v2"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// Format is a format of output.
type Format int

// The formats. The last two are tables.
const (
	JSONLines Format = iota
	CSV
	Workbook
)

// otherFormats are the extensions that promise a format which is not written.
var otherFormats = strings.Fields(`.tsv .tab .psv .xls .xlsb .xlsm .xltx .ods .fods .numbers .parquet .arrow .feather
	.avro .db .sqlite .sqlite3 .sql .xml .html .htm .md .pdf .doc .docx .yaml .yml .gz .bz2 .xz .zst .zip`)

// FormatOf returns the format that a file's name asks for.
func FormatOf(name string) (Format, error) {
	switch extension := strings.ToLower(filepath.Ext(name)); {
	case extension == ".csv":
		return CSV, nil
	case extension == ".xlsx":
		return Workbook, nil
	case slices.Contains(otherFormats, extension):
		return 0, exit.Usagef("--out cannot be a %s file; name it .xlsx, .csv or .jsonl", extension)
	}
	return JSONLines, nil
}

// Cell is one cell to be written.
type Cell struct {
	Text string
	// IsNumber is true if a workbook should hold it as a number, provided that loses none of its whole digits.
	IsNumber bool
}

// Rows yields a table's rows to write, the header first.
type Rows func(write func([]Cell) error) error

var (
	// formula matches text that a spreadsheet could take for a formula, behind any guards. The last four
	// signs are the full-width forms of the first.
	formula        = regexp.MustCompile(`^'*(\s*[=+@\-＝＋＠－]|[\t\r])`)
	negativeNumber = regexp.MustCompile(`^-\d+(\.\d+)?([eE][-+]?\d+)?$`)
)

// WriteCSV writes a CSV file. Before each cell that could pass for a formula, it puts a ' as a guard.
func WriteCSV(to io.Writer, rows Rows) error {
	line := []byte("\uFEFF") // without it, Excel does not take the file for UTF-8
	return rows(func(cells []Cell) error {
		for _, cell := range cells {
			if formula.MatchString(cell.Text) && !negativeNumber.MatchString(cell.Text) {
				cell.Text = "'" + cell.Text
			}
			// encoding/csv would not quote a semicolon or a tab, at which LibreOffice also splits.
			if strings.ContainsAny(cell.Text, "\",;\t\r\n") {
				cell.Text = `"` + strings.ReplaceAll(cell.Text, `"`, `""`) + `"`
			}
			line = append(append(line, cell.Text...), ',')
		}
		line[len(line)-1] = '\n'
		_, err := to.Write(line)
		line = line[:0]
		return err
	})
}

// withoutGuards undoes the guards of WriteCSV, in place.
func withoutGuards(cells []string) []string {
	for i, cell := range cells {
		if strings.HasPrefix(cell, "'") && formula.MatchString(cell) {
			cells[i] = cell[1:]
		}
	}
	return cells
}

// ErrTooLong reports more rows than a sheet has.
var ErrTooLong = fmt.Errorf("there are over %d lines, which is all that a sheet holds", excelize.TotalRows)

// WriteWorkbook writes a workbook of one sheet, in which no cell is a formula. If it had to change
// any cells to fit, loss says which.
func WriteWorkbook(to io.Writer, rows Rows) (loss string, err error) {
	book := excelize.NewFile()
	defer book.Close()
	sheet, err := book.NewStreamWriter("Sheet1")
	if err != nil {
		return "", err
	}
	err = sheet.SetPanes(&excelize.Panes{Freeze: true, YSplit: 1, TopLeftCell: "A2", ActivePane: "bottomLeft"})
	var number, changed int
	var firstChanged string
	err = cmp.Or(err, rows(func(cells []Cell) error {
		number++
		if number > excelize.TotalRows {
			return ErrTooLong
		} else if len(cells) > excelize.MaxColumns {
			return ErrTooWide
		}
		values := make([]any, len(cells))
		for i, cell := range cells {
			text := fitCell(cell.Text)
			if text != cell.Text {
				name, _ := excelize.CoordinatesToCellName(i+1, number) // both are in range
				changed, firstChanged = changed+1, cmp.Or(firstChanged, name)
			}
			values[i] = cellValue(text, cell.IsNumber)
		}
		return sheet.SetRow("A"+strconv.Itoa(number), values)
	}))
	if err := cmp.Or(err, sheet.Flush()); err != nil {
		return "", err
	}
	if changed > 0 {
		loss = fmt.Sprintf("a cell holds %d characters and no control codes, so some were cut or have %q in their place "+
			"(%d, from %s on)", excelize.TotalCellChars, '\uFFFD', changed, firstChanged)
	}
	// excelize would zip the whole file into memory, so give it a zip writer that goes straight to ours.
	book.SetZipWriter(func(io.Writer) excelize.ZipWriter {
		w := zip.NewWriter(to)
		w.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, 2) })
		return w
	})
	_, err = book.WriteToBuffer()
	return loss, err
}

// cellValue returns what excelize writes as a number, as text, or for nil as no cell.
func cellValue(text string, isNumber bool) any {
	const tooManyDigits = 1e15
	if text == "" {
		return nil
	} else if isNumber {
		if n, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(n) < tooManyDigits {
			return n
		}
	}
	return text
}

// twoEscapes matches text that a workbook would take for two codes, of which excelize escapes only the first.
var twoEscapes = regexp.MustCompile(`(_x[[:xdigit:]]{4})_(x[[:xdigit:]]{4}_)`)

// fitCell returns as much of text as a workbook's cell can hold.
func fitCell(text string) string {
	const cut = "…[cut]"
	if strings.Contains(text, "_x") {
		text = twoEscapes.ReplaceAllString(text, "$1\uFFFD$2")
	}
	text = strings.Map(func(r rune) rune {
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF {
			return '\uFFFD'
		}
		return r
	}, text)
	if len(text) <= excelize.TotalCellChars {
		return text
	}
	units := utf16.Encode([]rune(text))
	if len(units) <= excelize.TotalCellChars {
		return text
	}
	return string(utf16.Decode(units[:excelize.TotalCellChars-len(cut)])) + cut
}
