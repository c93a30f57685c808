package bench

import (
	"fmt"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
)

// It prints the share of a service's requests that are answered, with and without a spare key.
func TestSpreadSpareKey(t *testing.T) {
	for _, perMinute := range []float64{5, 10, 20, 40, 60, 90} {
		for _, rule := range vendorRules {
			overSeeds(t, fmt.Sprint(perMinute, " a minute/", rule), func(t *testing.T, seed uint64) map[string]float64 {
				service := sim.Service{Rule: rule, PerMinute: perMinute, Requests: 1000, Seed: seed}
				alone, aloneCounts := service.Run()
				spared, sparedCounts := service.Run(unifapi.WithSpareKey("spare-key-0123456789"))
				if perMinute <= 20 && (spared < 0.995 || sparedCounts.Refused > 0) {
					t.Errorf("seed %d: %.1f%% were answered, and the server saw %+v", seed, 100*spared, sparedCounts)
				}
				return map[string]float64{
					"% with one key": 100 * alone, "% with a spare": 100 * spared,
					"429s": float64(aloneCounts.Refused + sparedCounts.Refused),
				}
			})
		}
	}
}
