package rig

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

// Bubble runs a subtest in virtual time.
func Bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// Seed is the flag -seed.
var Seed = flag.Uint64("seed", 1, "seed of the simulations and property tests")

// Long skips a long simulation, unless -run asks for it. "-run ." asks for every test.
func Long(t *testing.T) {
	if flag.Lookup("test.run").Value.String() == "" {
		t.Skip(`it is long; "go test -run ." includes it`)
	}
}

// Outcome is a call's response, read and closed, or its error.
type Outcome struct {
	Status int
	Body   string
	Err    error
}

// Finish reads and closes a response.
func Finish(resp *http.Response, err error) Outcome {
	if err != nil {
		return Outcome{Err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return Outcome{resp.StatusCode, string(body), err}
}

// Request returns a request, and panics if it is malformed.
func Request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

// Get makes a GET, with a header of "Name: value" lines.
func Get(ctx context.Context, client *http.Client, url string, header ...string) Outcome {
	req := Request(ctx, http.MethodGet, url, nil)
	req.Header = ParseHeader(strings.Join(header, "\n"))
	return Finish(client.Do(req))
}

// GetWithin makes a GET with a timeout of d.
func GetWithin(d time.Duration, client *http.Client) Outcome {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return Get(ctx, client, "/x")
}

// GetAs makes a GET with a key of its own.
func GetAs(ctx context.Context, client *http.Client, key, url string) Outcome {
	return Get(ctx, client, url, "Authorization: Bearer "+key)
}

// Start begins n calls that must each end in a 200, and returns a wait for them.
func Start(t *testing.T, client *http.Client, n int) (wait func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { Get(t.Context(), client, "/x").Want(t, http.StatusOK) })
	}
	return wg.Wait
}

// StartInOrder begins n calls, each once the one before has been sent or queued.
func StartInOrder(t *testing.T, client *http.Client, n int) (wait func()) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { Get(t.Context(), client, "/"+strconv.Itoa(i)) })
		synctest.Wait()
	}
	return wg.Wait
}

// InTurn makes n calls one after another, each of which must end in a 200.
func InTurn(t *testing.T, client *http.Client, n int) {
	t.Helper()
	for range n {
		Get(t.Context(), client, "/x").Want(t, http.StatusOK)
	}
}

// Snapshot returns the snapshot of a unifapi client.
func Snapshot(client *http.Client) unifapi.Snapshot {
	return client.Transport.(*unifapi.Transport).Snapshot()
}

// Begin starts a GET, lets it join whatever it joins, and returns a wait for its outcome.
func Begin(ctx context.Context, client *http.Client, url string, header ...string) func() Outcome {
	done := make(chan Outcome, 1)
	go func() { done <- Get(ctx, client, url, header...) }()
	synctest.Wait()
	return sync.OnceValue(func() Outcome { return <-done })
}

// GetInPool makes a GET in a pool, and returns a way to stop it and a wait for its outcome.
func GetInPool(t *testing.T, client *http.Client, url string) (stop func(), wait func() Outcome) {
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan Outcome, 1)
	go func() {
		for r := range pool.Map(ctx, slices.Values([]string{url}), func(ctx context.Context, url string) (Outcome, error) {
			return Get(ctx, client, url), nil
		}) {
			done <- r.Value
		}
	}()
	synctest.Wait()
	return stop, func() Outcome { return <-done }
}

// Parsed is the parts of an outcome's envelope.
type Parsed struct {
	RequestID string `json:"request_id"`
	Data      json.RawMessage
	Billing   unifapi.Billing
	Error     struct {
		Type    string
		Billing unifapi.Billing
	}
}

// Parse decodes as much of the body as it can.
func (o Outcome) Parse() (p Parsed) {
	_ = json.Unmarshal([]byte(o.Body), &p)
	return p
}

// Credits is the charge that the body shows.
func (o Outcome) Credits() float64 {
	return o.Parse().Billing.CreditsCharged + o.Parse().Error.Billing.CreditsCharged
}

// Want checks that the call was answered with this status.
func (o Outcome) Want(t *testing.T, status int) {
	t.Helper()
	if o.Err != nil || o.Status != status {
		t.Errorf("got status %d and error %v, want status %d", o.Status, o.Err, status)
	}
}

// WantUnsentAtOnce checks that a call fails unsent for this cause, in no more time than a lookup collects.
func WantUnsentAtOnce(t *testing.T, wait func() Outcome, cause error) {
	t.Helper()
	began := time.Now()
	err := wait().Err
	if !errors.Is(err, cause) || !errors.Is(err, unifapi.ErrNotSent) || time.Since(began) > 20*time.Millisecond {
		t.Errorf("got %v after %v", err, time.Since(began))
	}
}

// WantDeadlineError checks that a call failed unsent, with its turn due within a second of retryAt.
func WantDeadlineError(t *testing.T, err error, retryAt time.Time) {
	t.Helper()
	typed, ok := errors.AsType[*unifapi.DeadlineError](err)
	timeout, _ := errors.AsType[net.Error](err)
	if !ok || !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, unifapi.ErrNotSent) || !timeout.Timeout() {
		t.Errorf("got %v, want an unsent DeadlineError", err)
	} else if typed.RetryAt.Sub(retryAt).Abs() > time.Second {
		t.Errorf("RetryAt is %v, want about %v", typed.RetryAt, retryAt)
	}
}

// WantServed checks that server has served so many calls, and refused none.
func WantServed(t *testing.T, server *unifapitest.Server, served int) {
	t.Helper()
	if got := server.Counts(); got.Served != served || got.Refused > 0 {
		t.Errorf("the server saw %+v, want %d served and none refused", got, served)
	}
}
