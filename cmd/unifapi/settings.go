package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	defaultBaseURL = "https://api.unifapi.com"
	demoBaseURL    = "http://unifapi.test"
)

// storeFlags say where the budget is kept. Every command takes them.
type storeFlags struct {
	Redis string `env:"UNIFAPI_REDIS_URL" placeholder:"URL" help:"Keep the budget and the cache in Redis, such as redis://localhost:6379, to share them between machines. Give a URL with a password in the environment, where the process list does not show it."`
	Demo  bool   `help:"Use a built-in stand-in with made-up data and a window of 2 s. It needs no key."`
}

// settings are the flags of each command that makes calls.
type settings struct {
	Cache          time.Duration `placeholder:"AGE" help:"Reuse answers up to this old, such as 24h."`
	MaxCredits     *float64      `placeholder:"N" help:"Spend at most this many credits in this run."`
	PerCallCredits float64       `placeholder:"N" default:"1000" help:"With --max-credits, an upper bound on what one call may cost (default ${default}). It is seldom needed, as each call is capped by its price."`
	storeFlags
}

func (s *settings) baseURL() string {
	if s.Demo {
		return demoBaseURL
	}
	return cmp.Or(strings.TrimRight(strings.TrimSpace(os.Getenv("UNIFAPI_BASE_URL")), "/"), defaultBaseURL)
}

// newDemo returns the transport to a new stand-in, for --demo.
func newDemo() http.RoundTripper {
	config := unifapitest.Config{Window: 2 * time.Second, Latency: 50 * time.Millisecond, Credits: 1e9}
	return unifapitest.NewMemoryServer(config).Transport()
}

// spendLimit is --max-credits, or 0.
func (s *settings) spendLimit() float64 {
	if s.MaxCredits == nil {
		return 0
	}
	return *s.MaxCredits
}

// session is a client, and what it was made with.
type session struct {
	request.Client
	transport *unifapi.Transport
	storeName string    // where the budget is kept, for messages
	storeConn io.Closer // the store's file or its Redis client
	// caches is true if answers are kept in the store.
	caches bool
}

// close ends the calls whose callers have left, and then lets go of the store. Every change has
// been written by then, so an error loses nothing.
func (s *session) close() {
	ctx, cutOff := context.WithCancel(context.Background())
	defer cutOff()
	if !s.caches { // nothing would keep their answers
		cutOff()
	}
	slow := time.AfterFunc(time.Second, func() {
		note("waiting to cache the answers to calls that are paid for; another signal gives them up")
	})
	_ = s.transport.Drain(ctx) // the attempt timeout bounds it
	slow.Stop()
	_ = s.storeConn.Close()
}

// openOwn opens a session on the user's key.
func (s *settings) openOwn(opts ...unifapi.Option) (*session, error) {
	key := os.Getenv("UNIFAPI_API_KEY")
	if s.Demo {
		key, opts = unifapitest.Key, append(opts, unifapi.WithTransport(newDemo()))
	} else if strings.TrimSpace(key) == "" {
		return nil, exit.Usagef("there is no key: set UNIFAPI_API_KEY, or try the command with --demo")
	}
	return s.open(key, opts...)
}

// open opens a session. The key is empty if each request brings its own.
func (s *settings) open(key string, opts ...unifapi.Option) (*session, error) {
	meter := &unifapi.Meter{Limit: s.spendLimit(), PerCall: s.PerCallCredits}
	switch {
	case s.Cache < 0:
		return nil, exit.Usagef("--cache must not be negative")
	case s.MaxCredits != nil && !(*s.MaxCredits > 0):
		return nil, exit.Usagef("--max-credits must be above 0")
	case !(s.PerCallCredits > 0) || math.IsInf(s.PerCallCredits, 0):
		return nil, exit.Usagef("--per-call-credits must be above 0")
	}
	opts = append(opts, unifapi.WithBaseURL(s.baseURL()), unifapi.WithMeter(meter), unifapi.WithHook(newWarner()))
	// Check the key and the base URL first. With no store, LoadSnapshot can fail on nothing else.
	if _, err := unifapi.NewTransport(cmp.Or(key, "none"), opts...).LoadSnapshot(context.Background()); err != nil {
		return nil, exit.Usagef("%s", strings.Replace(err.Error(), "WithBaseURL", "UNIFAPI_BASE_URL", 1))
	}

	opened := &session{caches: s.Cache > 0}
	store, err := opened.openStore(s.Redis)
	if err != nil {
		return nil, err
	}
	opts = append(opts, unifapi.WithStore(store))
	if s.Cache > 0 {
		opts = append(opts, unifapi.WithCache(store, s.Cache))
	}
	opened.transport = unifapi.NewTransport(key, opts...)
	opened.Client = request.Client{HTTP: &http.Client{Transport: opened.transport}, Meter: meter}
	return opened, nil
}

// openStore opens the store in Redis, or the machine's own if redisURL is empty.
func (s *session) openStore(redisURL string) (unifapi.Store, error) {
	if redisURL == "" {
		path, err := sqlitestore.DefaultPath()
		if err != nil {
			return nil, err
		}
		store, err := sqlitestore.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%w; set UNIFAPI_STATE_DIR to use another folder", err)
		}
		s.storeName, s.storeConn = path, store
		return store, nil
	}
	client, err := openRedis(redisURL, s.caches)
	if err != nil {
		return nil, err
	}
	s.storeName, s.storeConn = "Redis at "+client.Options().Addr, client
	return redisstore.New(client), nil
}
