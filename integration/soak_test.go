package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

var soakCalls = flag.Int64("soak", 10_000, "how many calls the soak makes")

// soakCall is one call's dice, and what the network saw of it.
type soakCall struct {
	random  *rand.Rand
	retries bool // of server errors too

	attempts []context.Context
	sends    int
	billable bool
	mayRetry bool // after its last send
}

type soakCallKey struct{}

// soak is a network on which everything goes wrong now and then.
type soak struct {
	t      *testing.T
	server *unifapitest.Server
	job    uint64       // gives each job of a test its own dice
	open   atomic.Int64 // bodies, of requests and responses

	mu       sync.Mutex
	outcomes map[string]int64
}

func (s *soak) dice(stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(*rig.Seed^s.job<<32, stream))
}

func (s *soak) body(r io.Reader) io.ReadCloser {
	s.open.Add(1)
	return &rig.SpyBody{Reader: r, OnClose: func() { s.open.Add(-1) }}
}

func (s *soak) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	c := ctx.Value(soakCallKey{}).(*soakCall)
	if c.sends++; c.sends > 6 || c.sends > 1 && !c.mayRetry {
		s.t.Errorf("send %d of a call was no stated retry", c.sends)
	}
	c.attempts = append(c.attempts, ctx)
	if req.Body != nil {
		if body, _ := io.ReadAll(req.Body); string(body) != "{}" {
			s.t.Errorf("send %d carried %q", c.sends, body)
		}
		req.Body.Close()
	}
	fate := c.random.IntN(100)
	if c.mayRetry = false; fate < 2 {
		c.mayRetry = true
		return nil, rig.DialFailure.Err
	}

	resp, err := s.server.Transport().RoundTrip(req.WithContext(context.Background()))
	if err != nil {
		return nil, err
	}
	refused := resp.StatusCode == http.StatusTooManyRequests
	c.billable = c.billable || !refused
	if err := spoil(ctx, resp, fate, c.random); err != nil {
		return nil, err
	}
	c.mayRetry = refused || c.retries && (resp.StatusCode == http.StatusInternalServerError || resp.StatusCode == http.StatusServiceUnavailable)
	resp.Body = s.body(resp.Body)
	return resp, nil
}

// spoil delays a response on its way back. For a low fate, out of 100, it also loses the
// response or turns it into a failure.
func spoil(ctx context.Context, resp *http.Response, fate int, random *rand.Rand) (err error) {
	refused := resp.StatusCode == http.StatusTooManyRequests
	latency := time.Duration(random.ExpFloat64() * float64(300*ms))
	switch {
	case fate < 3:
		latency = 24 * time.Hour
	case fate < 5:
		err = io.ErrUnexpectedEOF
	case fate < 7 && !refused:
		resp.StatusCode, resp.Header, resp.Body = http.StatusBadGateway, http.Header{}, io.NopCloser(strings.NewReader("<html>"))
	case fate < 11 && !refused:
		resp.StatusCode = []int{500, 503}[fate%2]
	}
	return errors.Join(err, halt.Sleep(ctx, latency))
}

