package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// soakPerCall is the reserve, and also the most that a call of the soak costs.
const soakPerCall = 40

var (
	soakID = regexp.MustCompile(`\d{8,}`)
	// soakBatches are the ways in which the vendor's batches might behave.
	soakBatches = []unifapitest.Batches{
		{}, {Unsupported: true}, {FailOnMissing: true}, {BillMissing: true, Reorder: true, UpperCase: true},
		{RejectOver: 7}, {DropAfter: 5}, {DropRate: 0.2},
	}
)

// booksSoak is the soak's network, for clients that batch, merge, cache, meter and have a
// spare key. It keeps books of its own, to which the clients' claims are compared.
type booksSoak struct {
	soak
	meter *unifapi.Meter
	sends atomic.Uint64

	// The rest is guarded by mu.
	served, hasDeadline map[string]bool // by id
	unsent              []string        // ids that only one call asked for
	// arrived and lost add up the bills that reached a client and those that did not.
	// held adds up the caps of the sends whose answers did not.
	arrived, lost, held float64
	// shares adds up the credits of each EventDone.
	shares float64
}

// doneEvents is the key of a call's list of EventDone, in its context.
type doneEvents struct{}

func (s *booksSoak) RoundTrip(req *http.Request) (*http.Response, error) {
	random, forServer := s.dice(1<<62|s.sends.Add(1)), req.WithContext(context.Background())
	var asked []byte
	if req.Body != nil {
		asked, _ = io.ReadAll(req.Body)
		req.Body.Close()
		forServer.Body = io.NopCloser(bytes.NewReader(asked))
	}
	fate := random.IntN(100)
	if fate < 2 {
		return nil, rig.DialFailure.Err
	}
	resp, err := s.server.Transport().RoundTrip(forServer)
	if err != nil {
		return nil, err
	}
	answer := rig.Finish(resp, nil)
	resp.Body = io.NopCloser(strings.NewReader(answer.Body))
	s.mu.Lock()
	for _, id := range soakID.FindAllString(req.URL.RequestURI()+string(asked), -1) {
		s.served[id] = s.served[id] || answer.Status != http.StatusTooManyRequests
		if req.Header.Get("Authorization") == "Bearer "+spareKey && !s.hasDeadline[id] {
			s.t.Errorf("%s went on the spare key, with no deadline", id)
		}
	}
	s.mu.Unlock()

	broken := fate == 11
	if broken {
		resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(resp.Body, 30), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	err = spoil(req.Context(), resp, fate, random)
	s.mu.Lock()
	defer s.mu.Unlock()
	arrives := err == nil && !broken && resp.StatusCode != http.StatusBadGateway
	if arrives {
		s.arrived += answer.Credits()
	} else {
		reserve, _ := strconv.ParseFloat(req.Header.Get("X-Unifapi-Max-Credits"), 64)
		s.lost, s.held = s.lost+answer.Credits(), s.held+reserve
	}
	if err != nil {
		return nil, err
	}
	resp.Body = s.body(resp.Body)
	return resp, nil
}

// call makes the call with the given number, and checks how it ended.
func (s *booksSoak) call(clients []*http.Client, number int64) {
	random := s.dice(uint64(number))
	time.Sleep(time.Duration(random.ExpFloat64() * float64(sec)))

	// A third of the calls ask for one of five popular ids, which change every 200 calls.
	id, popular := fmt.Sprint(10_000_000+number), random.IntN(3) == 0
	if popular {
		id = fmt.Sprint(90_000_000 + number/200*5 + random.Int64N(5))
	}
	missing, rows := random.IntN(12) == 0, 0
	if missing {
		id = "404404" + id
	}
	url := []string{"/x/users/", "/x/users/", "/x/tweets/", "/tiktok/videos/"}[random.IntN(4)] + id
	if !missing && random.IntN(20) == 0 { // a dear call, which is never batched
		rows = soakPerCall - 10
		url = fmt.Sprintf("/tiktok/search/videos?q=%s&limit=%d", id, rows)
	}

	var done []unifapi.Event
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), doneEvents{}, &done))
	defer cancel()
	patience := time.Duration(random.ExpFloat64() * float64([]time.Duration{2 * sec, 20 * sec}[random.IntN(2)]))
	switch random.IntN(10) {
	case 0:
		defer time.AfterFunc(patience, cancel).Stop()
	case 1, 2:
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	deadline, hasDeadline := ctx.Deadline()
	s.mu.Lock()
	s.hasDeadline[id] = s.hasDeadline[id] || hasDeadline
	s.mu.Unlock()

	got := rig.Get(ctx, clients[random.IntN(len(clients))], url)
	unsent := errors.Is(got.Err, unifapi.ErrNotSent)
	switch {
	case hasDeadline && time.Since(deadline) > 1100*ms: // the store may hold a call a little
		s.t.Errorf("%s ended %v after its deadline", url, time.Since(deadline))
	case got.Err != nil:
		if ctx.Err() == nil && errors.Is(got.Err, context.Canceled) {
			s.t.Errorf("%s got another's cancellation: %v", url, got.Err)
		}
	case got.Status == http.StatusNotFound && !missing:
		s.t.Errorf("%s exists, but got %s", url, got.Body)
	case got.Status != http.StatusOK:
	case rows > 0:
		if strings.Count(got.Body, `"id":`) < rows && !got.Parse().Billing.TruncatedDueToBalance {
			s.t.Errorf("%s was cut short with no sign of it: %s", url, got.Body)
		}
	case missing || !strings.Contains(got.Body, `"id":"`+id+`"`):
		s.t.Errorf("%s got another's record: %s", url, got.Body)
	}
	if len(done) != 1 {
		s.t.Errorf("%s ended in %d events", url, len(done))
		return
	}
	e := done[0]
	if e.StatusCode != got.Status || e.Sent == (unsent || e.Cached) || e.Spare && !hasDeadline || (e.Cached || e.Merged) && e.Credits != 0 {
		s.t.Errorf("%s got %+v, but its event is %+v", url, got, e)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shares += e.Credits; unsent && !popular {
		s.unsent = append(s.unsent, id)
	}
	for name, happened := range map[string]bool{
		"answered": got.Status == http.StatusOK, "missing": got.Status == http.StatusNotFound, "not sent": unsent,
		"batched": e.Batched, "merged": e.Merged, "cached": e.Cached, "spare": e.Spare, "limit": errors.Is(got.Err, unifapi.ErrSpendLimit),
	} {
		if happened {
			s.outcomes[name]++
		}
	}
}

// audit compares the clients' claims with the books, once all calls have ended.
func (s *booksSoak) audit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range s.unsent {
		if s.served[id] {
			s.t.Errorf("%s was served, but failed with ErrNotSent", id)
		}
	}
	spent, charged, limit := s.meter.Spent(), float64(s.server.Counts().Charged), s.meter.Limit
	if spent != s.arrived || spent+s.lost != charged || s.shares > spent {
		s.t.Errorf("the meter has %v and the events %v, but the server charged %v, of which %v arrived and %v did not", spent, s.shares, charged, s.arrived, s.lost)
	}
	if limit > 0 && charged > limit {
		s.t.Errorf("the server charged %v, past the limit of %v", charged, limit)
	}
	if s.outcomes["limit"] > 0 && spent+s.held <= limit-soakPerCall {
		s.t.Errorf("the limit of %v stopped calls with only %v spent and %v unconfirmed", limit, spent, s.held)
	}
	if s.open.Load() != 0 {
		s.t.Errorf("%d bodies are open", s.open.Load())
	}
}

