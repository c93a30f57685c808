package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const endless = -1

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i != n && yield(i); {
			i++
		}
	}
}

func lookUp(client *http.Client) func(context.Context, int) (int, error) {
	return func(ctx context.Context, i int) (int, error) {
		_, err := unifapi.Get[User](ctx, client, fmt.Sprint("/x/users/by/username/u", i), nil)
		return i, err
	}
}

func untilCancelled(ctx context.Context, _ int) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestEachInputOnceAsItFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []int
		for r := range pool.Map(t.Context(), upTo(5), func(_ context.Context, i int) (int, error) {
			time.Sleep(time.Duration(5-i) * time.Second)
			return 10 * i, []error{nil, &unifapi.Error{StatusCode: http.StatusNotFound}}[i%2]
		}) {
			if r.Index != r.Input || r.Value != 10*r.Input || (r.Err != nil) != (r.Input%2 == 1) {
				t.Errorf("got %+v", r)
			}
			got = append(got, r.Index)
		}
		if !slices.Equal(got, []int{4, 3, 2, 1, 0}) {
			t.Errorf("came in the order %v", got)
		}
	})
}

func TestASlowConsumerSlowsTheWork(t *testing.T) {
	for workers, opts := range map[int64][]pool.Option{64: nil, 3: {pool.WithWorkers(3)}} {
		synctest.Test(t, func(t *testing.T) {
			var started atomic.Int64
			var consumed int64
			for range pool.Map(t.Context(), upTo(endless),
				func(context.Context, int) (int64, error) { return started.Add(1), nil }, opts...) {
				time.Sleep(time.Second)
				if started.Load() != consumed+workers {
					t.Fatalf("%d started with %d consumed, on %d workers", started.Load(), consumed, workers)
				}
				consumed++
				if consumed == 200 {
					break
				}
			}
		})
	}
}

func TestGoodput(t *testing.T) {
	for _, rule := range []unifapitest.Rule{unifapitest.Anchored, unifapitest.Strict} {
		synctest.Test(t, func(t *testing.T) {
			scenario := sim.Scenario{Rule: rule, Seed: 1}
			server := scenario.Server()
			client := sim.Unifapi()(scenario.Network(server.Transport()))
			start := time.Now()
			_ = slices.Collect(pool.Map(t.Context(), upTo(1000),
				func(ctx context.Context, i int) (bool, error) { return sim.Call(ctx, client, i), nil }))
			took := time.Since(start)
			share := scenario.Limit().Elapsed.Seconds() / took.Seconds()
			t.Logf("%v: share %.1f%%", rule, 100*share)
			if got := server.Counts(); share < 0.98 || got != (unifapitest.Counts{Served: 1000}) {
				t.Errorf("the server saw %+v", got)
			}
		})
	}
}

func TestAStopKeepsWhatWasPaidFor(t *testing.T) {
	for _, c := range []struct {
		name    string
		config  unifapitest.Config
		timeout time.Duration
		cause   error
	}{
		{"401", unifapitest.Config{Keys: []string{"another"}}, time.Hour, pool.ErrStopped},
		{"402", unifapitest.Config{Credits: 100, Latency: 3 * time.Second}, time.Hour, pool.ErrStopped},
		{"context", unifapitest.Config{Latency: 3 * time.Second}, 4 * time.Second, context.DeadlineExceeded},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := unifapitest.NewMemoryServer(c.config)
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				results := slices.Collect(pool.Map(ctx, upTo(endless), lookUp(server.Client())))

				var paid, failed int
				seen := map[int]bool{}
				for _, r := range results {
					_, answered := errors.AsType[*unifapi.Error](r.Err)
					seen[r.Index] = true
					switch {
					case r.Err == nil:
						paid++
					case answered:
						failed++
					case !errors.Is(r.Err, unifapi.ErrNotSent) || !errors.Is(r.Err, pool.ErrStopped) ||
						!errors.Is(r.Err, c.cause):
						t.Errorf("input %d: %v", r.Index, r.Err)
					}
				}
				if got := server.Counts(); paid != got.Charged || paid+failed != got.Served+got.Unauthorized {
					t.Errorf("%d values and %d API errors were yielded, but the server saw %+v", paid, failed, got)
				}
				last := results[len(results)-1]
				if len(seen) != len(results) || last.Input != len(results)-1 ||
					!strings.Contains(fmt.Sprint(last.Err), "never started") {
					t.Errorf("%d results for %d inputs, ending in %+v", len(results), len(seen), last)
				}
			})
		})
	}
}

