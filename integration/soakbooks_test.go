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
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	// soakLeastCap is enough for any one call of the soak, at the vendor's listed prices.
	soakLeastCap = 50
	// soakRows is the size of a page.
	soakRows = 30
	// soakPoison starts the id of a record that makes the API fail any call that holds it.
	soakPoison = "500500"
)

var (
	soakID = regexp.MustCompile(`\d{8,}`)
	// soakBatches are the ways in which the vendor's batches might behave.
	soakBatches = []unifapitest.Batches{
		{}, {Unsupported: true}, {FailOnMissing: true}, {BillMissing: true, Reorder: true, UpperCase: true},
		{RejectOver: 7}, {DropAfter: 5}, {DropRate: 0.2}, {DropFirst: 30, Respell: true},
	}
	// soakLookups are the lookups that have a batch form, with %s for an id.
	soakLookups = []struct{ path, body string }{
		{"/x/users/%s", ""}, {"/x/users/%s", ""}, {"/x/tweets/%s", ""}, {"/tiktok/videos/%s", ""},
		{"/seo/keywords/overview", `{"keywords":["%s E-mail"],"language":"en"}`},
		{"/seo/keywords/intent", `{"keywords":["%s"]}`},
		{"/seo/backlinks/bulk-pages-summary", `{"targets":["%s.example/A"]}`},
	}
)

// booksSoak is the soak's network, for clients that batch, merge, cache, meter and have a
// spare key. It keeps books of its own, to which the clients' claims are compared.
type booksSoak struct {
	soak
	meter *unifapi.Meter
	sends atomic.Uint64
	// config is the server's.
	config unifapitest.Config

	// The rest is guarded by mu.
	served, hasDeadline map[string]bool      // by id
	besidePoison        map[string]bool      // by id: it was in a batch that failed for another's sake
	confirmed           map[string]time.Time // by operation: when a bill first showed a credit a record
	unsent              []string             // ids that only one call asked for
	// arrived and lost add up the bills that reached a client and those that did not.
	// held adds up the most that the meter should hold for the sends whose answers did not.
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
	query := req.URL.Query()
	ids := soakID.FindAllString(req.URL.Path+" "+query.Get("ids")+query.Get("q")+" "+string(asked), -1)
	poisoned := answer.Status == http.StatusOK && slices.ContainsFunc(ids, isPoison)
	if poisoned {
		const failure = `{"error":{"type":"response_shape_error","message":"A record is malformed.","billing":%s}}`
		resp.StatusCode = http.StatusInternalServerError
		resp.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(failure, gjson.Get(answer.Body, "billing").Raw)))
	}
	s.mu.Lock()
	for _, id := range ids {
		s.besidePoison[id] = s.besidePoison[id] || poisoned && !isPoison(id)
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
	op := soakID.ReplaceAllString(req.URL.Path, "")
	if arrives {
		s.arrived += answer.Credits()
		b := answer.Parse().Billing
		if b.RecordsCharged > 0 && b.CreditsCharged == float64(b.RecordsCharged) && s.confirmed[op].IsZero() {
			s.confirmed[op] = time.Now()
		}
	} else {
		s.lost, s.held = s.lost+answer.Credits(), s.held+s.mostHeld(req, op, len(ids))
	}
	if err != nil {
		return nil, err
	}
	resp.Body = s.body(resp.Body)
	return resp, nil
}

func isPoison(id string) bool { return strings.HasPrefix(id, soakPoison) }

