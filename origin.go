package unifapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/operation"
)

// origin is where the API lives: the only place that the key is sent to.
type origin struct {
	base url.URL // with no trailing slash
	host string  // in lower case
	port string  // never empty
}

var defaultOrigin = newOrigin(url.URL{Scheme: "https", Host: "api.unifapi.com"})

func newOrigin(base url.URL) origin {
	return origin{base: base, host: strings.ToLower(base.Hostname()), port: portOf(&base)}
}

// parseOrigin never quotes raw in an error, since it may hold a secret.
func parseOrigin(raw string) (origin, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return origin{}, errors.New("the base URL is not an absolute http or https URL, such as https://api.unifapi.com")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return origin{}, errors.New("the base URL has a user, a query or a fragment")
	}
	return newOrigin(*u), nil
}

func portOf(u *url.URL) string {
	switch port := u.Port(); {
	case port != "":
		return port
	case u.Scheme == "https":
		return "443"
	default:
		return "80"
	}
}

func (o *origin) String() string {
	return o.base.Scheme + "://" + o.host + ":" + o.port
}

func (o *origin) contains(u *url.URL) bool {
	if u.Scheme != o.base.Scheme {
		return false
	}
	return u.Host == o.base.Host || strings.EqualFold(u.Hostname(), o.host) && portOf(u) == o.port
}

// operationRequest describes req, which has this body. It reports false, and describes no
// operation, if req's path is not below the base URL.
func (o *origin) operationRequest(req *http.Request, body []byte) (operation.Request, bool) {
	path, ok := strings.CutPrefix(req.URL.EscapedPath(), o.base.EscapedPath())
	if !ok {
		return operation.Request{}, false
	}
	method := cmp.Or(req.Method, http.MethodGet)
	return operation.Request{Method: method, Path: path, Query: req.URL.RawQuery, Body: body}, true
}

func hostless(u *url.URL) bool {
	return u.Scheme == "" && u.Host == ""
}

// resolve returns a shallow copy of req, which has no host, aimed at the origin.
func (o *origin) resolve(req *http.Request) *http.Request {
	u := *req.URL
	u.Scheme, u.Host = o.base.Scheme, o.base.Host
	if !strings.HasPrefix(u.Path, "/") {
		u.Path, u.RawPath = "/"+u.Path, "/"+u.EscapedPath()
	}
	if o.base.Path != "" {
		u.Path, u.RawPath = o.base.Path+u.Path, o.base.EscapedPath()+u.EscapedPath()
	}
	resolved := *req
	resolved.URL, resolved.Host = &u, ""

	// The client worked a redirect out from a URL that lacked the base's path.
	if from := req.Response; from != nil && from.Request != nil {
		if location, err := from.Location(); err == nil {
			resolved.URL = location
		}
	}
	return &resolved
}

// withoutKeys returns req, which is for another origin, without the caller's own
// keys if the API redirected it there. net/http would hand them on to another
// port, scheme or subdomain.
func (o *origin) withoutKeys(req *http.Request) *http.Request {
	for hop := previousHop(req); hop != nil; hop = previousHop(hop) {
		if !o.contains(hop.URL) {
			continue
		}
		req = req.Clone(req.Context())
		for _, name := range apikey.Headers {
			if req.Header.Get(name) == hop.Header.Get(name) {
				req.Header.Del(name)
			}
		}
	}
	return req
}

// previousHop returns the request that was redirected to req, or nil.
func previousHop(req *http.Request) *http.Request {
	if req.Response == nil {
		return nil
	}
	return req.Response.Request
}

// ownAuthorization returns the Authorization header that the caller gave req.
// After a request with no host, net/http takes a redirect to the origin for a
// change of host and drops the header, so it is looked for on earlier hops too.
func (o *origin) ownAuthorization(req *http.Request) (value string, ok bool) {
	for ; req != nil; req = previousHop(req) {
		if values := req.Header["Authorization"]; len(values) > 0 && o.contains(req.URL) {
			return values[0], true
		}
	}
	return "", false
}

// keyID names a key at an origin without giving the key away.
type keyID [sha256.Size]byte

// label tells keys apart in logs and metrics.
func (id keyID) label() string { return hex.EncodeToString(id[:4]) }

// storeName is the name of the key's budget in a store.
func (id keyID) storeName() string { return hex.EncodeToString(id[:]) }

// credential is a key, ready to be sent.
type credential struct {
	// header is a func so that no fmt verb or reflection can print the key.
	header func() string
	id     keyID
}

// addTo returns a copy of header that carries the key.
func (c credential) addTo(header http.Header) http.Header {
	header = cloneHeader(header)
	header["Authorization"] = []string{c.header()}
	return header
}

var errNoKey = errors.New("no API key: pass one to NewClient, or set the request's Authorization header")

// clientCredential makes a credential of a key as people paste it.
func clientCredential(o *origin, pasted string) (credential, error) {
	key := apikey.Bare(pasted)
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return credential{}, errors.New("the API key has a space, a line break or a character outside ASCII in it")
	}
	return newCredential(o, "Bearer "+key)
}

// newCredential makes a credential of an Authorization header.
func newCredential(o *origin, header string) (credential, error) {
	key := apikey.Bare(header)
	if key == "" {
		return credential{}, errNoKey
	}
	header = strings.TrimSpace(header)
	id := sha256.Sum256([]byte(o.String() + " " + key))
	return credential{header: func() string { return header }, id: id}, nil
}
