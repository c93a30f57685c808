package unifapi

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/cache"
	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/wire"
)

// WithCache keeps answers in store, and reuses them for maxAge. It keeps a whole 200, and
// the API's 404 not_found, to a GET or a POST, under the key that made the call. It
// keeps nothing from a response whose Cache-Control says no-store.
//
// A hit takes no quota and no wait. It has an Age header, and shows 0 credits charged.
// Identical misses that wait together go once, and responses are read into memory, up
// to 64 MiB. A request's Cache-Control of no-cache, no-store or max-age is obeyed.
//
// An answer is stored before its caller sees it, so a job that is killed and run again
// pays only for the calls that were in flight. It is stored even if its caller has left, so
// call [Transport.Drain] before you close the store. No failure of the store fails a call;
// a hook sees [EventCacheError].
func WithCache(store Store, maxAge time.Duration) Option {
	return func(c *config) error {
		if isNil(store) {
			return errors.New("WithCache: the store is nil")
		}
		c.cacheStore, c.maxAge = store, maxAge
		return require(maxAge > 0, "WithCache: a maxAge of %v is not positive", maxAge)
	}
}

// cacheControl is what a message's Cache-Control allows.
type cacheControl struct {
	maxAge  time.Duration
	noStore bool
	// fresh is true if the request takes no answer that was meant for an earlier caller.
	fresh bool
}

func (c *call) cacheControl() cacheControl { return readCacheControl(c.req.Header, c.maxAge) }

// readCacheControl reads header, which may lower maxAge.
func readCacheControl(header http.Header, maxAge time.Duration) cacheControl {
	control := cacheControl{maxAge: maxAge}
	directives := strings.ToLower(strings.Join(header["Cache-Control"], ","))
	for directive := range strings.SplitSeq(directives, ",") {
		switch name, value, _ := strings.Cut(directive, "="); strings.TrimSpace(name) {
		case "no-store":
			control.noStore, control.fresh = true, true
		case "no-cache":
			control.fresh = true
		case "max-age":
			n, _ := strconv.ParseUint(strings.Trim(value, `" `), 10, 32) // 0 if malformed, and the most if too large
			control.maxAge = min(control.maxAge, time.Duration(n)*time.Second)
			control.fresh = control.fresh || n == 0
		}
	}
	return control
}

// lookUp returns the cached answer under hash, or else a func that stores one there. It returns
// neither if the call does not use a cache.
func (c *call) lookUp(hash share.Hash, control cacheControl) (hit share.Attempt, save func(share.Attempt)) {
	if c.cache == nil || control.noStore {
		return share.Attempt{}, nil
	}
	name, report := hex.EncodeToString(hash[:]), c.reporter()
	reading := c.cache.Get(c.req.Context(), name)
	report.cacheError(reading.Err)
	if e := reading.Entry; e != nil && reading.Age < control.maxAge && !control.fresh {
		header := http.Header{"Age": {strconv.Itoa(int(reading.Age.Seconds()))}}
		if e.ContentType != "" {
			header.Set("Content-Type", e.ContentType)
		}
		resp := &http.Response{StatusCode: e.Status, Header: header}
		return share.Attempt{Response: resp, Body: wire.Body{Data: e.Body}}, nil
	}

	// The caller may be gone, and have changed its request, by the time that this runs.
	t, sent := c.Transport, c.key.addTo(c.req.Header)
	report = report.detached()
	return share.Attempt{}, func(a share.Attempt) {
		if cacheable(a) && !apikey.Quoted(a.Body.Data, sent) {
			resp := a.Response
			entry := cache.Entry{Status: resp.StatusCode, ContentType: resp.Header.Get("Content-Type"), Body: a.Body.Data}
			report.cacheError(t.cache.Put(name, reading, entry, t.maxAge))
		}
	}
}

// cacheable reports whether a response is the server's own, sound and complete, and may be stored.
func cacheable(a share.Attempt) bool {
	if a.Body.Err != nil || a.Inferred || a.CutBy != "" || readCacheControl(a.Response.Header, 0).noStore {
		return false
	}
	e, err := envelope.Decode[json.RawMessage](a.Body.Data)
	if a.Response.StatusCode == http.StatusNotFound {
		return e.Failure != nil && e.Failure.Type == "not_found"
	}
	deadEnd := e.Pagination.More() && e.Pagination.NextCursor == ""
	return a.Response.StatusCode == http.StatusOK && err == nil && !e.Billing.TruncatedDueToBalance && !deadEnd
}
