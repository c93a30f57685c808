package main

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestRedisURLFromTheEnvironment(t *testing.T) {
	s, server := newShell(t, unifapitest.Config{}), miniredis.RunT(t)
	for written, password := range map[string]string{
		"ab/cd+e=": "ab/cd+e=", "12/3": "12/3", "12#ab": "12#ab", "a@b/c": "a@b/c", "a%2Fb%3F": "a/b?",
	} {
		server.RequireAuth(password)
		cmd := s.command("quota")
		cmd.Env = append(cmd.Env, "UNIFAPI_REDIS_URL=redis://:"+written+"@"+server.Addr()+"/0")
		wantText(t, s.start(cmd).wait(0).stdout.String(), "Redis at "+server.Addr()+"\n")
	}
}

func TestRedisPasswordIsNeverPrinted(t *testing.T) {
	s := newShell(t, unifapitest.Config{})
	for _, args := range []string{
		"--redis redis://:sesame/sesame@127.0.0.1:port", "--redis redis://:sesame?sesame@127.0.0.1:1",
		"--redis redis://:sesame%sesame@127.0.0.1:1", "--redis redis://:sesame", "--redis sesame:sesame@127.0.0.1:1",
		"--redis 'redis://:sesame@127.0.0.1:1'", "--redis=redis://:sesame\xff@127.0.0.1:1", "redis://:sesame@127.0.0.1:1",
	} {
		p := s.run(exit.Usage, strings.Fields("quota "+args)...)
		if said := p.stdout.String() + p.stderr.String(); strings.Contains(said, "sesame") {
			t.Errorf("with %q it said %q", args, said)
		}
	}
}

func twoFreePorts(t *testing.T) (string, string) {
	var ports [2]string
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close() // after both are chosen, so that they differ
		_, ports[i], _ = net.SplitHostPort(listener.Addr().String())
	}
	return ports[0], ports[1]
}

// realRedis runs redis-server until the test ends, and returns its URL and a client.
func realRedis(t *testing.T, args ...string) (string, *redis.Client) {
	server := os.Getenv("UNIFAPI_TEST_REDIS_SERVER")
	if server == "" {
		t.Skip("set UNIFAPI_TEST_REDIS_SERVER to the path of redis-server")
	}
	port, clusterPort := twoFreePorts(t)
	args = append(args, "--bind", "127.0.0.1", "--port", port, "--cluster-port", clusterPort,
		"--save", "", "--dir", t.TempDir())
	cmd := exec.CommandContext(t.Context(), server, args...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port})
	t.Cleanup(func() { _, _ = client.Close(), cmd.Wait() })
	waitUntil(t, "Redis", func() bool { return client.Ping(t.Context()).Err() == nil })
	return "redis://127.0.0.1:" + port, client
}

func TestRedisClusterIsRefused(t *testing.T) {
	url, client := realRedis(t, "--cluster-enabled", "yes")
	s := newShell(t, unifapitest.Config{})
	s.run(exit.Usage, "call", "/x/users/1", "--redis", url).said("Cluster")
	s.run(exit.Usage, "call", "/x/users/1", "--redis", url+"/1").said("Cluster")
	wantEqual(t, client.Do(t.Context(), "ACL", "SETUSER", "default", "-info").Err(), nil)
	s.run(exit.Usage, "quota", "--redis", url).said("Cluster")
	s.wantCalls(0)
}

func TestRedisEvictionPolicyIsChecked(t *testing.T) {
	url, client := realRedis(t)
	s := newShell(t, unifapitest.Config{})
	for _, tc := range []struct {
		maxMemory, policy, cache string
		status                   int
		told                     bool
	}{
		{"0", "volatile-ttl", "1h", 0, false},
		{"50mb", "allkeys-lru", "1h", 0, false},
		{"50mb", "volatile-lru", "1h", 0, false},
		{"50mb", "noeviction", "1h", 0, true},
		{"50mb", "volatile-ttl", "0s", 0, false},
		{"50mb", "allkeys-lfu", "1h", exit.Usage, true},
		{"50mb", "allkeys-random", "1h", exit.Usage, true},
		{"50mb", "volatile-ttl", "1h", exit.Usage, true},
	} {
		client.ConfigSet(t.Context(), "maxmemory", tc.maxMemory)
		client.ConfigSet(t.Context(), "maxmemory-policy", tc.policy)
		said := s.run(tc.status, "call", "/x/users/1", "--redis", url, "--cache", tc.cache).stderr.String()
		if strings.Contains(said, "maxmemory-policy") != tc.told {
			t.Errorf("with %+v it said %q", tc, said)
		}
	}
	wantEqual(t, client.Do(t.Context(), "ACL", "SETUSER", "default", "-info").Err(), nil)
	s.run(0, "call", "/x/users/1", "--redis", url, "--cache", "1h")
}
