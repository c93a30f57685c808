package integration

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/unifapitest"
)

const (
	capHeader = "X-Unifapi-Max-Credits"
	// These are listings of listingRows rows. The price of the last is not known, and its pages have 25.
	tweetsPath, ideasPath, postsPath = "/x/users/1/tweets", "/seo/keywords/ideas", "/linkedin/users/ada/posts"
	listingRows                      = 2500
	// gatewayTimeout is the status of a call that is billed in full, and whose answer is lost.
	gatewayTimeout = http.StatusGatewayTimeout
)

// vendor serves X's users, three listings and the array operations, and notes every sale. Unlike
// the stand-in's samples, it can be told what to do with each call. It cuts an answer to its cap
// with no sign of that. The zero value charges the documented prices, and has every record.
type vendor struct {
	// rate is the price of a record, and minimum that of a call, if they are not the documented ones.
	rate, minimum int
	// has returns the values whose records the answer holds, as the records spell them.
	has func(sale) []string
	// fails returns the status of a call that fails, or 0. A 429 is the data source's.
	fails func(sale) int
	// edit changes the body of a 200.
	edit    func(string) string
	latency time.Duration // 200 ms by default
	quota   int

	mu    sync.Mutex
	sales []sale
}

// sale is one call, as a vendor saw it.
type sale struct {
	number       int // from 0
	at           time.Time
	values       []string // that it looked up
	cap, credits int
}

type object = map[string]any

func (v *vendor) start() *unifapitest.Server {
	return unifapitest.NewMemoryServer(unifapitest.Config{Handler: v, Latency: cmp.Or(v.latency, 200*ms), Quota: v.quota})
}

func (v *vendor) client(opts ...unifapi.Option) *http.Client { return v.start().Client(opts...) }

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v.mu.Lock()
	defer v.mu.Unlock()
	o := readOrder(r)
	s := sale{number: len(v.sales), at: time.Now(), values: o.values}
	defer func() { v.sales = append(v.sales, s) }()
	s.cap, _ = strconv.Atoi(r.Header.Get(capHeader))
	rate, minimum, allowed := cmp.Or(v.rate, 1), cmp.Or(v.minimum, o.minimum), cmp.Or(s.cap, math.MaxInt32)
	status, rows := 0, o.rows
	if v.fails != nil {
		status = v.fails(s)
	}
	if v.has != nil {
		rows = v.has(s)
	}
	switch {
	case status != 0 && status != gatewayTimeout:
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		unifapitest.ReplyError(w, status, failureTypes[status], "It failed.")
		return
	case o.single && len(rows) == 0:
		unifapitest.ReplyError(w, http.StatusNotFound, "not_found", "There is no such record.")
		return
	case allowed < max(rate, minimum):
		unifapitest.ReplyError(w, http.StatusPaymentRequired, "insufficient_credits", "The cap is too low.")
		return
	}
	rows = rows[:min(len(rows), allowed/rate)]
	s.credits = max(len(rows)*rate, minimum)
	if status == gatewayTimeout {
		http.Error(w, "<html>Gateway Timeout</html>", status)
		return
	}
	records := make([]object, len(rows))
	for i, value := range rows {
		records[i] = object{o.field: value}
	}
	answer := o.answer(records)
	answer["billing"] = object{"credits_charged": s.credits, "records_charged": len(rows), "balance_remaining": 1e6}
	body := jsonText(answer)
	if v.edit != nil {
		body = v.edit(body)
	}
	_, _ = io.WriteString(w, body)
}

var failureTypes = map[int]string{
	429: "rate_limited", 500: "internal_error", 502: "upstream_error", 503: "upstream_unavailable",
}

// order is what a request asks a vendor for.
type order struct {
	// values are those that it looks up, and rows the field of each record that it may get.
	values, rows []string
	field        string
	minimum      int
	single       bool
	answer       func(records []object) object
}

