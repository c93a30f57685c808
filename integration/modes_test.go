package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// collecting is how long a lookup waits for others to join it.
const collecting = 20 * ms

// features is one way to set a client up. A call must behave alike under all of them,
// but for the time that a lookup spends collecting.
type features struct {
	name                     string
	batched, cached, metered bool
	// paired gives each lookup a second member, which must end as the first does.
	paired bool
}

type modes []features

var allModes = modes{
	{name: "plain"},
	{name: "batched", batched: true},
	{name: "paired", batched: true, paired: true},
	{name: "cached", cached: true},
	{name: "metered", metered: true},
	{name: "all", batched: true, cached: true, metered: true},
}

// These are for tests that choose their own lookups.
var (
	unpairedModes = allModes.where(func(f features) bool { return !f.paired })
	batchedModes  = unpairedModes.where(func(f features) bool { return f.batched })
	cachedModes   = unpairedModes.where(func(f features) bool { return f.cached })
	meteredModes  = unpairedModes.where(func(f features) bool { return f.metered })
	keepingModes  = unpairedModes.where(features.keepsAnswers)
)

// keepsAnswers reports whether a call that was written runs on after its caller has left.
func (f features) keepsAnswers() bool { return f.cached || f.metered }

func (all modes) where(keep func(features) bool) modes {
	return slices.DeleteFunc(slices.Clone(all), func(f features) bool { return !keep(f) })
}

// run runs test in each mode, in virtual time. An empty name adds no level of subtests.
func (all modes) run(t *testing.T, name string, test func(*testing.T, *mode)) {
	t.Helper()
	for _, f := range all {
		rig.Bubble(t, strings.TrimPrefix(name+"/"+f.name, "/"), func(t *testing.T) {
			if f.keepsAnswers() {
				defer time.Sleep(time.Hour) // for calls that outlast their callers
			}
			test(t, &mode{features: f, t: t})
		})
	}
}

// mode makes the clients and servers of one test, with its features.
type mode struct {
	features
	t *testing.T

	mu        sync.Mutex
	lookups   int
	lastBegan time.Time     // of the latest lookup
	collected time.Duration // the time during which some lookup may have been collecting
}

// options turns the features on, and then applies opts.
func (m *mode) options(opts ...unifapi.Option) (all []unifapi.Option) {
	if m.batched {
		all = append(all, unifapi.WithBatching())
	}
	if m.cached {
		all = append(all, unifapi.WithCache(new(sim.Store), time.Hour))
	}
	if m.metered {
		all = append(all, unifapi.WithMeter(&unifapi.Meter{Limit: 1e9}))
	}
	return append(all, opts...)
}

// answer is a sound answer to each lookup, or pair of them, that [mode.client] makes.
func (m *mode) answer() string {
	if m.paired {
		return `{"data":[{"id":"1"},{"id":"2"}],"billing":{"credits_charged":2,"records_charged":2}}`
	}
	return rig.Sound
}

// server returns a stand-in that gives the mode's answer.
func (m *mode) server(rule unifapitest.Rule, latency time.Duration) *unifapitest.Server {
	answer := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, m.answer()) }
	return unifapitest.NewMemoryServer(unifapitest.Config{Rule: rule, Latency: latency, Handler: http.HandlerFunc(answer)})
}

// client returns a client for server that has the features. It turns each GET for a path of one
// segment, such as /x, into a lookup, so that the call takes the path of a batch. No two of
// these can be merged, batched together or answered from the cache, so each makes its own sends.
func (m *mode) client(server clientMaker, opts ...unifapi.Option) *http.Client {
	return &http.Client{Transport: lookupMaker{m, server.Client(m.options(opts...)...).Transport.(*unifapi.Transport)}}
}

// clientMaker is a stand-in or a script.
type clientMaker interface {
	Client(...unifapi.Option) *http.Client
}

