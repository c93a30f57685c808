package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

func failIf(status int, when func(sale) bool) func(sale) int {
	return func(s sale) int {
		if when(s) {
			return status
		}
		return 0
	}
}

func always(status int) func(sale) int { return func(sale) int { return status } }

// failOn fails every call that looks up one of values.
func failOn(status int, values ...string) func(sale) int {
	return failIf(status, func(s sale) bool {
		return slices.ContainsFunc(s.values, func(value string) bool { return slices.Contains(values, value) })
	})
}

// allBut has every record but those, named by numbers, that a call leaves out.
func allBut(leftOut func(s sale, id int) bool) func(sale) []string {
	return func(s sale) []string {
		return slices.DeleteFunc(slices.Clone(s.values), func(value string) bool {
			id, _ := strconv.Atoi(value)
			return leftOut(s, id)
		})
	}
}

func getInTime(d time.Duration, client *http.Client, url string) rig.Outcome {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return rig.Get(ctx, client, url)
}

// lookupOn returns a lookup on an array operation, or of X's users if path is empty.
func lookupOn(client *http.Client, path string) func(string) rig.Outcome {
	if path == "" {
		return userByID(client)
	}
	return arrayOfOne(client, path)
}

// wantMissing checks that the lookups of 1, 2, 3 and so on found the records that exist, and no others.
func wantMissing(t *testing.T, outcomes []rig.Outcome, missing func(id int) bool) {
	t.Helper()
	for i, o := range outcomes {
		if saysMissing(o) != missing(i+1) || o.Status != 200 && o.Status != 404 {
			t.Fatalf("lookup %d got %+v", i+1, o)
		}
	}
}

// timesAsked counts the batches and the single calls that looked value up.
func (v *vendor) timesAsked(value string) (batches, singles int) {
	for _, s := range v.sales {
		switch {
		case !slices.Contains(s.values, value):
		case len(s.values) == 1:
			singles++
		default:
			batches++
		}
	}
	return batches, singles
}

func (v *vendor) singleCalls() int {
	return len(slices.DeleteFunc(v.sizes(), func(size int) bool { return size != 1 }))
}

func TestMissingRecordsDoNotSlowAJob(t *testing.T) {
	rig.Long(t)
	everyTenth := func(id int) bool { return id%10 == 0 }
	for _, c := range []struct {
		name        string
		missing     func(id int) bool
		warm, drops bool
		under       int
	}{
		{name: "on a warm cache", missing: everyTenth, warm: true, under: 100},
		{name: "side by side", missing: func(id int) bool { return id <= 2000 }, under: 300},
		{name: "when one batch drops records", missing: everyTenth, drops: true, under: 300},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{has: allBut(func(s sale, id int) bool {
				return c.missing(id) || c.drops && s.number == 2 && id%25 == 1
			})}
			server, opts := v.start(), []unifapi.Option{unifapi.WithBatching()}
			if c.warm {
				opts = append(opts, newCache())
				withWorkers(1000, numbers(0, 20_000), userByID(server.Client(opts...)))
				v.sales = nil
			}
			wantMissing(t, withWorkers(1000, numbers(0, 20_000), userByID(server.Client(opts...))), c.missing)
			t.Logf("%d calls", len(v.sales))
			if len(v.sales) >= c.under {
				t.Errorf("it took %d calls, want under %d", len(v.sales), c.under)
			}
		})
	}
}

