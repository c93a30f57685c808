package table

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const getAgain = "get the column again from its source, formatted as text"

var (
	// rounded matches a long number as a spreadsheet shows it, with its last digits lost.
	rounded = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d+$`)
	// formattedID matches a whole number that has been given separators, decimals or an exponent.
	formattedID   = regexp.MustCompile(`^\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]0+)?$|^\d+[.,]0+$|^\d[.,]\d+[eE]\d+$`)
	formulaErrors = []string{"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"}
	// keptAsText matches the ways in which a spreadsheet is told that digits are text.
	keptAsText = regexp.MustCompile(`^="(.*)"$|^'(\d+)$`)
)

// Column is a column that a table must have.
type Column struct {
	Name     string
	Username bool // an @ before a value is dropped
	ID       bool // a value that a spreadsheet has formatted as a number is refused
}

// clean returns a trimmed cell as its call needs it.
func (c Column) clean(cell string) (string, error) {
	if strings.HasPrefix(cell, "=") || strings.HasPrefix(cell, "'") {
		cell = keptAsText.ReplaceAllString(cell, "$1$2")
	}
	if c.Username {
		cell = trim(strings.TrimPrefix(strings.TrimPrefix(cell, "'@"), "@")) // Excel needs the ' to take @ as text
	}
	switch {
	case strings.ContainsRune(cell, unicode.ReplacementChar):
		return "", fmt.Errorf(`{%s} is %q, in which a letter was lost; `+
			`get the file again from its source, as "CSV UTF-8"`, c.Name, cell)
	case slices.Contains(formulaErrors, cell):
		return "", fmt.Errorf("{%s} is %s, the error of a spreadsheet's formula; correct or empty the cell", c.Name, cell)
	case cell == "" || cell[0] < '0' || cell[0] > '9':
	case rounded.MatchString(cell):
		return "", fmt.Errorf("{%s} is %s, a number that a spreadsheet has rounded; %s", c.Name, cell, getAgain)
	case formattedID.MatchString(cell) && c.ID:
		return "", fmt.Errorf("{%s} is %s, an id that a spreadsheet has formatted as a number; "+
			"format the column as text", c.Name, cell)
	}
	return cell, nil
}

// longIDs finds a column of ids that a spreadsheet has cut to its 15 digits and filled up with
// zeros. One real id may end so, but not all of several.
type longIDs struct {
	first           string // the first id that ends in such zeros
	line            int    // where that is
	several, intact bool   // whether another id ends so too, and whether one does not
}

func (l *longIDs) add(value string, line int) {
	switch {
	case len(value) < 18 || strings.Trim(value, "0123456789") != "":
	case strings.Trim(value[15:], "0") != "":
		l.intact = true
	case l.first == "":
		l.first, l.line = value, line
	case value != l.first:
		l.several = true
	}
}

func (l *longIDs) check(c Column) error {
	if l.intact || !l.several || !c.ID {
		return nil
	}
	return fmt.Errorf("{%s} is %s, and like every long id in its column has only zeros after 15 digits, "+
		"as a spreadsheet leaves them; %s", c.Name, l.first, getAgain)
}

// SameName reports whether two column names are equal, but for case and the space around them.
func SameName(a, b string) bool { return strings.EqualFold(trim(a), trim(b)) }

// indexOfName returns the index of the first cell that holds name, or -1.
func indexOfName(cells []string, name string) int {
	return slices.IndexFunc(cells, func(cell string) bool { return SameName(cell, name) })
}

// trim drops the space around a cell, and the invisible marks that come with pasting.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool {
		return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' || r == '\u2060' ||
			unicode.Is(unicode.Bidi_Control, r)
	})
}