// mostHeld is the most that the meter should hold for a send of so many ids, whose bill is lost.
// That is its price if the listed prices are in force and a bill has confirmed them, or else its cap.
func (s *booksSoak) mostHeld(req *http.Request, op string, ids int) float64 {
	held, _ := strconv.ParseFloat(req.Header.Get("X-Unifapi-Max-Credits"), 64)
	at, confirmed := s.confirmed[op]
	if !confirmed || !at.Before(time.Now()) || s.config.PriceFactor > 1 || s.config.MinCredits > 0 {
		return held
	}
	least := map[string]int{
		"/tiktok/search/videos": soakRows, "/seo/keywords/intent": 10,
		"/seo/keywords/overview": 50, "/seo/backlinks/bulk-pages-summary": 50,
	}
	return min(held, float64(max(ids, least[op])))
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
	lookup, missing, rows := soakLookups[random.IntN(len(soakLookups))], random.IntN(12) == 0, 0
	isArray := lookup.body != ""
	value := id
	switch {
	case missing && isArray:
		id = "404404" + id
		value = "missing" + id
	case missing:
		id = "404404" + id
		value = id
	case random.IntN(20) == 0: // a dear call, which is never batched
		rows, isArray = soakRows, false
		lookup.path, lookup.body = fmt.Sprint("/tiktok/search/videos?q=", id, "&limit=", rows), ""
	case !popular && random.IntN(100) == 0:
		id = soakPoison + id
		value = id
	}
	url, body := strings.Replace(lookup.path, "%s", value, 1), strings.Replace(lookup.body, "%s", value, 1)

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

	req := rig.Request(ctx, http.MethodGet, url, nil)
	if isArray {
		req = rig.Request(ctx, http.MethodPost, url, strings.NewReader(body))
		req.Header.Set("Content-Type", "application/json")
		url += " " + body
	}
	got := rig.Finish(clients[random.IntN(len(clients))].Do(req))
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
	case isPoison(id):
		s.t.Errorf("%s cannot be served, but got %s", url, got.Body)
	case rows > 0:
		if strings.Count(got.Body, `"id":`) < rows && !got.Parse().Billing.TruncatedDueToBalance {
			s.t.Errorf("%s was cut short with no sign of it: %s", url, got.Body)
		}
	case isArray:
		if !isAnswerTo(got.Body, id, missing) {
			s.t.Errorf("%s got an answer that is not its own: %s", url, got.Body)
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
	answered := got.Status == http.StatusOK
	for name, happened := range map[string]bool{
		"answered": answered, "missing": got.Status == http.StatusNotFound, "not sent": unsent,
		"merged": e.Merged, "cached": e.Cached, "spare": e.Spare, "limit": errors.Is(got.Err, unifapi.ErrSpendLimit),
		"batched": e.Batched && !isArray, "batched array": e.Batched && isArray,
		"missing from a batched array":  answered && e.Batched && isArray && missing,
		"recovered from a failed batch": answered && s.besidePoison[id] && !popular,
	} {
		if happened {
			s.outcomes[name]++
		}
	}
}

// isAnswerTo reports whether body is what an array of one value gets: the record with this id, or
// none if it is missing, and no word of any other id.
func isAnswerTo(body, id string, missing bool) bool {
	results := gjson.Get(body, "data.results")
	for _, named := range soakID.FindAllString(gjson.Get(body, "data").Raw, -1) {
		if named != id {
			return false
		}
	}
	if missing {
		return results.Raw == "[]"
	}
	return len(results.Array()) == 1 && strings.Contains(results.Raw, id)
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
	if s.outcomes["limit"] > 0 && spent+s.held <= limit-float64(soakLeastCap*s.config.PriceFactor) {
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
		meter: &unifapi.Meter{Limit: limit}, served: map[string]bool{}, hasDeadline: map[string]bool{},
		besidePoison: map[string]bool{}, confirmed: map[string]time.Time{},
	}
	random := s.dice(0)
	s.config = unifapitest.Config{
		Credits: 1 << 30, Batches: soakBatches[job%len(soakBatches)], RefuseOverCap: random.IntN(2) == 0,
		PriceFactor: []int{1, 1, 3}[job%3], MinCredits: []int{0, 0, 10}[random.IntN(3)],
	}
	s.server = unifapitest.NewMemoryServer(s.config)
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
	s.served, s.hasDeadline, s.besidePoison, s.unsent = nil, nil, nil, nil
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
	rig.Long(t)
	const short = 600
	total := map[string]int64{}
	for job := range 1 + max(int(*soakCalls/2/short), len(soakBatches)) {
		calls, limit := int64(short), []float64{0, 2000, 6000, 12_000}[(uint64(job)+*rig.Seed)%4]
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
	for _, name := range []string{
		"missing", "not sent", "batched", "batched array", "missing from a batched array",
		"recovered from a failed batch", "merged", "cached", "spare", "limit",
	} {
		if total[name] == 0 {
			t.Errorf("no call ended as %q, so that was not tested", name)
		}
	}
}
