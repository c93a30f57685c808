package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/jsonwalk"
)

// identity is what two requests share if they match, each part in one spelling.
type identity [len(partNames)]string

var partNames = [...]string{"method", "origin", "path", "query", "body"}

const (
	methodPart = iota
	originPart
	pathPart
	queryPart
	bodyPart
)

func identify(e exchange) (identity, error) {
	// A browser leaves a stray % as it is, and may do so in the fragment too.
	rawURL, _, _ := strings.Cut(e.url, "#")
	u, err := url.Parse(strayPercent.ReplaceAllString(rawURL, "%25$1"))
	if err != nil {
		return identity{}, fmt.Errorf("its URL is not valid: %w", errors.Unwrap(err))
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	segments := strings.Split(cmp.Or(u.EscapedPath(), "/"), "/")
	for i, segment := range segments {
		segments[i] = respell(segment, url.PathUnescape, url.PathEscape)
	}
	var pairs []string
	for pair := range strings.FieldsFuncSeq(u.RawQuery, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		pairs = append(pairs, respell(name, url.QueryUnescape, url.QueryEscape)+"="+respell(value, url.QueryUnescape, url.QueryEscape))
	}
	slices.Sort(pairs)
	return identity{
		methodPart: strings.ToUpper(e.method),
		originPart: u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort),
		pathPart:   strings.Join(segments, "/"),
		queryPart:  strings.Join(pairs, "&"),
		bodyPart:   respellJSON(e.request.body),
	}, nil
}

var strayPercent = regexp.MustCompile(`%([[:xdigit:]]?(?:[^[:xdigit:]]|$))`)

func respell(s string, unescape func(string) (string, error), escape func(string) string) string {
	if text, err := unescape(s); err == nil {
		s = text
	}
	return escape(s)
}

// respellJSON gives all JSON texts of one meaning one spelling, and leaves
// anything else as it is.
func respellJSON(body []byte) string {
	if len(body) == 0 {
		return ""
	}
	var value any
	w := jsonwalk.New(body)
	if w.Value(&value); w.Finish() != nil {
		return string(body)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(respellNumbers(value)) // it was just decoded
	return strings.TrimSuffix(out.String(), "\n")
}

// respellNumbers makes 1.0 and 1e0 into 1, with no rounding.
func respellNumbers(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			v[name] = respellNumbers(member)
		}
	case []any:
		for i, element := range v {
			v[i] = respellNumbers(element)
		}
	case json.Number:
		// A longer exponent would spell out to an enormous number.
		if _, exponent, _ := strings.Cut(strings.ToLower(string(v)), "e"); len(exponent) <= 4 {
			if r, ok := new(big.Rat).SetString(string(v)); ok {
				digits, _ := r.FloatPrec()
				return json.Number(r.FloatString(digits))
			}
		}
	}
	return value
}

func (id identity) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s%s?%s", id[methodPart], id[originPart], id[pathPart], id[queryPart]), "?")
}

func (id identity) redacted() bool {
	return slices.ContainsFunc(id[:], func(part string) bool { return strings.Contains(part, apikey.Redacted) })
}

// covers reports whether other is id with some key, or none, in place of each
// one that was hidden.
func (id identity) covers(other identity) bool {
	for i, part := range id {
		if !fillsGaps(other[i], part, [...]string{"", "", "/", "&", `"`}[i]) {
			return false
		}
	}
	return true
}

// fillsGaps reports whether text is pattern, with each gap filled by a run of
// characters that holds no separator.
func fillsGaps(text, pattern, separator string) bool {
	before, after, hasGap := strings.Cut(pattern, apikey.Redacted)
	text, ok := strings.CutPrefix(text, before)
	if !hasGap || !ok {
		return ok && text == ""
	}
	run, _, _ := strings.Cut(text, separator)
	for end := range len(run) + 1 {
		if fillsGaps(text[end:], after, separator) {
			return true
		}
	}
	return false
}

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