func TestAStopEndsTheWaitForARetry(t *testing.T) {
	for status, unsent := range map[int]bool{http.StatusTooManyRequests: true, http.StatusServiceUnavailable: false} {
		synctest.Test(t, func(t *testing.T) {
			fail := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", "30")
				w.WriteHeader(status)
			})
			server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: fail})
			client := server.Client(unifapi.WithServerErrorRetries())
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			start := time.Now()
			err := slices.Collect(pool.Map(ctx, upTo(1), lookUp(client)))[0].Err
			_, answered := errors.AsType[*unifapi.Error](err)
			if errors.Is(err, unifapi.ErrNotSent) != unsent || answered == unsent || time.Since(start) != time.Second {
				t.Errorf("a %d gave %v after %v", status, err, time.Since(start))
			}
		})
	}
}

func TestNothingStarts(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, results := range map[string]iter.Seq[pool.Result[int, int]]{
		"canceled":         pool.Map(cancelled, upTo(5), untilCancelled),
		"WithWorkers":      pool.Map(t.Context(), upTo(5), untilCancelled, pool.WithWorkers(0)),
		"an option is nil": pool.Map(t.Context(), upTo(5), untilCancelled, nil),
	} {
		got := slices.Collect(results)
		if len(got) != 1 || !errors.Is(got[0].Err, pool.ErrStopped) || !strings.Contains(got[0].Err.Error(), want) {
			t.Errorf("%s: got %+v", want, got)
		}
	}
}

func TestAStopCancelsInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		got := slices.Collect(pool.Map(ctx, upTo(3), untilCancelled))
		if len(got) != 3 || time.Since(start) != time.Second+5*time.Minute {
			t.Errorf("got %+v after %v", got, time.Since(start))
		}
	})
}

func TestLeavingCancelsSentCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := unifapitest.NewMemoryServer(unifapitest.Config{Latency: time.Minute}).Client()
		start := time.Now()
		for range pool.Map(t.Context(), upTo(endless), func(ctx context.Context, i int) (int, error) {
			if i == 0 {
				time.Sleep(time.Second)
			} else {
				_ = slices.Collect(pool.Map(ctx, upTo(2), lookUp(client)))
			}
			return i, nil
		}) {
			break
		}
		s := client.Transport.(*unifapi.Transport).Snapshot()
		if s.Queued+s.InFlight > 0 || time.Since(start) != time.Second {
			t.Errorf("left after %v, with %+v", time.Since(start), s)
		}
	})
}

func TestAStopReachesAnInnerPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		got := slices.Collect(pool.Map(ctx, upTo(1), func(ctx context.Context, _ int) (int, error) {
			inner := slices.Collect(pool.Map(ctx, upTo(endless), lookUp(server.Client())))
			return 0, inner[len(inner)-1].Err
		}))
		if !errors.Is(got[0].Err, context.DeadlineExceeded) || server.Counts().Served != 60 {
			t.Errorf("got %v, and the server saw %+v", got[0].Err, server.Counts())
		}
	})
}

func explode() { panic(io.ErrClosedPipe) }