func TestAbsentRecords(t *testing.T) {
	for name, path := range map[string]string{"users": "", "keywords": overviewPath} {
		// Of the ids from 1, the first 50 do not exist.
		missing := func(id int) bool { return id <= 50 }
		for _, c := range []struct{ found, checks int }{{0, 20}, {99, 20}, {100, 3}} {
			rig.Bubble(t, fmt.Sprintf("%s: %d checks after %d records", name, c.checks, c.found), func(t *testing.T) {
				v := &vendor{has: allBut(func(_ sale, id int) bool { return missing(id) })}
				lookUp := lookupOn(v.client(unifapi.WithBatching(), newCache()), path)
				atOnce(numbers(50, c.found), lookUp)
				got := atOnce(numbers(0, 50), lookUp)
				wantMissing(t, got, missing)
				wantInts(t, "checks", []int{v.singleCalls()}, c.checks)
				for _, id := range numbers(0, 50) {
					batches, _ := v.timesAsked(id)
					wantInts(t, "batches that asked for "+id, []int{batches}, 2)
				}

				// An answer that no check confirmed is like one that a check got, but is not cached.
				unchecked := slices.IndexFunc(numbers(0, 50), func(id string) bool {
					_, singles := v.timesAsked(id)
					return singles == 0
				})
				if unchecked < 0 {
					t.Fatal("every record was asked for alone")
				}
				v.has = nil
				id := strconv.Itoa(unchecked + 1)
				wantNoneMissing(t, []rig.Outcome{lookUp(id)})
				want := `{"keywords":["` + id + `"],"location":"US","results":[]}`
				p := got[unchecked].Parse()
				if path == "" && p.Error.Type != "not_found" || path != "" && string(p.Data) != want {
					t.Errorf("the lookup of %s got %s", id, got[unchecked].Body)
				}
			})
		}
		rig.Bubble(t, name+": once a check finds its record, each is asked for alone", func(t *testing.T) {
			v := &vendor{has: allBut(func(s sale, id int) bool { return id <= 50 && len(s.values) > 1 || id > 100 })}
			lookUp := lookupOn(v.client(unifapi.WithBatching()), path)
			wantMissing(t, atOnce(numbers(0, 100), lookUp), func(int) bool { return false })
			wantMissing(t, atOnce(numbers(100, 40), lookUp), func(int) bool { return true })
			wantInts(t, "single calls", []int{v.singleCalls()}, 90)
		})
		rig.Bubble(t, name+": a record that came late makes the others wait longer", func(t *testing.T) {
			v := &vendor{has: allBut(func(s sale, id int) bool { return id > 100 || s.number == 0 && id%25 == 0 })}
			lookUp := lookupOn(v.client(unifapi.WithBatching()), path)
			wantNoneMissing(t, atOnce(numbers(0, 100), lookUp))
			wantMissing(t, atOnce(numbers(100, 10), lookUp), func(int) bool { return true })
			wantInts(t, "sizes", v.sizes(), 100, 4, 10, 10, 10, 10, 1, 1, 1)
		})
		rig.Bubble(t, name+": a batch with a record that nobody asked for proves nothing", func(t *testing.T) {
			v := &vendor{has: func(s sale) []string {
				found := allBut(func(_ sale, id int) bool { return missing(id) })(s)
				if len(s.values) > 1 {
					found = append(found, "999")
				}
				return found
			}}
			wantMissing(t, atOnce(numbers(0, 100), lookupOn(v.client(unifapi.WithBatching()), path)), missing)
			for _, id := range numbers(0, 50) {
				_, singles := v.timesAsked(id)
				wantInts(t, "single calls for "+id, []int{singles}, 1)
			}
		})
	}
	rig.Bubble(t, "a check that fails pays nothing off", func(t *testing.T) {
		v := &vendor{
			has:   func(sale) []string { return nil },
			fails: failIf(502, func(s sale) bool { return len(s.values) == 1 && s.number < 7 }),
		}
		wantStatuses(t, atOnce(numbers(0, 50), userByID(v.client(unifapi.WithBatching()))), map[int]int{404: 45, 502: 5})
		wantInts(t, "checks", []int{v.singleCalls()}, 25)
	})
}