func readOrder(r *http.Request) order {
	var body struct {
		Keywords, Targets []string
		Limit, Offset     int
		Location          string
	}
	_ = json.NewDecoder(r.Body).Decode(&body) // a GET has none
	o := order{field: "id", answer: func(records []object) object { return object{"data": records} }}
	array, isArray := arrayOperations[r.URL.Path]
	switch p := r.URL.Path; {
	case isArray:
		o.values, o.field, o.minimum = slices.Concat(body.Keywords, body.Targets), array.field, array.minimum
		o.answer = func(records []object) object {
			data := object{"results": records, "location": body.Location}
			if strings.HasPrefix(p, "/seo/keywords/") {
				data["keywords"] = body.Keywords
			}
			return object{"data": data}
		}
	case p == ideasPath:
		o.values, o.minimum = body.Keywords, 50
		o.rows = numbers(body.Offset, min(cmp.Or(body.Limit, 100), listingRows-body.Offset))
		o.answer = func(records []object) object {
			return object{"data": object{"results": records, "total_count": listingRows}}
		}
		return o
	case p == tweetsPath || p == postsPath:
		from, _ := strconv.Atoi(r.FormValue("pagination_token") + r.FormValue("cursor"))
		size, _ := strconv.Atoi(r.FormValue("max_results"))
		o.rows = numbers(from, min(cmp.Or(size, 25), listingRows-from))
		// The cursor passes over any rows that a cap cuts off.
		next := object{"has_more": from+len(o.rows) < listingRows, "next_cursor": strconv.Itoa(from + len(o.rows))}
		o.answer = func(records []object) object { return object{"data": records, "pagination": next} }
		return o
	case strings.HasPrefix(p, "/hacker-news/"): // it has no rows, and so is free
	case p == "/x/users" || p == "/x/users/by":
		o.values = strings.Split(r.FormValue("ids")+r.FormValue("usernames"), ",")
	default:
		o.values, o.single = []string{path.Base(p)}, true
		o.answer = func(records []object) object { return object{"data": records[0]} }
	}
	if strings.HasPrefix(r.URL.Path, "/x/users/by") {
		o.field = "username"
	}
	o.rows = o.values
	return o
}

// charged is the credits of all sales.
func (v *vendor) charged() (credits int) {
	for _, s := range v.sales {
		credits += s.credits
	}
	return credits
}

// sizes is how many values each call looked up, and caps is each call's cap.
func (v *vendor) sizes() []int { return eachOf(v.sales, func(s sale) int { return len(s.values) }) }
func (v *vendor) caps() []int  { return eachOf(v.sales, func(s sale) int { return s.cap }) }

func eachOf[T, U any](all []T, f func(T) U) []U {
	out := make([]U, len(all))
	for i, x := range all {
		out[i] = f(x)
	}
	return out
}

// numbers returns the n numbers that follow after.
func numbers(after, n int) []string {
	out := make([]string, max(n, 0))
	for i := range out {
		out[i] = strconv.Itoa(after + i + 1)
	}
	return out
}

func jsonText(value any) string {
	text, _ := json.Marshal(value) // the tests' values all encode
	return string(text)
}

// withWorkers calls f for each value, so many at a time, and returns the outcomes in order.
func withWorkers(workers int, values []string, f func(string) rig.Outcome) []rig.Outcome {
	outcomes := make([]rig.Outcome, len(values))
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(workers, len(values)) {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < len(values); i = int(next.Add(1) - 1) {
				outcomes[i] = f(values[i])
			}
		})
	}
	wg.Wait()
	return outcomes
}

func atOnce(values []string, f func(string) rig.Outcome) []rig.Outcome {
	return withWorkers(len(values), values, f)
}

// userByID returns a lookup of X's users.
func userByID(client *http.Client) func(string) rig.Outcome {
	return func(id string) rig.Outcome { return rig.Finish(client.Get("/x/users/" + id)) }
}

func postJSON(client *http.Client, path, body string) rig.Outcome {
	return rig.Finish(client.Post(path, "application/json", strings.NewReader(body)))
}

