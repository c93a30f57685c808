package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/replay"
)

// testedPath is the path of the call under test. Calls to other paths prepare for it.
const testedPath = "/tested"

// onTestedPath takes the actions in order for testedPath, and then repeats the
// last. It answers other paths with a 200.
func onTestedPath(actions ...action) func(arrival) action {
	return func(a arrival) action {
		if a.path != testedPath {
			return answer200
		}
		return actions[min(a.nth, len(actions))-1]
	}
}

// onTestedEvent calls f for each event of this kind on testedPath.
func onTestedEvent(kind unifapi.EventKind, f func()) unifapi.Option {
	return unifapi.WithHook(func(e unifapi.Event) {
		if e.Kind == kind && e.Path == testedPath {
			f()
		}
	})
}

// patientContext ends a call that would otherwise hang or repeat for ever.
func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// withIdleConns returns an HTTP/1.1 server, and a client with n idle connections to it.
func withIdleConns(t *testing.T, n int, decide func(arrival) action, opts ...unifapi.Option) (*wireServer, *http.Client) {
	var together sync.WaitGroup
	together.Add(n)
	server := newWireServer(t, overHTTP1, func(a arrival) action {
		if a.path == "/together" {
			together.Done()
			together.Wait()
		}
		return decide(a)
	}).listen(t)
	client := server.client(opts...)
	rig.InTurn(t, client, 1) // shows the quota, so that calls may overlap
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() { rig.Get(t.Context(), client, "/together").Want(t, http.StatusOK) })
	}
	calls.Wait()
	return server, client
}

// eachBase runs f for the default transport and for one of the caller's own.
func eachBase(t *testing.T, f func(*testing.T, ...unifapi.Option)) {
	t.Run("the default transport", func(t *testing.T) { f(t) })
	t.Run("the caller's transport", func(t *testing.T) { f(t, unifapi.WithTransport(&http.Transport{MaxIdleConnsPerHost: 100})) })
}

// wantTwoCountedArrivals checks a call that failed both when it was first
// written and when net/http repeated it.
func wantTwoCountedArrivals(t *testing.T, server *wireServer, err error, sends, spent int) {
	t.Helper()
	if err == nil || errors.Is(err, unifapi.ErrNotSent) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want an error that is neither unsent nor a context's", err)
	}
	if arrivals := len(server.arrived(testedPath)); arrivals != 2 || sends != 2 || spent != 2 {
		t.Errorf("%d arrivals, %d sends shown to the hook and %d slots spent; want 2 of each", arrivals, sends, spent)
	}
}

func TestWireADroppedGETArrivesTwiceAtMost(t *testing.T) {
	for _, drop := range []action{closeConn, resetConn} {
		t.Run(string(drop), func(t *testing.T) {
			eachBase(t, func(t *testing.T, opts ...unifapi.Option) {
				var sends atomic.Int32
				server, client := withIdleConns(t, 30, onTestedPath(drop), append(opts, onTestedEvent(unifapi.EventSend, func() { sends.Add(1) }))...)
				before := rig.Snapshot(client).Remaining
				err := rig.Get(patientContext(t), client, testedPath).Err
				wantTwoCountedArrivals(t, server, err, int(sends.Load()), before-rig.Snapshot(client).Remaining)
			})
		})
	}
}

func TestWireAGETSurvivesStaleConnections(t *testing.T) {
	eachBase(t, func(t *testing.T, opts ...unifapi.Option) {
		// As behind a router that has forgotten them, only writing shows that they are stale.
		_, client := withIdleConns(t, 30, func(a arrival) action {
			if a.path == testedPath && a.reused {
				return resetConn
			}
			return answer200
		}, opts...)
		rig.Get(patientContext(t), client, testedPath).Want(t, http.StatusOK)
	})
}

// Servers tend to close an idle connection after a minute.
func TestWireIdleConnectionsAreClosedWithinAMinute(t *testing.T) {
	if idle := defaultTransport().IdleConnTimeout; idle <= 0 || idle >= time.Minute {
		t.Errorf("connections idle for %v", idle)
	}
}

func TestWireARejectedStreamArrivesTwiceAtMost(t *testing.T) {
	for _, reject := range []action{protocolError, refusedStream, goAway} {
		t.Run(string(reject), func(t *testing.T) {
			t.Parallel() // net/http may wait a second before it tries a third time
			ctx, cancel := context.WithCancel(patientContext(t))
			defer cancel()
			server := newWireServer(t, overHTTP2, func(a arrival) action {
				if a.nth > 2 {
					cancel() // the test has failed
				}
				return onTestedPath(reject)(a)
			}).listen(t)
			var sends atomic.Int32
			client := server.client(onTestedEvent(unifapi.EventSend, func() { sends.Add(1) }))
			rig.InTurn(t, client, 1)
			before := rig.Snapshot(client).Remaining
			err := rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, testedPath, strings.NewReader("{}")))).Err
			wantTwoCountedArrivals(t, server, err, int(sends.Load()), before-rig.Snapshot(client).Remaining)
		})
	}
}

