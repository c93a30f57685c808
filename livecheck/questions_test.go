package livecheck

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/unifapi/unifapi/internal/operation"
)

// questions are asked in order. The cheap calls come first, so that a markup shows before it is
// dear, and the ones that use up the quota come last.
var questions = []struct {
	name, text, assumed string
	ask                 func(*check, context.Context) finding
}{
	{"headers", "Are the quota headers as documented?",
		"RateLimit-Policy, RateLimit and the three RateLimit-* fields, for 60 calls in 60 s", (*check).headers},
	{"batch", "What does a batch do with a missing id, and is that billed?",
		"it is left out and not billed, and the other records are as they come alone", (*check).batch},
	{"cap", "What does a page do above " + capHeader + "?",
		"it is cut to the rows that the cap pays for", (*check).capped},
	{"keywords", "Does a keyword come back as it was sent?",
		"it does, apart from its case, and with the record that it has alone", (*check).keywords},
	{"prices", "Do bills match our prices?",
		"a credit a row, at least the operation's minimum, and Hacker News free", (*check).prices},
	{"window", "Is the window anchored on the latest call?",
		"each call takes one from the budget, and none comes back while calls go on", (*check).anchored},
	{"silence", "Does a silence bring the budget back?",
		"all of it, one window after the last call", (*check).silence},
	{"refusal", "Does a refused call restart the window?",
		"it does not", (*check).refusal},
}

// These are @jack and @X, and an id that X will not reach for years.
const jack, xAccount, missingID = "12", "783214", "4044040000000000000"

var (
	story = operation.Request{Method: "GET", Path: "/hacker-news/stories/top/items", Query: "limit=1"}
	page  = operation.Request{Method: "GET", Path: "/x/users/" + jack + "/tweets", Query: "max_results=10"}
)

func user(id string) operation.Request {
	return operation.Request{Method: "GET", Path: "/x/users/" + id}
}

func keyword(name, value string) operation.Request {
	body := fmt.Appendf(nil, `{"keywords":[%q]}`, value)
	return operation.Request{Method: "POST", Path: "/seo/keywords/" + name, Body: body}
}

func (c *check) headers(context.Context) finding {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(c.first.header)) {
		if strings.Contains(name, "Ratelimit") {
			lines = append(lines, name+": "+strings.Join(c.first.header[name], ", "))
		}
	}
	remaining := c.first.remaining()
	documented := []string{
		fmt.Sprintf(`Ratelimit: "api-key";r=%d;t=60`, remaining), "Ratelimit-Limit: 60",
		`Ratelimit-Policy: "api-key";q=60;w=60`, fmt.Sprint("Ratelimit-Remaining: ", remaining), "Ratelimit-Reset: 60",
	}
	switch {
	case remaining < 0:
		return wrong.because("no count of the calls that are left, so nothing is paced: %q", lines)
	case !slices.Equal(lines, documented):
		return copes.because("%s", strings.Join(lines, "\n"))
	}
	return asAssumed.because("%s", strings.Join(lines, "\n"))
}

// askBatch asks for values in the batch form of lookup, and returns the record that the client
// would give to each. There are none if the batch failed or has another shape.
func (c *check) askBatch(ctx context.Context, lookup operation.Request, values ...string) (answer, []gjson.Result) {
	form, _, _ := lookup.Batchable()
	a := c.ask(ctx, form.Request(lookup, values))
	reply, _ := form.ReadReply([]byte(a.get("data").Raw), values)
	var records []gjson.Result
	for _, record := range reply.Records {
		records = append(records, gjson.ParseBytes(record))
	}
	return a, records
}

// failedBatch judges a batch that gave no records.
func failedBatch(a answer) finding {
	rejections := []int{400, 404, 405, 413, 414, 422, 501}
	switch {
	case a.err == nil && (a.status < 400 || slices.Contains(rejections, a.status)):
		return copes.because("%v\nthe client would try it in halves", a)
	case a.err != nil || a.refused() || a.status == http.StatusPaymentRequired || a.status >= 500:
		return unknown.because("%v", a)
	}
	return wrong.because("%v\nevery lookup in the batch would get this error", a)
}

