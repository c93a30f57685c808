package replay

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/internal/coding"
)

// maxFraming is the most bytes that compression or chunking adds to a short body.
const maxFraming = 32

// checkWhole compares a response body with the lengths that its export states,
// to find one that was left out or cut short.
func checkWhole(b storedBody, m message) error {
	sent, least := contentLength(m.header), leastLength(b, m.header)
	if len(m.body) == 0 {
		if least > 0 || sent != 0 && b.file == "" && hintsAtBody(b, sent) {
			return errLeftOut
		}
		return nil
	}
	// Some tools count headers in bodySize, so it is believed only of broken JSON.
	labelledJSON := strings.Contains(b.mimeType+m.header.Get("Content-Type"), "json")
	if labelledJSON && sent < 0 && b.bodySize > float64(len(m.body)+maxFraming) && !json.Valid(m.body) {
		return errCut
	}
	switch missing := least - len(m.body); {
	case missing <= 0:
	case missing == len("\uFEFF") && b.encoding != "base64" && !labelledJSON: // tools drop a byte order mark
	case isWholeJSON(m.body): // people edit secrets out
	default:
		return errCut
	}
	return nil
}

// leastLength is the shortest that the decoded body can be, by what its export states.
func leastLength(b storedBody, header http.Header) int {
	travelled := contentLength(header)
	if len(coding.Names(header)) > 0 {
		travelled = max(travelled, int(min(b.size, math.MaxInt32)))
		travelled -= travelled/100 + maxFraming // compression can make a body a little longer
	}
	return max(statedLength(b, header), travelled)
}

// hintsAtBody reports whether an entry with no text had a body all the same.
func hintsAtBody(b storedBody, sent int) bool {
	if b.text.isNull() {
		return b.size < 0 || b.bodySize > 0 || sent > 0
	}
	return b.size < 0 || b.bodySize > maxFraming
}

// isWholeJSON is false for a bare number, which is still valid when it is cut.
func isWholeJSON(body []byte) bool {
	return json.Valid(body) && bytes.ContainsAny(body, `{["`)
}

// lostBytes reports whether text outgrew its stated length because a tool put
// U+FFFD in place of bytes that are not UTF-8. Each one adds at most two bytes.
func lostBytes(text []byte, length int) bool {
	grown := len(text) - length
	return length > 0 && grown > 0 && grown <= 2*bytes.Count(text, []byte("\uFFFD"))
}

// statedLength is how long an export says that the decoded body is, or at most 0
// if it does not say. Some proxies give the compressed length as the size.
func statedLength(b storedBody, header http.Header) int {
	compressed := len(coding.Names(header)) > 0
	switch {
	case compressed && (b.size == float64(contentLength(header)) || b.size == b.bodySize):
		return 0
	case compressed || b.size > 0:
		return int(min(b.size, math.MaxInt32))
	}
	return contentLength(header)
}

// contentLength is -1 if header states none.
func contentLength(header http.Header) int {
	n, err := strconv.Atoi(strings.TrimSpace(header.Get("Content-Length")))
	if err != nil {
		return -1
	}
	return n
}