func TestWireAPOSTWithoutGetBodySurvivesAGracefulGOAWAY(t *testing.T) {
	const body = `{"keywords":["tea"]}`
	server := newWireServer(t, overHTTP2, onTestedPath(goAway, answer200)).listen(t)
	client := server.client()
	rig.InTurn(t, client, 1)
	opaque := io.MultiReader(strings.NewReader(body)) // NewRequest cannot make a GetBody for it
	rig.Finish(client.Do(rig.Request(patientContext(t), http.MethodPost, testedPath, opaque))).Want(t, http.StatusOK)
	if got := server.arrived(testedPath); len(got) != 2 || got[1].conn == got[0].conn || got[1].body != body {
		t.Errorf("got %+v, want the whole body on a new connection", got)
	}
}

func TestWireADeadHTTP2ConnectionIsReplaced(t *testing.T) {
	wireCertificate() // it opens a socket, which a bubble must not
	for _, patience := range []time.Duration{5 * sec, time.Hour} {
		rig.Bubble(t, fmt.Sprint("calls that wait for ", patience), func(t *testing.T) {
			server := newWireServer(t, overHTTP2, func(a arrival) action {
				if a.conn == 1 && a.reused {
					return swallow
				}
				return answer200
			})
			server.url = "https://127.0.0.1"
			base := trustingTransport()
			base.DialContext = server.dialInMemory
			client := server.client(unifapi.WithTransport(base))
			rig.InTurn(t, client, 1)

			died := time.Now()
			for rig.GetWithin(patience, client).Status != http.StatusOK && time.Since(died) < time.Minute {
				time.Sleep(sec)
			}
			if took := time.Since(died); took > 45*sec || server.conns.Load() != 2 {
				t.Errorf("%v passed, with %d connections; want an answer on the second within 45s", took, server.conns.Load())
			}
		})
	}
}

func TestWireAnUnsentCauseDoesNotMakeSentCallsUnsent(t *testing.T) {
	eachProtocol(t, "errgroup", func(t *testing.T, p protocol) {
		const calls = 59
		var inFlight sync.WaitGroup
		inFlight.Add(calls)
		server := newWireServer(t, p, func(a arrival) action {
			if a.path == testedPath {
				inFlight.Done()
			}
			return onTestedPath(stall)(a)
		}).listen(t)
		client := server.client()
		rig.InTurn(t, client, 1)
		before := rig.Snapshot(client).Remaining

		group, ctx := errgroup.WithContext(t.Context())
		for range calls {
			group.Go(func() error {
				err := rig.Get(ctx, client, testedPath).Err
				if errors.Is(err, unifapi.ErrNotSent) || !errors.Is(err, context.Canceled) {
					t.Errorf("a call in flight got %v", err)
				}
				return err
			})
		}
		inFlight.Wait()
		group.Go(func() error { return rig.GetWithin(-sec, client).Err })
		if err := group.Wait(); !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("the cause was %v, want an unsent call's error", err)
		}
		if spent := before - rig.Snapshot(client).Remaining; spent != calls {
			t.Errorf("%d slots stayed spent, want %d", spent, calls)
		}
	})
}

func TestWireOnlyFree429sAreUnsent(t *testing.T) {
	for _, c := range []struct {
		protocol protocol
		actions  []action
		unsent   bool
	}{
		{overHTTP1, []action{answerFree429}, true},
		{overHTTP2, []action{answerFree429}, true},
		{overHTTP1, []action{answerBilled429}, false},
		{overHTTP2, []action{answerBilled429}, false},
		{overHTTP1, []action{closeConn, answerFree429}, false},
		{overHTTP2, []action{protocolError, answerFree429}, false},
	} {
		t.Run(fmt.Sprint(c.actions, " over ", c.protocol), func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			server := newWireServer(t, c.protocol, onTestedPath(c.actions...)).listen(t)
			var sends atomic.Int32
			client := server.client(onTestedEvent(unifapi.EventRetry, cancel), onTestedEvent(unifapi.EventSend, func() { sends.Add(1) }))
			rig.InTurn(t, client, 1)
			if err := rig.Get(ctx, client, testedPath).Err; !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) != c.unsent {
				t.Errorf("got %v, want a cancellation with unsent=%v", err, c.unsent)
			}
			if arrivals := len(server.arrived(testedPath)); arrivals != len(c.actions) || int(sends.Load()) != arrivals {
				t.Errorf("%d arrivals and %d sends, want %d of each", arrivals, sends.Load(), len(c.actions))
			}
		})
	}
}