// snapshot returns the snapshot of a mode's client.
func snapshot(client *http.Client) unifapi.Snapshot { return client.Transport.(lookupMaker).Snapshot() }

// callHeader carries the path that a test asked for.
const callHeader = "X-Call"

// lookupMaker is the transport of a mode's client.
type lookupMaker struct {
	mode *mode
	*unifapi.Transport
}

func (l lookupMaker) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet || path.Dir(req.URL.Path) != "/" {
		return l.Transport.RoundTrip(req)
	}
	number := l.mode.beginLookup()
	lookUp := func(id string) (*http.Response, error) {
		lookup := req.Clone(req.Context())
		lookup.Header.Set(callHeader, req.URL.Path)
		lookup.URL.Path, lookup.URL.RawQuery = "/x/users/"+id, fmt.Sprint("expansions=", number)
		return l.Transport.RoundTrip(lookup)
	}
	if !l.mode.paired {
		return lookUp("1")
	}

	second := make(chan string, 1)
	go func() {
		resp, err := lookUp("2")
		how := ending(resp, err)
		rig.Finish(resp, err)
		second <- how
	}()
	resp, err := lookUp("1")
	if a, b := ending(resp, err), <-second; a != b {
		l.mode.t.Errorf("the members of %s ended differently:\n%s\n%s", req.URL.Path, a, b)
	}
	return resp, err
}

// ending describes how a call has just ended.
func ending(resp *http.Response, err error) string {
	now := time.Now().Format(time.StampMilli)
	if err == nil {
		return fmt.Sprint(now, ": status ", resp.StatusCode)
	}
	_, early := errors.AsType[*unifapi.DeadlineError](err)
	return fmt.Sprintf("%s: unsent %v, cancelled %v, timed out %v, DeadlineError %v", now,
		errors.Is(err, unifapi.ErrNotSent), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), early)
}

// beginLookup numbers a lookup. With batching, it keeps lookups a nanosecond apart, so that
// they finish collecting in the order in which they began.
func (m *mode) beginLookup() (number int) {
	m.mu.Lock()
	m.lookups++
	number = m.lookups
	var delay time.Duration
	if m.batched {
		delay = max(time.Until(m.lastBegan.Add(time.Nanosecond)), 0)
		began := time.Now().Add(delay)
		m.collected += min(began.Sub(m.lastBegan), collecting)
		m.lastBegan = began
	}
	m.mu.Unlock()
	time.Sleep(delay)
	return number
}

// slack is the most by which collecting can have delayed anything so far.
func (m *mode) slack() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.collected
}

// about reports whether got is want, but for the slack.
func (m *mode) about(got, want time.Duration) bool { return want <= got && got <= want+m.slack() }

// took reports whether about so much time has passed since began.
func (m *mode) took(began time.Time, want time.Duration) bool {
	return m.about(time.Since(began), want)
}

// script is a [rig.Script] whose clients have a mode's features.
type script struct {
	*rig.Script
	mode *mode
}

// script returns a script in which each 200 that has no body gives the mode's answer.
func (m *mode) script(replies ...rig.Reply) script {
	replies = slices.Clone(replies)
	for i, r := range replies {
		if r.Status == 0 {
			replies[i].Body = cmp.Or(r.Body, m.answer())
		}
	}
	return script{rig.NewScript(replies...), m}
}

// Client is [mode.client] for this script.
func (s script) Client(opts ...unifapi.Option) *http.Client { return s.mode.client(s.Script, opts...) }

// WantSends checks the time of each send to the millisecond, but for the slack.
func (s script) WantSends(t *testing.T, want ...time.Duration) {
	t.Helper()
	var got []time.Duration
	for _, send := range s.Sends() {
		got = append(got, send.At.Round(ms))
	}
	if !slices.EqualFunc(got, want, s.mode.about) {
		t.Errorf("sent at %v, want %v with a slack of %v", got, want, s.mode.slack())
	}
}
