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
	u, err := url.Parse(percent.ReplaceAllStringFunc(rawURL, escapeStray))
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

var percent = regexp.MustCompile(`%([[:xdigit:]]{2})?`)

func escapeStray(match string) string {
	if match == "%" {
		return "%25"
	}
	return match
}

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

func (id identity) hidesKey() bool {
	return slices.ContainsFunc(id[:], func(part string) bool { return strings.Contains(part, keyMark) })
}

// covers reports whether other is id with something like a key in place of each
// one that was hidden: one of keys, nothing, or a word as long as a real key.
func (id identity) covers(other identity, keys []string) bool {
	for i, part := range id {
		if !fillsGaps(other[i], part, keys) {
			return false
		}
	}
	return true
}

func fillsGaps(text, pattern string, keys []string) bool {
	before, after, hasGap := strings.Cut(pattern, keyMark)
	text, ok := strings.CutPrefix(text, before)
	if !hasGap || !ok {
		return ok && text == ""
	}
	for end := range strings.IndexAny(text+" ", `/&" `) + 1 {
		if (end == 0 || end >= apikey.MinLength || slices.Contains(keys, text[:end])) && fillsGaps(text[end:], after, keys) {
			return true
		}
	}
	return false
}
