// Package sim times a client on a batch of calls. It is meant to run under
// testing/synctest, where an hour of quota takes a fraction of a second.
//
// Each call's delays are drawn from the seed and the call's number, so every
// client meets the same ones.
package sim

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"path"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/limiter"
	"github.com/unifapi/unifapi/unifapitest"
)

// URL is the base URL of every simulated server.
const URL = "http://unifapi.test"

// Scenario is a server and a load. Zero fields take the defaults shown.
type Scenario struct {
	Rule     unifapitest.Rule
	Quota    int           // 60 per minute
	Calls    int           // 1,000
	Workers  int           // 64, over all replicas
	Replicas int           // 1; each has a client of its own
	Stagger  time.Duration // between the starts of two replicas
	Median   time.Duration // 200 ms of handling, log-normal
	Sigma    float64       // 0.5
	Spent    int           // calls made on the key just before the start
	Arrivals time.Duration // if set, calls arrive at random, this far apart on average
	Rival    time.Duration // if set, another program calls at random, this far apart on average
	Seed     uint64
}

// Result is how a client fared.
type Result struct {
	// Elapsed is the time until every call had its 200. A lost call is made again,
	// so that dropping calls is no way to finish sooner.
	Elapsed time.Duration
	// Stuck is true if the run was given up, at over six times what the quota needs.
	Stuck bool
	// Done and Refusals hold the time of each 200 and each 429, in order.
	Done, Refusals []time.Duration
	// Lost counts the calls that ended, at least once, in anything but a 200.
	Lost int
}

// Share is r's rate of 200s as a fraction of the rate in limit, the result of [Scenario.Limit].
func (r Result) Share(limit Result) float64 { return r.rate() / limit.rate() }

func (r Result) rate() float64 { return float64(len(r.Done)) / r.Elapsed.Seconds() }

// NewClient makes one replica's client, which must send through network.
type NewClient func(network http.RoundTripper) *http.Client

// Unifapi makes our own client, as one process would.
func Unifapi(opts ...unifapi.Option) NewClient {
	return func(network http.RoundTripper) *http.Client {
		return unifapi.NewClient(unifapitest.Key, append([]unifapi.Option{
			unifapi.WithBaseURL(URL), unifapi.WithTransport(network), unifapi.WithPrivatePacer(),
		}, opts...)...)
	}
}

// RoundTripFunc is a function that serves as an [http.RoundTripper].
type RoundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Run times a client against a server that refuses calls over the quota.
func (s Scenario) Run(newClient NewClient) Result {
	s = s.withDefaults()
	return s.drive(s.Server().Transport(), newClient)
}

// Server returns the scenario's server, to which [Call] can be made directly.
func (s Scenario) Server() *unifapitest.Server {
	s = s.withDefaults()
	return unifapitest.NewMemoryServer(unifapitest.Config{
		Rule: s.Rule, Quota: s.Quota,
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.handle(r) }),
	})
}

// Limit times the same workers against a server that queues calls over the
// quota and serves each at the first moment that it may. No client can do better.
func (s Scenario) Limit() Result {
	s = s.withDefaults()
	l := limiter.Limiter{Rule: limiter.Rule(s.Rule), Quota: s.Quota, Window: time.Minute}
	if l.Rule == limiter.Strict {
		l.Rule = limiter.Anchored // they differ only over refusals
	}
	turn := make(chan struct{}, 1)
	server := RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		turn <- struct{}{}
		// Only our own calls are queued. Another spender's call over the quota is not counted.
		for v := l.Call(time.Now()); !v.Allowed && callNumber(req) >= 0; v = l.Call(time.Now()) {
			time.Sleep(v.Reset + 1)
		}
		<-turn
		s.handle(req)
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
	return s.drive(server, func(network http.RoundTripper) *http.Client { return &http.Client{Transport: network} })
}

// Call makes the call with the given number, and reports whether it got a 200.
func Call(ctx context.Context, client *http.Client, number int) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, URL+"/calls/"+strconv.Itoa(number), nil)
	if err != nil {
		return false
	}
	req.Header.Set("Authorization", "Bearer "+unifapitest.Key)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

