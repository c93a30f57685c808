package unifapi

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/spend"
)

// WithBatching gets more from each call. Lookups that wait at the same time go as one
// batch call, for these operations:
//
//	GET /x/users/{id}                    100 a call
//	GET /x/users/by/username/{username}  100
//	GET /x/tweets/{id}                   100
//	GET /tiktok/videos/{id}              20
//
// So do POSTs with an array of one keyword or target, on the 14 operations that take 700 or
// 1,000 independent values, such as /seo/keywords/overview and /seo/backlinks/bulk-ranks. That
// also saves their minimum of 10 to 500 credits a call. [Inspect] tells what can be batched.
//
// Identical requests of any operation that wait or are in flight together go once.
//
// Each caller still gets a response of its own, shaped like the single call's, with its
// portion of the bill. The responses are read into memory, up to 64 MiB. A lookup waits 20 ms
// for others to join it, or longer while another batch is under way. A record that does not
// exist is asked for at least twice. A batch that meets a 5xx of the API's own is tried again
// in halves, so that one bad record fails alone.
//
// How the vendor's batches behave could not be checked against the live service. The
// client allows for batches that leave records out, reorder them or fail as a whole.
func WithBatching() Option {
	return func(c *config) error {
		c.batching = true
		return nil
	}
}

// ownHeaders each make a request one of a kind, which is never merged, batched or cached.
var ownHeaders = []string{
	"Idempotency-Key", "Cookie", "Range", "Upgrade", spend.Header,
	"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range",
}

// tellingHeaders can change an answer, so requests are the same only if these are.
var tellingHeaders = append([]string{"Accept", "Accept-Language"}, apikey.Headers[1:]...)

// identity is what a request has in common with others. It is zero if that is nothing.
type identity struct {
	// repeatable is true if an identical request's answer would do for this one.
	repeatable bool
	// hash is the same for requests that can be merged, and cacheHash names the answer in a cache.
	hash, cacheHash share.Hash
	// form is set for a lookup that may go in a batch with others of its kind.
	form  *operation.BatchForm
	kind  share.Hash
	value string
}

// identify returns the identity of c's request, which has this body.
func (c *call) identify(body []byte) identity {
	req := c.req
	r, inAPI := c.origin.operationRequest(req, body)
	if !inAPI || r.Method != http.MethodGet && r.Method != http.MethodPost || oneOfAKind(req.Header) || r.IsSample() {
		return identity{}
	}
	spelled, err := canonical.Spell(r.Method, req.URL.String(), body)
	if err != nil {
		return identity{}
	}
	id := identity{repeatable: true}
	if c.cache != nil {
		id.cacheHash = requestHash(c.owner, spelled, req)
	}
	var rest operation.Request
	if c.batching {
		id.form, id.value, rest = r.Batchable()
	}
	if id.form == nil {
		id.hash = requestHash(c.key.id, spelled, req)
		return id
	}
	spelled[canonical.Path], spelled[canonical.Body] = rest.Path, canonical.SpellBody(rest.Body)
	id.kind = requestHash(c.key.id, spelled, req)
	id.hash = sha256.Sum256(append(id.kind[:], id.form.Fold(id.value)...))
	return id
}

// oneOfAKind reports a header that is one of ownHeaders, or is malformed and so would fail
// the call for all who share it.
func oneOfAKind(header http.Header) bool {
	for name, values := range header {
		badName := name == "" || strings.ContainsFunc(name, illegalInHeaderName)
		badValue := strings.ContainsFunc(strings.Join(values, ""), illegalInHeaderValue)
		if badName || badValue || slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)) {
			return true
		}
	}
	return false
}

// requestHash covers all that makes a request what it is. Cached answers are stored
// under it, so a change to it loses them.
func requestHash(key keyID, spelled canonical.Request, req *http.Request) share.Hash {
	parts := spelled[:]
	if req.Host != "" && req.Host != req.URL.Host {
		parts = append(parts, "Host: "+req.Host)
	}
	for name, values := range req.Header {
		name = http.CanonicalHeaderKey(name)
		if slices.Contains(tellingHeaders, name) {
			parts = append(parts, name+": "+strings.Join(values, ", "))
		}
	}
	slices.Sort(parts[len(spelled):])
	text := append(make([]byte, 0, 256), key[:]...)
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	return sha256.Sum256(text)
}

// RequestInfo is what the client knows about a request before it is sent.
type RequestInfo struct {
	// Hash is equal for requests that mean the same, however they are spelled. It does
	// not change between releases, so it can be stored.
	Hash [32]byte
	// Sample is true for a request that people repeat to get another answer, so that
	// one must not stand in for another.
	Sample bool
	// BatchSize is how many such requests can go in one call under [WithBatching].
	BatchSize int
	// BatchKind is equal for requests that can go in the same batch, and empty if BatchSize is 1.
	BatchKind string
	// Known is true if the library knows that the operation exists, so that a 404 is about the
	// record and not about the path. The API has many more operations than it knows.
	Known bool
	// Unpaged is true for a POST whose one answer is known to be its whole listing.
	Unpaged bool
	// PageSize is the most rows that a page can have under [WithMaxRows]: the request's own size, or
	// else the operation's largest. It is 0 if the operation is not known to take a size.
	PageSize int
	// Price is the most that the request can cost as a call of its own, in credits, by the
	// vendor's prices of June 2026. If PriceKnown is false it is 1,000, the most that any
	// documented call costs.
	Price      float64
	PriceKnown bool
	// MinPrice is the least that a call of the operation costs, or 0 if it is free or the price is
	// not known. Above that, a record costs one credit.
	MinPrice float64
}

// Inspect describes the request that [Get] or [Post] would make, for a job that plans
// its calls or keeps its own record of them. The body is encoded JSON, or nil for a GET.
// It fails on a path that they would refuse.
func Inspect(path string, query url.Values, body []byte) (RequestInfo, error) {
	method, info := http.MethodGet, RequestInfo{BatchSize: 1}
	if body != nil {
		method = http.MethodPost
	}
	full, err := target(path, query)
	if err != nil {
		return info, err
	}
	spelled, err := canonical.Spell(method, full, body)
	if err != nil {
		return info, err
	}
	path, rawQuery := spelled[canonical.Path], spelled[canonical.Query]
	info.Hash = sha256.Sum256(fmt.Appendf(nil, "%s %s?%s\n%s", method, path, rawQuery, spelled[canonical.Body]))
	r := operation.Request{Method: method, Path: path, Query: rawQuery, Body: body}
	quote, facts := r.Quote(), operation.Lookup(method, path)
	info.Price, info.PriceKnown, info.MinPrice = quote.Price(), quote.Known(), quote.Tariff.Minimum
	info.Sample, info.Known, info.Unpaged, info.PageSize = r.IsSample(), facts.Named(), facts.Unpaged, r.LargestPage()
	if form, _, rest := r.Batchable(); form != nil {
		info.Known, info.BatchSize = true, form.Max
		info.BatchKind = rest.Path + "?" + rest.Query + canonical.SpellBody(rest.Body)
	}
	return info, nil
}
