package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// rounded matches a long number as a spreadsheet shows it, with its last digits lost.
	rounded = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d+$`)
	// formattedID matches a whole number that has been given separators, decimals or an exponent.
	formattedID   = regexp.MustCompile(`^\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]0+)?$|^\d+[.,]0+$|^\d[.,]\d+[eE]\d+$`)
	idName        = regexp.MustCompile(`(?i:^id|[ _-]id)$|[a-z](Id|ID)$`)
	formulaErrors = []string{"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"}
	// keptAsText matches the ways in which a spreadsheet is told that digits are text.
	keptAsText = regexp.MustCompile(`^="(.*)"$|^'(\d+)$`)
)

// clean returns a trimmed cell as its call needs it.
func (c column) clean(cell string) (string, error) {
	if strings.HasPrefix(cell, "=") || strings.HasPrefix(cell, "'") {
		cell = keptAsText.ReplaceAllString(cell, "$1$2")
	}
	if c.username {
		cell = trim(strings.TrimPrefix(strings.TrimPrefix(cell, "'@"), "@")) // Excel needs the ' to take @ as text
	}
	switch {
	case strings.ContainsRune(cell, unicode.ReplacementChar):
		return "", fmt.Errorf(`{%s} is %q, in which a letter was lost; get the file again from its source, as "CSV UTF-8"`, c.name, cell)
	case slices.Contains(formulaErrors, cell):
		return "", fmt.Errorf("{%s} is %s, the error of a spreadsheet's formula; correct or empty the cell", c.name, cell)
	case cell == "" || cell[0] < '0' || cell[0] > '9':
	case rounded.MatchString(cell):
		return "", fmt.Errorf("{%s} is %s, a number that a spreadsheet has rounded; get the column again from its source, formatted as text", c.name, cell)
	case formattedID.MatchString(cell) && c.id:
		return "", fmt.Errorf("{%s} is %s, an id that a spreadsheet has formatted as a number; format the column as text", c.name, cell)
	}
	return cell, nil
}

// longIDs finds a column of ids that a spreadsheet has cut to its 15 digits and filled up with
// zeros. One real id may end so, but not all of several.
type longIDs struct {
	first           string
	line            int
	several, intact bool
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

func (l *longIDs) check(c column) error {
	if l.intact || !l.several || !c.id {
		return nil
	}
	return fmt.Errorf("{%s} is %s, and like every long id in its column has only zeros after 15 digits, as a spreadsheet leaves them; get the column again from its source, formatted as text", c.name, l.first)
}

// sameName compares two names of columns as people would.
func sameName(a, b string) bool { return strings.EqualFold(trim(a), trim(b)) }

// trim drops the space around a cell, and the invisible marks that come with pasting.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool {
		return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' || r == '\u2060' || unicode.Is(unicode.Bidi_Control, r)
	})
}
