package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
)

func TestRefusals(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"0.75": sec, "soon": 60 * sec} {
		allModes.run(t, "Retry-After "+retryAfter, func(t *testing.T, m *mode) {
			s := m.script(rig.Refusal(retryAfter+"\nRateLimit-Reset: 60"), rig.Reply{})
			rig.InTurn(t, s.Client(), 1)
			s.WantSends(t, 0, want+rig.Margin)
		})
	}
	allModes.run(t, "the sixth comes back whole, and holds the key", func(t *testing.T, m *mode) {
		var replies []rig.Reply
		for i := range 6 {
			r := rig.Refusal("2")
			r.Body = strings.Repeat(strconv.Itoa(i), 8<<10)
			replies = append(replies, r)
		}
		s := m.script(append(replies, rig.Reply{})...)
		client := s.Client()
		got := rig.Get(t.Context(), client, "/x")
		if got.Want(t, 429); got.Body != replies[5].Body || time.Since(s.Start) != s.Sends()[5].At || s.Open.Load() != 0 {
			t.Errorf("got %d bytes after %v, with %d bodies open", len(got.Body), time.Since(s.Start), s.Open.Load())
		}
		rig.InTurn(t, client, 1)
		const gap = 2*sec + rig.Margin
		s.WantSends(t, 0, gap, 2*gap, 3*gap, 4*gap, 5*gap, 6*gap)
	})
	allModes.run(t, "a body that stalls does not hold the retry up", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("2"), rig.Reply{})
		rig.InTurn(t, s.Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := s.RoundTrip(req)
			if resp.StatusCode != http.StatusOK {
				resp.Body, _ = io.Pipe()
			}
			return resp, err
		}))), 1)
		s.WantSends(t, 0, 2*sec+rig.Margin)
	})
	allModes.run(t, "WithMaxRetries", func(t *testing.T, m *mode) {
		for _, n := range []int{0, 2} {
			s := m.script(rig.Refusal("1"))
			if rig.Get(t.Context(), s.Client(unifapi.WithMaxRetries(n)), "/x").Want(t, 429); len(s.Sends()) != n+1 {
				t.Errorf("%d retries made %d sends", n, len(s.Sends()))
			}
		}
	})
	allModes.run(t, "a wait past the cap", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("9999999999"), rig.Reply{})
		client := s.Client()
		if rig.Get(t.Context(), client, "/x").Want(t, 429); !m.took(s.Start, 0) {
			t.Errorf("came back after %v", time.Since(s.Start))
		}
		if rig.InTurn(t, client, 1); !m.about(s.Sends()[1].At.Round(ms), 10*time.Minute) {
			t.Errorf("the key was held for %v", s.Sends()[1].At)
		}
	})
	allModes.run(t, "a wait past Client.Timeout", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("30"))
		client := s.Client()
		client.Timeout = 2 * sec
		if got := rig.Get(t.Context(), client, "/x"); got != (rig.Outcome{Status: 429, Body: "refused"}) {
			t.Errorf("got %+v", got)
		}
		rig.WantDeadlineError(t, rig.Get(t.Context(), client, "/x").Err, s.Start.Add(30*sec))
		if s.WantSends(t, 0); !m.took(s.Start, 0) {
			t.Errorf("took %v", time.Since(s.Start))
		}
	})
	allModes.run(t, "a pause that grows past the deadline returns the 429", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 59), rig.Refusal("300").Late(sec), rig.Refusal("5"))
		client := s.Client(unifapi.WithMaxRetries(1))
		rig.InTurn(t, client, 1)
		go rig.GetWithin(10*sec, client)
		synctest.Wait()
		if got := rig.GetWithin(10*sec, client); got != (rig.Outcome{Status: 429, Body: "refused"}) || !m.took(s.Start, sec) {
			t.Errorf("got %+v after %v", got, time.Since(s.Start))
		}
	})
}

