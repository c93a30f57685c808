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
	"strconv"
	"strings"
)

const (
	// maxCell is the most XML in a cell, or in one of the texts that cells share.
	maxCell = 1 << 20
	// maxLongNumbers bounds the memory for them. Those of a longer column show its damage well enough.
	maxLongNumbers = 100_000
)

// checkSheet refuses a sheet that excelize would misread, or whose rows are too long to hold. excelize
// takes an error in the XML for the last row, and a formula that has never been worked out for an empty cell.
//
// It returns the whole numbers of over 15 digits that cells have, which excelize gives as it does text.
func checkSheet(ctx context.Context, book workbook, index int) (longNumbers map[string]bool, err error) {
	sheet, err := book.sheetPart(index)
	if err != nil {
		return nil, err
	}
	var textSizes []int32
	if texts := book.parts[textPart]; texts != nil {
		err = eachCell(ctx, texts, "si", func(text xmlCell) error {
			textSizes = append(textSizes, int32(text.size))
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	// A program that cannot work out formulas may save 0 for each, and ask that they be worked out on opening.
	calc := book.WorkBook.CalcPr
	zeroIsNoResult := calc != nil && calc.FullCalcOnLoad != nil && *calc.FullCalcOnLoad
	longNumbers = map[string]bool{}
	rowSize := 0
	return longNumbers, eachCell(ctx, sheet, "c", func(c xmlCell) error {
		if c.startsRow {
			rowSize = 0
		}
		rowSize += c.size
		if i, _ := strconv.Atoi(strings.TrimSpace(c.value)); c.kind == "s" && c.value != "" {
			if i < 0 || i >= len(textSizes) {
				return fmt.Errorf("the text of cell %.12q is missing", c.name)
			}
			rowSize += int(textSizes[i])
		}
		switch {
		case rowSize >= maxRow:
			return fmt.Errorf("%w (cell %.12q)", errLongRow, c.name)
		case c.hasFormula && c.value == "" && (c.kind != "str" || !c.hasValue): // only text can be empty
			return fmt.Errorf("a formula has no saved result (cell %.12q)", c.name)
		case c.hasFormula && c.value == "0" && zeroIsNoResult:
			return fmt.Errorf("a formula has 0 in place of its result (cell %.12q)", c.name)
		case c.kind == "n" && len(c.value) >= longID && digits.MatchString(c.value) && len(longNumbers) < maxLongNumbers:
			longNumbers[c.value] = true
		}
		return nil
	})
}

// xmlCell is a cell in a sheet, <c r="name" t="kind"><f>formula</f><v>value</v></c>, or a shared text, <si>…</si>.
type xmlCell struct {
	name, kind, value               string
	hasFormula, hasValue, startsRow bool
	size                            int // of its XML
}

// eachCell calls visit with each of a part's elements that has a tag, and stops at the first error.
func eachCell(ctx context.Context, part *zip.File, tag string, visit func(xmlCell) error) error {
	content, err := part.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	allowed := &io.LimitedReader{R: content}
	decoder := xml.NewDecoder(allowed)
	for inNewRow := false; ctx.Err() == nil; {
		allowed.N = maxCell
		token, err := decoder.Token()
		start, _ := token.(xml.StartElement)
		inNewRow = inNewRow || start.Name.Local == "row"
		if start.Name.Local == tag {
			cell := xmlCell{name: attribute(start, "r"), kind: cmp.Or(attribute(start, "t"), "n"), startsRow: inNewRow}
			if err = cell.readContent(decoder); err == nil {
				err = visit(cell)
			}
			inNewRow = false
		}
		switch {
		case allowed.N == 0:
			return errors.New("a cell is over 1 MiB")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
	return ctx.Err()
}

// readContent reads up to the cell's end tag.
func (c *xmlCell) readContent(decoder *xml.Decoder) error {
	began, inValue := decoder.InputOffset(), false
	for depth := 1; depth > 0; {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			depth++
			inValue = token.Name.Local == "v"
			c.hasValue, c.hasFormula = c.hasValue || inValue, c.hasFormula || token.Name.Local == "f"
		case xml.CharData:
			if inValue {
				c.value += string(token)
			}
		case xml.EndElement:
			depth--
			inValue = false
		}
	}
	c.size = int(decoder.InputOffset() - began)
	return nil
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
