package replay

import "encoding/json"

// These are the parts of HAR 1.2 that a Recorder writes. Each body is left empty
// in them, for writeEntry to fill in.

type harEntry struct {
	StartedDateTime string          `json:"startedDateTime"`
	Time            int             `json:"time"`
	Request         harRequest      `json:"request"`
	Response        harResponse     `json:"response"`
	Cache           struct{}        `json:"cache"`
	Timings         json.RawMessage `json:"timings"`
}

// harMessage is what requests and responses share.
type harMessage struct {
	HTTPVersion string     `json:"httpVersion"`
	Cookies     [0]harPair `json:"cookies"`
	Headers     []harPair  `json:"headers"`
	HeadersSize int        `json:"headersSize"`
	BodySize    int        `json:"bodySize"`
}

type harRequest struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	harMessage
	QueryString []harPair    `json:"queryString"`
	PostData    *harPostData `json:"postData,omitempty"`
}

type harPostData struct {
	MimeType string `json:"mimeType"`
	Text     string `json:"text"`
	Encoding string `json:"_encoding,omitempty"` // HAR has no field for a binary request
}

type harResponse struct {
	Status     int    `json:"status"`
	StatusText string `json:"statusText"`
	harMessage
	Content     harContent `json:"content"`
	RedirectURL string     `json:"redirectURL"`
}

type harContent struct {
	Size     int    `json:"size"`
	MimeType string `json:"mimeType"`
	Text     string `json:"text"`
	Encoding string `json:"encoding,omitempty"`
	// Wire is the body still compressed, if that is how the caller read it.
	Wire *string `json:"_unifapiWire,omitempty"`
}

type harPair struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
