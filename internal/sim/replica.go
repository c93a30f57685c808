package sim

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// replica is one process. If it has a lifetime, it is killed at the end of each, and a
// process with a new client takes over its calls.
type replica struct {
	newClient func() *http.Client
	lifetime  time.Duration

	mu     sync.Mutex
	client *http.Client
	born   time.Time
}

// call is [Call] on the current process, and on its successors if it is killed first.
func (r *replica) call(ctx context.Context, number int) bool {
	if r.lifetime == 0 {
		return Call(ctx, r.client, number)
	}
	for {
		client, death := r.current()
		// A process does not know when it will be killed, so this is no deadline.
		life, kill := context.WithCancel(ctx)
		timer := time.AfterFunc(time.Until(death), kill)
		ok := Call(life, client, number)
		killed := !timer.Stop()
		kill()
		if ok || !killed {
			return ok
		}
	}
}

func (r *replica) current() (client *http.Client, death time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if age := time.Since(r.born); age >= r.lifetime {
		r.client, r.born = r.newClient(), r.born.Add(age.Truncate(r.lifetime))
	}
	return r.client, r.born.Add(r.lifetime)
}
