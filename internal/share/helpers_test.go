package share

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms, sec = time.Millisecond, time.Second

// world is a table, and jobs for it that need no gate and no network.
type world struct {
	Table
	start time.Time
	// Each attempt first waits queue for its slot, then dial for its connection, and then
	// takes a second.
	queue, dial time.Duration
	// reply answers an attempt for values. A 429 is retried after 10 s.
	reply func(values []string) Attempt

	logMu  sync.Mutex
	asked  []string // each attempt's values
	stored []string // bodies
}

// inWorld runs a subtest in virtual time, and checks that the table is left empty.
func inWorld(t *testing.T, name string, f func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{start: time.Now(), reply: records}
			f(t, w)
			time.Sleep(time.Hour)
			w.mu.Lock()
			defer w.mu.Unlock()
			if len(w.items)+len(w.abandoned)+w.saving > 0 {
				t.Errorf("%d items, %d abandoned jobs and %d stores are left", len(w.items), len(w.abandoned), w.saving)
			}
		})
	})
}

func response(status int, body string) Attempt {
	return Attempt{
		Response: &http.Response{StatusCode: status}, Body: wire.Body{Data: []byte(body)},
		Bill: envelope.ReadBill(status, []byte(body), true), Billable: status != http.StatusTooManyRequests,
	}
}

// records answers as the API does, at a credit a record. Ids that start with 404 are missing.
func records(values []string) Attempt {
	var found []string
	for _, v := range values {
		if !strings.HasPrefix(v, "404") {
			found = append(found, fmt.Sprintf(`{"id":%q}`, v))
		}
	}
	data := "[" + strings.Join(found, ",") + "]"
	switch {
	case len(values) == 0:
		data, found = "{}", []string{""}
	case len(values) == 1 && found == nil:
		return response(404, `{"error":{"type":"not_found"}}`)
	case len(values) == 1:
		data = found[0]
	}
	return response(200, fmt.Sprintf(`{"data":%s,"billing":{"credits_charged":%d,"records_charged":%[2]d}}`, data, len(found)))
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// run is a job, as the root package would make it.
func (w *world) run(ctx context.Context, p Party) (Attempt, error) {
	for {
		if err := halt.Sleep(ctx, w.queue); err != nil {
			return Attempt{}, err
		}
		x := wire.NewExchange(time.Hour, nil)
		values, err := p.Sending(x, math.MaxInt)
		if err != nil {
			return Attempt{}, err
		}
		_ = halt.Sleep(ctx, w.dial) // Do reports an error
		_, failure := x.Do(ctx, baseFunc(func(req *http.Request) (*http.Response, error) {
			w.note(&w.asked, strings.Join(values, ","))
			return new(http.Response), halt.Sleep(req.Context(), sec)
		}), new(http.Request))
		if failure != nil {
			return Attempt{Err: failure.Err, Billable: failure.Reach == wire.Arrived}, nil
		}
		a, retry := w.reply(values), Retry{At: time.Now().Add(10 * sec), Needs: sec, Backoff: true}
		if a.Response.StatusCode != http.StatusTooManyRequests || !p.Retrying(a, retry) {
			return a, nil
		}
		_ = halt.Sleep(ctx, 10*sec) // the next round reports an error
	}
}

func (w *world) note(list *[]string, text string) {
	w.logMu.Lock()
	defer w.logMu.Unlock()
	*list = append(*list, text)
}

func (w *world) wantAsked(t *testing.T, want ...string) {
	t.Helper()
	w.logMu.Lock()
	defer w.logMu.Unlock()
	if !slices.Equal(w.asked, want) {
		t.Errorf("the server was asked for %q, want %q", w.asked, want)
	}
}

// ask is one caller. Times run from when it comes.
type ask struct {
	// id makes it a lookup. All asks with none are for one other request.
	id                       string
	cancelAfter, stopAfter   time.Duration
	within, maxWait          time.Duration
	fresh, store, lone, solo bool
	soloHash                 Hash
}

// call starts a caller, and returns a wait for an account of its result.
func (w *world) call(a ask) (wait func() string) {
	done := make(chan string, 1)
	go func() {
		r := w.await(a)
		done <- fmt.Sprint(time.Since(w.start), " ", describe(r))
	}()
	synctest.Wait()
	return sync.OnceValue(func() string { return <-done })
}

func (w *world) await(a ask) Result {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := Caller{Caller: gate.Caller{Since: time.Now()}}
	if a.cancelAfter > 0 {
		defer time.AfterFunc(a.cancelAfter, cancel).Stop()
	}
	if a.stopAfter > 0 {
		pool, stop := context.WithTimeout(context.Background(), a.stopAfter)
		defer stop()
		c.Stop = &halt.Signal{Stop: pool, Why: func() error { return fmt.Errorf("stopped") }}
	}
	if a.within > 0 {
		c.Deadline = c.Since.Add(a.within)
	}
	if a.maxWait > 0 {
		c.SendBy = c.Since.Add(a.maxWait)
	}
	r := Request{Run: func(ctx context.Context, g *Group) { g.Finish(w.run(ctx, g)) }}
	r.Form, r.Value, _ = operation.Request{Method: http.MethodGet, Path: "/x/users/" + a.id}.Batchable()
	if a.store {
		r.Save = func(answer Attempt) {
			time.Sleep(sec)
			w.note(&w.stored, string(answer.Body.Data))
		}
	}
	if a.lone {
		lone := NewLone(c)
		return lone.Finish(w.run(ctx, lone))
	}
	var item *Item
	if a.solo {
		item = w.OpenPrivate(a.soloHash)
	} else {
		item = w.Open(sha256.Sum256([]byte(a.id)), a.fresh)
	}
	defer item.Close()
	return item.Await(ctx, c, r)
}

// describe tells a result as, for example, "200, 1 sent, 1 credits, billable".
func describe(r Result) string {
	var parts []string
	if r.Last.Response != nil {
		parts = append(parts, fmt.Sprint(r.Last.Response.StatusCode))
	}
	for _, err := range []error{r.Cause, r.Last.Err} {
		if err != nil {
			line, _, _ := strings.Cut(err.Error(), "\n")
			parts = append(parts, line)
		}
	}
	parts = append(parts, fmt.Sprint(r.Sends, " sent"), fmt.Sprint(r.Credits, " credits"))
	if r.Billable {
		parts = append(parts, "billable")
	}
	if r.Merged {
		parts = append(parts, "merged")
	}
	return strings.Join(parts, ", ")
}

func want(t *testing.T, wait func() string, want string) {
	t.Helper()
	if got := wait(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// refuseFirst answers the first n attempts with a 429.
func (w *world) refuseFirst(n int) {
	w.reply = func(values []string) Attempt {
		n--
		if n >= 0 {
			return response(429, "")
		}
		return records(values)
	}
}
