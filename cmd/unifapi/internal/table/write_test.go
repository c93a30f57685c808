package table

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
	"pgregory.net/rapid"
)

func textRows(rows ...[]string) Rows {
	return func(write func([]Cell) error) (err error) {
		for _, texts := range rows {
			cells := make([]Cell, len(texts))
			for i, text := range texts {
				cells[i].Text = text
			}
			err = errors.Join(err, write(cells))
		}
		return err
	}
}

// awkward are pieces of text that some format gives a meaning to.
var awkward = []string{
	"a", "é", "😀", "007", "1e5", "1234567890123456789", "2026-10-01", "TRUE", "#N/A", "=", "+", "-", "@", "＝", "'", `"`,
	",", ";", "|", " ", "\t", "\n", "\r", "\r\n", "<b>", "&amp;", "_x000D_", "_x005F_", "_", "\uFEFF", "\u00a0",
}

// throughFile writes texts in a column of a file, and returns what is read from there.
func throughFile(t *testing.T, name string, texts []string) (read []string, err error) {
	rows := [][]string{{"id", "text", "error"}}
	for i, text := range texts {
		rows = append(rows, []string{strconv.Itoa(i), text, ""})
	}
	var file strings.Builder
	if name == "a.csv" {
		err = WriteCSV(&file, textRows(rows...))
	} else {
		_, err = WriteWorkbook(&file, textRows(rows...))
	}
	got, readErr := readRows(t, name, file.String(), wanting(idColumn))
	for _, r := range got {
		read = append(read, r.Cells[1])
	}
	return read, errors.Join(err, readErr)
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	t.Parallel()
	pieces := rapid.SliceOfN(rapid.SampledFrom(awkward), 0, 5)
	text := rapid.Map(pieces, func(s []string) string { return strings.Join(s, "") })
	for _, name := range []string{"a.csv", "a.xlsx"} {
		for seed := range 10 {
			texts := rapid.SliceOfN(text, 200, 200).Example(seed)
			read, err := throughFile(t, name, texts)
			if err != nil || len(read) != len(texts) {
				t.Fatalf("%s, seed %d: got %d rows of %d, %v", name, seed, len(read), len(texts), err)
			}
			for i, want := range texts {
				if read[i] != want {
					t.Errorf("%s, seed %d: %q came back as %q", name, seed, want, read[i])
					break
				}
			}
		}
	}
}

// A workbook writes a CR as _x000D_, so text of that form needs an escape. Here two share an underscore.
func TestTextLikeTwoEscapesIsKeptOrReported(t *testing.T) {
	t.Parallel()
	const text = "_x0041_x000D_"
	var file strings.Builder
	loss, err := WriteWorkbook(&file, textRows([]string{"q"}, []string{text}))
	if err != nil {
		t.Fatal(err)
	}
	if loss == "" {
		wantValues(t, "a.xlsx", file.String(), wanting(queryColumn), text)
	}
}

func TestCSVGuardsWhatCouldBeAFormula(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+47": "'+47", "-1+1": "'-1+1", "@ada": "'@ada", "\u0020=1": "' =1", "\t1": "\"'\t1\"", "＝1": "'＝1",
		"'=1": "''=1", "-1.5": "-1.5", "a=b": "a=b", "x;=1": `"x;=1"`, "'tis": "'tis", "Zoë": "Zoë",
	} {
		var file strings.Builder
		if err := WriteCSV(&file, textRows([]string{text})); err != nil || file.String() != "\uFEFF"+want+"\n" {
			t.Errorf("%q: got %q, %v; want %q", text, &file, err, want)
		}
	}
}

func TestWhatACellCannotHoldIsReported(t *testing.T) {
	t.Parallel()
	full := strings.Repeat("é", excelize.TotalCellChars)
	for _, c := range []struct{ text, start, end, loss string }{
		{full, full, "é", ""},
		{full + "é", full[:60_000], "é…[cut]", "(1, from B2 on)"},
		{strings.Repeat("😀", 16384), "😀", "…[cut]", "(1, from B2 on)"},
		{"a\x00b\x1b\uFFFF", "a\uFFFDb\uFFFD\uFFFD", "", "(1, from B2 on)"},
	} {
		var file strings.Builder
		loss, err := WriteWorkbook(&file, textRows([]string{"id", "text"}, []string{"1", c.text}))
		if err != nil || !strings.HasSuffix(loss, c.loss) || (loss == "") != (c.loss == "") {
			t.Errorf("%.20q: the loss is %q, %v; want %q", c.text, loss, err, c.loss)
		}
		rows, err := readRows(t, "a.xlsx", file.String(), wanting(idColumn))
		if err != nil {
			t.Fatal(err)
		}
		if got := rows[0].Cells[1]; !strings.HasPrefix(got, c.start) || !strings.HasSuffix(got, c.end) {
			t.Errorf("%.20q came back as %.20q, of %d bytes", c.text, got, len(got))
		}
	}
}

func TestASheetTakesAllThatItHoldsAndNoMore(t *testing.T) {
	t.Parallel()
	widest := slices.Repeat([]string{"a"}, excelize.MaxColumns)
	if _, err := WriteWorkbook(io.Discard, textRows(widest)); err != nil {
		t.Error(err)
	}
	if _, err := WriteWorkbook(io.Discard, textRows(append(widest, "a"))); !errors.Is(err, ErrTooWide) {
		t.Errorf("one more column gave %v", err)
	}
	taken := 0
	_, err := WriteWorkbook(io.Discard, func(write func([]Cell) error) error {
		for ; taken <= excelize.TotalRows; taken++ {
			if err := write(nil); err != nil {
				return err
			}
		}
		return nil
	})
	if !errors.Is(err, ErrTooLong) || taken != excelize.TotalRows {
		t.Errorf("it took %d rows, and then gave %v", taken, err)
	}
}