func (s Scenario) withDefaults() Scenario {
	s.Quota, s.Calls = cmp.Or(s.Quota, 60), cmp.Or(s.Calls, 1000)
	s.Workers, s.Replicas = cmp.Or(s.Workers, 64), cmp.Or(s.Replicas, 1)
	s.Median, s.Sigma = cmp.Or(s.Median, 200*time.Millisecond), cmp.Or(s.Sigma, 0.5)
	return s
}

// The streams of random numbers.
const (
	handling uint64 = iota
	hops
	arrivals
	rivalry
)

func (s Scenario) random(stream uint64, number int) *rand.Rand {
	var seed [32]byte
	copy(seed[:], strconv.FormatUint(s.Seed, 36)+" "+strconv.FormatUint(stream, 36)+" "+strconv.Itoa(number))
	return rand.New(rand.NewChaCha8(seed))
}

// callNumber is negative for the calls of other spenders.
func callNumber(req *http.Request) int {
	n, _ := strconv.Atoi(path.Base(req.URL.Path))
	return n
}

func (s Scenario) handle(req *http.Request) {
	if n := callNumber(req); n >= 0 {
		_ = halt.Sleep(req.Context(), s.handlingTime(n))
	}
}

func (s Scenario) handlingTime(number int) time.Duration {
	return time.Duration(float64(s.Median) * math.Exp(s.Sigma*s.random(handling, number).NormFloat64()))
}

// hop is the time from the client to the server, or back.
func hop(random *rand.Rand) time.Duration {
	return 10*time.Millisecond + time.Duration(random.Int64N(int64(30*time.Millisecond)))
}

// Network puts a hop of 10 to 40 ms before and after server.
func (s Scenario) Network(server http.RoundTripper) http.RoundTripper {
	return RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		random := s.random(hops, callNumber(req))
		time.Sleep(hop(random))
		defer time.Sleep(hop(random))
		return server.RoundTrip(req)
	})
}

func (s Scenario) drive(server http.RoundTripper, newClient NewClient) Result {
	ctx, stop := context.WithCancel(context.Background())
	calls := time.Duration(s.Calls)
	defer time.AfterFunc(6*calls*(time.Minute/time.Duration(s.Quota)+s.Arrivals)+10*time.Minute, stop).Stop()
	var rival, workers sync.WaitGroup
	defer rival.Wait()
	defer stop()
	direct := &http.Client{Transport: server}
	for range s.Spent {
		Call(ctx, direct, -1)
	}
	if s.Rival > 0 {
		rival.Go(func() {
			for random := s.random(rivalry, 0); halt.Sleep(ctx, exponential(random, s.Rival)) == nil; {
				Call(ctx, direct, -1)
			}
		})
	}

	var mu sync.Mutex
	var result Result
	start := time.Now()
	note := func(times *[]time.Duration) {
		mu.Lock()
		defer mu.Unlock()
		*times = append(*times, time.Since(start))
	}
	network := s.Network(server)
	watched := RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := network.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusTooManyRequests {
			note(&result.Refusals)
		}
		return resp, err
	})
	replicas := make([]*http.Client, s.Replicas)
	for i := range replicas {
		replicas[i] = newClient(watched)
	}

	due := make([]time.Duration, s.Calls)
	for i, random := 1, s.random(arrivals, 0); i < len(due); i++ {
		due[i] = due[i-1] + exponential(random, s.Arrivals)
	}
	var taken, lost atomic.Int64
	for worker := range s.Workers {
		workers.Go(func() {
			client := replicas[worker%s.Replicas]
			time.Sleep(time.Duration(worker%s.Replicas) * s.Stagger)
			for n := int(taken.Add(1) - 1); n < s.Calls && ctx.Err() == nil; n = int(taken.Add(1) - 1) {
				time.Sleep(due[n] - time.Since(start))
				ok := Call(ctx, client, n)
				if !ok {
					lost.Add(1)
				}
				for !ok && halt.Sleep(ctx, time.Millisecond) == nil {
					ok = Call(ctx, client, n)
				}
				if ok {
					note(&result.Done)
				}
			}
		})
	}
	workers.Wait()
	result.Elapsed, result.Lost, result.Stuck = time.Since(start), int(lost.Load()), len(result.Done) < s.Calls
	return result
}

func exponential(random *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(random.ExpFloat64() * float64(mean))
}
