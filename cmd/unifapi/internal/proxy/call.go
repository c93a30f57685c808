package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/unifapi/unifapi"
)

// call is the way back to one caller, and what the log says of its request.
type call struct {
	http.ResponseWriter
	keyID, operation string
	status           int
	// done is the transport's account of the call, or zero if the proxy answered by itself.
	done unifapi.Event
	// answered is closed when the answer begins.
	answered chan struct{}
}

// statusCallerLeft is what the log says of a caller who hung up, as nginx does.
const statusCallerLeft = 499

type callKey struct{}

// callOf returns the call that a context, or one with its values, was made for.
func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (c *call) WriteHeader(status int) {
	if c.status == 0 && status >= http.StatusOK {
		c.status = status
		close(c.answered)
	}
	c.ResponseWriter.WriteHeader(status)
}

// Write gives up on a caller that has stopped reading, which would otherwise keep
// its place and its answer for ever. The server's WriteTimeout would count the queue too.
func (c *call) Write(p []byte) (int, error) {
	deadline := time.Now().Add(callerTimeout)
	if err := http.NewResponseController(c.ResponseWriter).SetWriteDeadline(deadline); err != nil {
		return 0, err
	}
	return c.ResponseWriter.Write(p)
}

// log writes a line. It has no error's text, which could quote a key or a query.
func (c *call) log(logger *slog.Logger, message string, status int, e unifapi.Event) {
	logger.Info(message, "key_id", c.keyID, "operation", c.operation, "status", status,
		"wait", e.Wait.Round(time.Millisecond), "credits", e.Credits)
}

// operationOf returns r's method and path, less any key or query that has strayed into the path.
func operationOf(r *http.Request) string {
	path := r.URL.Path
	if key := callersKey(r.Header); key != "" {
		path = strings.ReplaceAll(path, key, "[key]")
	}
	if query := strings.IndexAny(path, "?&"); query >= 0 {
		path = path[:query]
	}
	return fmt.Sprintf("%s %.200s", r.Method, path)
}
