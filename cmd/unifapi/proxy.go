package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/proxy"
)

// drainTimeout is how long a stopped proxy goes on serving the calls that it has accepted.
const drainTimeout = 5 * time.Minute

type proxyCommand struct {
	Listen     string        `default:"127.0.0.1:8765" placeholder:"HOST:PORT" help:"Where to listen (default ${default})."`
	MaxWait    time.Duration `placeholder:"TIME" help:"Answer 429 at once to a call that would queue for longer, such as 5s. By default calls wait."`
	MaxCallers int           `default:"10000" placeholder:"N" help:"Answer 503 at once while this many calls are waiting or under way (default ${default})."`
	Log        string        `enum:"text,json,off" default:"text" placeholder:"FORMAT" help:"Log each call on standard error: text, json or off (default ${default})."`
	settings
}

// startLog returns the logger for calls. With JSON, all else on standard error goes through it too.
func (c *proxyCommand) startLog() *slog.Logger {
	switch c.Log {
	case "off":
		return slog.New(slog.DiscardHandler)
	case "json":
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil))) // net/http's messages follow it
		notesAsJSON = true
		return slog.Default()
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

func (c *proxyCommand) Run(ctx context.Context) error {
	logger := c.startLog()
	if c.MaxWait < 0 || c.MaxCallers < 1 {
		return exit.Usagef("--max-wait and --max-callers must be above 0")
	}
	var base http.RoundTripper
	if c.Demo {
		base = newDemo()
	}
	forwarder, err := proxy.New(c.baseURL(), base, c.MaxCallers, logger)
	if err != nil {
		return exit.Usagef("UNIFAPI_BASE_URL: %w", err)
	}
	opts := append(forwarder.Options(), unifapi.WithBatching())
	if c.MaxWait > 0 {
		opts = append(opts, unifapi.WithMaxWait(c.MaxWait))
	}
	session, err := c.open("", opts...)
	if err != nil {
		return err
	}
	defer session.close()
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return err
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		note("warning: %s is open to the network, and callers' keys cross it in the clear", listener.Addr())
	}
	note("listening on http://%s, and forwarding to %s", listener.Addr(), c.baseURL())

	server := forwarder.Server(session.transport)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	note("finishing the calls that were accepted; another signal stops at once")
	drain, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		return fmt.Errorf("calls were still waiting after %v", drainTimeout)
	}
	return nil
}
