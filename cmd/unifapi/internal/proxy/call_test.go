package proxy

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// logLines receives each line that a logger writes.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestACallerThatHangsUpIsLoggedAs499(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := answering(unifapitest.Config{Quota: 1, Window: 10 * time.Second, Latency: time.Second}, "tea")
		p, send := startInMemory(t, api, 10)
		lines := make(logLines, 10)
		p.logger = slog.New(slog.NewTextHandler(lines, nil))
		wantLine := func(message, operation, rest string) {
			t.Helper()
			want := fmt.Sprintf("operation=%q %s", operation, rest)
			if line := <-lines; !strings.Contains(line, " msg="+message+" ") || !strings.Contains(line, want) {
				t.Errorf("the log has %q, want %s with %s", line, message, want)
			}
		}

		sent, queued := send(proxyGet), send(proxyPost)
		sent.conn.Close()
		wantLine("call", "GET /a", "status=499 ")
		synctest.Wait() // the sent call runs on, so the other is still queued
		queued.conn.Close()
		wantLine("call", "POST /a", "status=499 ")
		wantLine("abandoned", "GET /a", "status=200 wait=0s credits=1")

		time.Sleep(time.Minute)
		if got := api.Counts(); got.Served != 1 || got.Refused != 0 {
			t.Errorf("the API saw %+v, want only the call that was sent before its caller left", got)
		}
	})
}
