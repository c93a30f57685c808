//go:build linux

package bench

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

var jobWindow = flag.Duration("window", 4*time.Second, "window of BenchmarkJobs, 2s or more; the vendor's is 1m")

const jobQuota = 60

// bill is what a job cost. Its minutes are the windows that passed between one served call and the
// next, each of which is a minute at the vendor. They leave out the time that the calls take.
type bill struct{ calls, credits, minutes, refused int }

// leastBill is the bill of a job that makes so many calls in full rounds.
func leastBill(calls, credits int) bill {
	return bill{calls: calls, credits: credits, minutes: (calls - 1) / jobQuota}
}

// books is a stand-in on loopback that keeps the bill of one job.
type books struct {
	url    string
	server *unifapitest.Server

	mu         sync.Mutex
	lastServed time.Time
	windows    int
	opening    unifapitest.Counts
}

// openBooks serves handler, or the sample operations if it is nil.
func openBooks(b *testing.B, handler http.Handler) *books {
	k := &books{server: unifapitest.NewMemoryServer(unifapitest.Config{
		Quota: jobQuota, Window: *jobWindow, Latency: 20 * time.Millisecond, VendorPrices: true, Handler: handler,
	})}
	listener := httptest.NewServer(k)
	b.Cleanup(listener.Close)
	k.url = listener.URL
	return k
}

func (k *books) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	arrived := time.Now()
	k.server.ServeHTTP(w, r)
	k.mu.Lock()
	defer k.mu.Unlock()
	if w.Header().Get("Retry-After") != "" || arrived.Before(k.lastServed) {
		return
	}
	if !k.lastServed.IsZero() {
		k.windows += int(arrived.Sub(k.lastServed) / *jobWindow)
	}
	k.lastServed = arrived
}

// nextJob waits until the quota is whole again, and starts a new bill.
func (k *books) nextJob() {
	time.Sleep(*jobWindow + time.Second)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastServed, k.windows, k.opening = time.Time{}, 0, k.server.Counts()
}

func (k *books) bill() bill {
	k.mu.Lock()
	defer k.mu.Unlock()
	counts := k.server.Counts()
	return bill{
		calls: counts.Served - k.opening.Served, credits: counts.Charged - k.opening.Charged,
		minutes: k.windows, refused: counts.Refused - k.opening.Refused,
	}
}

// sheetRow is a row of input, and the values that a right answer to it has in its sheet's field.
type sheetRow struct {
	cell string
	want []string
}

// sheet is a job's input, with what it should yield and the least that this can cost.
type sheet struct {
	rows  []sheetRow
	field string
	least bill
}

// wrongRows counts the rows whose answer, a text of JSON, is absent or has other values than it should.
func (s sheet) wrongRows(answers []string) int {
	value := regexp.MustCompile(strconv.Quote(s.field) + `:"?([^",}]*)`)
	wrong := max(len(s.rows)-len(answers), len(answers)-len(s.rows))
	for i := range min(len(s.rows), len(answers)) {
		var got []string
		for _, match := range value.FindAllStringSubmatch(answers[i], -1) {
			got = append(got, match[1])
		}
		if !slices.Equal(got, s.rows[i].want) {
			wrong++
		}
	}
	return wrong
}

// report prints a job's bill beside the least possible.
func (s sheet) report(b *testing.B, got bill, answers []string) {
	for unit, n := range map[string]int{
		"calls": got.calls, "credits": got.credits, "minutes": got.minutes, "429s": got.refused,
		"least-calls": s.least.calls, "least-credits": s.least.credits, "least-minutes": s.least.minutes,
		"wrong-rows": s.wrongRows(answers),
	} {
		b.ReportMetric(float64(n), unit)
	}
}

// judge is report for this client, which must also get every row right and draw no 429.
func (s sheet) judge(b *testing.B, got bill, answers []string) {
	s.report(b, got, answers)
	if wrong := s.wrongRows(answers); wrong > 0 || got.refused > 0 {
		b.Errorf("%d rows are wrong, and the bill is %+v", wrong, got)
	}
}