// soakBooks runs one job of so many calls, audits it, and counts what became of its calls.
func soakBooks(t *testing.T, job int, calls int64, limit float64) map[string]int64 {
	s := &booksSoak{
		soak:  soak{t: t, job: uint64(job), outcomes: map[string]int64{}},
		meter: &unifapi.Meter{Limit: limit, PerCall: soakPerCall}, served: map[string]bool{}, hasDeadline: map[string]bool{},
	}
	random := s.dice(0)
	s.server = unifapitest.NewMemoryServer(unifapitest.Config{
		Credits: 1 << 30, Batches: soakBatches[job%len(soakBatches)], MinCredits: 10 * random.IntN(2), RefuseOverCap: random.IntN(2) == 0,
	})
	budgets, answers := &sim.Store{Latency: ms, Skew: time.Hour}, &sim.Store{Latency: ms}
	newClient := func(opts ...unifapi.Option) *http.Client {
		return s.server.Client(append(opts, unifapi.WithTransport(s), unifapi.WithStore(budgets), unifapi.WithMeter(s.meter), spare,
			unifapi.WithHook(func(e unifapi.Event) {
				if e.Kind == unifapi.EventDone {
					done := e.Context.Value(doneEvents{}).(*[]unifapi.Event)
					*done = append(*done, e)
				}
			}))...)
	}
	cache := unifapi.WithCache(answers, 5*time.Minute)
	everything := newClient(unifapi.WithBatching(), cache)
	clients := []*http.Client{everything, everything, newClient(unifapi.WithBatching(), unifapi.WithServerErrorRetries()), newClient(cache), newClient()}
	heap := liveHeap()

	s.run(calls, []*sim.Store{budgets, answers}, func(number int64) { s.call(clients, number) })
	time.Sleep(time.Hour) // for shared calls and writes that outlast their callers
	s.audit()

	budgets.Overwrite(nil)
	answers.Overwrite(nil)
	s.served, s.hasDeadline, s.unsent = nil, nil, nil
	for i, client := range clients {
		if left := rig.Snapshot(client); left.Queued+left.InFlight > 0 {
			t.Errorf("client %d is left with %+v", i, left)
		}
	}
	if grown := liveHeap() - heap; grown > 1<<20 {
		t.Errorf("the heap grew by %d KiB", grown>>10)
	}
	runtime.KeepAlive(clients)
	return s.outcomes
}

// Half of the calls are one long job, whose limit is out of reach. The rest are short jobs
// that meet each kind of batch in turn, most of them with a limit that they may reach.
func TestSoakBooks(t *testing.T) {
	const short = 600
	total := map[string]int64{}
	for job := range 1 + max(int(*soakCalls/2/short), len(soakBatches)) {
		calls, limit := int64(short), []float64{0, 1000, 2500, 4000}[(uint64(job)+*rig.Seed)%4]
		if job == 0 {
			calls, limit = *soakCalls/2, 1e9
		}
		rig.Bubble(t, fmt.Sprint("job ", job), func(t *testing.T) {
			outcomes := soakBooks(t, job, calls, limit)
			if job == 0 && outcomes["answered"] < calls/2 {
				t.Errorf("most calls failed: %v", outcomes)
			}
			for name, n := range outcomes {
				total[name] += n
			}
		})
	}
	t.Log(total)
	for _, name := range []string{"missing", "not sent", "batched", "merged", "cached", "spare", "limit"} {
		if total[name] == 0 {
			t.Errorf("no call ended as %q, so that was not tested", name)
		}
	}
}
