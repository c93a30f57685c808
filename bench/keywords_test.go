package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// keywordBatchSize is the most that sim.Keywords takes.
const keywordBatchSize = 700

func keywordsInOneCall(network http.RoundTripper) sim.LookUp {
	return sim.Keywords.InOneCall(retrying(network))
}

// TestKeywordRace prints a Markdown table of what a job of keywords takes.
func TestKeywordRace(t *testing.T) {
	racers := []*lookupRacer{
		batched,
		{quickLoader.name, loader(keywordsInOneCall, keywordBatchSize, 16*time.Millisecond)},
		{slowLoader.name, loader(keywordsInOneCall, keywordBatchSize, time.Second)},
		{byHand.name, loopOverBatches(keywordsInOneCall, keywordBatchSize)},
	}
	fmt.Print("Each cell: seconds / calls / credits / 429s / wrong or lost results.\n\n| Load |")
	for _, r := range racers {
		fmt.Printf(" %s |", r.name)
	}
	fmt.Println("\n|" + strings.Repeat("---|", len(racers)+1))
	for _, load := range []struct {
		name string
		sim.Lookups
	}{
		{"10,000 workers", sim.Lookups{Workers: 10_000}},
		{"1,000 workers", sim.Lookups{Workers: 1000}},
		{"1,000 workers, with work", sim.Lookups{Workers: 1000, Work: work}},
		{"64 workers", sim.Lookups{Workers: 64}},
		{"40 arrivals a second", sim.Lookups{Workers: 10_000, Arrivals: 25 * time.Millisecond}},
		{"1% of records are dropped", sim.Lookups{Workers: 10_000, Batches: unifapitest.Batches{DropRate: 0.01}}},
		{"200,000 keywords", sim.Lookups{Workers: 10_000, Count: 200_000}},
	} {
		load.Array, load.Count, load.Missing = sim.Keywords, max(load.Count, 20_000), 0.02
		results := raceLookups(t, load.Lookups, racers...)
		fmt.Printf("| %s |", load.name)
		for _, r := range racers {
			got := results[r]
			fmt.Printf(" %.1f / %s / %s / %s / %s |", got.Took().Seconds(),
				commas(got.Counts.Served), commas(got.Counts.Charged), commas(got.Counts.Refused), commas(got.Wrong))
		}
		fmt.Println()
		if got := results[batched]; got.Counts.Refused > 0 || got.Wrong > 0 {
			t.Errorf("%s: batching drew %d 429s, and had %d wrong or lost results", load.name, got.Counts.Refused, got.Wrong)
		}
	}
}
