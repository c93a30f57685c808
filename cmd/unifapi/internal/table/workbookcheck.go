package table

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

// The limits on a workbook. Its file and the parts that are no cells are held in memory, and its
// sheets and their text are unzipped to temporary files.
const (
	maxWorkbook = 256 << 20
	maxSheets   = 4 << 30
	maxText     = 256 << 20
	maxStyles   = 4 << 20
	maxOther    = 64 << 20
	// maxElement is the most XML in a cell, or in one of the texts that cells share.
	maxElement = 1 << 20
	// maxLongNumbers bounds the memory for them. Those of a longer column show its damage well enough.
	maxLongNumbers = 100_000
	// inMemory is the size of the largest sheet, or of its text, that is not unzipped to a file.
	inMemory = 1 << 20
)

// checkWorkbook refuses a workbook that is too large unzipped, or that excelize would misread. It adds
// the whole numbers of over 15 digits that it sees to longNumbers.
func checkWorkbook(ctx context.Context, archive *zip.Reader, longNumbers map[string]bool) error {
	var sheets, text, styles, other float64 // no part can be larger than it says
	var withCells []*zip.File
	for _, part := range archive.File {
		name, size := strings.ToLower(strings.ReplaceAll(part.Name, `\`, "/")), float64(part.UncompressedSize64)
		isSheet, isText := strings.HasPrefix(name, "xl/worksheets/sheet"), name == "xl/sharedstrings.xml"
		// A sheet's part can have any name, but these are where programs put one.
		if strings.HasPrefix(name, "xl/worksheets/") || path.Dir(name) == "xl" && path.Ext(name) == ".xml" {
			withCells = append(withCells, part)
		}
		switch {
		case isText:
			text += size
		case isSheet && size > inMemory:
			sheets += size
		case name == "xl/styles.xml":
			styles += size
		default:
			other += size
		}
	}
	if sheets > maxSheets || text > maxText || styles > maxStyles || other > maxOther {
		return errors.New("unzipped, the workbook has over 4 GiB of sheets, 256 MiB of text, 4 MiB of styles " +
			"or 64 MiB of pictures and the rest; save the sheet as CSV")
	}
	for _, part := range withCells {
		if err := checkCells(ctx, part, longNumbers); err != nil {
			return fmt.Errorf("%.60s: %w; open the workbook in a spreadsheet, and save it again", part.Name, err)
		}
	}
	return nil
}

// checkCells reads a part to its end. excelize would take an error in the XML for the last row, and a
// formula that has never been worked out for an empty cell.
func checkCells(ctx context.Context, part *zip.File, longNumbers map[string]bool) error {
	content, err := part.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	element := &io.LimitedReader{R: content, N: maxElement}
	decoder := xml.NewDecoder(element)
	var cell sheetCell
	for ctx.Err() == nil {
		token, err := decoder.Token()
		switch {
		case element.N == 0:
			return errors.New("a cell is over 1 MiB")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if _, isEnd := token.(xml.EndElement); isEnd {
			element.N = maxElement
		}
		if !cell.follow(token) {
			continue
		}
		if cell.hasFormula && cell.value == "" && (cell.kind != "str" || !cell.hasValue) { // only text can be empty
			return fmt.Errorf("a formula has no saved result (cell %.12q)", cell.name)
		}
		isLong := cell.kind == "n" && len(cell.value) >= longID && digits.MatchString(cell.value)
		if isLong && len(longNumbers) < maxLongNumbers {
			longNumbers[cell.value] = true
		}
	}
	return ctx.Err()
}

// sheetCell is a cell in a sheet's XML: <c r="name" t="kind"><f>formula</f><v>value</v></c>.
type sheetCell struct {
	name, kind, value             string
	hasFormula, hasValue, inValue bool
}

// follow takes the next token, and reports whether that ends the cell.
func (c *sheetCell) follow(token xml.Token) (ended bool) {
	switch token := token.(type) {
	case xml.StartElement:
		switch token.Name.Local {
		case "c":
			*c = sheetCell{name: attribute(token, "r"), kind: cmp.Or(attribute(token, "t"), "n")}
		case "f":
			c.hasFormula = true
		case "v":
			c.hasValue, c.inValue = true, true
		}
	case xml.CharData:
		if c.inValue {
			c.value = string(token)
		}
	case xml.EndElement:
		c.inValue = false
		return token.Name.Local == "c"
	}
	return false
}

func attribute(element xml.StartElement, name string) string {
	for _, attr := range element.Attr {
		if attr.Name.Local == name {
			return attr.Value
		}
	}
	return ""
}

// checkScratchSpace fails if the folder for temporary files is full. excelize does not notice that,
// and then gives wrong text for cells.
func checkScratchSpace() error {
	file, err := createScratch()
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(make([]byte, 64<<10))
	return errors.Join(err, file.Close())
}
