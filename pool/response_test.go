package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestResponsesCanBeReadAfterTheRun(t *testing.T) {
	const calls = 3
	type fetchFunc = func(context.Context, int) (*http.Response, error)
	type results = []pool.Result[int, *http.Response]
	runs := map[string]func(context.Context, fetchFunc) results{
		"finished": func(ctx context.Context, fetch fetchFunc) results {
			return slices.Collect(pool.Map(ctx, upTo(calls), fetch))
		},
		"stopped by its context": func(ctx context.Context, fetch fetchFunc) (got results) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for r := range pool.Map(ctx, upTo(endless), fetch, pool.WithWorkers(1)) {
				got = append(got, r)
				if len(got) == calls {
					cancel()
				}
			}
			return got
		},
		"stopped by a 402": func(ctx context.Context, fetch fetchFunc) results {
			return slices.Collect(pool.Map(ctx, upTo(endless), func(ctx context.Context, i int) (*http.Response, error) {
				if i == calls {
					return nil, &unifapi.Error{StatusCode: http.StatusPaymentRequired}
				}
				return fetch(ctx, i)
			}, pool.WithWorkers(1)))
		},
		"within another pool": func(ctx context.Context, fetch fetchFunc) results {
			return slices.Collect(pool.Map(ctx, upTo(1), func(ctx context.Context, _ int) (results, error) {
				return slices.Collect(pool.Map(ctx, upTo(calls), fetch)), nil
			}))[0].Value
		},
	}
	for name, run := range runs {
		for _, proto := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, HTTP%d", name, proto), func(t *testing.T) {
				runEnded := make(chan struct{})
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					w.(http.Flusher).Flush()
					<-runEnded
					fmt.Fprint(w, r.URL.Path)
				}))
				server.EnableHTTP2 = proto == 2
				server.StartTLS()
				defer server.Close()
				client := unifapi.NewClient("key", unifapi.WithBaseURL(server.URL),
					unifapi.WithTransport(server.Client().Transport), unifapi.WithPrivatePacer())

				got := run(t.Context(), func(ctx context.Context, i int) (*http.Response, error) {
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("/", i), nil)
					return client.Do(req)
				})
				close(runEnded)
				got = slices.DeleteFunc(got, func(r pool.Result[int, *http.Response]) bool { return r.Err != nil })
				if len(got) != calls {
					t.Errorf("got %d responses, want %d", len(got), calls)
				}
				for _, r := range got {
					body, err := io.ReadAll(r.Value.Body)
					r.Value.Body.Close()
					if err != nil || string(body) != fmt.Sprint("/", r.Input) || r.Value.ProtoMajor != proto {
						t.Errorf("input %d: read %q over %s, and %v", r.Input, body, r.Value.Proto, err)
					}
				}
			})
		}
	}
}

func TestARunThatEndedCancelsNothingLaterAndSendsNothing(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			kept := slices.Collect(pool.Map(ctx, upTo(1), func(ctx context.Context, _ int) (context.Context, error) {
				if stopped {
					cancel()
				}
				return ctx, nil
			}))[0].Value
			time.Sleep(time.Hour)
			if kept.Err() != nil {
				t.Errorf("stopped=%v: the function's context ended with %v", stopped, kept.Err())
			}
			client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()
			if _, err := lookUp(client)(kept, 0); !errors.Is(err, unifapi.ErrNotSent) ||
				!errors.Is(err, pool.ErrStopped) {
				t.Errorf("stopped=%v: a call after the run got %v", stopped, err)
			}
		})
	}
}
