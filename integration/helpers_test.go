// Package integration has the tests that cross features, and use only the public API.
package integration

import (
	"flag"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

const ms, sec = time.Millisecond, time.Second

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_ = flag.Set("rapid.seed", strconv.FormatUint(*rig.Seed, 10))
	}
	goleak.VerifyTestMain(m)
}

func quietServer() *unifapitest.Server {
	return unifapitest.NewMemoryServer(unifapitest.Config{Rule: unifapitest.Strict, Latency: 200 * ms, Handler: rig.OKHandler})
}

var vendorRules = []unifapitest.Rule{unifapitest.Anchored, unifapitest.Strict}

// burstWithin makes n calls at once, each of which must end in a 200 within d.
func burstWithin(t *testing.T, d time.Duration, client *http.Client, n int) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { rig.GetWithin(d, client).Want(t, 200) })
	}
	wg.Wait()
}
