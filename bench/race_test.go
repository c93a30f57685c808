package bench

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

var (
	seed    = flag.Uint64("seed", 1, "seed of the race's delays")
	picture = flag.String("picture", "../docs/race.png", "where the race draws its picture")
)

func slow(workers int) sim.Scenario {
	return sim.Scenario{Workers: workers, Median: 1500 * time.Millisecond, Sigma: 1}
}

var courses = []struct {
	name string
	sim.Scenario
}{
	{"8 workers", sim.Scenario{Workers: 8}},
	{"64", sim.Scenario{Workers: 64}},
	{"256", sim.Scenario{Workers: 256}},
	{"8, slow", slow(8)},
	{"64, slow", slow(64)},
	{"256, slow", slow(256)},
	{"64, half spent", sim.Scenario{Spent: 30}},
	{"3 replicas of 40", sim.Scenario{Workers: 120, Replicas: 3}},
}

var limit = racer{name: "the limit"}

func (r racer) run(t *testing.T, s sim.Scenario) (result sim.Result) {
	s.Seed = *seed
	synctest.Test(t, func(*testing.T) {
		if r.newClient == nil {
			result = s.Limit()
		} else {
			result = s.Run(r.newClient)
		}
	})
	return result
}

// TestRace prints a Markdown table for each window rule.
func TestRace(t *testing.T) {
	fmt.Println("Each cell: seconds to finish 1,000 calls / 429s / lost calls.")
	for rule := unifapitest.Anchored; rule <= unifapitest.Bucket; rule++ {
		rows := append([]racer{limit}, racers...)
		cells := make([][]string, len(rows)+2)
		cells[0], cells[1] = []string{rule.String()}, strings.Fields(strings.Repeat("--- ", len(courses)+1))
		for _, course := range courses {
			cells[0] = append(cells[0], course.name)
		}
		var group errgroup.Group
		group.SetLimit(4)
		for i, r := range rows {
			group.Go(func() error {
				cells[i+2] = []string{r.name}
				for _, course := range courses {
					course.Rule = rule
					result := r.run(t, course.Scenario)
					cells[i+2] = append(cells[i+2], cell(result))
					if r.name == ours.name && !promised(course.Scenario, result) {
						t.Errorf("%v, %s: %s", rule, course.name, cell(result))
					}
				}
				return nil
			})
		}
		must(group.Wait())
		fmt.Println()
		for _, row := range cells {
			fmt.Println("|", strings.Join(row, " | "), "|")
		}
	}
}

// promised reports whether our own result is what the docs lead users to expect.
func promised(s sim.Scenario, r sim.Result) bool {
	alone, vendors := s.Replicas <= 1 && s.Rival == 0, s.Rule <= unifapitest.Strict
	return !r.Stuck && (!alone || r.Lost == 0) && (!alone || !vendors || len(r.Refusals) == 0)
}

func cell(r sim.Result) string {
	if r.Stuck {
		return fmt.Sprintf("stuck at %d", len(r.Done))
	}
	return fmt.Sprintf("%.0f / %d / %d", r.Elapsed.Seconds(), len(r.Refusals), r.Lost)
}