// wantStatuses checks how many outcomes have each status. An error counts as 0.
func wantStatuses(t *testing.T, outcomes []rig.Outcome, want map[int]int) {
	t.Helper()
	got := map[int]int{}
	var anError error
	for _, o := range outcomes {
		got[o.Status]++
		anError = cmp.Or(anError, o.Err)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the statuses are %v, want %v; first error: %v", got, want, anError)
	}
}

func wantInts(t *testing.T, what string, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func limitOf(credits float64) unifapi.Option {
	return unifapi.WithMeter(&unifapi.Meter{Limit: credits})
}

func newCache() unifapi.Option { return unifapi.WithCache(memstore.New(64<<20), 24*time.Hour) }

// readListing reads a listing in pages of this size, up to its first error. It checks that no row
// is skipped before that.
func readListing(t *testing.T, client *http.Client, path string, size int) (rows int, err error) {
	t.Helper()
	type row struct{ ID string }
	list := unifapi.List[row](t.Context(), client, path, url.Values{"max_results": {strconv.Itoa(size)}})
	if path == ideasPath {
		list = unifapi.PostList[row](t.Context(), client, path, object{"keywords": []string{"tea"}, "limit": size})
	}
	for r, err := range list {
		if err != nil {
			return rows, err
		}
		rows++
		if r.ID != strconv.Itoa(rows) {
			t.Fatalf("row %d is %s, so a cut page passed for whole", rows, r.ID)
		}
	}
	return rows, nil
}

func TestCaps(t *testing.T) {
	for _, c := range []struct {
		name, url, body, ownCap string
		limit, perCall          float64
		want                    int
	}{
		{name: "one record", url: "/x/users/1", want: 10},
		{name: "a page", url: tweetsPath + "?max_results=20", want: 200},
		{name: "a minimum", url: ideasPath, body: `{"limit":5}`, want: 500},
		{name: "a longer array", url: overviewPath, body: jsonText(object{"keywords": numbers(0, 70)}), want: 700},
		{name: "PerCall's default", url: ideasPath, body: `{"limit":500}`, want: 1000},
		{name: "a higher PerCall", url: ideasPath, body: `{"limit":500}`, perCall: 8000, want: 5000},
		{name: "a lower PerCall", url: tweetsPath + "?max_results=20", perCall: 30, want: 30},
		{name: "an unknown price", url: postsPath, want: 1000},
		{name: "an unknown price and a higher PerCall", url: postsPath, perCall: 20_000, want: 10_000},
		{name: "what is left", url: tweetsPath + "?max_results=20", limit: 75, want: 75},
		{name: "its own, lower", url: tweetsPath + "?max_results=20", ownCap: "25", want: 25},
		{name: "its own, higher", url: "/x/users/1", ownCap: "3000", perCall: 50, want: 3000},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{}
			client := v.client(unifapi.WithMeter(&unifapi.Meter{Limit: cmp.Or(c.limit, 1e5), PerCall: c.perCall}))
			req := rig.Request(t.Context(), http.MethodGet, c.url, nil)
			if c.body != "" {
				req = rig.Request(t.Context(), http.MethodPost, c.url, strings.NewReader(c.body))
			}
			if c.ownCap != "" {
				req.Header.Set(capHeader, c.ownCap)
			}
			rig.Finish(client.Do(req)).Want(t, 200)
			wantInts(t, "caps", v.caps(), c.want)
		})
	}
	rig.Bubble(t, "a free operation", func(t *testing.T) {
		v := &vendor{}
		rig.Get(t.Context(), v.client(limitOf(5000)), "/hacker-news/stories/top").Want(t, 200)
		if got := v.sales[0].cap; got < 1 || got > 10 {
			t.Errorf("the cap is %d, want a small one above 0", got)
		}
	})
	rig.Bubble(t, "a batch's price is its members'", func(t *testing.T) {
		v := &vendor{}
		client := v.client(limitOf(5000), unifapi.WithBatching())
		atOnce(numbers(0, 30), userByID(client))
		atOnce(numbers(0, 3), arrayOfOne(client, overviewPath))
		atOnce(numbers(3, 80), arrayOfOne(client, overviewPath))
		wantInts(t, "caps", v.caps(), 300, 500, 800)
	})
	rig.Bubble(t, "small calls do not wait for each other", func(t *testing.T) {
		client := (&vendor{latency: 600 * ms}).client(limitOf(5000))
		burst := atOnce(numbers(0, 12), func(id string) rig.Outcome { return getInTime(sec, client, "/x/users/"+id) })
		wantStatuses(t, burst, map[int]int{200: 12})
	})
}

