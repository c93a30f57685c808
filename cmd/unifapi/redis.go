package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

var (
	// redisLogin matches a URL's scheme, its user and password, and the rest.
	redisLogin = regexp.MustCompile(`(?is)^((?:rediss?|unix)://)(.*)(@.*)$`)
	// redisURLOnward matches from the start of a Redis URL to the end of a text.
	redisURLOnward = regexp.MustCompile(`(?is)(rediss?|unix)://.*`)
	// clusterSigns are what a node of a Cluster says to INFO, to HELLO and to SELECT.
	clusterSigns = regexp.MustCompile(`cluster_enabled:1|mode.cluster|in cluster mode`)
)

// hideRedisURL cuts a text that quotes an argument, where that may go on to a password.
func hideRedisURL(text string) string { return redisURLOnward.ReplaceAllString(text, "$1://...") }

// openRedis returns a client for url, unless that server cannot keep the budget.
func openRedis(url string, caches bool) (*redis.Client, error) {
	// The parser's own errors quote parts of the URL.
	malformed := exit.Usagef("--redis takes a URL such as redis://:PASSWORD@localhost:6379/0, as does " +
		"UNIFAPI_REDIS_URL; percent-encode a password's ?, %% and spaces, and an option's @")
	if parts := redisLogin.FindStringSubmatch(url); parts != nil {
		if strings.Contains(parts[2], "?") { // it may be in the password, or start the options
			return nil, malformed
		}
		url = parts[1] + strings.NewReplacer("/", "%2F", "#", "%23").Replace(parts[2]) + parts[3]
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, malformed
	}
	logging.Disable() // the warner says what matters, once
	if err := checkRedis(*options, caches); err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

// checkRedis asks the server about itself. One that is down, or will not say, passes.
func checkRedis(options redis.Options, caches bool) error {
	options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
	client := redis.NewClient(&options)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	info := client.InfoMap(ctx) // hosted servers often allow this, and not CONFIG
	if clusterSigns.MatchString(fmt.Sprint(info, client.Do(ctx, "HELLO"))) {
		return exit.Usagef("Redis at %s is a node of a Cluster, which holds only some of the entries; "+
			"name a single server", options.Addr)
	}

	// The budget expires sooner than cached answers, and may have been read no more often. Only its
	// recent use sets it apart.
	limit, policy := info.Item("Memory", "maxmemory"), info.Item("Memory", "maxmemory_policy")
	const remedy = "set its maxmemory-policy to volatile-lru or allkeys-lru, or leave out --cache"
	switch {
	case !caches || limit == "" || limit == "0" || policy == "" || strings.HasSuffix(policy, "-lru"):
	case policy == "noeviction": // that failure is reported when it comes
		note("warning: if cached answers fill Redis at %s, each run will pace alone; %s", options.Addr, remedy)
	default:
		return exit.Usagef("if cached answers fill Redis at %s, %s can evict the budget unseen; %s",
			options.Addr, policy, remedy)
	}
	return nil
}
