package replay

import (
	"fmt"
	"strings"
)

// distance is 0 between equals. A difference in the path weighs most.
func (id identity) distance(other identity) float64 {
	var sum float64
	for i, weight := range [...]float64{methodPart: 1, originPart: 1, pathPart: 4, queryPart: 1, bodyPart: 1} {
		if a, b := id[i], other[i]; a != b {
			prefix, suffix := commonEnds(a, b)
			sum += weight * (2 - float64(prefix+suffix)/float64(max(len(a), len(b))))
		}
	}
	return sum
}

// differences tells how a request differs from the recorded id.
func (id identity) differences(request identity) string {
	var lines []string
	for i, name := range partNames {
		if id[i] != request[i] {
			prefix, _ := commonEnds(id[i], request[i])
			lines = append(lines, fmt.Sprintf("its %s is %#q, not %#q", name, excerpt(id[i], prefix), excerpt(request[i], prefix)))
		}
	}
	return strings.Join(lines, "; ")
}

// commonEnds measures what a and b share at their start and, of the rest, at their end.
func commonEnds(a, b string) (prefix, suffix int) {
	shorter := min(len(a), len(b))
	for prefix < shorter && a[prefix] == b[prefix] {
		prefix++
	}
	for prefix+suffix < shorter && a[len(a)-1-suffix] == b[len(b)-1-suffix] {
		suffix++
	}
	return prefix, suffix
}

// excerpt is the part of s around an offset.
func excerpt(s string, at int) string {
	const reach = 80
	if at+reach < len(s) {
		s = s[:at+reach] + "…"
	}
	if at > reach {
		s = "…" + s[at-reach:]
	}
	return s
}