func TestABillRaisesItsOperationsPrice(t *testing.T) {
	rig.Bubble(t, "the rate", func(t *testing.T) {
		v := &vendor{rate: 3}
		client := v.client(limitOf(5000))
		for _, url := range []string{"/x/users/1", "/x/users/2", "/x/tweets/1"} {
			rig.Get(t.Context(), client, url).Want(t, 200)
		}
		wantInts(t, "caps", v.caps(), 10, 30, 10)
	})
	rig.Bubble(t, "the minimum", func(t *testing.T) {
		v := &vendor{minimum: 80}
		withWorkers(1, numbers(0, 2), arrayOfOne(v.client(limitOf(5000)), overviewPath))
		wantInts(t, "caps", v.caps(), 500, 800)
	})
	rig.Bubble(t, "no batch goes below the raised minimum", func(t *testing.T) {
		v := &vendor{minimum: 80}
		lookUp := arrayOfOne(v.client(limitOf(150), unifapi.WithBatching()), overviewPath)
		lookUp("tea").Want(t, 200)
		if err := lookUp("rye").Err; !errors.Is(err, unifapi.ErrSpendLimit) || !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLostBills(t *testing.T) {
	// After so many bills, all are lost, until the limit of 100 stops the calls.
	for _, c := range []struct {
		name               string
		rate, bills, calls int
	}{
		{"each holds its cap until the rate is confirmed", 1, 0, 10},
		{"each holds its price after that", 1, 1, 100},
		{"each holds a raised price", 4, 1, 25},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{rate: c.rate, fails: failIf(gatewayTimeout, func(s sale) bool { return s.number >= c.bills })}
			got := withWorkers(1, numbers(0, 110), userByID(v.client(limitOf(100))))
			if err := got[109].Err; len(v.sales) != c.calls || v.charged() > 100 || !errors.Is(err, unifapi.ErrSpendLimit) {
				t.Errorf("%d calls cost %d and ended in %v, want %d calls", len(v.sales), v.charged(), err, c.calls)
			}
		})
	}
	rig.Bubble(t, "another operation's bill confirms nothing", func(t *testing.T) {
		v := &vendor{fails: failIf(gatewayTimeout, func(s sale) bool { return s.number > 0 })}
		client := v.client(limitOf(101))
		rig.Get(t.Context(), client, "/x/tweets/1").Want(t, 200)
		wantStatuses(t, withWorkers(1, numbers(0, 20), userByID(client)), map[int]int{504: 10, 0: 10})
	})
	rig.Bubble(t, "one call in a hundred does not use up the limit", func(t *testing.T) {
		v := &vendor{fails: failIf(gatewayTimeout, func(s sale) bool { return s.number%100 == 50 })}
		got := withWorkers(8, numbers(0, 1000), userByID(v.client(limitOf(2500))))
		wantStatuses(t, got, map[int]int{200: 990, 504: 10})
	})
}

func TestWholePagesDoNotLookCut(t *testing.T) {
	rig.Bubble(t, "each run under a limit of one page gains a page", func(t *testing.T) {
		v, cache := &vendor{}, newCache()
		server := v.start()
		for run := 1; run <= 3; run++ {
			rows, err := readListing(t, server.Client(cache, limitOf(100)), tweetsPath, 100)
			if rows != 100*run || v.charged() != rows || !errors.Is(err, unifapi.ErrSpendLimit) {
				t.Errorf("run %d ended in %v with %d rows, and %d credits so far", run, err, rows, v.charged())
			}
		}
	})
	for _, c := range []struct {
		name, path string
		size       int
		perCall    float64
	}{
		{"100 rows under a PerCall of 100", tweetsPath, 100, 100},
		{"1,000 rows under the default", ideasPath, 1000, 0},
		{"an unknown price with room for one more row", postsPath, 25, 26},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{}
			client := v.client(newCache(), unifapi.WithMeter(&unifapi.Meter{Limit: 1e5, PerCall: c.perCall}))
			for range 2 {
				if rows, err := readListing(t, client, c.path, c.size); rows != listingRows || err != nil {
					t.Errorf("got %d rows and %v", rows, err)
				}
			}
			wantInts(t, "credits", []int{v.charged()}, listingRows)
		})
	}
}

