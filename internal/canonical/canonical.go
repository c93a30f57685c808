// Package canonical decides when two requests are the same, for replay, merging and
// the cache. It gives all requests of one meaning one spelling.
package canonical

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// Request is what two requests share if they are the same, each part in one spelling.
type Request [Body + 1]string

// The parts of a [Request].
const (
	Method = iota
	Origin
	Path
	Query
	Body
)

// maxRespelled is the largest body that is compared by meaning. Decoding JSON
// can take 70 times its size, so a larger one is compared byte for byte.
const maxRespelled = 4 << 20

// largeBodies lets only one body over largeBody be decoded at a time, so that their
// memory does not add up.
var largeBodies sync.Mutex

const largeBody = 4 << 10

// Spell spells a request. Requests that differ in meaning never get the same
// spelling: a part whose meaning is in doubt stays as it was written. The URL's
// user and fragment do not count, and body must be free of any Content-Encoding.
func Spell(method, rawURL string, body []byte) (Request, error) {
	rawURL, _, _ = strings.Cut(rawURL, "#")
	u, err := url.Parse(rawURL)
	if err != nil {
		return Request{}, fmt.Errorf("its URL is not valid: %w", errors.Unwrap(err))
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	// RawPath is set whenever Path alone would lose something, such as a %2F.
	segments := strings.Split(cmp.Or(u.Opaque, u.RawPath, u.EscapedPath(), "/"), "/")
	for i, segment := range segments {
		segments[i] = respell(segment, url.PathUnescape, url.PathEscape)
	}
	return Request{
		Method: method,
		Origin: u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort),
		Path:   strings.Join(segments, "/"),
		Query:  respellQuery(u.RawQuery),
		Body:   SpellBody(body),
	}, nil
}

// respellQuery sorts a query by name. The values of one name keep their order,
// because sort=date&sort=views does not mean sort=views&sort=date.
func respellQuery(query string) string {
	var pairs []string
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		name = respell(name, url.QueryUnescape, url.QueryEscape)
		pairs = append(pairs, name+"="+respell(value, url.QueryUnescape, url.QueryEscape))
	}
	name := func(pair string) string { return pair[:strings.IndexByte(pair, '=')+1] }
	slices.SortStableFunc(pairs, func(a, b string) int { return strings.Compare(name(a), name(b)) })
	return strings.Join(pairs, "&")
}

func respell(s string, unescape func(string) (string, error), escape func(string) string) string {
	text, err := unescape(s)
	if err != nil {
		return s
	}
	return escape(text)
}

// SpellBody is the Body of [Spell]. It spells a large body as its hash, to keep no copy. One that
// looks like such a spelling is hashed too, so that it cannot pass for another.
func SpellBody(body []byte) string {
	const prefix = "sha256:"
	if len(body) > maxRespelled || bytes.HasPrefix(body, []byte(prefix)) {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256(body))
	}
	if len(body) > largeBody {
		largeBodies.Lock()
		defer largeBodies.Unlock()
	}
	return respellJSON(body)
}

// respellJSON gives all JSON texts of one meaning one spelling. It leaves
// anything else as it is, and also JSON that decoding would lose a part of.
func respellJSON(body []byte) string {
	if !json.Valid(body) || !IsUnicode(body) {
		return string(body)
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it is valid
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(respellNumbers(value)) // it was just decoded
	if countMembers(out.Bytes()) != countMembers(body) {
		return string(body) // an object repeats a name, and servers differ on which value counts
	}
	return strings.TrimSuffix(out.String(), "\n")
}

// countMembers counts the members of all objects in a valid JSON text.
func countMembers(text []byte) (n int) {
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case c == ':' && !inString:
			n++
		}
	}
	return n
}

// IsUnicode reports whether a JSON text is free of invalid UTF-8 and of lone
// surrogates such as \ud800. Package json decodes all of those as U+FFFD.
func IsUnicode(text []byte) bool {
	for rest := text; ; {
		i := bytes.IndexByte(rest, '\\')
		if i < 0 {
			return utf8.Valid(text)
		}
		rest = rest[i:]
		length := min(len(`\n`), len(rest))
		if r := escapedRune(rest); utf16.IsSurrogate(r) {
			if utf16.DecodeRune(r, escapedRune(rest[escapeLength:])) == utf8.RuneError {
				return false
			}
			length = 2 * escapeLength
		}
		rest = rest[length:]
	}
}

const escapeLength = len(`\u0000`)

// escapedRune is the value of the \u escape that text starts with, or else 0.
func escapedRune(text []byte) rune {
	if len(text) < escapeLength || !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0
	}
	n, _ := strconv.ParseUint(string(text[2:escapeLength]), 16, 16)
	return rune(n)
}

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
		return json.Number(respellNumber(string(v)))
	}
	return value
}

// respellNumber makes 1.0 and 10e-1 into 1, with no rounding.
func respellNumber(number string) string {
	mantissa, power, _ := strings.Cut(strings.ToLower(number), "e")
	written, err := strconv.ParseInt(cmp.Or(power, "0"), 10, 30)
	if err != nil {
		return number
	}
	unsigned := strings.TrimPrefix(mantissa, "-")
	sign := strings.TrimSuffix(mantissa, unsigned)
	whole, fraction, _ := strings.Cut(unsigned, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	// The number is digits × 10^exponent.
	exponent := int(written) - len(fraction) + len(padded) - len(digits)
	const maxZeros = 20
	switch point := len(digits) + exponent; {
	case digits == "":
		return sign + "0"
	case exponent > maxZeros || point < -maxZeros:
		return sign + digits + "e" + strconv.Itoa(exponent)
	case exponent >= 0:
		return sign + digits + strings.Repeat("0", exponent)
	case point > 0:
		return sign + digits[:point] + "." + digits[point:]
	default:
		return sign + "0." + strings.Repeat("0", -point) + digits
	}
}
