// Package apikey knows how a key is written and where it travels.
package apikey

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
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

// Pattern matches each of keys, with its punctuation as it is or as a URL, JSON
// or HTML escapes it. It leaves out keys shorter than MinLength, and is nil if
// none remains.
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

// Quoted reports whether text holds a key that header carries.
func Quoted(text []byte, header http.Header) bool {
	return !bytes.Equal(Hide(text, header), text)
}

// Hide returns text with each key that header carries replaced by Redacted. If
// there is none in it, that is text itself.
func Hide(text []byte, header http.Header) []byte {
	keys := slices.DeleteFunc(In(header), func(key string) bool { return !mayHold(text, key) })
	return Replace(text, Pattern(keys), Redacted)
}

// HideInError replaces an error that quotes a key that header carries. It does not wrap
// such an error, which would keep the key within reach.
func HideInError(err error, header http.Header) error {
	if hidden := string(Hide([]byte(err.Error()), header)); hidden != err.Error() {
		return errors.New(hidden)
	}
	return err
}

// mayHold is false for nearly every text without key, and costs far less than compiling
// a pattern. Each run of a key's letters and digits is in any text that holds the key,
// unless the text escapes letters or digits too.
func mayHold(text []byte, key string) bool {
	for run := range strings.FieldsFuncSeq(key, isPunctuation) {
		if !bytes.Contains(text, []byte(run)) {
			return slices.ContainsFunc(escapedAlphanumerics, func(escape *regexp.Regexp) bool { return escape.Match(text) })
		}
	}
	return true
}

func isPunctuation(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// Replace returns text with mark in place of each key. keys comes from [Pattern].
// If there is no key in text, the result is text itself.
func Replace(text []byte, keys *regexp.Regexp, mark string) []byte {
	if keys == nil {
		return text
	}
	text = replaceMatches(text, keys, mark)
	// Pattern does not match escaped letters, as a pattern with no literal start is
	// far slower to search for. So undo those escapes, and look again.
	plain := text
	for _, escape := range escapedAlphanumerics {
		if escape.Match(plain) {
			plain = escape.ReplaceAllFunc(plain, func(match []byte) []byte {
				char, _ := hex.AppendDecode(nil, match[len(match)-2:])
				return char
			})
		}
	}
	if len(plain) < len(text) && keys.Match(plain) {
		return replaceMatches(plain, keys, mark)
	}
	return text
}

const alphanumericInHex = `(?i:3[0-9]|[46][1-9a-f]|[57][0-9a])`

// escapedAlphanumerics match an ASCII letter or digit as JSON or a URL can escape it.
var escapedAlphanumerics = []*regexp.Regexp{
	regexp.MustCompile(`\\+u00` + alphanumericInHex),
	regexp.MustCompile(`%(?:25)*` + alphanumericInHex),
}

// replaceMatches allocates once, where regexp's own replacing grows a buffer in steps.
func replaceMatches(text []byte, pattern *regexp.Regexp, mark string) []byte {
	at := pattern.FindIndex(text)
	if at == nil {
		return text
	}
	replaced := make([]byte, 0, len(text)+len(text)/64)
	for ; at != nil; at = pattern.FindIndex(text) {
		replaced = append(append(replaced, text[:at[0]]...), mark...)
		text = text[at[1]:]
	}
	return append(replaced, text...)
}

func spellings(key string) string {
	var pattern strings.Builder
	for _, r := range key {
		if !isPunctuation(r) {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `(?i:%%(?:25)*%02[1]x|\\+u%04[1]x|&#0*%[1]d;|&#x0*%[1]x;|&[a-z]+;|\\*\x{%[1]x})`, r)
		}
	}
	return pattern.String()
}