func TestCutPages(t *testing.T) {
	for _, c := range []struct {
		name, path       string
		size, rate, rows int
		limit, perCall   float64
		cause            string // in the error
	}{
		{"by PerCall", tweetsPath, 100, 1, 50, 1e5, 50, "PerCall"},
		{"by PerCall, with credits to spare", tweetsPath, 100, 3, 33, 1e5, 100, "PerCall"},
		{"by PerCall, on a POST", ideasPath, 1000, 2, 500, 1e5, 0, "PerCall"},
		{"by PerCall, with an unknown price", postsPath, 25, 1, 20, 1e5, 20, "PerCall"},
		{"by ten times the price", tweetsPath, 20, 11, 18, 1e5, 0, "price"},
		{"by the limit", tweetsPath, 100, 1, 60, 60, 0, "spend limit"},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v, cache := &vendor{rate: c.rate}, newCache()
			server := v.start()
			for range 2 { // the page is not cached
				client := server.Client(cache, unifapi.WithMeter(&unifapi.Meter{Limit: c.limit, PerCall: c.perCall}))
				rows, err := readListing(t, client, c.path, c.size)
				if rows != c.rows || !errors.Is(err, unifapi.ErrTruncated) || !strings.Contains(err.Error(), c.cause) ||
					errors.Is(err, unifapi.ErrSpendLimit) != (c.cause == "spend limit") {
					t.Errorf("got %d rows and %v, want %d and an error that names %s", rows, err, c.rows, c.cause)
				}
			}
			wantInts(t, "calls", []int{len(v.sales)}, 2)
		})
	}
}

func TestTheLimitHoldsWhenPricesRise(t *testing.T) {
	withoutBill := func(body string) string { return strings.Replace(body, `"billing"`, `"other"`, 1) }
	for _, rate := range []int{2, 3} {
		for _, limit := range []int{250, 1001} {
			for bills, newVendor := range map[string]func() *vendor{
				"bills":            func() *vendor { return &vendor{rate: rate} },
				"no bills":         func() *vendor { return &vendor{rate: rate, edit: withoutBill} },
				"a gateway's 504s": func() *vendor { return &vendor{rate: rate, fails: always(gatewayTimeout)} },
			} {
				for job, run := range jobsPastTheLimit {
					rig.Bubble(t, fmt.Sprintf("%s at %d each, limit %d, %s", job, rate, limit, bills), func(t *testing.T) {
						v := newVendor()
						run(t, v.client(limitOf(float64(limit)), unifapi.WithBatching()))
						if v.charged() == 0 || v.charged() > limit {
							t.Errorf("%d credits were charged", v.charged())
						}
					})
				}
			}
		}
	}
}

// jobsPastTheLimit each ask for over 500 records, and check that no cut answer passes for whole.
var jobsPastTheLimit = map[string]func(*testing.T, *http.Client){
	"GET pages":  func(t *testing.T, client *http.Client) { wantUnfinished(t, client, tweetsPath) },
	"POST pages": func(t *testing.T, client *http.Client) { wantUnfinished(t, client, ideasPath) },
	"users": func(t *testing.T, client *http.Client) {
		wantNoneMissing(t, withWorkers(300, numbers(0, 600), userByID(client)))
	},
	"keywords": func(t *testing.T, client *http.Client) {
		wantNoneMissing(t, withWorkers(400, numbers(0, 600), arrayOfOne(client, overviewPath)))
	},
}

