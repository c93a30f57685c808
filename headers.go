package unifapi

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/structured"
)

const (
	// maxNumber caps every count, and every delay in seconds (31 years), so that
	// no sum of them overflows.
	maxNumber = ledger.MaxCount
	// A reset above these is not a delay but a Unix time, in seconds or milliseconds.
	minUnixSeconds, minUnixMillis = 1e8, 1e11
)

// readAnswer tells what a response, received at now, means for the budget.
// Whatever is malformed is ignored.
func readAnswer(resp *http.Response, now time.Time) ledger.Answer {
	f := fields{resp.Header, now}
	a := ledger.Answer{Outcome: ledger.Answered, Quota: f.quota(), Wait: f.retryAfter()}
	switch status := resp.StatusCode; {
	case status == http.StatusTooManyRequests:
		a.Outcome = ledger.Refused
		if a.Quota.Remaining > 0 && !f.cached() {
			a.Outcome = ledger.SourceRefused
		}
		if a.Wait == ledger.Unknown {
			a.Wait = a.Quota.Reset
		}
		a.Wait = max(a.Wait, time.Second)
	case isSuccess(status) && a.Quota.Remaining == ledger.Unknown && !f.cached() && !f.mentionLimit():
		a.Outcome = ledger.Unmetered
	}

	q := &a.Quota
	// A response that never resolved a key shows a full default budget.
	full := q.Limit > 0 && q.Remaining >= q.Limit
	keyless := resp.StatusCode == http.StatusUnauthorized || resp.StatusCode >= 400 && full
	switch {
	case keyless || f.cached():
		q.Remaining = ledger.Unknown
	case q.Limit > 0:
		q.Remaining = min(q.Remaining, q.Limit)
	}
	return a
}

// fields reads the headers of a response that was received at now.
type fields struct {
	http.Header
	now time.Time
}

// quota returns the strictest quota among all policies and spellings.
func (f fields) quota() ledger.Quota {
	policies := structured.Policies(f.Header)
	stated := make([]ledger.Quota, 0, 4)
	for _, s := range structured.Quotas(f.Header, policies) {
		q := f.newQuota(s.Limit, s.Remaining, s.Reset)
		q.Window = seconds(s.Window)
		stated = append(stated, q)
	}
	several := len(stated) > 1
	stated = append(stated,
		f.plain("Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"),
		f.plain("X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"))

	q := slices.MinFunc(stated, func(a, b ledger.Quota) int {
		// As a uint, Unknown sorts last.
		return cmp.Or(cmp.Compare(uint(a.Remaining), uint(b.Remaining)), cmp.Compare(b.Reset, a.Reset))
	})
	// One spelling may state what another leaves out.
	for _, other := range stated {
		q.Limit = cmp.Or(q.Limit, other.Limit)
		if q.Reset == ledger.Unknown {
			q.Reset = other.Reset
		}
	}
	inForce := 0
	for _, p := range policies {
		if !p.Foreign {
			inForce++
		}
	}
	q.Sole = inForce == 1 && !several
	for _, p := range policies {
		limit := int(min(p.Limit, maxNumber))
		if !p.Foreign && q.Window == 0 && (q.Sole || limit == q.Limit) {
			q.Limit, q.Window = cmp.Or(q.Limit, limit), seconds(p.Window)
		}
	}
	return q
}

// plain reads a quota that is spelled as three fields.
func (f fields) plain(limitName, remainingName, resetName string) ledger.Quota {
	limit, _ := numberRange(f.Header[limitName])
	remaining, _ := numberRange(f.Header[remainingName])
	_, reset := numberRange(f.Header[resetName])
	if remaining != math.Trunc(remaining) { // calls come whole
		remaining = ledger.Unknown
	}
	q := f.newQuota(limit, remaining, reset)
	if q.Reset == ledger.Unknown {
		q.Reset = f.untilDate(f.Header[resetName])
	}
	return q
}

func (f fields) newQuota(limit, remaining, reset float64) ledger.Quota {
	q := ledger.Quota{Limit: int(min(max(limit, 0), maxNumber)), Remaining: ledger.Unknown, Reset: ledger.Unknown}
	if remaining >= 0 {
		q.Remaining = int(min(remaining, maxNumber))
	}
	switch {
	case reset >= minUnixMillis:
		q.Reset = f.until(time.UnixMilli(int64(min(reset, 1e15))))
	case reset >= minUnixSeconds:
		q.Reset = f.until(time.UnixMilli(int64(reset * 1000)))
	case reset >= 0:
		q.Reset = seconds(reset)
	}
	return q
}

// retryAfter returns the longest wait in Retry-After, or Unknown.
func (f fields) retryAfter() time.Duration {
	lines := f.Header["Retry-After"]
	wait := f.untilDate(lines)
	if _, longest := numberRange(lines); longest >= 0 {
		wait = max(wait, seconds(longest))
	}
	return wait
}

// untilDate returns the time until the latest date among lines, or Unknown.
func (f fields) untilDate(lines []string) time.Duration {
	wait := time.Duration(ledger.Unknown)
	for _, line := range lines {
		if date, err := http.ParseTime(strings.TrimSpace(line)); err == nil {
			wait = max(wait, f.until(date))
		}
	}
	return wait
}

// until measures a time on the server's clock, which may differ from ours.
func (f fields) until(t time.Time) time.Duration {
	date, err := http.ParseTime(f.Get("Date"))
	if err != nil {
		date = f.now
	}
	return seconds(max(t.Sub(date).Seconds(), 0))
}

// mentionLimit reports any rate limit field, even one that makes no sense.
func (f fields) mentionLimit() bool {
	for name := range f.Header {
		if strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit") {
			return true
		}
	}
	return false
}

// cached reports a response from a cache, whose quota is out of date.
func (f fields) cached() bool {
	_, age := numberRange(f.Header["Age"])
	return age > 0 || len(f.Header["X-From-Cache"]) > 0
}

// numberRange returns the least and the greatest of the plain, unsigned numbers
// in a field, or Unknown for both if it has none.
func numberRange(lines []string) (least, greatest float64) {
	if len(lines) == 1 { // as nearly always
		if n, err := strconv.ParseUint(lines[0], 10, 53); err == nil {
			return float64(n), float64(n)
		}
	}
	least, greatest = ledger.Unknown, ledger.Unknown
	for _, line := range lines {
		for text := range strings.SplitSeq(line, ",") {
			text = strings.TrimSpace(text)
			if strings.ContainsFunc(text, func(r rune) bool { return (r < '0' || r > '9') && r != '.' }) {
				continue
			}
			if n, err := strconv.ParseFloat(text, 64); err == nil {
				greatest = max(greatest, n)
				if least == ledger.Unknown || n < least {
					least = n
				}
			}
		}
	}
	return least, greatest
}

func seconds(n float64) time.Duration {
	return time.Duration(min(n, maxNumber) * float64(time.Second))
}
