package har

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

const byteOrderMark = "\uFEFF"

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

// toCharset turns text that an export holds as UTF-8 back into the bytes of its charset.
// stated is the length of those bytes, or at most 0 if the export does not say.
func toCharset(text []byte, charset string, stated int, size *Tally) ([]byte, error) {
	// Browsers and proxies read some labels differently, such as iso-8859-1.
	web, _ := htmlindex.Get(charset)
	iana, _ := ianaindex.IANA.Encoding(charset)
	for _, enc := range []encoding.Encoding{web, iana} {
		if enc == nil || enc == encoding.Replacement {
			continue
		}
		var source io.Reader = bytes.NewReader(text)
		length, err := io.Copy(new(Tally), transform.NewReader(bytes.NewReader(text), enc.NewEncoder()))
		if errors.Is(err, ErrTooLarge) {
			return nil, err
		} else if err != nil {
			continue
		}
		// The tool dropped any byte order mark, which takes 2 bytes. Put it back if just those
		// are missing. Plain "utf-16" needs one, so there only an exact length rules it out.
		hadMark := int64(stated) == length+2 || charset == "utf-16" && int64(stated) != length
		if hadMark && strings.HasPrefix(charset, "utf-16") && !bytes.HasPrefix(text, []byte(byteOrderMark)) {
			length, source = length+2, io.MultiReader(strings.NewReader(byteOrderMark), source)
		}
		return size.readSized(transform.NewReader(source, enc.NewEncoder()), length)
	}
	// Under a label such as "binary" or "utf8mb4", ASCII is still ASCII.
	isASCII := !bytes.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
	if isASCII && !strings.HasPrefix(charset, "utf-") {
		return text, size.Add(len(text))
	}
	return nil, fault(fmt.Sprintf("the text cannot be written in its charset, %.40q", charset))
}
