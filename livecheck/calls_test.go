package livecheck

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/structured"
)

const (
	creditLimit = 300
	capHeader   = "X-Unifapi-Max-Credits"
	callTimeout = time.Minute
	// margin is what the client adds to each wait.
	margin = 50 * time.Millisecond
)

// check makes plain calls to one server, one at a time, and keeps them within creditLimit.
type check struct {
	base, key string
	transport http.RoundTripper

	first   answer
	answers []answer
	// billed is the sum of the bills, and lost the most that the calls with no bill may have cost.
	billed, lost float64
	// markup is the highest ratio so far of a bill to our price.
	markup float64
	// weight is how much a call was seen to take from the budget.
	weight int
}

// answer is what came of a request. If err is set, it was not sent or its response did not arrive.
type answer struct {
	request operation.Request
	err     error
	status  int
	header  http.Header
	body    []byte
	bill    envelope.Bill
}

func (a answer) ok() bool      { return a.err == nil && a.status == http.StatusOK }
func (a answer) refused() bool { return a.status == http.StatusTooManyRequests }

func (a answer) get(path string) gjson.Result { return gjson.GetBytes(a.body, path) }

func (a answer) rows() int {
	rows, isList := envelope.CountRows(a.body)
	if !isList && a.ok() {
		return 1
	}
	return rows
}

func (a answer) String() string {
	call := a.request.Method + " " + target(a.request)
	switch {
	case a.err != nil:
		return fmt.Sprintf("%s: %v", call, a.err)
	case a.ok() && a.bill.Lost:
		return fmt.Sprintf("%s: 200, rows %d, no bill", call, a.rows())
	case a.ok():
		return fmt.Sprintf("%s: 200, rows %d, credits %g", call, a.rows(), a.bill.Credits)
	}
	return strings.TrimSpace(fmt.Sprintf("%s: %d %s %s", call, a.status, a.get("error.type"), a.get("error.message")))
}

// number returns the first of the named headers that is a whole number, or -1.
func (a answer) number(names ...string) int {
	for _, name := range names {
		if n, err := strconv.Atoi(a.header.Get(name)); err == nil {
			return n
		}
	}
	return -1
}

// quota returns the limit and what is left of it, each below 0 if it is not stated.
func (a answer) quota() (limit, remaining int) {
	if quotas := structured.Quotas(a.header, structured.Policies(a.header)); len(quotas) > 0 {
		return int(quotas[0].Limit), int(quotas[0].Remaining)
	}
	return a.number("RateLimit-Limit", "X-RateLimit-Limit"), a.number("RateLimit-Remaining", "X-RateLimit-Remaining")
}

func (a answer) remaining() int {
	_, remaining := a.quota()
	return remaining
}

// window returns the stated window, or else the documented one.
func (a answer) window() time.Duration {
	if policies := structured.Policies(a.header); len(policies) > 0 && policies[0].Window > 0 {
		return time.Duration(policies[0].Window) * time.Second
	}
	return time.Minute
}

// silence is how long after this answer the whole budget should be back.
func (a answer) silence() time.Duration {
	stated := max(a.number("Retry-After"), a.number("RateLimit-Reset"))
	return max(a.window(), time.Duration(stated)*time.Second) + margin
}

func target(r operation.Request) string { return strings.TrimSuffix(r.Path+"?"+r.Query, "?") }

// usualCap leaves room to see a raised price. A free call's is 1, since a cap of 0 may mean none.
func usualCap(r operation.Request) float64 { return max(2*r.Quote().Price(), 1) }

// ask sends r, and once more after a silence if it is refused.
func (c *check) ask(ctx context.Context, r operation.Request) answer {
	a := c.send(ctx, r, usualCap(r))
	if a.refused() {
		return c.sendAfter(ctx, a.silence(), r)
	}
	return a
}

func (c *check) sendAfter(ctx context.Context, wait time.Duration, r operation.Request) answer {
	if halt.Sleep(ctx, wait) != nil {
		return answer{request: r, err: errors.New("not sent, as the check ran out of time")}
	}
	return c.send(ctx, r, usualCap(r))
}

// send makes one call, unless it could pass creditLimit. It does not trust the server to honour
// the cap, and expects any markup that it has seen to hold for this call too.
func (c *check) send(ctx context.Context, r operation.Request, maxCredits float64) answer {
	price := max(r.Quote().Price(), 1)
	worst := max(maxCredits, price*max(c.markup, 1))
	if c.billed+c.lost+worst > creditLimit {
		return answer{request: r, err: fmt.Errorf("not sent, as it could pass the limit of %d credits", creditLimit)}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.Method, c.base+target(r), bytes.NewReader(r.Body))
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return answer{request: r, err: fmt.Errorf("not sent: %w", err)}
	}
	req.Header.Set("Authorization", "Bearer "+c.key)
	req.Header.Set(capHeader, fmt.Sprint(maxCredits))
	if r.Body != nil {
		req.Header.Set("Content-Type", "application/json")
	}

	a := answer{request: r, bill: envelope.Bill{Lost: true}}
	resp, err := c.transport.RoundTrip(req) // which follows no redirect
	if err == nil {
		defer resp.Body.Close()
		a.status, a.header = resp.StatusCode, resp.Header
		a.body, err = io.ReadAll(resp.Body)
		a.bill = envelope.ReadBill(a.status, a.body, err == nil)
	}
	a.err = err
	if a.bill.Lost {
		c.lost += worst
	}
	c.billed += a.bill.Credits
	c.markup = max(c.markup, a.bill.Credits/price)
	c.answers = append(c.answers, a)
	return a
}
