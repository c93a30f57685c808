package unifapi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

var dialFailure = reply{err: &net.OpError{Op: "dial", Err: errors.New("connection refused")}}

func TestRefusals(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"0.75": sec, "soon": 60 * sec} {
		bubble(t, "Retry-After "+retryAfter, func(t *testing.T) {
			s := newScript(refusal(retryAfter+"\nRateLimit-Reset: 60"), reply{})
			inTurn(t, s.client(), 1)
			s.wantSends(t, 0, want+margin)
		})
	}
	bubble(t, "the sixth comes back whole, and holds the key", func(t *testing.T) {
		var replies []reply
		for i := range 6 {
			r := refusal("2")
			r.body = strings.Repeat(strconv.Itoa(i), 8<<10)
			replies = append(replies, r)
		}
		s := newScript(append(replies, reply{})...)
		client := s.client()
		got := get(t.Context(), client, "/x")
		if got.want(t, 429); got.body != replies[5].body || time.Since(s.start) != s.sends()[5].at || s.open.Load() != 0 {
			t.Errorf("got %d bytes after %v, with %d bodies open", len(got.body), time.Since(s.start), s.open.Load())
		}
		inTurn(t, client, 1)
		const gap = 2*sec + margin
		s.wantSends(t, 0, gap, 2*gap, 3*gap, 4*gap, 5*gap, 6*gap)
	})
	bubble(t, "a body that stalls does not hold the retry up", func(t *testing.T) {
		s := newScript(refusal("2"), reply{})
		inTurn(t, s.client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := s.RoundTrip(req)
			if resp.StatusCode != http.StatusOK {
				resp.Body, _ = io.Pipe()
			}
			return resp, err
		}))), 1)
		s.wantSends(t, 0, 2*sec+margin)
	})
	bubble(t, "WithMaxRetries", func(t *testing.T) {
		for _, n := range []int{0, 2} {
			s := newScript(refusal("1"))
			if get(t.Context(), s.client(unifapi.WithMaxRetries(n)), "/x").want(t, 429); len(s.sends()) != n+1 {
				t.Errorf("%d retries made %d sends", n, len(s.sends()))
			}
		}
	})
	bubble(t, "a wait past the cap", func(t *testing.T) {
		s := newScript(refusal("9999999999"), reply{})
		client := s.client()
		if get(t.Context(), client, "/x").want(t, 429); time.Since(s.start) != 0 {
			t.Errorf("came back after %v", time.Since(s.start))
		}
		if inTurn(t, client, 1); s.sends()[1].at.Round(ms) != 10*time.Minute {
			t.Errorf("the key was held for %v", s.sends()[1].at)
		}
	})
	bubble(t, "a wait past Client.Timeout", func(t *testing.T) {
		s := newScript(refusal("30"))
		client := s.client()
		client.Timeout = 2 * sec
		if got := get(t.Context(), client, "/x"); got != (outcome{429, "refused", nil}) {
			t.Errorf("got %+v", got)
		}
		wantDeadlineError(t, get(t.Context(), client, "/x").err, s.start.Add(30*sec))
		if s.wantSends(t, 0); time.Since(s.start) != 0 {
			t.Errorf("took %v", time.Since(s.start))
		}
	})
	bubble(t, "a pause that grows past the deadline returns the 429", func(t *testing.T) {
		s := newScript(quota(60, 59), refusal("300").late(sec), refusal("5"))
		client := s.client(unifapi.WithMaxRetries(1))
		inTurn(t, client, 1)
		go getWithin(10*sec, client)
		synctest.Wait()
		if got := getWithin(10*sec, client); got != (outcome{429, "refused", nil}) || time.Since(s.start) != sec {
			t.Errorf("got %+v after %v", got, time.Since(s.start))
		}
	})
}

