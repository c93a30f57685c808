package bulk

import (
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

func TestParseDate(t *testing.T) {
	midnight := time.Date(2026, time.October, 1, 0, 0, 0, 0, time.UTC)
	seven := midnight.Add(7 * time.Hour)
	for text, want := range map[string]time.Time{
		"2026-10-01":                      midnight,
		" 2026-10-01 ":                    midnight,
		"2026-10-01T07:00:00.000Z":        seven,
		"2026-10-01T09:00:00+02:00":       seven,
		"2026-10-01T09:00:00+0200":        seven,
		"2026-10-01T07:00:00":             seven,
		"2026-10-01 07:00:00":             seven,
		"2026-10-01 09:00:00+02:00":       seven,
		"Thu Oct 01 07:00:00 +0000 2026":  seven,
		"Thu, 01 Oct 2026 09:00:00 +0200": seven,
		"":                                {},
		"01/02/2026":                      {},
		"2026-02-30":                      {},
		"3 weeks ago":                     {},
	} {
		if got := ParseDate(text); !got.Equal(want) {
			t.Errorf("%q gave %v, want %v", text, got, want)
		}
	}
}

func TestDateOfARow(t *testing.T) {
	date := time.Unix(1_790_838_000, 0)
	for row, want := range map[string]time.Time{
		`{"created_at":"2026-10-01T07:00:00Z"}`:        date,
		`{"created_at":1790838000.5}`:                  date.Add(time.Second / 2),
		`{"create_time":1790838000}`:                   date,
		`{"taken_at":"1790838000"}`:                    date,
		`{"time":1790838000000}`:                       date,
		`{"created_at":"yesterday","time":1790838000}`: date,
		`{"time":1,"created_at":1790838000}`:           date,
		`{"created_at":null}`:                          {},
		`{"create_time":0}`:                            {},
		`{"time":20261001}`:                            {},
		`{"time":1790838000000000000}`:                 {},
		`{"author":{"created_at":"2026-10-01"}}`:       {},
		`"2026-10-01"`:                                 {},
	} {
		if got := dateOf(gjson.Parse(row)); !got.Equal(want) {
			t.Errorf("%s gave %v, want %v", row, got, want)
		}
	}
}
