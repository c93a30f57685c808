package proxy

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

func TestUnreadAnswersStopOnlyUnsentCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := answering(unifapitest.Config{Quota: 1, Window: 10 * time.Second, Latency: time.Second}, "tea")
		p, send := startInMemory(t, api, 10)
		sent, queued := send(proxyGet), send(proxyPost)
		p.answers.size.Add(maxUnread)
		send(proxyGet).want(503, "yet to read")
		sent.want(200, "tea")
		queued.want(503, "yet to read")
		if served := api.Counts().Served; served != 1 {
			t.Errorf("the API served %d calls, want 1", served)
		}
		p.answers.size.Add(-maxUnread)
		send(proxyGet).want(200, "tea")
		synctest.Wait()
		if size := p.answers.size.Load(); size != 0 || p.answers.inMemory != 0 || len(p.answers.byHash) != 0 {
			t.Errorf("%d bytes are still held", size)
		}
	})
}

func TestAnAnswerOutlivesFullMemory(t *testing.T) {
	dirs := map[string]string{"in a file": t.TempDir(), "with no disk": filepath.Join(t.TempDir(), "absent")}
	for name, dir := range dirs {
		t.Run(name, func(t *testing.T) {
			t.Setenv("TMPDIR", dir)
			synctest.Test(t, func(t *testing.T) {
				p, send := startInMemory(t, answering(unifapitest.Config{}, "tea"), 1)
				p.answers.inMemory = maxInMemory
				send(proxyGet).want(200, "tea")
			})
		})
	}
}

func TestALargeAnswerIsReadWithNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, send := startInMemory(t, answering(unifapitest.Config{}, strings.Repeat("a", 2*smallAnswer)+"z"), 1)
		p.intake.turns.TryAcquire(maxLarge)
		began := time.Now()
		send(proxyGet).want(http.StatusOK, "az")
		if waited := time.Since(began); waited != turnTimeout {
			t.Errorf("it waited %v, want %v", waited, turnTimeout)
		}
	})
}

func TestASlowFailureHoldsUpNoOtherAnswer(t *testing.T) {
	held := answers{byHash: map[digest]*answer{}}
	body, api := io.Pipe()
	failure := &http.Response{StatusCode: http.StatusNotFound, ContentLength: -1, Body: body}
	done := make(chan error)
	go func() { done <- held.hold(failure) }()

	_, _ = io.WriteString(api, "no such ") // it returns once hold is reading
	if held.mu.TryLock() {
		held.mu.Unlock()
	} else {
		t.Error("the lock that every answer needs is held while a failure arrives")
	}
	_, _ = io.WriteString(api, "record")
	api.Close()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	defer failure.Body.Close()
	if got, err := io.ReadAll(failure.Body); err != nil || string(got) != "no such record" {
		t.Errorf("got %q, error %v; want the whole failure", got, err)
	}
}
