package replay

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/replay/internal/har"
)

// readRequest returns req as an entry that has no response yet. It closes req's body.
func readRequest(req *http.Request, size *har.Tally) (har.Entry, error) {
	body := cmp.Or[io.ReadCloser](req.Body, http.NoBody)
	defer body.Close()
	request, err := har.ReadMessage(req.Header, body, size)
	if err != nil {
		return har.Entry{}, fmt.Errorf("replay: reading the request body: %w (%w)", err, unifapi.ErrNotSent)
	}
	u := *req.URL
	u.User, u.Fragment, u.RawFragment = nil, "", ""
	return har.Entry{Method: cmp.Or(req.Method, http.MethodGet), URL: u.String(), Request: request}, nil
}

// identity is what two requests share if they match.
type identity canonical.Request

// maxURL bounds the memory that sorting a query takes. It is above what browsers and servers allow.
const maxURL = 4 << 20

var percentSign = regexp.MustCompile(`%([[:xdigit:]]{2})?`)

// identify ignores the method's letter case. It reads a % that starts no escape as text,
// because browsers leave it unescaped.
func identify(e har.Entry) (identity, error) {
	if len(e.URL) > maxURL {
		return identity{}, fmt.Errorf("its URL is over the limit of %d MiB", maxURL>>20)
	}
	url := percentSign.ReplaceAllStringFunc(e.URL, func(match string) string { return "%" + cmp.Or(match[1:], "25") })
	id, err := canonical.Spell(strings.ToUpper(e.Method), url, e.Request.Body)
	return identity(id), err
}

func (id identity) String() string {
	url := id[canonical.Origin] + id[canonical.Path] + "?" + id[canonical.Query]
	return id[canonical.Method] + " " + strings.TrimSuffix(url, "?")
}

func (id identity) withoutBody() identity {
	id[canonical.Body] = ""
	return id
}

func (id identity) withSortedValues() identity {
	id[canonical.Query] = strings.Join(slices.Sorted(strings.SplitSeq(id[canonical.Query], "&")), "&")
	return id
}

func (id identity) hasKeyMark() bool {
	return slices.ContainsFunc(id[:], func(part string) bool { return strings.Contains(part, keyMark) })
}

// fits reports whether text equals recorded once each keyMark in recorded is filled in:
// with one of keys, with nothing, or with any word that is long enough to be a key.
func fits(text, recorded string, keys []string) bool {
	before, after, marked := strings.Cut(recorded, keyMark)
	text, ok := strings.CutPrefix(text, before)
	if !marked || !ok {
		return ok && text == ""
	}
	for end := range strings.IndexAny(text+" ", `/&" `) + 1 {
		mayBeKey := end == 0 || end >= apikey.MinLength || slices.Contains(keys, text[:end])
		if mayBeKey && fits(text[end:], after, keys) {
			return true
		}
	}
	return false
}
