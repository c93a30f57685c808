package har

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// maxFraming is the most bytes that compression or chunking adds to a short body.
const maxFraming = 32

// checkWhole compares a response body with the lengths that its export states,
// to find one that was left out or cut short.
func (b storedBody) checkWhole(body []byte) error {
	missing := b.leastLength() - len(body)
	if len(body) == 0 {
		if missing > 0 || b.hintsAtBody() {
			return errLeftOut
		}
		return nil
	}
	labelledJSON := strings.Contains(b.mimeType+b.header.Get("Content-Type"), "json")
	// Some tools count headers in bodySize, so it shows a cut only if the JSON is broken too.
	if labelledJSON && b.contentLength < 0 && b.bodySize > len(body)+maxFraming && !json.Valid(body) {
		return errCut
	}
	droppedMark := missing == len(byteOrderMark) && b.encoding != "base64" && !labelledJSON
	if missing > 0 && !droppedMark && !isWholeJSON(body) { // JSON may have had secrets edited out
		return errCut
	}
	return nil
}

// leastLength is the shortest that the decoded body can be, by what its export states.
func (b storedBody) leastLength() int {
	travelled := b.contentLength
	if isCompressed(b.header) {
		travelled = max(travelled, b.size)
		travelled -= travelled/100 + maxFraming // compression can make a body a little longer
	}
	return max(b.statedLength(), travelled)
}

// statedLength is how long an export says that the decoded body is, or at most 0
// if it does not say. Some proxies give the compressed length as the size.
func (b storedBody) statedLength() int {
	switch compressed := isCompressed(b.header); {
	case compressed && (b.size == b.contentLength || b.size == b.bodySize):
		return 0
	case compressed || b.size > 0:
		return b.size
	}
	return b.contentLength
}

// hintsAtBody reports whether a response that is stored as empty had a body all the same.
func (b storedBody) hintsAtBody() bool {
	switch {
	case b.contentLength == 0 || b.file != "":
		return false
	case b.text == "":
		return b.size < 0 || b.bodySize > 0 || b.contentLength > 0
	}
	return b.size < 0 || b.bodySize > maxFraming
}

// lostBytes reports whether text outgrew its stated length because a tool put
// U+FFFD in place of bytes that are not UTF-8. Each one adds at most two bytes.
func (b storedBody) lostBytes(text []byte) bool {
	length := b.statedLength()
	grown := len(text) - length
	return length > 0 && grown > 0 && grown <= 2*bytes.Count(text, []byte("\uFFFD"))
}

// isWholeJSON is false for a bare number, which is still valid when it is cut.
func isWholeJSON(body []byte) bool { return json.Valid(body) && bytes.ContainsAny(body, `{["`) }

// lengthOf reads a length that a file states, within bounds that no sum can overflow.
func lengthOf(value gjson.Result) int { return int(max(-1, min(numberOf(value), math.MaxInt32))) }

func contentLength(header http.Header) int {
	n, err := strconv.Atoi(strings.TrimSpace(header.Get("Content-Length")))
	if err != nil {
		return -1
	}
	return n
}
