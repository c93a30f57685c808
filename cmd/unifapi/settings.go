package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	defaultBaseURL = "https://api.unifapi.com"
	demoBaseURL    = "http://unifapi.test"
)

// settings are the flags that every command takes.
type settings struct {
	Cache          time.Duration `placeholder:"AGE" help:"Reuse answers up to this old, such as 24h."`
	MaxCredits     *float64      `placeholder:"N" help:"Spend at most this many credits in this run."`
	PerCallCredits float64       `placeholder:"N" default:"1000" help:"With --max-credits, the most that one call may cost. Each call reserves that much, so less is faster."`
	Redis          string        `placeholder:"URL" help:"Keep the budget and the cache in Redis, such as redis://localhost:6379, to share them between machines."`
	Demo           bool          `help:"Use a built-in stand-in with made-up data and a window of 2 s. It needs no key."`
}

func (s *settings) baseURL() string {
	if s.Demo {
		return demoBaseURL
	}
	return cmp.Or(strings.TrimRight(strings.TrimSpace(os.Getenv("UNIFAPI_BASE_URL")), "/"), defaultBaseURL)
}

// key returns the user's key.
func (s *settings) key() (string, error) {
	if s.Demo {
		return unifapitest.Key, nil
	}
	key := os.Getenv("UNIFAPI_API_KEY")
	if strings.TrimSpace(key) == "" {
		return "", usagef("there is no key: set UNIFAPI_API_KEY, or try the command with --demo")
	}
	return key, nil
}

// session is a client, and what it was made with.
type session struct {
	client    *http.Client
	transport *unifapi.Transport
	meter     *unifapi.Meter
	// state says where the budget is kept.
	state string
	// connection is the store's file or its Redis client.
	connection io.Closer
}

// close lets go of the store. Every change has been written by then, so an error loses nothing.
func (s *session) close() { _ = s.connection.Close() }

// openOwn opens a session on the user's key.
func (s *settings) openOwn(opts ...unifapi.Option) (*session, error) {
	key, err := s.key()
	if err != nil {
		return nil, err
	}
	return s.open(key, opts...)
}

// open makes a client. The key is empty if each request brings its own.
func (s *settings) open(key string, opts ...unifapi.Option) (*session, error) {
	meter := &unifapi.Meter{PerCall: s.PerCallCredits}
	switch {
	case s.Cache < 0:
		return nil, usagef("--cache must not be negative")
	case s.MaxCredits != nil && !(*s.MaxCredits > 0):
		return nil, usagef("--max-credits must be above 0")
	case !(s.PerCallCredits > 0) || math.IsInf(s.PerCallCredits, 0):
		return nil, usagef("--per-call-credits must be above 0")
	case s.MaxCredits != nil:
		meter.Limit = *s.MaxCredits
	}
	opts = append(opts, unifapi.WithBaseURL(s.baseURL()), unifapi.WithMeter(meter), unifapi.WithHook(newWarner()))
	if s.Demo {
		standIn := unifapitest.NewMemoryServer(unifapitest.Config{Window: 2 * time.Second, Latency: 50 * time.Millisecond, Credits: 1e9})
		opts = append(opts, unifapi.WithTransport(standIn.Transport()))
	}
	// With no store, this reports only a bad key or base URL.
	if _, err := unifapi.NewTransport(cmp.Or(key, "none"), opts...).LoadSnapshot(context.Background()); err != nil {
		return nil, usagef("%s", strings.Replace(err.Error(), "WithBaseURL", "UNIFAPI_BASE_URL", 1))
	}

	n := &session{meter: meter}
	store, err := s.openStore(n)
	if err != nil {
		return nil, err
	}
	if opts = append(opts, unifapi.WithStore(store)); s.Cache > 0 {
		opts = append(opts, unifapi.WithCache(store, s.Cache))
	}
	n.transport = unifapi.NewTransport(key, opts...)
	n.client = &http.Client{Transport: n.transport}
	return n, nil
}

// openStore returns the store, and sets n's state and connection.
func (s *settings) openStore(n *session) (unifapi.Store, error) {
	if s.Redis == "" {
		path, err := sqlitestore.DefaultPath()
		if err != nil {
			return nil, err
		}
		store, err := sqlitestore.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%w; set UNIFAPI_STATE_DIR to use another folder", err)
		}
		n.state, n.connection = path, store
		return store, nil
	}
	options, err := redis.ParseURL(s.Redis)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // the URL may hold a password
	}
	if err != nil {
		return nil, usagef("--redis takes a URL such as redis://localhost:6379: %w", err)
	}
	logging.Disable() // the warner says what matters, once
	client := redis.NewClient(options)
	n.state, n.connection = "Redis at "+options.Addr, client
	return redisstore.New(client), nil
}

// newWarner returns a hook that tells the user of trouble, each kind at most every 30 s.
func newWarner() func(unifapi.Event) {
	var mu sync.Mutex
	told := map[unifapi.EventKind]time.Time{}
	return func(e unifapi.Event) {
		var text string
		switch {
		case e.Kind == unifapi.EventStoreDown:
			text = fmt.Sprintf("the shared budget is out of reach, so this run paces alone: %v", e.Err)
		case e.Kind == unifapi.EventStoreUp:
			text = "the shared budget is back"
		case e.Kind == unifapi.EventCacheError:
			text = fmt.Sprintf("the cache failed: %v", e.Err)
		case e.Kind == unifapi.EventRetry && e.Err != nil:
			text = fmt.Sprintf("cannot reach the API, and will try again: %v", e.Err)
		case e.Kind == unifapi.EventRetry:
			text = fmt.Sprintf("the API answered %d; trying again in %v", e.StatusCode, e.Wait.Round(time.Second))
		default:
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if time.Since(told[e.Kind]) > 30*time.Second {
			told[e.Kind] = time.Now()
			note("%s", text)
		}
	}
}
