package unifapi_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"testing"

	"github.com/unifapi/unifapi"
)

// contextSpy is a slog.Handler that notes a value of each record's context.
type contextSpy struct {
	slog.Handler
	seen *[]any
}

func (contextSpy) Enabled(context.Context, slog.Level) bool { return true }

func (s contextSpy) Handle(ctx context.Context, _ slog.Record) error {
	*s.seen = append(*s.seen, ctx.Value(contextSpy{}))
	return nil
}

func TestLoggerGetsTheCallsContext(t *testing.T) {
	var seen []any
	client := newScript(reply{}).client(unifapi.WithLogger(slog.New(contextSpy{seen: &seen})))
	get(context.WithValue(t.Context(), contextSpy{}, "trace"), client, "/x").want(t, 200)
	if len(seen) == 0 || slices.ContainsFunc(seen, func(v any) bool { return v != "trace" }) {
		t.Errorf("the handler saw %v", seen)
	}
}

func TestHook(t *testing.T) {
	bubble(t, "sees each step, and may take a snapshot", func(t *testing.T) {
		var got []string
		var client *http.Client
		client = newScript(refusal("30"), reply{}).client(unifapi.WithHook(func(e unifapi.Event) {
			got = append(got, fmt.Sprint(e.Kind, " ", e.Path, " ", e.Attempt, e.StatusCode, e.Wait.Truncate(sec), snapshot(client).Queued))
		}))
		get(t.Context(), client, "/a%0Ab?private=1").want(t, 200)
		want := []string{
			"send /a%0Ab 1 0 0s 0", "refusal /a%0Ab 1 429 30s 0", "retry /a%0Ab 1 429 30s 0", "wait /a%0Ab 1 0 30s 1", "send /a%0Ab 2 0 30s 0",
			"done /a%0Ab 2 200 30s 0",
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
