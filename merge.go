package unifapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/share"
)

// WithBatching gets more from each call. Lookups that wait at the same time go as one
// batch call, for these operations:
//
//	GET /x/users/{id}                    100 a call
//	GET /x/users/by/username/{username}  100
//	GET /x/tweets/{id}                   100
//	GET /tiktok/videos/{id}              20
//
// Identical requests of any operation that wait or are in flight together go once.
//
// Each caller still gets a response of its own, shaped like the single call's, with its
// share of the bill. The responses are read into memory, up to 64 MiB. A lookup waits 20 ms
// for others to join it, or up to a second while another batch is under way. A record that
// does not exist is asked for two or three times before its caller gets the 404.
//
// How the vendor's batches behave could not be checked against the live service. The
// client allows for batches that leave records out, reorder them or fail as a whole.
func WithBatching() Option {
	return func(c *config) error {
		c.batching = true
		return nil
	}
}

const maxCreditsHeader = "X-Unifapi-Max-Credits"

// ownHeaders each make a request one of a kind, which is never merged, batched or cached.
var ownHeaders = []string{
	"Idempotency-Key", "Cookie", "Range", "Upgrade", maxCreditsHeader,
	"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range",
}

// tellingHeaders can change an answer, so requests are the same only if these are.
var tellingHeaders = append([]string{"Accept", "Accept-Language"}, apikey.Headers[1:]...)

// mergeStage gives callers who want the same thing one share.Item, which the stages up
// to [awaitStage] work on. It sends other requests straight to alone.
type mergeStage struct {
	table    share.Table
	batching bool
	origin   *origin
	next     stage
	// alone sends one call, for one caller or for a flight.
	alone stage
}

func (s *mergeStage) do(c *call, req *http.Request) (*http.Response, error) {
	req, err := rewindable(req)
	if err != nil {
		return nil, err
	}
	path, inAPI := s.origin.operationPath(req.URL)
	spelled, body, ok := spellShareable(req, path)
	if !ok || !inAPI {
		return s.alone(c, req)
	}
	closeBody(req.Body)
	if err := c.stop.Interrupted(req.Context()); err != nil {
		return nil, err
	}

	r := share.Request{Key: requestKey(c.key.id, spelled, req)}
	if c.cacheKey == (share.Key{}) {
		c.cacheKey = r.Key
	}
	if s.batching && spelled[canonical.Body] == "" {
		if r.Form, r.Value = operation.Batchable(spelled[canonical.Method], path, req.URL.RawQuery); r.Form != nil {
			spelled[canonical.Path] = strings.TrimSuffix(path, r.Value)
			r.Kind = requestKey(c.key.id, spelled, req)
		}
	}
	// The caller may be gone by the time this is sent, so it keeps nothing of the caller's:
	// not its buffer, and not the channel through which http.Client enforces a Timeout.
	template, key, hooks, form := req.Clone(req.Context()), c.key, c.hooks, r.Form
	template.Cancel = nil //nolint:staticcheck // http.Client still sets it
	setBody(template, body)
	r.Send = func(f *share.Flight) share.Answer {
		return s.fly(&call{req: template, key: key, hooks: hooks, sharing: sharing{flight: &flight{f, form, s.origin}}}, template)
	}
	c.item = s.table.Open(r)
	defer c.item.Close()
	return s.next(c, req)
}

// spellShareable returns the canonical form and the body of a request that others may share.
func spellShareable(req *http.Request, path string) (spelled canonical.Request, body []byte, ok bool) {
	method := cmp.Or(req.Method, http.MethodGet)
	if method != http.MethodGet && method != http.MethodPost || !canRewind(req) {
		return spelled, nil, false
	}
	for name, values := range req.Header {
		malformed := name == "" || strings.ContainsFunc(name, illegalInHeaderName) || strings.ContainsFunc(strings.Join(values, ""), illegalInHeaderValue)
		if malformed || slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)) {
			return spelled, nil, false
		}
	}
	if req.Body != nil && req.Body != http.NoBody {
		fresh, err := req.GetBody()
		if err != nil {
			return spelled, nil, false
		}
		defer closeBody(fresh)
		if body, err = io.ReadAll(io.LimitReader(fresh, maxBuffer+1)); err != nil || len(body) > maxBuffer {
			return spelled, nil, false
		}
	}
	spelled, err := canonical.Spell(method, req.URL.String(), body)
	return spelled, body, err == nil && !operation.IsSample(method, path, req.URL.RawQuery, body)
}

