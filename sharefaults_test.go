package unifapi_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestOneMemberSpoilsNothingForTheOthers(t *testing.T) {
	bubble(t, "by reusing its buffer after it has left", func(t *testing.T) {
		s := newScript(quota(60, 0))
		client := s.client(unifapi.WithBatching())
		inTurn(t, client, 1)
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		buffer := bytes.NewBufferString(`{"q":"tea"}`)
		wg.Go(func() {
			finish(client.Do(request(ctx, http.MethodPost, "/x", buffer)))
			buffer.Reset()
			buffer.WriteString(`{"q":"gin"}`)
		})
		synctest.Wait()
		wg.Go(func() { finish(client.Post("/x", "", strings.NewReader(`{"q":"tea"}`))).want(t, 200) })
		synctest.Wait()
		cancel()
		if wg.Wait(); s.sends()[1].body != `{"q":"tea"}` {
			t.Errorf("sent %s", s.sends()[1].body)
		}
	})
	t.Run("by its client's Timeout", func(t *testing.T) {
		arrived, left := make(chan struct{}, 2), make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived <- struct{}{}; <-left }))
		defer server.Close()
		client := unifapi.NewClient(testKey, unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer(), unifapi.WithBatching())
		go func() {
			defer close(left)
			get(t.Context(), &http.Client{Transport: client.Transport, Timeout: 300 * ms}, "/x")
			time.Sleep(20 * ms)
		}()
		select {
		case <-arrived:
		case <-left:
		}
		get(t.Context(), client, "/x").want(t, 200)
	})
	bubble(t, "by a malformed header", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		client := s.client()
		bad := begin(t.Context(), client, "/x/users/1", "X-Request-Id: a\x00")
		together(t, client, "/x/users/2", "/x/users/3")
		bad()
		s.want(t, "/x/users/1", "/x/users?ids=2,3")
	})
	bubble(t, "by a record of the wrong shape", func(t *testing.T) {
		s := newSpied(unifapitest.Config{})
		odd := newScript(reply{status: 500, header: quota(60, 50).header, body: `{"error":{"type":"response_shape_error"}}`})
		client := s.Client(unifapi.WithBatching(), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if strings.Contains(req.URL.String(), "107") {
				return odd.RoundTrip(req)
			}
			return s.RoundTrip(req)
		})))
		for i, got := range together(t, client, numbered("/x/users/%d", 100, 20)...) {
			got.want(t, map[bool]int{true: 500, false: 200}[i == 7])
		}
	})
}

func TestAServerThatDropsRecordsMakesNoFalse404(t *testing.T) {
	for _, batches := range []unifapitest.Batches{{DropRate: 0.1}, {DropRate: 0.3}, {DropAfter: 2}} {
		bubble(t, fmt.Sprintf("%+v", batches), func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Batches: batches, Latency: 200 * ms})
			for range 50 {
				client := server.Client(unifapi.WithBatching())
				for round := range 4 {
					for _, got := range together(t, client, append(numbered("/x/users/404404%d", 3*round, 3), numbered("/x/users/%d", 1+4*round, 4)...)...)[3:] {
						got.want(t, 200)
					}
				}
				time.Sleep(2 * time.Minute)
			}
		})
	}
}

func TestAMemberThatLeavesKeepsTheLastFailure(t *testing.T) {
	bubble(t, "as a lone call does", func(t *testing.T) {
		s := newScript(reply{status: 503, header: "Retry-After: 30", body: `{"error":{"message":"X is down","billing":{"credits_charged":3}}}`}, billed(1))
		client := s.client(unifapi.WithBatching(), unifapi.WithServerErrorRetries())
		soon, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		ctx, cancel := context.WithCancel(t.Context())
		hurried, cancelled, patient := begin(soon, client, "/x/users/1"), begin(ctx, client, "/x/users/2"), begin(t.Context(), client, "/x/users/3")
		time.Sleep(sec)
		cancel()
		e, _ := errors.AsType[*unifapi.Error](cancelled().err)
		if hurried().status != 503 || hurried().credits() != 1 || patient().credits() != 2 || !errors.Is(cancelled().err, context.Canceled) || e == nil || e.Billing.CreditsCharged != 1 {
			t.Errorf("got %+v, %v and %+v", hurried(), cancelled().err, patient())
		}
	})
}

// badWrites is a store whose writes take so long, and then fail, while fail says so.
type badWrites struct {
	sim.Store
	takes time.Duration
	fail  func() bool
}

func (b *badWrites) Swap(ctx context.Context, name string, old, next []byte, ttl time.Duration) ([]byte, time.Time, error) {
	if !bytes.Equal(old, next) && b.fail() {
		return nil, time.Time{}, errors.Join(errors.New("the store is full"), halt.Sleep(ctx, b.takes))
	}
	return b.Store.Swap(ctx, name, old, next, ttl)
}

func TestFailedWritesCostNoOtherAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		takes time.Duration
		fail  func(n int64) bool
	}{
		"one fails":   {60 * ms, func(n int64) bool { return n == 50 }},
		"one hangs":   {time.Hour, func(n int64) bool { return n == 50 }},
		"it fills up": {60 * ms, func(n int64) bool { return n > 900 }},
	} {
		bubble(t, name, func(t *testing.T) {
			var writes atomic.Int64
			store := &badWrites{Store: sim.Store{Latency: 10 * ms}, takes: c.takes, fail: func() bool { return c.fail(writes.Add(1)) }}
			s := newSpied(unifapitest.Config{})
			client := s.client(unifapi.WithCache(store, time.Hour))
			for range 2 {
				together(t, client, numbered("/x/users/%d", 1, 1000)...)
			}
			if want := map[bool]int{true: 1100, false: 1001}[name == "it fills up"]; s.Counts().Charged != want {
				t.Errorf("the server saw %+v", s.Counts())
			}
			time.Sleep(time.Minute)
		})
	}
	bubble(t, "writes that hang are waited for once", func(t *testing.T) {
		s := newScript(reply{body: sound})
		client := s.client(unifapi.WithCache(&badWrites{takes: time.Hour, fail: func() bool { return true }}, time.Hour))
		for range 10 {
			inTurn(t, client, 1)
			time.Sleep(3 * sec)
		}
		if time.Since(s.start) != 31*sec {
			t.Errorf("took %v", time.Since(s.start))
		}
	})
}
