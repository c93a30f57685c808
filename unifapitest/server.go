// Package unifapitest is a stand-in for UnifAPI, for tests and examples.
//
// It counts calls per key as the vendor documents, sends the five RateLimit
// headers, and answers 401 and 429 in the vendor's envelope. Calls that pass go
// to your own handler, or to a few sample operations with made-up data.
//
// [NewServer] listens on loopback. [NewMemoryServer] uses no socket, so that
// under testing/synctest a window passes in no time.
package unifapitest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/limiter"
)

// Key is the API key of [Server.Client].
const Key = "unifapitest-key-0123456789"

// Rule is a way of counting calls.
type Rule int

const (
	// Anchored resets the count once more than a window has passed since the last
	// call that was served. This is what the vendor documents.
	Anchored = Rule(limiter.Anchored)
	// Strict is Anchored, except that a refused call also restarts the window.
	Strict = Rule(limiter.Strict)
	// Fixed resets the count one window after the call that began it.
	Fixed = Rule(limiter.Fixed)
	// Sliding counts the calls served within the last window.
	Sliding = Rule(limiter.Sliding)
	// Bucket holds a quota of tokens, and regains them evenly over a window.
	Bucket = Rule(limiter.Bucket)
)

// String returns the rule's name in lower case.
func (r Rule) String() string {
	return [...]string{"anchored", "strict", "fixed", "sliding", "bucket"}[r]
}

// Config describes a server. The zero value is UnifAPI as documented.
type Config struct {
	Rule Rule
	// Quota is the number of calls per window and key. The default is 60.
	Quota int
	// Window must be whole seconds, as the headers are. The default is a minute.
	Window time.Duration
	// Latency is how long a call takes after the limiter has let it in.
	Latency time.Duration
	// Credits is the balance, for all keys together. The default is 1,000,000.
	Credits int
	// MinCredits is the least that a call costs. Above that, a record costs one credit.
	MinCredits int
	// VendorPrices gives a Handler's operations the vendor's minimums and page sizes, by their
	// paths, and makes the free ones free. The sample operations always have them. MinCredits
	// counts where it is higher.
	VendorPrices bool
	// PriceFactor multiplies the price of a record and every minimum, as if the vendor had
	// raised its prices. The default is 1.
	PriceFactor int
	// RefuseOverCap answers 402 to a call that would cost more than its
	// X-Unifapi-Max-Credits. By default such a call is cut short, with no sign of that.
	RefuseOverCap bool
	// Batches says how the sample operations treat a batch.
	Batches Batches
	// Keys are the keys that are accepted. By default any key is.
	Keys []string
	// Handler serves the calls that are let in. The default serves the sample
	// operations that [Server] lists. Yours can answer with [Reply], [ReplyPage] and
	// [ReplyError]. It also runs for a call whose caller has gone, as that is billed.
	Handler http.Handler
}

// Counts tells how many calls a server has seen.
type Counts struct {
	Served       int // let in, whatever the handler then answered
	Refused      int // answered 429
	Unauthorized int // answered 401
	Charged      int // credits
}

// Server is a stand-in UnifAPI. It is safe for concurrent use.
//
// Without a Handler it serves these operations, and 404 for any other:
//
//	GET  /x/users/by/username/{username}  a profile; 404 if the name starts with "missing", 400 if X forbids it
//	GET  /x/users/{id}                    a profile; 404 if the id starts with 404404
//	GET  /x/tweets/{id}                   a post; likewise
//	GET  /tiktok/videos/{id}              a video; likewise
//	GET  /x/users/by?usernames=a,b        the batch forms of those four; see [Batches]
//	GET  /x/users?ids=1,2
//	GET  /x/tweets?ids=1,2
//	POST /tiktok/videos/batch
//	GET  /x/users/{id}/tweets             25 daily posts up to 2026-10-20, by max_results (10) and pagination_token
//	GET  /tiktok/search/videos            95 videos, by limit (20) and cursor
//	GET  /hacker-news/stories/top/items   30 free stories, by limit (20) and cursor; also any other feed
//	POST /seo/keywords/ideas              250 keywords, by limit (100) and offset
//	POST /seo/keywords/suggestions        the same, and also by offset_token
//	POST /seo/keywords/overview           a record for each of up to 700 "keywords", in lower case
//	POST /seo/backlinks/bulk-ranks        a record for each of up to 1,000 "targets"
//
// It also serves the 12 other operations that, like the last two, take an array of
// independent values. They leave out a value that starts with "missing".
//
// A page that the balance covers only in part is cut short, and once the
// balance is 0 they answer 402.
type Server struct {
	// URL is the base URL, with no trailing slash.
	URL string

	config   Config
	loopback *httptest.Server // nil in memory

	mu       sync.Mutex
	limiters map[string]*limiter.Limiter
	counts   Counts
	random   *rand.Rand // with a fixed seed
	dropped  int        // for Batches.DropFirst
	// clients does not keep a client alive, as one that is garbage has no call to wait for.
	clients []weak.Pointer[unifapi.Transport]
}

// NewServer starts a server on loopback. Close it when done. It panics on a
// Config that makes no sense.
func NewServer(config Config) *Server {
	s := NewMemoryServer(config)
	s.loopback = httptest.NewServer(s)
	s.URL = s.loopback.URL
	return s
}

