// Package livecheck asks a server whether the client's assumptions hold, and fails where the
// client would be wrong. It asks the stand-in, unless it is run with -live:
//
//	UNIFAPI_API_KEY=... go test ./livecheck -v -live
//
// go test never caches a run with that flag.
package livecheck

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/unifapitest"
)

var live = flag.Bool("live", false, "ask the API at UNIFAPI_BASE_URL, or the real one, and spend credits")

// timeLimit ends a check with its report before go test's own limit of 10 minutes would kill it.
const timeLimit = 9 * time.Minute

func TestMain(m *testing.M) {
	flag.Parse()
	if *live { // so that the output is the report alone, and is paid for once
		_ = flag.Set("test.run", "^TestAssumptions$")
		_ = flag.Set("test.count", "1")
		_ = flag.Set("test.cpu", "1")
		if !testing.Verbose() {
			log.Fatal("-live needs -v, or go test would hide the report")
		}
	}
	goleak.VerifyTestMain(m)
}

func TestAssumptions(t *testing.T) { checkAssumptions(t, *live, os.Stdout) }

func checkAssumptions(t *testing.T, live bool, out io.Writer) {
	run := func(t *testing.T, c *check) {
		if _, err := c.run(t.Context(), out); err != nil {
			t.Error(err)
		}
	}
	if !live {
		synctest.Test(t, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{})
			run(t, &check{base: server.URL, key: unifapitest.Key, transport: server.Transport()})
		})
		return
	}
	c, err := fromEnvironment()
	if err != nil {
		t.Fatal(err)
	}
	run(t, c)
}

func fromEnvironment() (*check, error) {
	key := apikey.Bare(os.Getenv("UNIFAPI_API_KEY"))
	if len(key) < apikey.MinLength {
		return nil, errors.New("-live needs a key in UNIFAPI_API_KEY")
	}
	base := strings.TrimRight(cmp.Or(os.Getenv("UNIFAPI_BASE_URL"), "https://api.unifapi.com"), "/")
	u, err := url.Parse(base)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil, errors.New("UNIFAPI_BASE_URL is not a plain http or https URL, such as https://api.unifapi.com")
	}
	// On a connection that is used again, net/http may repeat a call, whose first bill we would never see.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	return &check{base: base, key: key, transport: transport}, nil
}

// verdict is what an answer means for the client.
type verdict string

const (
	asAssumed verdict = "as assumed"
	copes     verdict = "differs, but the client copes"
	wrong     verdict = "THE CLIENT IS WRONG"
	unknown   verdict = "could not tell"
)

type finding struct {
	verdict verdict
	text    string
}

func (v verdict) because(format string, args ...any) finding {
	return finding{v, fmt.Sprintf(format, args...)}
}

// run asks every question, and prints each finding as it comes. It returns the verdicts by the
// questions' names, and an error if the client is wrong or the server cannot be asked at all.
func (c *check) run(ctx context.Context, out io.Writer) (map[string]verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	keys := apikey.Pattern([]string{c.key})
	say := func(format string, args ...any) {
		_, _ = out.Write(apikey.Replace(fmt.Appendf(nil, format+"\n", args...), keys, apikey.Redacted))
	}
	say("Checking %s. This should take 4 to 5 minutes, and stops at %.0f.", c.base, timeLimit.Minutes())
	say("It should cost under 100 credits, and stops short of %d. Nothing else may use the key meanwhile.", creditLimit)

	c.first = c.ask(ctx, story)
	if !c.first.ok() {
		say("\nThe first call failed: %v", c.first)
		return nil, errors.New("the check could not start")
	}
	verdicts := map[string]verdict{}
	var failed []string
	for _, q := range questions {
		found := q.ask(c, ctx)
		say("\n%s: %s\n  assumed: %s\n  found:   %s\n  verdict: %s",
			q.name, q.text, q.assumed, strings.ReplaceAll(found.text, "\n", "\n           "), found.verdict)
		verdicts[q.name] = found.verdict
		if found.verdict == wrong {
			failed = append(failed, q.name)
		}
	}
	say("\n%d calls were billed %g credits. Bills that never came may add %g.", len(c.answers), c.billed, c.lost)
	if len(failed) > 0 {
		return verdicts, fmt.Errorf("the client is wrong about: %s", strings.Join(failed, ", "))
	}
	return verdicts, nil
}
