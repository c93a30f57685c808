package sim

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/unifapitest"
)

// Service is three replicas on one store, which get requests at random. Each request looks
// another user up, with a deadline of 2 s and a [Scenario]'s usual delays.
type Service struct {
	Rule      unifapitest.Rule
	PerMinute float64
	Requests  int
	Seed      uint64
}

// Run returns the share of the requests that were answered, and what the server saw.
func (s Service) Run(opts ...unifapi.Option) (answered float64, counts unifapitest.Counts) {
	scenario := Scenario{Seed: s.Seed}.withDefaults()
	server := unifapitest.NewMemoryServer(unifapitest.Config{Rule: s.Rule})
	newClient := Unifapi(append(opts, unifapi.WithStore(&Store{Latency: time.Millisecond}))...)
	network := scenario.numberedNetwork(server.Transport())
	replicas := []*http.Client{newClient(network), newClient(network), newClient(network)}

	var ok atomic.Int64
	var requests sync.WaitGroup
	random := scenario.random(arrivals, 0)
	for n := range s.Requests {
		time.Sleep(exponential(random, time.Duration(float64(time.Minute)/s.PerMinute)))
		client := replicas[random.IntN(len(replicas))]
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			if _, err := unifapi.Get[struct{}](ctx, client, fmt.Sprint("/x/users/", n+1), nil); err == nil {
				ok.Add(1)
			}
		})
	}
	requests.Wait()
	time.Sleep(time.Minute) // for calls that were cut off
	return float64(ok.Load()) / float64(s.Requests), server.Counts()
}

// numberedNetwork puts the usual delays around server, by the order in which calls come.
func (s Scenario) numberedNetwork(server http.RoundTripper) http.RoundTripper {
	var calls atomic.Int64
	return RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		n := int(calls.Add(1))
		hops := s.random(hops, n)
		time.Sleep(hop(hops))
		resp, err := server.RoundTrip(req)
		if late := halt.Sleep(req.Context(), s.handlingTime(n)+hop(hops)); late != nil {
			return nil, late
		}
		return resp, err
	})
}
