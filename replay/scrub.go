package replay

import (
	"bytes"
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
	"github.com/unifapi/unifapi/internal/coding"
)

// keyMark stands where the text of a key was.
const keyMark = apikey.Redacted + "-KEY"

// secretHeaders are hidden whole, in requests and responses.
var secretHeaders = append([]string{"Proxy-Authorization", "Cookie", "Set-Cookie"}, apikey.Headers...)

// scrubber makes the one form of an exchange that is both stored and looked
// up, so that hiding a secret cannot break matching.
type scrubber struct {
	given []string       // the keys that it was made for
	keys  *regexp.Regexp // matches those and the one in the environment; nil for none
	hooks []func(field, text string) string
}

// newScrubber hides keys, and the one in the environment.
func newScrubber(keys []string, hooks []func(field, text string) string) scrubber {
	return scrubber{keys, apikey.Pattern(append(slices.Clip(keys), apikey.Bare(os.Getenv(keyVariable)))), hooks}
}

func (s scrubber) hideKeys(text []byte) []byte { return apikey.Replace(text, s.keys, keyMark) }

func (s scrubber) runHooks(field, text string) string {
	for _, hook := range s.hooks {
		text = hook(field, text)
	}
	return text
}

func (s scrubber) text(field, text string) string {
	return s.runHooks(field, string(s.hideKeys([]byte(text))))
}

// body is like text, but copies a body only where it must, as one can be huge.
func (s scrubber) body(body []byte) []byte {
	body = s.hideKeys(body)
	if len(s.hooks) == 0 {
		return body
	}
	if text := s.runHooks("body", string(body)); text != string(body) {
		return []byte(text)
	}
	return body
}

func (s scrubber) exchange(e exchange) exchange {
	e.url, e.request, e.response = s.url(e.url), s.message(e.request), s.message(e.response)
	return e
}

// escapedPart is a path segment, or a name or value of a query, with an escape in it.
var escapedPart = regexp.MustCompile(`[^/?&=]*[%+][^/?&=]*`)

// url scrubs raw, and then each escaped part of it in its unescaped form, since a
// hook looks for a secret as plain text.
func (s scrubber) url(raw string) string {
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
func (s scrubber) check(e exchange) error {
	for _, m := range []message{e.request, e.response} {
		if m.opaque {
			return fmt.Errorf("its body cannot be decoded as %q, and so cannot be searched for secrets", coding.Names(m.header))
		}
		if hidden := s.hideKeys(m.body); !bytes.Equal(hidden, m.body) && json.Valid(m.body) && !json.Valid(hidden) {
			return errors.New("the key is so short or plain that scrubbing it would corrupt the body")
		}
	}
	return nil
}

func (s scrubber) message(m message) message {
	header := make(http.Header, len(m.header))
	for name, values := range m.header {
		name = http.CanonicalHeaderKey(name)
		for _, value := range values {
			if slices.Contains(secretHeaders, name) {
				value = apikey.Redacted
			}
			header[name] = append(header[name], s.text(name, value))
		}
	}
	if len(m.body) > 0 {
		m.setBody(s.body(m.body))
	}
	m.header = header
	return m
}