// NewMemoryServer returns a server that is reached only through its Client or
// Transport. It runs each call on the caller's goroutine, so a handler that
// blocks should watch its request's context. It needs [Server.Close] only if
// calls outlive their callers, and panics on a Config that makes no sense.
func NewMemoryServer(config Config) *Server {
	config.Quota = cmp.Or(config.Quota, 60)
	config.Window = cmp.Or(config.Window, time.Minute)
	config.Credits = cmp.Or(config.Credits, 1_000_000)
	config.PriceFactor = cmp.Or(config.PriceFactor, 1)
	mustBePositive("quota", config.Quota)
	mustBePositive("price factor", config.PriceFactor)
	if config.Window < 0 || config.Window%time.Second != 0 {
		panic(fmt.Sprintf("unifapitest: a window of %v is not a positive number of whole seconds", config.Window))
	}
	if config.Rule < Anchored || config.Rule > Bucket {
		panic(fmt.Sprintf("unifapitest: there is no rule %d", int(config.Rule)))
	}
	s := &Server{URL: "http://unifapi.test", config: config, limiters: map[string]*limiter.Limiter{}, random: rand.New(rand.NewPCG(1, 1))}
	if config.Handler == nil {
		s.config.Handler, s.config.VendorPrices = s.samples(), true
	}
	return s
}

func mustBePositive(name string, n int) {
	if n < 1 {
		panic(fmt.Sprintf("unifapitest: a %s of %d is not positive", name, n))
	}
}

// Client returns a unifapi client for this server, with [Key] and a private
// pacer. Two such clients are like two processes that share a key.
//
// For code that calls the vendor's full URL, add
// unifapi.WithBaseURL("https://api.unifapi.com"); its calls still come here.
func (s *Server) Client(opts ...unifapi.Option) *http.Client {
	client := unifapi.NewClient(Key, append([]unifapi.Option{
		unifapi.WithBaseURL(s.URL), unifapi.WithTransport(s.Transport()), unifapi.WithPrivatePacer(),
	}, opts...)...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, weak.Make(client.Transport.(*unifapi.Transport)))
	return client
}

// Transport returns a plain RoundTripper, with no key or pacing, that takes
// requests for the server's URL or the vendor's to the server. It refuses any
// other host, so a test cannot reach the network through it.
func (s *Server) Transport() http.RoundTripper { return transport{s} }

// Close stops the server, once the calls in progress have ended. It first drains the clients
// that [Server.Client] made, for at most 5 seconds more than Config.Latency.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Latency+5*time.Second)
	defer cancel()
	s.mu.Lock()
	clients := s.clients
	s.mu.Unlock()
	for _, client := range clients {
		if transport := client.Value(); transport != nil {
			_ = transport.Drain(ctx) // after an error, those calls have been cut off
		}
	}
	if s.loopback != nil {
		s.loopback.Close()
	}
}

// Counts returns the calls seen so far, over all keys.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// SetQuota changes the quota of every key, as the vendor might. Calls already
// counted stay counted. It panics unless quota is positive.
func (s *Server) SetQuota(quota int) {
	mustBePositive("quota", quota)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Quota = quota
}

// SetCredits sets the balance, as a top-up would.
func (s *Server) SetCredits(credits int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Credits = credits
}

// ServeHTTP serves one call, so that s can be put behind a listener of your own.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch s.admit(w.Header(), r) {
	case http.StatusUnauthorized:
		ReplyError(w, http.StatusUnauthorized, "unauthorized", "The API key is missing or not valid.")
	case http.StatusTooManyRequests:
		ReplyError(w, http.StatusTooManyRequests, "rate_limited", "This API key has used its quota.")
	default:
		_ = halt.Sleep(r.Context(), s.config.Latency) // a call that is cut off is still billed
		s.config.Handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, s)))
	}
}

// admit counts a call, writes its headers, and returns 200, 401 or 429.
func (s *Server) admit(h http.Header, r *http.Request) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	quota, window := s.config.Quota, s.config.Window

	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || key == "" || len(s.config.Keys) > 0 && !slices.Contains(s.config.Keys, key) {
		s.counts.Unauthorized++
		writeQuota(h, 60, time.Minute, limiter.Verdict{Remaining: 60, Reset: time.Minute})
		return http.StatusUnauthorized
	}

	l := s.limiters[key]
	if l == nil {
		l = &limiter.Limiter{Rule: limiter.Rule(s.config.Rule), Window: window}
		s.limiters[key] = l
	}
	l.Quota = quota
	verdict := l.Call(time.Now())
	writeQuota(h, quota, window, verdict)
	if !verdict.Allowed {
		s.counts.Refused++
		h.Set("Retry-After", wholeSeconds(verdict.Reset))
		return http.StatusTooManyRequests
	}
	s.counts.Served++
	return http.StatusOK
}

func writeQuota(h http.Header, quota int, window time.Duration, v limiter.Verdict) {
	limit, remaining, reset := strconv.Itoa(quota), strconv.Itoa(v.Remaining), wholeSeconds(v.Reset)
	h.Set("RateLimit-Policy", `"api-key";q=`+limit+";w="+wholeSeconds(window))
	h.Set("RateLimit", `"api-key";r=`+remaining+";t="+reset)
	h.Set("RateLimit-Limit", limit)
	h.Set("RateLimit-Remaining", remaining)
	h.Set("RateLimit-Reset", reset)
	h.Set("Access-Control-Allow-Origin", "*")
	h.Set("Access-Control-Expose-Headers", "RateLimit-Policy, RateLimit, RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, Retry-After")
}

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}