func wantUnfinished(t *testing.T, client *http.Client, path string) {
	if rows, err := readListing(t, client, path, 100); err == nil {
		t.Errorf("the listing ended with %d rows and no error", rows)
	}
}

// wantNoneMissing checks that no outcome says that its record does not exist.
func wantNoneMissing(t *testing.T, outcomes []rig.Outcome) {
	t.Helper()
	if i := slices.IndexFunc(outcomes, saysMissing); i >= 0 {
		t.Errorf("lookup %d got %+v", i, outcomes[i])
	}
}

func saysMissing(o rig.Outcome) bool {
	return o.Status == http.StatusNotFound || strings.Contains(o.Body, `"results":[]`)
}

func TestBatchesUnderACap(t *testing.T) {
	for _, c := range []struct {
		name, path     string // which is empty for users
		lookups, rate  int
		limit, perCall float64
		sizes          []int
		served         int
	}{
		{"a batch shrinks to the limit", "", 100, 1, 30, 0, []int{30}, 30},
		{"or to PerCall", "", 100, 1, 5000, 40, []int{40, 40, 20}, 100},
		{"an array shrinks too", overviewPath, 200, 1, 120, 0, []int{120}, 120},
		{"as far as its minimum", overviewPath, 200, 1, 50, 0, []int{50}, 50},
		{"but no further", overviewPath, 200, 1, 49, 0, nil, 0},
		{"nor for what is left after another", overviewPath, 800, 1, 740, 0, []int{700}, 700},
		{"what a cut batch lacks is asked for again", "", 100, 2, 5000, 100, []int{100, 50}, 100},
		{"and so for an array", overviewPath, 700, 2, 5000, 0, []int{700, 200}, 700},
		{"or fails by the limit, and not as missing", "", 100, 2, 100, 0, []int{100}, 50},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{rate: c.rate}
			meter := &unifapi.Meter{Limit: c.limit, PerCall: c.perCall}
			client := v.client(unifapi.WithBatching(), unifapi.WithMeter(meter))
			got := atOnce(numbers(0, c.lookups), lookupOn(client, c.path))
			if c.perCall > 0 { // such batches are under way together
				slices.SortStableFunc(v.sales, func(a, b sale) int { return len(b.values) - len(a.values) })
			}
			wantInts(t, "sizes", v.sizes(), c.sizes...)
			wantNoneMissing(t, got)
			served := slices.DeleteFunc(got, func(o rig.Outcome) bool { return errors.Is(o.Err, unifapi.ErrSpendLimit) })
			if len(served)+c.served > 0 {
				wantStatuses(t, served, map[int]int{200: c.served})
			}
		})
	}
}

func TestABatchIsBoughtOnce(t *testing.T) {
	rig.Bubble(t, "if its count of records has a decimal point", func(t *testing.T) {
		v := &vendor{edit: strings.NewReplacer(`"records_charged":100`, `"records_charged":100.0`).Replace}
		got := atOnce(numbers(0, 100), userByID(v.client(unifapi.WithBatching())))
		wantStatuses(t, got, map[int]int{200: 100})
		wantInts(t, "sizes", v.sizes(), 100)
		wantInts(t, "a caller's records", []int{got[0].Parse().Billing.RecordsCharged}, 1)
	})
	rig.Bubble(t, "if a username is in it in two spellings", func(t *testing.T) {
		v := &vendor{}
		got := atOnce([]string{"by/username/Shop1", "by/username/shop1", "by/username/ada"},
			userByID(v.client(unifapi.WithBatching())))
		wantStatuses(t, got, map[int]int{200: 3})
		wantInts(t, "credits charged, and shown", []int{v.charged(), creditsShown(got)}, 2, 2)
	})
}

