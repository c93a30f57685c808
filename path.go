package unifapi

import (
	"fmt"
	"net/url"
	"strings"
)

// target joins an escaped path and a query into a URL with no host. It refuses
// a path in which an unescaped value could lead to another resource.
func target(path string, query url.Values) (string, error) {
	refuse := func(what string) (string, error) {
		return "", fmt.Errorf("the path has %s: escape each value in it with url.PathEscape, "+
			"and pass parameters in the query argument", what)
	}
	if strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://") {
		return refuse("a scheme and host, which come from the client")
	}
	if i := strings.IndexAny(path, "?#"); i >= 0 {
		return refuse(fmt.Sprintf("a %q", path[i]))
	}
	var b strings.Builder
	b.Grow(len(path) + 1)
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch text, err := url.PathUnescape(segment); {
		case err != nil:
			return refuse("a stray '%'")
		case text == "":
			return refuse("an empty segment")
		case text == "." || text == "..":
			return refuse(fmt.Sprintf("a %q segment", text))
		case strings.ContainsFunc(segment, needsEscape):
			// Left to net/url, this would also turn an escaped slash into a real one.
			segment = url.PathEscape(text)
		}
		b.WriteByte('/')
		b.WriteString(segment)
	}
	if len(query) > 0 {
		b.WriteByte('?')
		b.WriteString(query.Encode())
	}
	return b.String(), nil
}

func needsEscape(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune("\"<>\\^`{|}", r)
}
