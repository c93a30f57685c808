package har

import "encoding/json"

// These are the parts of HAR 1.2 that a recording has. Each body is left empty in them,
// for writeEntry to fill in.

type entryJSON struct {
	StartedDateTime string          `json:"startedDateTime"`
	Time            int             `json:"time"`
	Request         requestJSON     `json:"request"`
	Response        responseJSON    `json:"response"`
	Cache           struct{}        `json:"cache"`
	Timings         json.RawMessage `json:"timings"`
}

// messageJSON is what requests and responses share.
type messageJSON struct {
	HTTPVersion string      `json:"httpVersion"`
	Cookies     [0]pairJSON `json:"cookies"`
	Headers     []pairJSON  `json:"headers"`
	HeadersSize int         `json:"headersSize"`
	BodySize    int         `json:"bodySize"`
}

type requestJSON struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	messageJSON
	QueryString []pairJSON    `json:"queryString"`
	PostData    *postDataJSON `json:"postData,omitempty"`
}

type postDataJSON struct {
	MimeType string `json:"mimeType"`
	Text     string `json:"text"`
	Encoding string `json:"_encoding,omitempty"` // HAR has no field for a binary request
}

type responseJSON struct {
	Status     int    `json:"status"`
	StatusText string `json:"statusText"`
	messageJSON
	Content     contentJSON `json:"content"`
	RedirectURL string      `json:"redirectURL"`
}

type contentJSON struct {
	Size     int    `json:"size"`
	MimeType string `json:"mimeType"`
	Text     string `json:"text"`
	Encoding string `json:"encoding,omitempty"`
	// Wire is the body still compressed, if that is how the caller read it.
	Wire *string `json:"_unifapiWire,omitempty"`
}

type pairJSON struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
