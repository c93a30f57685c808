package unifapi_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/rig"
)

const unknown = ledger.Unknown

var (
	headerTime = time.Unix(1_800_000_000, 0)
	// skewed is a Date ten minutes ahead of headerTime.
	skewed = "Date: " + headerTime.Add(10*time.Minute).UTC().Format(http.TimeFormat) + "\n"
)

func readAnswer(status int, header string) ledger.Answer {
	return unifapi.ReadAnswer(&http.Response{StatusCode: status, Header: rig.ParseHeader(header)}, headerTime)
}

func stated(limit, remaining int, reset, window time.Duration, sole bool) ledger.Quota {
	return ledger.Quota{Limit: limit, Remaining: remaining, Reset: reset, Window: window, Sole: sole}
}

var quotaCases = []struct {
	name, header string
	want         ledger.Quota
}{
	{"vendor", rig.Quota(60, 57).Header + "\nRateLimit-Limit: 60\nRateLimit-Remaining: 57\nRateLimit-Reset: 60", stated(60, 57, 60*sec, 60*sec, true)},
	{"draft 6", "RateLimit-Policy: 3;w=60\nRateLimit-Limit: 3\nRateLimit-Remaining: 2\nRateLimit-Reset: 59", stated(3, 2, 59*sec, 60*sec, true)},
	{"draft 7", "RateLimit-Policy: 3;w=60\nRateLimit: limit=3, remaining=2, reset=60", stated(3, 2, 60*sec, 60*sec, true)},
	{"spaces and pk", "RateLimit-Policy: \"a\"; q=3; w=60; pk=:YQ==:\nRateLimit: \"a\"; r=2; t=5", stated(3, 2, 5*sec, 60*sec, true)},
	{"token names", "RateLimit-Policy: a;q=3;w=60\nRateLimit: a;r=2;t=5", stated(3, 2, 5*sec, 60*sec, true)},
	{"two policies", "RateLimit-Policy: \"m\";q=60;w=60, \"h\";q=99;w=3600\nRateLimit: \"h\";r=4;t=100\nRateLimit: \"m\";r=9;t=1", stated(99, 4, 100*sec, time.Hour, false)},
	{"both spent", "RateLimit: \"m\";r=0;t=1, \"h\";r=0;t=100", stated(0, 0, 100*sec, 0, false)},
	{"bytes", "RateLimit-Policy: \"b\";q=9;qu=\"content-bytes\";w=1, \"a\";q=3;qu=\"requests\";w=60\nRateLimit: \"b\";r=0;t=1, \"a\";r=2;t=60", stated(3, 2, 60*sec, 60*sec, true)},
	{"delay", "X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1.5", stated(60, 7, 1500*ms, 0, false)},
	{"Unix time", skewed + "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000630", stated(0, 7, 30*sec, 0, false)},
	{"Unix time, no Date", "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000030", stated(0, 7, 30*sec, 0, false)},
	{"Unix milliseconds", "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000030000", stated(0, 7, 30*sec, 0, false)},
	{"past Unix time", "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1700000000", stated(0, 7, 0, 0, false)},
	{"two lines", "RateLimit-Remaining: 90\nRateLimit-Remaining: 0", stated(0, 0, unknown, 0, false)},
	{"one joined line", "RateLimit-Remaining: 90, 0", stated(0, 0, unknown, 0, false)},
	{"spellings disagree", rig.Quota(60, 57).Header + "\nRateLimit-Remaining: 3", stated(60, 3, 60*sec, 60*sec, true)},
	{"over the limit", "RateLimit-Limit: 5\nRateLimit-Remaining: 9", stated(5, 5, unknown, 0, false)},
	{"absurd", "RateLimit-Remaining: 99999999999999999999999", stated(0, 1e9, unknown, 0, false)},
	{"negative", "RateLimit: \"a\";r=-1;t=-1\nRateLimit-Remaining: -5\nRateLimit-Limit: -1", stated(0, unknown, unknown, 0, false)},
	{"wrong types", "RateLimit-Policy: (1 2), ?1\nRateLimit: \"a\";r=\"1\";t=x, (1)\nRateLimit-Remaining: NaN\nRateLimit-Reset: Inf", stated(0, unknown, unknown, 0, false)},
	{"garbage beside sense", "RateLimit: ;;;\nRateLimit-Remaining: 4", stated(0, 4, unknown, 0, false)},
	{"renamed parameters", "RateLimit: \"k\";a=3;w=60", stated(0, 3, 60*sec, 0, false)},
	{"decimals", "RateLimit: \"k\";r=0.5;t=30.5", stated(0, unknown, unknown, 0, false)},
	{"half a call", "RateLimit-Remaining: 0.5", stated(0, unknown, unknown, 0, false)},
	{"cached", rig.Quota(60, 0).Header + "\nAge: 30", stated(60, unknown, 60*sec, 60*sec, true)},
}