// creditsShown adds up the callers' portions of the bills.
func creditsShown(outcomes []rig.Outcome) int {
	var sum float64
	for _, o := range outcomes {
		sum += o.Credits()
	}
	return int(math.Round(sum))
}

func TestInspectTellsThePrice(t *testing.T) {
	for _, c := range []struct {
		path, query, body string
		price             float64
		known             bool
		batchSize         int
	}{
		{"/x/users/1", "", "", 1, true, 100},
		{"x/users/by/username/ada", "", "", 1, true, 100},
		{"/x/users", "ids=1,2,3", "", 3, true, 1},
		{tweetsPath, "max_results=20", "", 20, true, 1},
		{tweetsPath, "", "", 100, true, 1},
		{ideasPath, "", `{"keywords":["tea"],"limit":300}`, 300, true, 1},
		{overviewPath, "", `{"keywords":["tea"]}`, 50, true, 700},
		{overviewPath, "", jsonText(object{"keywords": numbers(0, 60)}), 60, true, 1},
		{"/hacker-news/stories/top", "", "", 0, true, 1},
		{postsPath, "", "", 1000, false, 1},
		{"/new/platform", "", "{}", 1000, false, 1},
	} {
		query, _ := url.ParseQuery(c.query)
		var body []byte
		if c.body != "" {
			body = []byte(c.body)
		}
		got, err := unifapi.Inspect(c.path, query, body)
		if err != nil || got.Price != c.price || got.PriceKnown != c.known || got.BatchSize != c.batchSize {
			t.Errorf("%+v: got %v, %v and %d, or %v", c, got.Price, got.PriceKnown, got.BatchSize, err)
		}
	}
}

func TestALostBillAllowsForAMinimumThatNoBillHasShown(t *testing.T) {
	rig.Bubble(t, "after one large page", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{PriceFactor: 3})
		client := server.Client(limitOf(3000), unifapi.WithTransport(sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := server.Transport().RoundTrip(req)
			if server.Counts().Served > 1 {
				return nil, io.ErrUnexpectedEOF
			}
			return resp, err
		})))
		got := postJSON(client, "/seo/keywords/ideas", `{"keywords":["tea"],"limit":100}`)
		for !errors.Is(got.Err, unifapi.ErrSpendLimit) {
			got = postJSON(client, "/seo/keywords/ideas", `{"keywords":["tea"],"limit":10}`)
		}
		if charged := server.Counts().Charged; charged > 3000 || charged < 1000 {
			t.Errorf("the vendor charged %d", charged)
		}
	})
}

func TestCapsBelowThePrice(t *testing.T) {
	rig.Bubble(t, "a batch that is refused for its cap goes in halves", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{PriceFactor: 2, RefuseOverCap: true})
		lookUp := arrayOfOne(server.Client(limitOf(5000), unifapi.WithBatching()), overviewPath)
		wantStatuses(t, atOnce(numbers(0, 1400), lookUp), map[int]int{200: 1400})
	})
	rig.Bubble(t, "but not below the size that its minimum pays for", func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{PriceFactor: 2, RefuseOverCap: true})
		client := server.Client(unifapi.WithMeter(&unifapi.Meter{Limit: 50000, PerCall: 80}), unifapi.WithBatching())
		wantStatuses(t, inOrder(numbers(0, 700), arrayOfOne(client, overviewPath)), map[int]int{402: 700})
		if got := server.Counts(); got.Served > 60 {
			t.Errorf("the server saw %+v", got)
		}
	})
	rig.Bubble(t, "a PerCall below the minimum fails the call unsent", func(t *testing.T) {
		client := new(vendor).client(unifapi.WithMeter(&unifapi.Meter{Limit: 5000, PerCall: 20}), unifapi.WithBatching())
		if err := arrayOfOne(client, overviewPath)("tea").Err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "PerCall") {
			t.Errorf("got %v", err)
		}
	})
}
