package unifapi

import (
	"context"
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
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/share"
)

// WithCache keeps answers in store, and reuses them for maxAge. It keeps a whole 200, and
// the API's 404 not_found, to a GET or a POST, under the key that made the call.
//
// A hit takes no quota and no wait. It has an Age header, and shows 0 credits charged.
// Identical misses that wait together go once, and responses are read into memory, up
// to 64 MiB. A request's Cache-Control of no-cache, no-store or max-age is obeyed.
//
// An answer is stored before its caller sees it, so a job that is killed and run again
// pays only for the calls that were in flight. No failure of the store fails a call; a
// hook sees [EventCacheError].
func WithCache(store Store, maxAge time.Duration) Option {
	return func(c *config) error {
		if isNil(store) {
			return errors.New("WithCache: the store is nil")
		}
		c.cache, c.maxAge = store, maxAge
		return require(maxAge > 0, "WithCache: a maxAge of %v is not positive", maxAge)
	}
}

// cacheStage answers from the cache if it can, and else stores the answer.
type cacheStage struct {
	cache  *cache.Cache
	maxAge time.Duration
	next   stage
}

func (s *cacheStage) do(c *call, req *http.Request) (*http.Response, error) {
	maxAge, store := s.readCacheControl(req.Header)
	if !store {
		return s.next(c, req)
	}
	ctx, name := req.Context(), hex.EncodeToString(c.cacheKey[:])
	reading := s.lookUp(ctx, name)
	if err := halt.ContextError(ctx); err != nil {
		return nil, err
	}
	c.reportCacheError(reading.Err)
	if e := reading.Entry; e != nil && reading.Age < maxAge {
		header := http.Header{"Age": {strconv.Itoa(int(reading.Age.Seconds()))}}
		if e.ContentType != "" {
			header.Set("Content-Type", e.ContentType)
		}
		c.cached = true
		return c.respond(e.Status, header, e.Body, nil), nil
	}

	resp, err := s.next(c, req)
	if err == nil {
		s.keep(ctx, c, name, reading)
	}
	return resp, err
}

// readCacheControl returns how old an answer a request takes, and whether it may use the
// cache at all.
func (s *cacheStage) readCacheControl(header http.Header) (maxAge time.Duration, store bool) {
	maxAge = s.maxAge
	for directive := range strings.SplitSeq(strings.ToLower(strings.Join(header.Values("Cache-Control"), ",")), ",") {
		switch name, value, _ := strings.Cut(directive, "="); strings.TrimSpace(name) {
		case "no-store":
			return 0, false
		case "no-cache":
			maxAge = 0
		case "max-age":
			n, _ := strconv.ParseUint(strings.Trim(value, `" `), 10, 32) // 0 if malformed, and the most if too large
			maxAge = min(maxAge, time.Duration(n)*time.Second)
		}
	}
	return maxAge, true
}

// lookUp reads an entry, in at most a quarter of the time that the call has left.
func (s *cacheStage) lookUp(ctx context.Context, name string) cache.Reading {
	if ctx.Done() == nil {
		return s.cache.Get(name, nil)
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	read := make(chan cache.Reading, 1)
	go func() { read <- s.cache.Get(name, ctx.Done()) }()
	select {
	case reading := <-read:
		return reading
	case <-ctx.Done():
		return cache.Reading{}
	}
}

// keep stores the answer to c's item, once for all who share it, and waits for that. A
// slow store must not cost the caller its response, so it waits for at most half of the
// time that the call has left.
func (s *cacheStage) keep(ctx context.Context, c *call, name string, last cache.Reading) {
	failure := make(chan error, 1)
	item, answer, sent := c.item, c.shared.Answer, c.key.addTo(c.req.Header)
	stored := item.Once(func() {
		if cacheable(answer) && !apikey.Quoted(answer.Body, sent) {
			entry := cache.Entry{Status: answer.Status, ContentType: answer.Header.Get("Content-Type"), Body: item.FreeBody()}
			failure <- s.cache.Put(name, last, entry, s.maxAge)
		}
	})
	var impatient <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		impatient = time.After(time.Until(deadline) / 2)
	}
	select {
	case <-stored:
	case <-impatient:
	case <-ctx.Done():
	}
	if len(failure) > 0 {
		c.reportCacheError(<-failure)
	}
}

// cacheable reports whether an answer is the server's own, sound and complete.
func cacheable(a share.Answer) bool {
	e, err := envelope.Decode[json.RawMessage](a.Body)
	switch {
	case a.BodyErr != nil || a.Inferred || a.Capped && envelope.HoldsRows(a.Body):
		return false
	case a.Status == http.StatusNotFound:
		return e.Failure != nil && e.Failure.Type == "not_found"
	}
	return a.Status == http.StatusOK && err == nil && !e.Billing.TruncatedDueToBalance && (!e.Pagination.More() || e.Pagination.NextCursor != "")
}

func (c *call) reportCacheError(err error) {
	if err != nil {
		c.emit(Event{Kind: EventCacheError, Err: err})
	}
}
