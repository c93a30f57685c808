package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/replay/internal/har"
)

// keyMark stands where the text of a key was.
const keyMark = apikey.Redacted + "-KEY"

// secretHeaders are hidden whole, in requests and responses.
var secretHeaders = append([]string{"Proxy-Authorization", "Cookie", "Set-Cookie"}, apikey.Headers...)

// scrubber hides secrets. A request is stored and looked up in the same scrubbed form,
// so hiding a secret cannot break matching.
type scrubber struct {
	keys    []string
	pattern *regexp.Regexp // matches keys and the key in the environment; nil if there is none
	hooks   []func(field, text string) string
}

func newScrubber(keys []string, hooks []func(field, text string) string) *scrubber {
	return &scrubber{keys, apikey.Pattern(append(slices.Clip(keys), apikey.Bare(os.Getenv(keyVariable)))), hooks}
}

// keysIn returns the keys that an export holds in the clear. Scrubbing them keeps them out
// of errors, and lets a request with another key match. A browser's export can hold many
// long tokens, and searching for them takes memory, so it returns the shortest, up to 32 KiB.
func keysIn(entries []*har.Entry) []string {
	var keys []string
	for _, e := range entries {
		keys = append(keys, apikey.In(e.Request.Header)...)
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	room := 32 << 10
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool {
		room -= len(key)
		return room < 0 || key == apikey.Redacted
	})
}

func (s *scrubber) hideKeys(text []byte) []byte { return apikey.Replace(text, s.pattern, keyMark) }

func (s *scrubber) runHooks(field, text string) string {
	for _, hook := range s.hooks {
		text = hook(field, text)
	}
	return text
}

func (s *scrubber) text(field, text string) string {
	return s.runHooks(field, string(s.hideKeys([]byte(text))))
}

// body is like text, but copies a body only where it must, as one can be huge.
func (s *scrubber) body(body []byte) []byte {
	body = s.hideKeys(body)
	if len(s.hooks) == 0 {
		return body
	}
	if text := s.runHooks("body", string(body)); text != string(body) {
		return []byte(text)
	}
	return body
}

func (s *scrubber) entry(e har.Entry) har.Entry {
	e.URL, e.Request, e.Response = s.url(e.URL), s.message(e.Request), s.message(e.Response)
	return e
}

// escapedPart is a path segment, or a name or value of a query, with an escape in it.
var escapedPart = regexp.MustCompile(`[^/?&=]*[%+][^/?&=]*`)

// url scrubs raw, and then each escaped part of it in its unescaped form, since a
// hook looks for a secret as plain text.
func (s *scrubber) url(raw string) string {
	raw = s.text("url", raw)
	if len(s.hooks) == 0 {
		return raw
	}
	return escapedPart.ReplaceAllStringFunc(raw, func(part string) string {
		for _, unescape := range []func(string) (string, error){url.PathUnescape, url.QueryUnescape} {
			if text, err := unescape(part); err == nil {
				if scrubbed := s.text("url", text); scrubbed != text {
					return strings.ReplaceAll(url.QueryEscape(scrubbed), "+", "%20")
				}
			}
		}
		return part
	})
}

// check says why e cannot be stored safely.
func (s *scrubber) check(e har.Entry) error {
	for _, m := range []har.Message{e.Request, e.Response} {
		if m.Fault != nil {
			return fmt.Errorf("%w, and so cannot be searched for secrets", m.Fault)
		}
		if hidden := s.hideKeys(m.Body); !bytes.Equal(hidden, m.Body) && json.Valid(m.Body) && !json.Valid(hidden) {
			return errors.New("the key is so short or plain that scrubbing it would corrupt the body")
		}
	}
	return nil
}

func (s *scrubber) message(m har.Message) har.Message {
	header := make(http.Header, len(m.Header))
	for name, values := range m.Header {
		name = http.CanonicalHeaderKey(name)
		for _, value := range values {
			if slices.Contains(secretHeaders, name) {
				value = apikey.Redacted
			}
			header[name] = append(header[name], s.text(name, value))
		}
	}
	if len(m.Body) > 0 {
		m.SetBody(s.body(m.Body))
	}
	m.Header = header
	return m
}