// call makes the call with the given number, and notes how it ended.
func (s *soak) call(clients []*http.Client, number int64) {
	random := s.dice(uint64(number))
	client := random.IntN(len(clients))
	c := &soakCall{random: random, retries: client == 0}
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), soakCallKey{}, c))
	defer cancel()
	// The store may hold a call a little: for another's swaps, and then its own.
	began, patience, slack := time.Now(), time.Duration(random.ExpFloat64()*float64(20*sec)), 10*sec
	switch random.IntN(10) {
	case 0:
		defer time.AfterFunc(patience, cancel).Stop()
	case 1:
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
		slack = 1100 * ms
	default:
		patience = 24 * time.Hour
	}
	req := rig.Request(ctx, http.MethodGet, "/x", nil)
	if random.IntN(3) == 0 {
		req = rig.Request(ctx, http.MethodPost, "/x", s.body(strings.NewReader("{}")))
	}
	// Twenty keys are in use at a time, and one in them is replaced every 500 calls.
	key, scheme := number/500+random.Int64N(20), "Bearer "
	if key%17 == 0 {
		scheme = "Basic " // which gets a 401
	}
	req.Header.Set("Authorization", fmt.Sprint(scheme, key))

	got := rig.Finish(clients[client].Do(req))
	if late := time.Since(began) - patience; late > slack {
		s.t.Errorf("call %d ended %v after its context", number, late)
	}
	for _, attempt := range c.attempts {
		if attempt.Err() == nil {
			s.t.Errorf("an attempt outlived call %d", number)
		}
	}
	outcome := fmt.Sprint(got.Status)
	if unsent := errors.Is(got.Err, unifapi.ErrNotSent); unsent {
		if outcome = "not sent"; c.billable {
			s.t.Errorf("call %d was served, but failed with %v", number, got.Err)
		}
	} else if got.Err != nil {
		if outcome = "failed"; c.sends == 0 {
			s.t.Errorf("call %d was never sent, but failed with %v", number, got.Err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[outcome]++
}

// run makes so many calls from 300 workers, while the server and the stores are disturbed.
func (s *soak) run(calls int64, stores []*sim.Store, call func(number int64)) {
	ctx, stop := context.WithCancel(s.t.Context())
	var disturbers, workers sync.WaitGroup
	for i, store := range stores {
		disturbers.Go(func() { s.disturb(ctx, store, s.dice(1<<63+uint64(i))) })
	}
	var next atomic.Int64
	for range 300 {
		workers.Go(func() {
			for number := next.Add(1); number <= calls; number = next.Add(1) {
				call(number)
			}
		})
	}
	workers.Wait()
	stop()
	disturbers.Wait()
}

// disturb changes the quota and the store's health until ctx is done.
func (s *soak) disturb(ctx context.Context, store *sim.Store, random *rand.Rand) {
	for halt.Sleep(ctx, time.Duration(random.ExpFloat64()*float64(30*sec))) == nil {
		switch random.IntN(10) {
		case 0:
			s.server.SetQuota(10 + random.IntN(100))
		case 1:
			store.SetFault(sim.Down)
		case 2:
			store.SetFault(sim.Hung)
		case 4:
			store.SetFault(sim.Slow)
		case 3:
			store.Overwrite([][]byte{nil, []byte("junk")}[random.IntN(2)])
		default:
			store.SetFault(sim.Healthy)
		}
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // to empty each sync.Pool
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// A call that never ends, or a goroutine that outlives the soak, fails its bubble.
func TestSoak(t *testing.T) {
	rig.Long(t)
	synctest.Test(t, func(t *testing.T) {
		s := &soak{t: t, server: unifapitest.NewMemoryServer(unifapitest.Config{Handler: rig.OKHandler}), outcomes: map[string]int64{}}
		store := &sim.Store{Latency: ms, Skew: time.Hour}
		clients := []*http.Client{
			s.server.Client(unifapi.WithTransport(s), unifapi.WithServerErrorRetries()),
			s.server.Client(unifapi.WithTransport(s), unifapi.WithStore(store)),
			s.server.Client(unifapi.WithTransport(s), unifapi.WithStore(store)),
		}
		heap, began := liveHeap(), time.Now()

		s.run(*soakCalls, []*sim.Store{store}, func(number int64) { s.call(clients, number) })
		t.Logf("%v in %v; the server saw %+v", s.outcomes, time.Since(began).Round(time.Minute), s.server.Counts())

		if s.outcomes["200"] < *soakCalls/2 || s.open.Load() != 0 {
			t.Errorf("most calls failed, or %d bodies are open", s.open.Load())
		}

		// One more call has each client sweep. The server and the store, which
		// remember every key, are let go.
		time.Sleep(time.Hour)
		s.server = nil
		store.Overwrite(nil)
		for _, client := range clients {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			rig.Get(ctx, client, "/x")
		}
		// The runtime keeps some for each goroutine that it has run.
		grown := liveHeap() - heap
		if t.Logf("the heap grew by %d KiB", grown>>10); grown > 1<<20 {
			t.Error("that is over 1 MiB")
		}
		runtime.KeepAlive(clients)
	})
}