func TestOnlyAFree429IsUnsent(t *testing.T) {
	for body, free := range map[string]bool{
		`<html>Slow down</html>`: true, `{"error":{"billing":{"credits_charged":0}}}`: true,
		`{"error":{"billing":{"credits_charged":"5"}}}`: false, `{"error":{"billing":{"credits_charged":5`: false,
		`{"error":{},"billing":{"credits_charged":5}}`: false, "\uFEFF" + `{"error":{"billing":{"credits_charged":5}}}`: false,
	} {
		allModes.run(t, body, func(t *testing.T, m *mode) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec, cancel)
			err := rig.Get(ctx, m.script(rig.Reply{Status: 429, Header: "Retry-After: 9", Body: body}).Client(), "/x").Err
			if !errors.Is(err, context.Canceled) || errors.Is(err, unifapi.ErrNotSent) != free {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOtherFailures(t *testing.T) {
	for _, c := range []struct {
		name              string
		reply             rig.Reply
		withOption, plain int // sends
	}{
		{"500", rig.Reply{Status: 500}, 6, 1},
		{"503", rig.Reply{Status: 503}, 6, 1},
		{"never opened", rig.DialFailure, 6, 6},
		{"502", rig.Reply{Status: 502}, 1, 1},
		{"504", rig.Reply{Status: 504}, 1, 1},
		{"dropped", rig.Reply{Err: io.ErrUnexpectedEOF}, 1, 1},
	} {
		for method, body := range map[string]string{http.MethodGet: "", http.MethodPost: "{}"} {
			allModes.run(t, c.name+" "+method, func(t *testing.T, m *mode) {
				call := func(client *http.Client) rig.Outcome {
					return rig.Finish(client.Do(rig.Request(t.Context(), method, "/x", strings.NewReader(body))))
				}
				plain, opted := m.script(c.reply), m.script(c.reply)
				call(plain.Client())
				got := call(opted.Client(unifapi.WithServerErrorRetries()))
				if len(plain.Sends()) != c.plain || len(opted.Sends()) != c.withOption || got.Status != c.reply.Status || !errors.Is(got.Err, c.reply.Err) {
					t.Errorf("%d sends, and %d with the option, which ended in %+v", len(plain.Sends()), len(opted.Sends()), got)
				}
				for i, sends := 1, opted.Sends(); i < len(sends); i++ {
					if gap, most := sends[i].At-sends[i-1].At, sec<<(i-1); gap < most/2 || gap > most || gap == most/2 && sends[1].At-sends[0].At == sec/2 {
						t.Errorf("backoff %d was %v", i, gap)
					}
				}
			})
		}
	}
	allModes.run(t, "Retry-After on a 503 holds that call alone", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("20").As(503), rig.Reply{})
		client := s.Client(unifapi.WithServerErrorRetries())
		wait := rig.Start(t, client, 1)
		synctest.Wait()
		rig.InTurn(t, client, 1)
		wait()
		s.WantSends(t, 0, 0, 20*sec)
	})
	allModes.run(t, "Retry-After: 0 still waits", func(t *testing.T, m *mode) {
		s := m.script(rig.Refusal("0").As(503), rig.Reply{})
		rig.InTurn(t, s.Client(unifapi.WithServerErrorRetries()), 1)
		s.WantSends(t, 0, sec)
	})
	allModes.run(t, "a call that was served once never matches ErrNotSent", func(t *testing.T, m *mode) {
		err := rig.Get(t.Context(), m.script(rig.Reply{Status: 500}, rig.DialFailure).Client(unifapi.WithServerErrorRetries()), "/x").Err
		if err == nil || errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestBodies(t *testing.T) {
	allModes.run(t, "a file is sent from where it stands, and closed", func(t *testing.T, m *mode) {
		content := strings.Repeat("a", 100) + strings.Repeat("b", 900)
		path := filepath.Join(t.TempDir(), "body")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		file, _ := os.Open(path)
		if _, err := file.Seek(100, io.SeekStart); err != nil {
			t.Fatal(err)
		}
		s := m.script(rig.Refusal("1"), rig.Reply{})
		rig.Finish(s.Client().Post("/x", "", file)).Want(t, 200)
		if sends := s.Sends(); sends[0].Body != content[100:] || sends[1].Body != content[100:] || !errors.Is(file.Close(), os.ErrClosed) {
			t.Errorf("sent %d and %d bytes, or left the file open", len(sends[0].Body), len(sends[1].Body))
		}
	})
	for _, c := range []struct {
		size    int
		getBody bool
		sends   int
	}{{1 << 20, false, 2}, {1<<20 + 1, false, 1}, {2 << 20, true, 2}} {
		allModes.run(t, strconv.Itoa(c.size)+" bytes", func(t *testing.T, m *mode) {
			var body io.Reader = strings.NewReader(strings.Repeat("x", c.size))
			if !c.getBody {
				body = &rig.SpyBody{Reader: body}
			}
			s := m.script(rig.Refusal("1"), rig.Reply{})
			rig.Finish(s.Client().Post("/x", "", body))
			if sends := s.Sends(); len(sends) != c.sends || len(sends[c.sends-1].Body) != c.size {
				t.Errorf("made %d sends, want %d whole ones", len(sends), c.sends)
			}
		})
	}
	allModes.run(t, "512 MiB from a pipe is streamed, and its 429 holds the key", func(t *testing.T, m *mode) {
		const size = 512 << 20
		source := &io.LimitedReader{R: rig.Endless{}, N: size}
		client := m.script().Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			held := size - source.N
			if n, _ := io.Copy(io.Discard, req.Body); n != size || held > 1<<20+1 {
				t.Errorf("got %d bytes, of which %d were held in memory", n, held)
			}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: rig.ParseHeader("Retry-After: 30")}, req.Body.Close()
		})))
		rig.Finish(client.Post("/x", "", source)).Want(t, 429)
		rig.WantDeadlineError(t, rig.GetWithin(5*sec, client).Err, time.Now().Add(30*sec))
	})
	allModes.run(t, "one that fails, stalls or is never sent is closed", func(t *testing.T, m *mode) {
		client := m.script(rig.Quota(60, 0)).Client()
		rig.InTurn(t, client, 1)
		stalled, _ := io.Pipe()
		for _, body := range []*rig.SpyBody{
			{Reader: iotest.ErrReader(io.ErrClosedPipe)},
			{Reader: stalled, OnClose: func() { stalled.Close() }},
			{Reader: rig.Endless{}},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 5*sec)
			if err := rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, "/x", body))).Err; !errors.Is(err, unifapi.ErrNotSent) || !body.Closed.Load() {
				t.Errorf("got %v, closed: %v", err, body.Closed.Load())
			}
			cancel()
		}
	})
}

