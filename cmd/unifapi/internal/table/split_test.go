package table

import (
	"encoding/csv"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSplitRowAgreesWithEncodingCSV(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		delimiter := rapid.SampledFrom([]byte(",;\t|")).Draw(t, "delimiter")
		cell := rapid.StringMatching(`[aé ']{0,3}|"([aé ,;|\t\n]|""){0,5}"`)
		var text string
		for _, cells := range rapid.SliceOfN(rapid.SliceOfN(cell, 2, 4), 1, 4).Draw(t, "rows") {
			text += strings.Join(cells, string(delimiter)) + rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
		}
		if rapid.Bool().Draw(t, "no last line end") {
			text = strings.TrimRight(text, "\r\n")
		}
		reference := csv.NewReader(strings.NewReader(text))
		reference.Comma, reference.FieldsPerRecord = rune(delimiter), -1
		for rest := []byte(text); len(rest) > 0; {
			want, wantErr := reference.Read()
			got, length, err := splitRow(rest, delimiter, true)
			wantLength := int(reference.InputOffset()) - (len(text) - len(rest))
			if err != nil || wantErr != nil || !slices.Equal(got, want) || length != wantLength {
				t.Fatalf("%q: got %q, %v; want %q, %v", rest, got, err, want, wantErr)
			}
			// The start of the text gives the same row, or none yet.
			for end := range rest {
				early, n, err := splitRow(rest[:end], delimiter, false)
				if !errors.Is(err, errNeedMore) && (n != length || !slices.Equal(early, want)) {
					t.Fatalf("%q: got %q, %v; want %q", rest[:end], early, err, want)
				}
			}
			rest = rest[length:]
		}
	})
}
