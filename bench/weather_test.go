package bench

import (
	"errors"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func refuseConnection(*http.Request) (*http.Response, error) {
	return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
}

func badGateway(*http.Request) (*http.Response, error) {
	time.Sleep(20 * time.Millisecond)
	return &http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody}, nil
}

// job runs [sim.Job] through network, which must never draw a refusal from server's limiter.
func job(t *testing.T, server *unifapitest.Server, network http.RoundTripper) map[string]float64 {
	failed, took := sim.Job(t.Context(), server.Client(unifapi.WithTransport(network)))
	if counts := server.Counts(); counts.Refused > 0 {
		t.Errorf("the server saw %+v", counts)
	}
	return map[string]float64{"failed": float64(failed), "minutes": took.Minutes()}
}

func TestSpreadWeather(t *testing.T) {
	for name, c := range map[string]struct {
		bad        sim.RoundTripFunc
		from, long time.Duration
	}{
		"all is well":                  {},
		"no connections for 7 s":       {refuseConnection, 2 * time.Minute, 7 * time.Second},
		"no connections for 5 minutes": {refuseConnection, 2 * time.Minute, 5 * time.Minute},
		"502s for 5 minutes":           {badGateway, 2 * time.Minute, 5 * time.Minute},
		"502s for the first 5 minutes": {badGateway, 0, 5 * time.Minute},
	} {
		overSeeds(t, name, func(t *testing.T, seed uint64) map[string]float64 {
			s := sim.Scenario{Rule: unifapitest.Strict, Seed: seed}
			server := s.Server()
			return job(t, server, s.Outage(server.Transport(), c.from, c.from+c.long, c.bad))
		})
	}
	overSeeds(t, "a source refuses 10 inputs", func(t *testing.T, seed uint64) map[string]float64 {
		server := sim.RefusingSource(func(n int) bool { return n%100 == 50 })
		return job(t, server, sim.Scenario{Seed: seed}.Network(server.Transport()))
	})
}
