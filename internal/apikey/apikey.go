// Package apikey knows how a key is written and where it travels.
package apikey

import (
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