func TestOnlyAFree429IsUnsent(t *testing.T) {
	for body, free := range map[string]bool{
		`<html>Slow down</html>`: true, `{"error":{"billing":{"credits_charged":0}}}`: true,
		`{"error":{"billing":{"credits_charged":"5"}}}`: false, `{"error":{"billing":{"credits_charged":5`: false,
		`{"error":{},"billing":{"credits_charged":5}}`: false, "\uFEFF" + `{"error":{"billing":{"credits_charged":5}}}`: false,
	} {
		bubble(t, body, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec, cancel)
			err := get(ctx, newScript(reply{status: 429, header: "Retry-After: 9", body: body}).client(), "/x").err
			if !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) != free {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOtherFailures(t *testing.T) {
	for _, c := range []struct {
		name              string
		reply             reply
		withOption, plain int // sends
	}{
		{"500", reply{status: 500}, 6, 1},
		{"503", reply{status: 503}, 6, 1},
		{"never opened", dialFailure, 6, 6},
		{"502", reply{status: 502}, 1, 1},
		{"504", reply{status: 504}, 1, 1},
		{"dropped", reply{err: io.ErrUnexpectedEOF}, 1, 1},
	} {
		bubble(t, c.name, func(t *testing.T) {
			plain, opted := newScript(c.reply), newScript(c.reply)
			finish(plain.client().Post("/x", "", strings.NewReader("{}")))
			got := finish(opted.client(unifapi.WithServerErrorRetries()).Post("/x", "", strings.NewReader("{}")))
			if len(plain.sends()) != c.plain || len(opted.sends()) != c.withOption || got.status != c.reply.status || !errors.Is(got.err, c.reply.err) {
				t.Errorf("%d sends, and %d with the option, which ended in %+v", len(plain.sends()), len(opted.sends()), got)
			}
			for i, sends := 1, opted.sends(); i < len(sends); i++ {
				if gap, most := sends[i].at-sends[i-1].at, sec<<(i-1); gap < most/2 || gap > most || gap == most/2 && sends[1].at == sec/2 {
					t.Errorf("backoff %d was %v", i, gap)
				}
			}
		})
	}
	bubble(t, "Retry-After on a 503 holds that call alone", func(t *testing.T) {
		s := newScript(refusal("20").as(503), reply{})
		client := s.client(unifapi.WithServerErrorRetries())
		wait := start(t, client, 1)
		synctest.Wait()
		inTurn(t, client, 1)
		wait()
		s.wantSends(t, 0, 0, 20*sec)
	})
	bubble(t, "Retry-After: 0 still waits", func(t *testing.T) {
		s := newScript(refusal("0").as(503), reply{})
		inTurn(t, s.client(unifapi.WithServerErrorRetries()), 1)
		s.wantSends(t, 0, sec)
	})
	bubble(t, "a call that was served once never matches ErrNotSent", func(t *testing.T) {
		err := get(t.Context(), newScript(reply{status: 500}, dialFailure).client(unifapi.WithServerErrorRetries()), "/x").err
		if err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
	bubble(t, "a cancelled backoff returns the cause", func(t *testing.T) {
		s := newScript(refusal("20").as(503))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(sec, func() { cancel(io.ErrClosedPipe) })
		err := get(ctx, s.client(unifapi.WithServerErrorRetries()), "/x").err
		if !errors.Is(err, context.Canceled) || !errors.Is(err, io.ErrClosedPipe) || time.Since(s.start) != sec {
			t.Errorf("got %v after %v", err, time.Since(s.start))
		}
	})
}

func TestBodies(t *testing.T) {
	bubble(t, "a file is sent from where it stands, and closed", func(t *testing.T) {
		content := strings.Repeat("a", 100) + strings.Repeat("b", 900)
		path := filepath.Join(t.TempDir(), "body")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		file, _ := os.Open(path)
		if _, err := file.Seek(100, io.SeekStart); err != nil {
			t.Fatal(err)
		}
		s := newScript(refusal("1"), reply{})
		finish(s.client().Post("/x", "", file)).want(t, 200)
		if sends := s.sends(); sends[0].body != content[100:] || sends[1].body != content[100:] || !errors.Is(file.Close(), os.ErrClosed) {
			t.Errorf("sent %d and %d bytes, or left the file open", len(sends[0].body), len(sends[1].body))
		}
	})
	for _, c := range []struct {
		size    int
		getBody bool
		sends   int
	}{{1 << 20, false, 2}, {1<<20 + 1, false, 1}, {2 << 20, true, 2}} {
		bubble(t, strconv.Itoa(c.size)+" bytes", func(t *testing.T) {
			var body io.Reader = strings.NewReader(strings.Repeat("x", c.size))
			if !c.getBody {
				body = &spyBody{Reader: body}
			}
			s := newScript(refusal("1"), reply{})
			finish(s.client().Post("/x", "", body))
			if sends := s.sends(); len(sends) != c.sends || len(sends[c.sends-1].body) != c.size {
				t.Errorf("made %d sends, want %d whole ones", len(sends), c.sends)
			}
		})
	}
	bubble(t, "512 MiB from a pipe is streamed, and its 429 holds the key", func(t *testing.T) {
		const size = 512 << 20
		source := &io.LimitedReader{R: endless{}, N: size}
		client := newScript().client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			held := size - source.N
			if n, _ := io.Copy(io.Discard, req.Body); n != size || held > 1<<20+1 {
				t.Errorf("got %d bytes, of which %d were held in memory", n, held)
			}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: parseHeader("Retry-After: 30")}, req.Body.Close()
		})))
		finish(client.Post("/x", "", source)).want(t, 429)
		wantDeadlineError(t, getWithin(5*sec, client).err, time.Now().Add(30*sec))
	})
	bubble(t, "one that fails, stalls or is never sent is closed", func(t *testing.T) {
		client := newScript(quota(60, 0)).client()
		inTurn(t, client, 1)
		stalled, _ := io.Pipe()
		for _, body := range []*spyBody{
			{Reader: iotest.ErrReader(io.ErrClosedPipe)},
			{Reader: stalled, onClose: func() { stalled.Close() }},
			{Reader: endless{}},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 5*sec)
			if err := finish(client.Do(request(ctx, http.MethodPost, "/x", body))).err; !errors.Is(err, unifapi.ErrNotSent) || !body.closed.Load() {
				t.Errorf("got %v, closed: %v", err, body.closed.Load())
			}
			cancel()
		}
	})
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }
