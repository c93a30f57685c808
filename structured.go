package unifapi

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/unifapi/unifapi/internal/ledger"
)

// policy is one member of RateLimit-Policy.
type policy struct {
	name   string
	limit  int
	window time.Duration
	// foreign marks a quota in bytes, or any other unit than requests.
	foreign bool
}

// policies reads RateLimit-Policy: `"name";q=60;w=60`, or `60;w=60` in old drafts.
// The result is shared, and must not be changed.
func (f fields) policies() []policy {
	lines := f.Header["Ratelimit-Policy"]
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
	policies []policy
}

func parsePolicies(lines []string) []policy {
	list, _ := httpsfv.UnmarshalList(lines)
	var policies []policy
	for _, member := range list {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		unit, hasUnit := item.Params.Get("qu")
		p := policy{
			name:    sfvName(item.Value),
			limit:   int(min(max(sfvNumber(item.Value), sfvParam(item, "q"), 0), maxNumber)),
			window:  seconds(max(sfvParam(item, "w"), 0)),
			foreign: hasUnit && !strings.HasPrefix(sfvName(unit), "request"),
		}
		if p != (policy{}) && !slices.Contains(policies, p) { // a proxy may repeat the line
			policies = append(policies, p)
		}
	}
	return policies
}

// repeatsPlain reports a RateLimit field that is absent, or that only repeats the
// plain fields letter for letter, as the vendor's does. It then needs no parsing,
// which would cost more than all the rest of pacing.
func (f fields) repeatsPlain(policies []policy) bool {
	lines, limit, remaining, reset := f.Header["Ratelimit"], f.Header["Ratelimit-Limit"], f.Header["Ratelimit-Remaining"], f.Header["Ratelimit-Reset"]
	if len(lines) != 1 || len(policies) != 1 || len(limit) != 1 || len(remaining) != 1 || len(reset) != 1 {
		return len(lines) == 0
	}
	rest := lines[0]
	for _, part := range [...]string{`"`, policies[0].name, `";r=`, remaining[0], ";t=", reset[0]} {
		var same bool
		if rest, same = strings.CutPrefix(rest, part); !same {
			return false
		}
	}
	return rest == "" && limit[0] == strconv.Itoa(policies[0].limit) && !strings.Contains(reset[0], ".")
}

// structured appends the quotas in RateLimit: `"name";r=57;t=60`, or
// `limit=60, remaining=57, reset=60` in draft 7.
func (f fields) structured(quotas []ledger.Quota, policies []policy) []ledger.Quota {
	lines := f.Header["Ratelimit"]
	list, err := httpsfv.UnmarshalList(lines)
	if err != nil {
		// Line by line, as a dictionary keeps only the last of a repeated name.
		for _, line := range lines {
			if dict, err := httpsfv.UnmarshalDictionary([]string{line}); err == nil {
				quotas = append(quotas, f.newQuota(sfvMember(dict, "limit"), sfvMember(dict, "remaining"), sfvMember(dict, "reset")))
			}
		}
		return quotas
	}
	for _, member := range list {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		var p policy
		name := sfvName(item.Value)
		if i := slices.IndexFunc(policies, func(p policy) bool { return p.name == name }); i >= 0 {
			p = policies[i]
		}
		if !p.foreign {
			// A proposed draft renames r to a, and t to w.
			q := f.newQuota(float64(p.limit), sfvParam(item, "r", "a"), sfvParam(item, "t", "w"))
			q.Window = p.window
			quotas = append(quotas, q)
		}
	}
	return quotas
}

// httpsfv checks the syntax of a structured field. These check types and signs.

// sfvName returns a string or a token, or else "".
func sfvName(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case httpsfv.Token:
		return string(v)
	}
	return ""
}

// sfvNumber returns an integer that is not negative, or else Unknown.
func sfvNumber(value any) float64 {
	if n, ok := value.(int64); ok && n >= 0 {
		return float64(n)
	}
	return ledger.Unknown
}

// sfvParam returns the number under the first of names that item has.
func sfvParam(item httpsfv.Item, names ...string) float64 {
	for _, name := range names {
		if value, ok := item.Params.Get(name); ok {
			return sfvNumber(value)
		}
	}
	return ledger.Unknown
}

func sfvMember(dict *httpsfv.Dictionary, name string) float64 {
	member, _ := dict.Get(name)
	item, _ := member.(httpsfv.Item)
	return sfvNumber(item.Value)
}
