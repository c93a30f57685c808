package replay

import "encoding/json"

// These are the parts of HAR 1.2. A field that replay never reads is a
// json.RawMessage, so that no tool's odd value for it can fail a load.

type harFile struct {
	Log struct {
		Version string `json:"version"`
		Creator struct {
			Name    string `json:"name"`
			Version string `json:"version"`
		} `json:"creator"`
		Entries []harEntry `json:"entries"`
	} `json:"log"`
}

type harEntry struct {
	StartedDateTime json.RawMessage `json:"startedDateTime"`
	Time            json.RawMessage `json:"time"`
	Request         harRequest      `json:"request"`
	Response        *harResponse    `json:"response"`
	Cache           json.RawMessage `json:"cache"`
	Timings         json.RawMessage `json:"timings"`
}

// harMessage is what requests and responses share.
type harMessage struct {
	HTTPVersion json.RawMessage `json:"httpVersion"`
	Cookies     json.RawMessage `json:"cookies"`
	Headers     []harPair       `json:"headers"`
	HeadersSize json.RawMessage `json:"headersSize"`
	BodySize    json.RawMessage `json:"bodySize"`
}

type harRequest struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	harMessage
	QueryString json.RawMessage `json:"queryString"`
	PostData    *harPostData    `json:"postData,omitempty"`
}

type harPostData struct {
	MimeType string    `json:"mimeType"`
	Text     string    `json:"text"`
	Params   []harPair `json:"params,omitempty"`
	// HAR has no field for a binary request, and tools make up either of these.
	Encoding      string `json:"_encoding,omitempty"`
	OtherEncoding string `json:"encoding,omitempty"`
}

type harResponse struct {
	Status     int    `json:"status"`
	StatusText string `json:"statusText"`
	harMessage
	Content     harContent `json:"content"`
	RedirectURL string     `json:"redirectURL"`
	// Chrome and Playwright give the reason for a transfer that broke off.
	Error       json.RawMessage `json:"_error,omitempty"`
	FailureText json.RawMessage `json:"_failureText,omitempty"`
}

type harContent struct {
	Size     float64 `json:"size"`
	MimeType string  `json:"mimeType"`
	Text     *string `json:"text"`
	Encoding string  `json:"encoding,omitempty"`
	// Wire is the body still compressed, if that is how the caller read it.
	Wire []byte `json:"_unifapiWire,omitempty"`
}

type harPair struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
