package bulk

import (
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var (
	// dateFields are where a row's date can be.
	dateFields  = []string{"created_at", "create_time", "taken_at", "time"}
	dateLayouts = []string{
		time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05", "2006-01-02T15:04:05Z0700",
		"2006-01-02 15:04:05Z07:00", time.RubyDate, time.RFC1123Z,
	}
)

// ParseDate reads a date with or without a time of day, in UTC unless it names a zone. It returns
// zero for any other text, such as 01/02/2026, which has two readings.
func ParseDate(text string) time.Time {
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, strings.TrimSpace(text)); err == nil {
			return date
		}
	}
	return time.Time{}
}

// dateOf returns the date of a listing's row, or zero if it has none that can be read.
func dateOf(row gjson.Result) time.Time {
	const earliest, latest = 1e8, 4e9 // 1973 and 2096, in Unix time; other numbers are no such time
	for _, field := range dateFields {
		value := row.Get(field)
		if !value.Exists() {
			continue
		}
		if date := ParseDate(value.Str); !date.IsZero() {
			return date
		}
		switch n, _ := strconv.ParseFloat(value.String(), 64); {
		case earliest <= n && n < latest:
			return time.UnixMilli(int64(n * 1000))
		case earliest*1000 <= n && n < latest*1000:
			return time.UnixMilli(int64(n))
		}
	}
	return time.Time{}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