func TestABadRecordFailsAlone(t *testing.T) {
	for _, status := range []int{500, 502, 503, 429} {
		for name, path := range map[string]string{"users": "", "keywords": overviewPath} {
			// The first pair is in one quarter, and the second has one in each half.
			for _, bad := range [][]int{{1}, {37}, {100}, {3, 20}, {10, 90}} {
				rig.Bubble(t, fmt.Sprintf("%s %v draw a %d", name, bad, status), func(t *testing.T) {
					v := &vendor{fails: failOn(status, eachOf(bad, strconv.Itoa)...), quota: 1000}
					lookUp := lookupOn(v.client(unifapi.WithBatching()), path)
					got := inOrder(numbers(0, 100), lookUp)
					wantStatuses(t, got, map[int]int{200: 100 - len(bad), status: len(bad)})
					for _, id := range bad {
						got[id-1].Want(t, status)
					}
					wantInts(t, "credits shown", []int{creditsShown(got)}, v.charged())
					if most := 1 + 14*len(bad); status != 429 && len(v.sales) > most {
						t.Errorf("it took %d calls, want at most %d", len(v.sales), most)
					}

					v.sales = nil
					atOnce(numbers(100, 100), lookUp)
					wantInts(t, "later batches", v.sizes(), 100)
				})
			}
		}
	}
	rig.Bubble(t, "a source's 429 under the usual quota", func(t *testing.T) {
		v := &vendor{fails: failOn(429, "1")}
		lookUp := userByID(v.client(unifapi.WithBatching()))
		withWorkers(1, numbers(1000, 59), lookUp) // so the batch is the last call of its round
		wantStatuses(t, atOnce(numbers(0, 100), lookUp), map[int]int{200: 99, 429: 1})
	})
}

// inOrder is atOnce, with the lookups joining their batch in the order of values.
func inOrder(values []string, f func(string) rig.Outcome) []rig.Outcome {
	return atOnce(values, func(value string) rig.Outcome {
		time.Sleep(time.Duration(slices.Index(values, value)) * time.Microsecond)
		return f(value)
	})
}

func TestABatchThatFails(t *testing.T) {
	outage := []int{100, 50, 50, 25, 25, 25, 25}
	for _, c := range []struct {
		name  string
		fails func(sale) int
		sizes []int
		want  int
	}{
		{"a passing 502 fails nobody", failIf(502, func(s sale) bool { return s.number == 0 }), outage[:3], 200},
		{"nor does one that meets both halves", failIf(502, func(s sale) bool { return s.number < 3 }), outage, 200},
		{"an outage of 500s costs seven calls", always(500), outage, 500},
		{"an outage of 502s", always(502), outage, 502},
		{"an outage of 503s", always(503), outage, 503},
		{"a gateway's error goes to all", always(gatewayTimeout), outage[:1], 504},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{fails: c.fails}
			lookUp := userByID(v.client(unifapi.WithBatching()))
			wantStatuses(t, atOnce(numbers(0, 100), lookUp), map[int]int{c.want: 100})
			wantInts(t, "sizes", v.sizes(), c.sizes...)

			v.fails, v.sales = nil, nil
			wantStatuses(t, atOnce(numbers(0, 100), lookUp), map[int]int{200: 100})
			wantInts(t, "later batches", v.sizes(), 100)
		})
	}
	rig.Bubble(t, "a gateway's error in a search goes to that half", func(t *testing.T) {
		v := &vendor{fails: func(s sale) int { return []int{502, gatewayTimeout, 0}[min(s.number, 2)] }}
		wantStatuses(t, atOnce(numbers(0, 100), userByID(v.client(unifapi.WithBatching()))), map[int]int{200: 50, 504: 50})
		wantInts(t, "sizes", v.sizes(), 100, 50, 50)
	})
}

