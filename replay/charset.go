package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/transform"
)

// Unlike mime.ParseMediaType, this finds the charset beside a malformed parameter.
var charsetParameter = regexp.MustCompile(`(?i);\s*charset\s*=\s*["']?([^\s;,"']+)`)

// charsetOf returns a Content-Type's charset in lower case, or "" for none or UTF-8.
func charsetOf(contentType string) string {
	match := charsetParameter.FindStringSubmatch(contentType)
	if match == nil || strings.EqualFold(match[1], "utf-8") {
		return ""
	}
	return strings.ToLower(match[1])
}

// encodeText turns text that an export holds as UTF-8 back into the bytes of its
// charset. length is how many there were, if it is above 0.
func encodeText(text []byte, charset string, length int, size *tally) ([]byte, error) {
	// Browsers and proxies read some labels differently, such as iso-8859-1.
	web, _ := htmlindex.Get(charset)
	iana, _ := ianaindex.IANA.Encoding(charset)
	for _, enc := range []encoding.Encoding{web, iana} {
		if enc == nil || enc == encoding.Replacement {
			continue
		}
		var encodedLength tally
		_, err := io.Copy(&encodedLength, transform.NewReader(bytes.NewReader(text), enc.NewEncoder()))
		if errors.Is(err, errTooLarge) {
			return nil, err
		} else if err != nil {
			continue
		}
		// Decoding dropped any byte order mark. The length shows whether there was
		// one; failing that, plain "utf-16" needs one to tell its byte order.
		const mark, markLength = "\uFEFF", 2
		n, source := int(encodedLength.total.Load()), io.Reader(bytes.NewReader(text))
		if strings.HasPrefix(charset, "utf-16") && !bytes.HasPrefix(text, []byte(mark)) && (length == n+markLength || charset == "utf-16" && length != n) {
			n, source = n+markLength, io.MultiReader(strings.NewReader(mark), source)
		}
		return size.readSized(transform.NewReader(source, enc.NewEncoder()), int64(n))
	}
	// Under a label such as "binary" or "utf8mb4", ASCII is still ASCII.
	if !strings.HasPrefix(charset, "utf-") && !bytes.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return text, size.add(len(text))
	}
	return nil, fault(fmt.Sprintf("the text cannot be written in its charset, %.40q", charset))
}
