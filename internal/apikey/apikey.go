// Package apikey knows how a key is written and where it travels.
package apikey

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// Redacted stands where a secret was.
	Redacted = "REDACTED"
	// MinLength is the shortest key that can be cut out of a text without
	// garbling the words that happen to contain it.
	MinLength = 8
)

// Headers are the request headers that can hold a key, in canonical form.
var Headers = []string{"Authorization", "X-Api-Key", "X-Unifapi-Key"}

// Bare strips the space, byte order mark and Bearer scheme around a key.
func Bare(s string) string {
	s = strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
	if scheme, key, _ := strings.Cut(s, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(key)
	}
	return s
}

// In returns the keys that a request's header carries.
func In(header http.Header) []string {
	var keys []string
	for name, values := range header {
		if !slices.Contains(Headers, http.CanonicalHeaderKey(name)) {
			continue
		}
		for _, value := range values {
			if words := strings.Fields(Bare(value)); len(words) > 0 {
				keys = append(keys, words[len(words)-1]) // after any scheme
			}
		}
	}
	return keys
}

// Pattern matches each of keys as it is, or as a URL, JSON or HTML escapes it.
// It leaves out keys shorter than MinLength, and is nil if none remains.
func Pattern(keys []string) *regexp.Regexp {
	// The longest go first, as one key may begin with another.
	keys = slices.SortedFunc(slices.Values(keys), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	var patterns []string
	for _, key := range slices.Compact(keys) {
		if len(key) >= MinLength {
			patterns = append(patterns, spellings(key))
		}
	}
	if len(patterns) == 0 {
		return nil
	}
	return regexp.MustCompile(strings.Join(patterns, "|"))
}

// Hide returns text with each key that header carries replaced by Redacted. If
// there is none in it, that is text itself.
func Hide(text []byte, header http.Header) []byte {
	if pattern := Pattern(In(header)); pattern != nil && pattern.Match(text) {
		return pattern.ReplaceAllLiteral(text, []byte(Redacted))
	}
	return text
}

func spellings(key string) string {
	var pattern strings.Builder
	for _, r := range key {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `(?i:%%(?:25)*%02[1]x|\\+u%04[1]x|&#0*%[1]d;|&#x0*%[1]x;|&[a-z]+;|\\*\x{%[1]x})`, r)
		}
	}
	return pattern.String()
}