func TestASearchKeepsToItsCallersTime(t *testing.T) {
	// A search for one bad id in 100 takes 8 steps and 15 calls, which a quota of 4 makes last for minutes.
	for _, c := range []struct {
		name                       string
		quota                      int
		latency, deadline, maxWait time.Duration
		within                     time.Duration
		served                     int // at least
	}{
		{"a deadline, with slow calls", 60, sec, 3500 * ms, 0, 3500 * ms, 75},
		{"a deadline, with no quota left", 4, 200 * ms, 10 * sec, 0, 2 * sec, 50},
		{"WithMaxWait, with no quota left", 4, 200 * ms, time.Hour, 5 * sec, 2 * sec, 50},
		{"WithMaxWait does not count the calls", 60, 2 * sec, time.Hour, sec, 17 * sec, 99},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{fails: failOn(502, "100"), quota: c.quota, latency: c.latency}
			opts := []unifapi.Option{unifapi.WithBatching()}
			if c.maxWait > 0 {
				opts = append(opts, unifapi.WithMaxWait(c.maxWait))
			}
			server := v.start()
			client, began := server.Client(opts...), time.Now()
			got := inOrder(numbers(0, 100), func(id string) rig.Outcome {
				return getInTime(c.deadline, client, "/x/users/"+id)
			})
			took, calls := time.Since(began), server.Counts().Served
			wantStatuses(t, got[:c.served], map[int]int{200: c.served})
			for _, o := range got[c.served:] {
				if o.Status != 200 && o.Status != 502 && !errors.Is(o.Err, context.DeadlineExceeded) {
					t.Errorf("a caller got %+v", o)
				}
			}
			time.Sleep(5 * time.Minute)
			if later := server.Counts().Served - calls; took > c.within+ms || later > 0 {
				t.Errorf("the callers took %v, and %d calls were made after that", took, later)
			}
		})
	}
	rig.Bubble(t, "a caller in a hurry does not end it for the others", func(t *testing.T) {
		client := (&vendor{fails: failOn(502, "1"), quota: 4}).client(unifapi.WithBatching())
		began := time.Now()
		got := inOrder(numbers(0, 100), func(id string) rig.Outcome {
			if id != "2" {
				return userByID(client)(id)
			}
			defer func() {
				if took := time.Since(began); took >= 10*sec { // it is not left to time out
					t.Errorf("the caller in a hurry took %v", took)
				}
			}()
			return getInTime(10*sec, client, "/x/users/2")
		})
		wantStatuses(t, slices.Delete(got, 1, 2), map[int]int{200: 98, 502: 1})
	})
}

func TestALargeBatchThatFails(t *testing.T) {
	for name, c := range map[string]struct {
		fails    func(sale) int
		statuses map[int]int
		calls    int
	}{
		"a bad record in each quarter fails alone": {failOn(502, numbersAt(50, 150, 250, 350)...), map[int]int{200: 396, 502: 4}, 70},
		"an outage costs nine calls":               {always(502), map[int]int{502: 400}, 9},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			v := &vendor{fails: c.fails, quota: 1000}
			wantStatuses(t, inOrder(numbers(0, 400), arrayOfOne(v.client(unifapi.WithBatching()), overviewPath)), c.statuses)
			if len(v.sales) > c.calls {
				t.Errorf("it took %d calls", len(v.sales))
			}
		})
	}
}

func TestAnOutageCostsNoMoreWhenCallersCannotWait(t *testing.T) {
	for _, wait := range []time.Duration{500 * ms, sec, 5 * sec} {
		rig.Bubble(t, wait.String(), func(t *testing.T) {
			v := &vendor{fails: always(502), quota: 1000, latency: 1500 * ms}
			client := v.client(unifapi.WithBatching(), unifapi.WithMaxWait(wait))
			wantStatuses(t, atOnce(numbers(0, 700), arrayOfOne(client, overviewPath)), map[int]int{502: 700})
			time.Sleep(time.Minute)
			if len(v.sales) > 9 {
				t.Errorf("it took %d calls", len(v.sales))
			}
		})
	}
}

func numbersAt(places ...int) []string { return eachOf(places, strconv.Itoa) }

func TestUnknownKeywordsStayCheap(t *testing.T) {
	values := slices.Concat(eachOf(numbers(0, 540), func(n string) string { return "tea " + n }),
		eachOf(numbers(0, 60), func(n string) string { return "missing " + n }))
	for name, c := range map[string]struct {
		more []string
		opt  unifapi.Option
	}{
		"beside two that are spelled alike":        {[]string{"Wi-Fi Router", "WiFi Router"}, unifapi.WithPrivatePacer()},
		"under a MaxWait a little over one call's": {nil, unifapi.WithMaxWait(2 * sec)},
	} {
		rig.Bubble(t, name, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 1500 * ms})
			all := slices.Concat(c.more, values)
			wantStatuses(t, atOnce(all, arrayOfOne(server.Client(unifapi.WithBatching(), c.opt), overviewPath)), map[int]int{200: len(all)})
			if got := server.Counts(); got.Served > 6 {
				t.Errorf("the server saw %+v", got)
			}
		})
	}
}
