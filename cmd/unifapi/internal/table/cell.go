package table

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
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
	Username bool    // an @ before a value is dropped, and so are quotes around it
	ID       bool    // a value that a spreadsheet has formatted as a number is refused, and quotes are dropped
	X        *XValue // if not nil, what each value must be
}

// clean returns a cell as its call needs it. A flaw keeps only this row from making a call. An
// error is damage that other rows may have too, unseen.
func (c Column) clean(cell string) (value string, flaw *Flaw, err error) {
	value = trim(cell)
	if strings.HasPrefix(value, "=") || strings.HasPrefix(value, "'") {
		value = keptAsText.ReplaceAllString(value, "$1$2")
	}
	if (c.ID || c.Username) && len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
		value = trim(value[1 : len(value)-1])
	}
	if c.Username {
		value = trim(strings.TrimPrefix(strings.TrimPrefix(value, "'@"), "@")) // Excel needs the ' to take @ as text
	}
	if value == "" {
		return "", &Flaw{"empty_cell", fmt.Sprintf("{%s} is empty", c.Name)}, nil
	}
	if damage := c.damage(value); damage != "" {
		return "", nil, fmt.Errorf("{%s} is %.60s, %s", c.Name, strings.Join(strings.Fields(value), " "), damage)
	}
	if c.X != nil {
		var ok bool
		if value, ok = c.X.extract(value); !ok {
			flaw = &Flaw{"invalid_cell", fmt.Sprintf("{%s} is %.60q, and not %s", c.Name, value, c.X.what)}
		}
	}
	return value, flaw, nil
}

// damage tells what a spreadsheet or a conversion has done to a value, if anything.
func (c Column) damage(value string) string {
	switch {
	case strings.ContainsAny(value, "\uFFFD\x00"):
		return `in which a letter was lost; get the file again from its source, as "CSV UTF-8"`
	case slices.Contains(formulaErrors, value):
		return "the error of a spreadsheet's formula; correct or empty the cell"
	case value[0] < '0' || value[0] > '9':
	case rounded.MatchString(value):
		return "a number that a spreadsheet has rounded; " + getAgain
	case formattedID.MatchString(value) && c.ID:
		return "an id that a spreadsheet has formatted as a number; format the column as text"
	}
	return ""
}

// longIDs finds a column of ids that some tool has rounded. One real id may look rounded, but not
// all of several.
type longIDs struct {
	first string // the first id that looks rounded
	line  int    // where that is
	// odds is how unlikely it is that the ids so far all look rounded by chance, as a power of ten.
	odds            float64
	several, intact bool // whether another id looks so too, and whether one does not
}

const (
	// longID is how many digits an id must have, to be too long for a spreadsheet or a float64 to hold.
	longID = 16
	// maxOdds of 1 in 10,000 are those of two ids that each end in two zeros.
	maxOdds = 4
)

func (l *longIDs) add(value string, line int) {
	if l.intact || len(value) < longID || value == l.first || !digits.MatchString(value) {
		return
	}
	odds := roundedOdds(value)
	l.odds, l.intact, l.several = l.odds+odds, odds == 0, l.first != ""
	if l.first == "" {
		l.first, l.line = value, line
	}
}

// roundedOdds returns how unlikely a real id is to look as rounded as this one, as a power of ten.
// A tool fills an id's lost digits with zeros, or prints the float64 that is nearest to it.
func roundedOdds(id string) float64 {
	zeros := float64(len(id) - len(strings.TrimRight(id, "0")))
	nearest, _ := strconv.ParseFloat(id, 64)
	switch {
	case strconv.FormatFloat(nearest, 'f', 0, 64) != id:
		return zeros
	case math.Mod(nearest, 1<<12) == 0: // X's ids end in a counter of 12 bits, which is often 0
		return max(zeros, 0.1)
	}
	return max(zeros, math.Log10(math.Nextafter(nearest, math.Inf(1))-nearest))
}

func (l *longIDs) check(c Column) error {
	if l.intact || !l.several || l.odds < maxOdds || !c.ID {
		return nil
	}
	return errorAt(l.line, "{%s} is %s, and like every long id in its column has been rounded, "+
		"as a spreadsheet or another tool leaves them; %s", c.Name, l.first, getAgain)
}

// trim drops the space around a cell, and the invisible marks that come with pasting.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool {
		return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' || r == '\u2060' ||
			unicode.Is(unicode.Bidi_Control, r)
	})
}