func TestAPanicReachesTheCaller(t *testing.T) {
	for name, results := range map[string]iter.Seq[pool.Result[int, int]]{
		"fn": pool.Map(t.Context(), upTo(endless), func(ctx context.Context, i int) (int, error) {
			if i == 9 {
				explode()
			}
			return untilCancelled(ctx, i)
		}),
		"inputs": pool.Map(t.Context(), func(yield func(int) bool) { yield(0); explode() }, untilCancelled),
	} {
		func() {
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, io.ErrClosedPipe) ||
					!strings.Contains(err.Error(), "pool_test.explode") {
					t.Errorf("a panic in %s came as %v", name, err)
				}
			}()
			_ = slices.Collect(results)
		}()
	}
}

func TestGoexitReachesTheCaller(t *testing.T) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = slices.Collect(pool.Map(t.Context(), upTo(1),
			func(context.Context, int) (int, error) { runtime.Goexit(); return 0, nil }))
		t.Error("the run was taken for complete")
	}()
	<-done
}

func TestAPanicDoesNotWaitForBlockedInputs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		more := make(chan struct{})
		var returned atomic.Bool
		defer func() {
			close(more)
			if recover() == nil || !returned.Load() {
				t.Error("want a panic, once the other worker has returned")
			}
		}()
		inputs := func(yield func(int) bool) { _ = yield(0) && yield(1); <-more }
		_ = slices.Collect(pool.Map(t.Context(), inputs, func(_ context.Context, i int) (int, error) {
			time.Sleep(time.Duration(i+1) * time.Second)
			if i == 0 {
				explode()
			}
			returned.Store(true)
			return i, nil
		}))
	})
}

func TestAFatalFailureStopsHoweverItIsWrapped(t *testing.T) {
	for _, failure := range []error{
		&unifapi.Error{StatusCode: http.StatusPaymentRequired}, &halt.Fatal{Err: errors.New("no key")},
	} {
		for name, fn := range map[string]func(context.Context, int) (int, error){
			"joined": func(context.Context, int) (int, error) {
				return 0, fmt.Errorf("both: %w", errors.Join(&unifapi.Error{StatusCode: http.StatusNotFound}, failure))
			},
			"as an inner pool's stop": func(ctx context.Context, _ int) (int, error) {
				inner := slices.Collect(pool.Map(ctx, upTo(9),
					func(context.Context, int) (int, error) { return 0, failure }, pool.WithWorkers(1)))
				return 0, inner[len(inner)-1].Err
			},
		} {
			got := slices.Collect(pool.Map(t.Context(), upTo(9), fn, pool.WithWorkers(1)))
			if len(got) != 2 || !errors.Is(got[1].Err, pool.ErrStopped) ||
				!strings.Contains(got[1].Err.Error(), failure.Error()) {
				t.Errorf("%v, %s: got %d results, ending in %v", failure, name, len(got), got[len(got)-1].Err)
			}
		}
	}
}

// rewordedError wraps an error, but leaves that error's text out of its own.
type rewordedError struct{ error }

func (rewordedError) Error() string   { return "the lookup failed" }
func (e rewordedError) Unwrap() error { return e.error }

func TestAStopMatchesErrSpendLimitOnlyIfItsCauseDid(t *testing.T) {
	quoting := &unifapi.Error{StatusCode: http.StatusPaymentRequired, Message: unifapi.ErrSpendLimit.Error()}
	for name, c := range map[string]struct {
		cause error
		want  bool
	}{
		"the limit":                   {unifapi.ErrSpendLimit, true},
		"the limit in other words":    {rewordedError{unifapi.ErrSpendLimit}, true},
		"a 402 that quotes the limit": {quoting, false},
	} {
		t.Run(name, func(t *testing.T) {
			fail := func(context.Context, int) (int, error) { return 0, c.cause }
			results := slices.Collect(pool.Map(t.Context(), upTo(5), fail, pool.WithWorkers(1)))
			last := results[len(results)-1].Err
			if !errors.Is(last, pool.ErrStopped) || errors.Is(last, unifapi.ErrSpendLimit) != c.want {
				t.Errorf("the run ended in %q; want a stop whose match with ErrSpendLimit is %v", last, c.want)
			}
		})
	}
}