// sourceRefusal is a 429 that shows quota left.
var sourceRefusal = rig.Refusal("1\n" + rig.Quota(60, 30).Header)

func TestARetrysPlaceInTheQueue(t *testing.T) {
	for name, c := range map[string]struct {
		replies []rig.Reply
		want    string
	}{
		"a retry keeps its place":                   {[]rig.Reply{rig.Refusal("1").Late(ms), {}}, "aabc"},
		"but not for its last attempt":              {[]rig.Reply{rig.Refusal("1").Late(ms), rig.Refusal("1"), {}}, "aabca"},
		"nor after a source's 429":                  {[]rig.Reply{sourceRefusal.Late(ms), {}}, "abca"},
		"a connection that would not open keeps it": {[]rig.Reply{rig.DialFailure.Late(ms), rig.DialFailure, {}}, "aaabc"},
	} {
		allModes.run(t, name, func(t *testing.T, m *mode) {
			s := m.script(c.replies...)
			client := s.Client(unifapi.WithMinInterval(10*sec), unifapi.WithMaxRetries(2))
			var calls sync.WaitGroup
			for _, url := range []string{"/a", "/b", "/c"} {
				calls.Go(func() { rig.Get(t.Context(), client, url).Want(t, 200) })
				synctest.Wait()
			}
			calls.Wait()
			var got strings.Builder
			for _, send := range s.Sends() {
				got.WriteString(path.Base(send.Header.Get(callHeader)))
			}
			if got.String() != c.want {
				t.Errorf("sent in the order %s, want %s", &got, c.want)
			}
		})
	}
}

