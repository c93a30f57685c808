package unifapi

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
)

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
