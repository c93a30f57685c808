package bench

import (
	"cmp"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/sim"
)

const retries = 5

// racer is one way to call the API.
type racer struct {
	name      string
	newClient sim.NewClient
}

var (
	ours = racer{"unifapi", sim.Unifapi()}

	racers = []racer{
		ours,
		{"go-retryablehttp", retrying},
		{"go-retryablehttp, 1 s longer", retryingLater},
		{"failsafe-go", failsafeClient(0)},
		// This one is tuned by hand to the window and to fast answers.
		{"failsafe-go, 60 per 62 s", failsafeClient(62 * time.Second)},
		{"x/time, 1 a second", limited(1)},
		{"x/time, burst of 60", limited(60)},
		{"spread the remaining", gated(spread)},
		{"pause all at 0", gated(pauseAtZero)},
	}
)

// retrying waits as Retry-After says, as go-retryablehttp does by default.
func retrying(network http.RoundTripper) *http.Client { return retryingAfter(0, network) }

// retryingLater adds a second, which a strict window needs.
func retryingLater(network http.RoundTripper) *http.Client {
	return retryingAfter(time.Second, network)
}

func retryingAfter(extra time.Duration, network http.RoundTripper) *http.Client {
	c := retryablehttp.NewClient()
	c.HTTPClient, c.RetryMax, c.Logger = &http.Client{Transport: network}, retries, nil
	c.Backoff = func(least, most time.Duration, attempt int, resp *http.Response) time.Duration {
		return retryablehttp.DefaultBackoff(least, most, attempt, resp) + extra
	}
	return c.StandardClient()
}

// limited puts a limiter of one call a second before each attempt.
func limited(burst int) sim.NewClient {
	return func(network http.RoundTripper) *http.Client {
		limiter := rate.NewLimiter(1, burst)
		return retrying(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if err := limiter.Wait(req.Context()); err != nil {
				return nil, err
			}
			return network.RoundTrip(req)
		}))
	}
}

// failsafeClient retries as Retry-After says. Given a period, it also lets only
// 60 attempts through in each.
func failsafeClient(period time.Duration) sim.NewClient {
	return func(network http.RoundTripper) *http.Client {
		policies := []failsafe.Policy[*http.Response]{failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(retries).Build()}
		if period > 0 {
			policies = append(policies, ratelimiter.NewBurstyBuilder[*http.Response](60, period).WithMaxWaitTime(time.Hour).Build())
		}
		return &http.Client{Transport: failsafehttp.NewRoundTripper(network, policies...)}
	}
}

// gate holds all callers until next, and then lets them through gap apart.
type gate struct {
	mu   sync.Mutex
	next time.Time
	gap  time.Duration
}

// pauseAtZero closes the gate until the reset once nothing remains.
func pauseAtZero(g *gate, remaining int, reset time.Duration) {
	if until := time.Now().Add(reset); remaining == 0 && until.After(g.next) {
		g.next = until
	}
}

// spread also leaves an even share of the time to the reset between calls.
func spread(g *gate, remaining int, reset time.Duration) {
	pauseAtZero(g, remaining, reset)
	g.gap = reset / time.Duration(cmp.Or(remaining, 60))
}

// gated is the kind of pacer that people write on the RateLimit headers.
func gated(adjust func(g *gate, remaining int, reset time.Duration)) sim.NewClient {
	return func(network http.RoundTripper) *http.Client {
		g := new(gate)
		return retrying(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			for wait := g.enter(); wait > 0; wait = g.enter() {
				if err := halt.Sleep(req.Context(), wait); err != nil {
					return nil, err
				}
			}
			resp, err := network.RoundTrip(req)
			if err == nil {
				remaining, _ := strconv.Atoi(resp.Header.Get("RateLimit-Remaining"))
				reset, _ := strconv.Atoi(resp.Header.Get("RateLimit-Reset"))
				g.mu.Lock()
				defer g.mu.Unlock()
				adjust(g, remaining, time.Duration(reset)*time.Second)
			}
			return resp, err
		}))
	}
}

// enter passes the gate, or says how long to wait.
func (g *gate) enter() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	wait := time.Until(g.next)
	if wait <= 0 {
		g.next = time.Now().Add(g.gap)
	}
	return wait
}