func TestWhenARetryIsMade(t *testing.T) {
	allModes.run(t, "a retry that the base declines leaves the last response", func(t *testing.T, m *mode) {
		rig.Get(t.Context(), m.script(rig.Refusal("1"), rig.Reply{Err: unifapi.ErrNotSent}).Client(), "/x").Want(t, 429)
	})
	allModes.run(t, "no retry is made with under a second left", func(t *testing.T, m *mode) {
		s := m.script(sourceRefusal, rig.Reply{})
		rig.GetWithin(1900*ms, s.Client()).Want(t, 429)
		rig.GetWithin(2100*ms, m.script(sourceRefusal, rig.Reply{}).Client()).Want(t, 200)
		s.WantSends(t, 0)
	})
	allModes.run(t, "reading the failure's body is part of the wait", func(t *testing.T, m *mode) {
		s := m.script(sourceRefusal, rig.Reply{})
		rig.InTurn(t, s.Client(unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := s.RoundTrip(req)
			if resp.StatusCode == http.StatusOK {
				return resp, err
			}
			body, w := io.Pipe()
			time.AfterFunc(400*ms, func() { w.Close() })
			resp.Body = body
			return resp, err
		}))), 1)
		s.WantSends(t, 0, sec)
	})
}

func TestASourcesRefusal(t *testing.T) {
	for name, bad := range map[string]func(int) bool{
		"spread out": func(n int) bool { return n%100 == 50 },
		"together":   func(n int) bool { return n >= 100 && n < 110 },
	} {
		rig.Bubble(t, "holds up no other input: "+name, func(t *testing.T) {
			server := sim.RefusingSource(bad)
			client := server.Client(unifapi.WithTransport(sim.Scenario{Seed: *rig.Seed}.Network(server.Transport())))
			if failed, took := sim.Job(t.Context(), client); failed != 10 || took > 20*time.Minute || server.Counts().Refused > 0 {
				t.Errorf("%d failed, the others took %v, and the server saw %+v", failed, took, server.Counts())
			}
		})
	}
	rig.Bubble(t, "fails no other call of a service", func(t *testing.T) {
		client := sim.RefusingSource(func(n int) bool { return n == 1 }).Client()
		var bad sync.WaitGroup
		bad.Go(func() { rig.Get(t.Context(), client, "/1").Want(t, 429) })
		for range 40 {
			time.Sleep(10 * sec)
			rig.GetWithin(2*sec, client).Want(t, 200)
		}
		bad.Wait()
	})
	for _, perSecond := range []int{4, 8, 20} {
		for _, counted := range []bool{true, false} {
			rig.Bubble(t, fmt.Sprint("a hidden limit of ", perSecond, " a second loses no call; counted: ", counted), func(t *testing.T) {
				hidden, server := rate.NewLimiter(rate.Limit(perSecond), perSecond), sim.Scenario{Seed: *rig.Seed}.Server()
				refuser := rig.NewScript(rig.Refusal("1\n" + rig.Quota(60, 30).Header))
				client := server.Client(unifapi.WithTransport(sim.Scenario{Seed: *rig.Seed}.Network(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
					if hidden.Allow() {
						return server.Transport().RoundTrip(req)
					} else if !counted {
						return refuser.RoundTrip(req)
					}
					req = req.Clone(req.Context())
					req.URL.Path = "/-1" // which is answered at once
					resp, err := server.Transport().RoundTrip(req)
					if resp.StatusCode == http.StatusOK {
						resp.StatusCode = http.StatusTooManyRequests
						resp.Header.Set("Retry-After", "1")
					}
					return resp, err
				}))))
				if failed, took := sim.Job(t.Context(), client); failed > 0 {
					t.Errorf("%d failed in %v", failed, took)
				}
			})
		}
	}
}

func TestARetryNeedsTimeForItsAnswer(t *testing.T) {
	allModes.run(t, "", func(t *testing.T, m *mode) {
		s := m.script(rig.Quota(60, 59).Late(10*sec), rig.Refusal("8\n"+rig.Quota(60, 58).Header), rig.Quota(60, 57).Late(10*sec))
		client := s.Client()
		rig.InTurn(t, client, 1)
		rig.GetWithin(12*sec, client).Want(t, 429)
		s.WantSends(t, 0, 10*sec)
	})
}
