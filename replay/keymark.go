package replay

import (
	"slices"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
)

// hidesKey reports whether a key was scrubbed from the request.
func (id identity) hidesKey() bool {
	return slices.ContainsFunc(id[:], func(part string) bool { return strings.Contains(part, keyMark) })
}

// covers reports whether other equals id, where each keyMark in id stands for one
// of keys, for nothing, or for any word that is long enough to be a key.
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