func (c *check) batch(ctx context.Context) finding {
	alone := c.ask(ctx, user(jack))
	if !alone.ok() {
		return unknown.because("%v", alone)
	}
	if missing := c.ask(ctx, user(missingID)); missing.status != http.StatusNotFound {
		return unknown.because("an id that should be missing gave no 404: %v", missing)
	}
	a, records := c.askBatch(ctx, user(jack), jack, missingID, xAccount)
	if records == nil {
		return failedBatch(a)
	}
	members := func(record gjson.Result) []string { return slices.Sorted(maps.Keys(record.Map())) }
	switch {
	case records[1].Exists():
		return wrong.because("%v\nthe missing id has a record, and alone a 404: %s", a, records[1].Raw)
	case !records[0].Exists():
		return copes.because("%v\na record that exists was left out", a)
	case !slices.Equal(members(records[0]), members(alone.get("data"))):
		return wrong.because("a record has %v, but alone %v", members(records[0]), members(alone.get("data")))
	case a.bill.Lost:
		return unknown.because("%v\nthe missing id was left out", a)
	case a.bill.Records > a.rows():
		return copes.because("%v\nthe missing id was left out, but billed", a)
	}
	return asAssumed.because("%v\nthe missing id was left out, and not billed", a)
}

func (c *check) capped(ctx context.Context) finding {
	const maxCredits = 5
	whole := c.ask(ctx, page)
	if !whole.ok() || whole.bill.Credits <= maxCredits {
		return unknown.because("no page that costs over %d credits: %v", maxCredits, whole)
	}
	a := c.send(ctx, page, maxCredits)
	seen := fmt.Sprintf("%v\nand with a cap of %d, %v", whole, maxCredits, a)
	rate := whole.bill.Credits / float64(whole.rows())
	switch {
	case a.bill.Credits > maxCredits:
		return wrong.because("%s\nthe cap was ignored, so a job's last call can pass its limit", seen)
	case a.err != nil || a.bill.Lost || a.refused() || a.status >= 500:
		return unknown.because("%s", seen)
	case !a.ok() || a.rows() >= whole.rows() || a.get("billing.truncated_due_to_balance").Bool():
		return copes.because("%s", seen)
	case rate*float64(a.rows()+1) <= maxCredits:
		return wrong.because("%s\nthe cap had room for another row, so this would pass for a whole page", seen)
	}
	return asAssumed.because("%s", seen)
}

func (c *check) keywords(ctx context.Context) finding {
	// The first two differ only in punctuation, so they are the easiest to mix up.
	sent := []string{"e-mail marketing", "email marketing", "Green Tea", "café"}
	lookup := keyword("intent", sent[0])
	alone := c.ask(ctx, lookup)
	own := alone.get("data.results.0")
	if !own.Exists() {
		return unknown.because("no record for %q: %v", sent[0], alone)
	}
	a, records := c.askBatch(ctx, lookup, sent...)
	if records == nil {
		return failedBatch(a)
	}
	seen := fmt.Sprintf("%q came back as %s", sent, a.get("data.results.#.keyword").Raw)
	if records[0].Exists() && !reflect.DeepEqual(records[0].Value(), own.Value()) {
		return wrong.because("%s\n%q would get %s\nbut alone it has %s", seen, sent[0], records[0].Raw, own.Raw)
	}
	for i, record := range records {
		if !strings.EqualFold(record.Get("keyword").Str, sent[i]) {
			return copes.because("%s", seen)
		}
	}
	return asAssumed.because("%s", seen)
}