func TestQuotaSpellings(t *testing.T) {
	for _, c := range quotaCases {
		if got := readAnswer(200, c.header).Quota; got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

func TestQuotaByStatus(t *testing.T) {
	for _, c := range []struct{ status, remaining, want int }{
		{200, 60, 60}, {404, 59, 59}, {503, 0, 0}, {404, 60, unknown}, {401, 60, unknown}, {401, 5, unknown},
	} {
		if got := readAnswer(c.status, rig.Quota(60, c.remaining).Header).Quota.Remaining; got != c.want {
			t.Errorf("a %d with %d of 60 left counted as %d, want %d", c.status, c.remaining, got, c.want)
		}
	}
}

func TestRefusalWait(t *testing.T) {
	cases := map[string]time.Duration{
		"RateLimit-Reset: 60\nRetry-After: 0.75": sec,
		"RateLimit-Reset: 60\nRetry-After: 2.5":  2500 * ms,
		"RateLimit-Reset: 60\nRetry-After: soon": 60 * sec,
		"RateLimit-Reset: 60\nRetry-After: -3":   60 * sec,
		"Retry-After: 2\nRetry-After: 7":         7 * sec,
		"Retry-After: 9999999999":                1e9 * sec,
		"":                                       sec,
	}
	for _, skew := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		for _, layout := range []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC} {
			date := headerTime.Add(skew).UTC()
			cases["Date: "+date.Format(layout)+"\nRetry-After: "+date.Add(2*sec).Format(layout)] = 2 * sec
		}
	}
	for header, want := range cases {
		if got := readAnswer(429, header).Wait; got != want {
			t.Errorf("%q: waits %v, want %v", header, got, want)
		}
	}
}

func FuzzHeaders(f *testing.F) {
	for _, c := range quotaCases {
		f.Add(200, c.header)
		f.Add(429, c.header+"\nRetry-After: 2")
	}
	f.Fuzz(func(t *testing.T, status int, header string) {
		a := readAnswer(status, header)
		q, longest := a.Quota, ledger.MaxCount*sec
		if q.Limit < 0 || q.Limit > ledger.MaxCount || q.Remaining < unknown || q.Remaining > ledger.MaxCount || q.Limit > 0 && q.Remaining > q.Limit ||
			min(q.Reset, a.Wait) < unknown || q.Window < 0 || max(q.Reset, q.Window, a.Wait) > longest || status == 429 && a.Wait < sec {
			t.Errorf("got %+v", a)
		}

		// A trailing space means the same, but rules out the short cut past the parser.
		resp := &http.Response{StatusCode: status, Header: rig.ParseHeader(header)}
		if lines := resp.Header["Ratelimit"]; len(lines) == 1 && strings.HasPrefix(lines[0], `"`) {
			lines[0] += " "
			if parsed := unifapi.ReadAnswer(resp, headerTime); parsed != a {
				t.Errorf("got %+v, but parsed in full %+v", a, parsed)
			}
		}
	})
}
