package bench

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/sim"
)

// restarting makes replicas that are killed at the end of each lifetime. Their first lives begin stagger apart.
func restarting(newClient sim.NewClient, lifetime, stagger time.Duration) sim.NewClient {
	var delay time.Duration
	return func(network http.RoundTripper) *http.Client {
		start := func() *http.Client { return newClient(network) }
		r := &replica{start: start, lifetime: lifetime, client: start(), born: time.Now().Add(delay)}
		delay += stagger
		return &http.Client{Transport: r}
	}
}

// replica is a line of processes. When one is killed, the next takes over its calls with a new client.
type replica struct {
	start    func() *http.Client
	lifetime time.Duration

	mu     sync.Mutex
	client *http.Client
	born   time.Time
}

// RoundTrip makes a call on the current process, and on its successors if it is killed first.
func (r *replica) RoundTrip(req *http.Request) (*http.Response, error) {
	for {
		client, death := r.current()
		// A process does not know when it will be killed, so this is no deadline.
		life, kill := context.WithCancel(req.Context())
		timer := time.AfterFunc(time.Until(death), kill)
		resp, err := client.Do(req.WithContext(life))
		killed := !timer.Stop()
		if err == nil || !killed {
			return resp, err
		}
	}
}

func (r *replica) current() (client *http.Client, death time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if age := time.Since(r.born); age >= r.lifetime {
		r.client, r.born = r.start(), r.born.Add(age.Truncate(r.lifetime))
	}
	return r.client, r.born.Add(r.lifetime)
}