// prices judges every bill so far, and that of one call with a minimum of 50.
func (c *check) prices(ctx context.Context) finding {
	last := c.ask(ctx, keyword("overview", "green tea"))
	var lines []string
	found := map[verdict]bool{unknown: !last.ok()}
	for _, a := range c.answers {
		quote := a.request.Quote()
		ours := min(max(float64(a.rows()), quote.Tariff.Minimum), quote.Price())
		required := a.get("error.billing.credits_required").Float()
		line := a.String()
		switch {
		case a.bill.Credits > quote.Price() || required > quote.Price():
			found[wrong] = true
			line += fmt.Sprintf("; it costs %g, and we say at most %g", max(a.bill.Credits, required), quote.Price())
		case a.ok() && a.bill.Lost && quote.Price() > 0:
			found[wrong] = true
			line += "; a meter cannot count it"
		case a.ok() && a.bill.Credits != ours:
			found[copes] = true
			line += fmt.Sprintf("; we expected %g", ours)
		}
		lines = append(lines, line)
	}
	if last.err != nil {
		lines = append(lines, last.String())
	}
	for _, v := range []verdict{wrong, unknown, copes} {
		if found[v] {
			return v.because("%s", strings.Join(slices.Compact(lines), "\n"))
		}
	}
	return asAssumed.because("%s", strings.Join(lines, "\n"))
}

// anchored makes three calls that span more than a window, with less than one between any two.
func (c *check) anchored(ctx context.Context) finding {
	gap := c.first.window() * 55 / 100
	var left []int
	for _, wait := range []time.Duration{0, gap, gap} {
		a := c.sendAfter(ctx, wait, story)
		if !a.ok() || a.remaining() < 0 {
			return unknown.because("no count from %v", a)
		}
		left = append(left, a.remaining())
	}
	c.weight = max(left[0]-left[1], left[1]-left[2])
	seen := fmt.Sprintf("calls %v apart left %v", gap, left)
	switch {
	case c.weight > 1:
		return wrong.because("%s\na call counts for more than one, unless something else is using the key", seen)
	case left[2] > left[0]-2:
		return copes.because("%s, so the window is not anchored", seen)
	}
	return asAssumed.because("%s", seen)
}

// drain makes free calls until the budget is spent, and returns the last answer. It gives up on a
// budget that is large or keeps coming back.
func (c *check) drain(ctx context.Context) (last answer, drained bool) {
	const mostCalls = 120
	last = c.ask(ctx, story)
	for calls := 1; last.ok() && last.remaining() > 0 && calls+last.remaining() <= mostCalls; calls++ {
		last = c.send(ctx, story, usualCap(story))
	}
	return last, last.ok() && last.remaining() == 0
}

func notDrained(last answer) finding {
	return unknown.because("the budget could not be used up; the last call was %v", last)
}

func (c *check) silence(ctx context.Context) finding {
	last, drained := c.drain(ctx)
	if !drained {
		return notDrained(last)
	}
	a := c.sendAfter(ctx, last.silence(), story)
	limit, remaining := a.quota()
	seen := fmt.Sprintf("%v after the budget ran out, a call got %d and left %d of %d",
		last.silence(), a.status, remaining, limit)
	switch {
	case a.refused() && remaining <= 0 || a.ok() && remaining >= 0 && remaining < limit-max(c.weight, 1):
		return wrong.because("%s", seen)
	case !a.ok() || remaining < 0:
		return unknown.because("%v", a)
	}
	return asAssumed.because("%s", seen)
}

// refusal makes a call in the middle of a silence, and another at its end.
func (c *check) refusal(ctx context.Context) finding {
	last, drained := c.drain(ctx)
	if !drained {
		return notDrained(last)
	}
	end := time.Now().Add(last.silence())
	middle := c.sendAfter(ctx, last.silence()/2, story)
	if !middle.refused() {
		return unknown.because("a call in the middle of the silence was not refused: %v", middle)
	}
	seen := fmt.Sprintf("a call halfway through a silence got 429, Retry-After %q", middle.header.Get("Retry-After"))
	atEnd := c.sendAfter(ctx, time.Until(end), story)
	if atEnd.ok() {
		return asAssumed.because("%s\none at its end was served", seen)
	}
	if !atEnd.refused() {
		return unknown.because("%v", atEnd)
	}
	later := c.sendAfter(ctx, atEnd.silence(), story)
	switch {
	case later.ok():
		return copes.because("%s\none at its end was refused too, as on a strict window", seen)
	case later.refused() && later.remaining() <= 0:
		return wrong.because("%s\nso did one at its end, and one after %v more of silence", seen, atEnd.silence())
	}
	return unknown.because("%v", later)
}
