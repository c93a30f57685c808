// Package structured parses the two structured fields of the IETF's drafts on rate limits:
// RateLimit-Policy and RateLimit. Whatever is malformed is ignored.
package structured

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/dunglas/httpsfv"
)

// Absent stands for a number that a field does not state.
const Absent = -1

// Policy is one member of RateLimit-Policy. A number that it does not state is 0.
type Policy struct {
	name          string
	Limit, Window float64
	// Foreign marks a quota in bytes, or any other unit than requests.
	Foreign bool
}

// Quota is one member of RateLimit, with what its policy adds. Times are in seconds.
type Quota struct{ Limit, Remaining, Reset, Window float64 }

// Policies reads RateLimit-Policy: `"name";q=60;w=60`, or `60;w=60` in old drafts.
// The result is shared, and must not be changed.
func Policies(header http.Header) []Policy {
	lines := header["Ratelimit-Policy"]
	if len(lines) == 0 {
		return nil
	}
	last := lastPolicies.Load()
	if last == nil || !slices.Equal(last.lines, lines) {
		last = &parsedPolicies{slices.Clone(lines), parsePolicies(lines)}
		lastPolicies.Store(last)
	}
	return last.policies
}

// lastPolicies saves parsing a field that hardly ever changes.
var lastPolicies atomic.Pointer[parsedPolicies]

type parsedPolicies struct {
	lines    []string
	policies []Policy
}

func parsePolicies(lines []string) (policies []Policy) {
	list, _ := httpsfv.UnmarshalList(lines)
	for _, member := range list {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		unit, hasUnit := item.Params.Get("qu")
		p := Policy{
			name:    nameOf(item.Value),
			Limit:   max(numberOf(item.Value), param(item, "q"), 0),
			Window:  max(param(item, "w"), 0),
			Foreign: hasUnit && !strings.HasPrefix(nameOf(unit), "request"),
		}
		if p != (Policy{}) && !slices.Contains(policies, p) { // a proxy may repeat the line
			policies = append(policies, p)
		}
	}
	return policies
}

// Quotas reads RateLimit: `"name";r=57;t=60`, or `limit=60, remaining=57, reset=60` in
// draft 7. It returns none if the field only repeats RateLimit-Remaining and RateLimit-Reset.
func Quotas(header http.Header, policies []Policy) (quotas []Quota) {
	lines := header["Ratelimit"]
	if len(lines) == 0 || repeatsPlainFields(header, policies) {
		return nil
	}
	list, err := httpsfv.UnmarshalList(lines)
	if err != nil {
		// Line by line, as a dictionary keeps only the last of a repeated name.
		for _, line := range lines {
			if d, err := httpsfv.UnmarshalDictionary([]string{line}); err == nil {
				quotas = append(quotas, Quota{entry(d, "limit"), entry(d, "remaining"), entry(d, "reset"), 0})
			}
		}
		return quotas
	}
	for _, member := range list {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		var p Policy
		name := nameOf(item.Value)
		if i := slices.IndexFunc(policies, func(p Policy) bool { return p.name == name }); i >= 0 {
			p = policies[i]
		}
		if !p.Foreign { // a proposed draft renames r to a, and t to w
			quotas = append(quotas, Quota{p.Limit, param(item, "r", "a"), param(item, "t", "w"), p.Window})
		}
	}
	return quotas
}

// repeatsPlainFields reports a RateLimit field that repeats the plain fields letter for
// letter, as the vendor's does. It then needs no parsing, which would cost more than all
// the rest of pacing.
func repeatsPlainFields(header http.Header, policies []Policy) bool {
	lines, limit := header["Ratelimit"], header["Ratelimit-Limit"]
	remaining, reset := header["Ratelimit-Remaining"], header["Ratelimit-Reset"]
	if len(lines) != 1 || len(policies) != 1 || len(limit) != 1 || len(remaining) != 1 || len(reset) != 1 {
		return false
	}
	rest := lines[0]
	for _, part := range [...]string{`"`, policies[0].name, `";r=`, remaining[0], ";t=", reset[0]} {
		if !strings.HasPrefix(rest, part) {
			return false
		}
		rest = rest[len(part):]
	}
	n, err := strconv.ParseUint(limit[0], 10, 53)
	return rest == "" && err == nil && float64(n) == policies[0].Limit && !strings.Contains(reset[0], ".")
}

// httpsfv checks the syntax of a structured field. These check types and signs.

// nameOf returns a string or a token, or else "".
func nameOf(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case httpsfv.Token:
		return string(v)
	}
	return ""
}

// numberOf returns an integer that is not negative, or else Absent.
func numberOf(value any) float64 {
	if n, ok := value.(int64); ok && n >= 0 {
		return float64(n)
	}
	return Absent
}

// param returns the number under the first of names that item has.
func param(item httpsfv.Item, names ...string) float64 {
	for _, name := range names {
		if value, ok := item.Params.Get(name); ok {
			return numberOf(value)
		}
	}
	return Absent
}

func entry(dict *httpsfv.Dictionary, name string) float64 {
	member, _ := dict.Get(name)
	item, _ := member.(httpsfv.Item)
	return numberOf(item.Value)
}
