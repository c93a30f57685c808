package unifapi_test

import (
	"flag"
	"strconv"
	"testing"

	"go.uber.org/goleak"
)

var seed = flag.Uint64("seed", 1, "seed of the simulations and property tests")

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_ = flag.Set("rapid.seed", strconv.FormatUint(*seed, 10))
	}
	goleak.VerifyTestMain(m)
}