// requestKey hashes all that makes a request what it is. Cached answers are stored
// under it, so a change to it loses them.
func requestKey(key keyID, spelled canonical.Request, req *http.Request) share.Key {
	parts := spelled[:]
	if req.Host != "" && req.Host != req.URL.Host {
		parts = append(parts, "Host: "+req.Host)
	}
	for name, values := range req.Header {
		if name = http.CanonicalHeaderKey(name); slices.Contains(tellingHeaders, name) {
			parts = append(parts, name+": "+strings.Join(values, ", "))
		}
	}
	slices.Sort(parts[len(spelled):])
	text := key[:]
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	return sha256.Sum256(text)
}

// fly makes a flight's call, and reads its response into memory.
func (s *mergeStage) fly(c *call, template *http.Request) share.Answer {
	req, err := rewound(template.WithContext(c.flight.Flight))
	if err != nil {
		return share.Answer{Err: err}
	}
	// The members may accept different encodings, so all of them get none.
	req.Header = cloneHeader(req.Header)
	req.Header.Del("Accept-Encoding")
	c.req = req
	resp, err := s.alone(c, req)
	if err != nil {
		return share.Answer{Err: err, Billable: c.billable}
	}
	defer closeBody(resp.Body)
	a := share.Answer{Status: resp.StatusCode, Header: cloneHeader(resp.Header), Billable: c.billable, Capped: c.capped}
	a.Body, a.BodyErr = envelope.Read(resp)
	a.Header.Del("Content-Encoding")
	return a
}

// awaitStage waits for a flight to bring the call's item.
type awaitStage struct{ metered bool }

func (s awaitStage) do(c *call, req *http.Request) (*http.Response, error) {
	since := time.Now()
	r := c.item.Await(req.Context(), c.stop, c.caller())
	c.shared, c.billable, c.sends = r, c.billable || r.Billable, c.sends+r.Sends
	c.waited += max(cmp.Or(r.SentAt, time.Now()).Sub(since)-r.Flown, 0)
	if s.metered {
		c.credits += r.Credits
	}
	if last := r.Last; r.Err != nil && last != nil && last.Err == nil {
		return c.giveUp(req.Context(), r.Err, c.respond(last.Status, last.Header.Clone(), last.Body, nil), nil)
	} else if r.Err != nil {
		return nil, afterFailure(deadlineError(r.Err), cmp.Or(last, new(share.Answer)).Err)
	}
	return c.respond(r.Status, r.Header.Clone(), r.Body, r.BodyErr), nil
}

// respond makes a response for c from memory. After the body, its reader gets bodyErr.
func (c *call) respond(status int, header http.Header, body []byte, bodyErr error) *http.Response {
	resp := &http.Response{
		Status: fmt.Sprint(status, " ", http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, ContentLength: -1, Body: memoryBody(body, bodyErr),
	}
	if header.Del("Content-Length"); bodyErr == nil {
		resp.ContentLength = int64(len(body))
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	attachReceipt(resp, c.req, c.key.addTo(c.req.Header))
	return resp
}

// flight is a shared call, as the stages below [mergeStage] see it.
type flight struct {
	*share.Flight
	form   *operation.BatchForm // nil unless it carries lookups
	origin *origin
}

// board returns the request for the members that are still there, now that it has its
// slot. It asks for no more records than credits pay for.
func (f *flight) board(req *http.Request, credits float64) (*http.Request, error) {
	values := f.Board(int(min(credits, math.MaxInt32)))
	if len(values) == 0 {
		closeBody(req.Body)
		return nil, context.Canceled
	}
	if f.form == nil {
		return req, nil
	}
	req = req.Clone(req.Context())
	var path string
	var body []byte
	req.Method, path, req.URL.RawQuery, body = f.form.Request(values, req.URL.RawQuery)
	req.URL.Path, req.URL.RawPath = f.origin.base.Path+path, f.origin.base.EscapedPath()+path
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
		setBody(req, body)
	}
	return req, nil
}