func TestWireABadCertificateIsNotRetried(t *testing.T) {
	otherName := trustingTransport()
	otherName.TLSClientConfig.ServerName = "other.invalid"
	for name, base := range map[string]*http.Transport{"an unknown authority": {}, "another name": otherName} {
		t.Run(name, func(t *testing.T) {
			server := newWireServer(t, overHTTP2, onTestedPath(answer200)).listen(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			client := server.client(unifapi.WithTransport(base), unifapi.WithServerErrorRetries(), onTestedEvent(unifapi.EventRetry, func() {
				t.Error("the call is to be retried")
				cancel()
			}))
			err := rig.Get(ctx, client, testedPath).Err
			if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok || !errors.Is(err, unifapi.ErrNotSent) || server.conns.Load() != 1 {
				t.Errorf("got %v after %d connections", err, server.conns.Load())
			}
		})
	}
}

// inPool makes a typed call to testedPath for each of n inputs, one at a time.
func inPool(ctx context.Context, client *http.Client, n int) (errs []error) {
	for result := range pool.Map(ctx, slices.Values(make([]int, n)), func(ctx context.Context, _ int) (*unifapi.Response[struct{}], error) {
		return unifapi.Get[struct{}](ctx, client, testedPath, nil)
	}, pool.WithWorkers(1)) {
		errs = append(errs, result.Err)
	}
	return errs
}

func TestWireAPoolStopsOnAFailureThatAllCallsShare(t *testing.T) {
	server := newWireServer(t, overHTTP2, onTestedPath(answer200)).listen(t)
	withKey := func(key string) *http.Client {
		return unifapi.NewClient(key, unifapi.WithBaseURL(server.url), unifapi.WithPrivatePacer())
	}
	for want, client := range map[string]*http.Client{
		"no API key":       withKey(""),
		"key has a space":  withKey("two words"),
		"WithMaxRetries":   server.client(unifapi.WithMaxRetries(-1)),
		"an option is nil": server.client(nil),
		"certificate":      withKey(rig.Key),
	} {
		errs := inPool(t.Context(), client, 5)
		if last := errs[len(errs)-1]; len(errs) != 2 || !errors.Is(last, pool.ErrStopped) || !strings.Contains(last.Error(), want) {
			t.Errorf("%s: got %d results, ending in %v", want, len(errs), last)
		}
	}
}

func TestWireAnInterruptedBackoffTellsTheLastFailure(t *testing.T) {
	errShutdown := errors.New("shutting down")
	for _, c := range []struct {
		lastFailure string
		action      action
		dialFails   bool
		unsent      bool
	}{
		{lastFailure: "503", action: answer503},
		{lastFailure: "429", action: answerFree429, unsent: true},
		{lastFailure: "connection refused", dialFails: true, unsent: true},
	} {
		for _, pooled := range []bool{false, true} {
			eachProtocol(t, fmt.Sprintf("%s, pooled=%v", c.lastFailure, pooled), func(t *testing.T, p protocol) {
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				server := newWireServer(t, p, onTestedPath(c.action)).listen(t)
				base := trustingTransport()
				if c.dialFails {
					base.DialContext = func(context.Context, string, string) (net.Conn, error) {
						return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
					}
				}
				client := server.client(unifapi.WithTransport(base), unifapi.WithServerErrorRetries(),
					onTestedEvent(unifapi.EventRetry, func() { cancel(errShutdown) }))

				var err error
				if pooled {
					err = inPool(ctx, client, 1)[0]
				} else {
					err = rig.Get(ctx, client, testedPath).Err
				}
				if !errors.Is(err, context.Canceled) || !errors.Is(err, errShutdown) || errors.Is(err, pool.ErrStopped) != pooled {
					t.Fatalf("got %v, which does not match the interruption", err)
				}
				// The server's port may have a status's digits in it.
				if text := strings.ReplaceAll(err.Error(), server.url, ""); !strings.Contains(text, c.lastFailure) || errors.Is(err, unifapi.ErrNotSent) != c.unsent {
					t.Errorf("got %v, want the last failure and unsent=%v", err, c.unsent)
				}
			})
		}
	}
}

func TestARepeatDoesNotSpoilARecording(t *testing.T) {
	var arrivals atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if arrivals.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	recorder := replay.Record(filepath.Join(t.TempDir(), "a.har"), server.Client().Transport)
	rig.InTurn(t, unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(recorder), unifapi.WithPrivatePacer()), 2)
	if err := recorder.Close(); err != nil || arrivals.Load() != 3 {
		t.Errorf("got %v after %d arrivals", err, arrivals.Load())
	}
}
