package proxy

import (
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
		sent, queued := send(proxyGet), send(proxyPost)
		for operation, c := range map[string]caller{"GET /a": sent, "POST /a": queued} {
			c.conn.Close()
			if line := <-lines; !strings.Contains(line, `operation="`+operation+`" status=499 `) {
				t.Errorf("the log has %q, want %s with status 499", line, operation)
			}
		}
		time.Sleep(time.Minute) // for the API to finish
	})
}
