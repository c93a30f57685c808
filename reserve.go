package unifapi

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/share"
	"github.com/unifapi/unifapi/internal/wire"
)

const (
	// maxCreditsHeader tells the vendor the most that a call may cost: its cap.
	maxCreditsHeader = "X-Unifapi-Max-Credits"
	// capMargin is how many times its price a call may cost. Prices can change, and a tight
	// cap would then cut pages.
	capMargin = 10
)

// reserve is one attempt's claim on a meter's limit, and the gate.Permit that it needs. It is
// taken only together with a slot, so a call that waits for the quota holds nothing. With no
// limit, an attempt has a nil one.
type reserve struct {
	meter *Meter
	// quote is the table's. For a batch, which can shrink to fit a cap, its Records follow batch.
	quote operation.Quote
	batch share.Party
	// ownCap is the request's own cap, or 0.
	ownCap float64
	// cap is 0 until the reserve is taken. bound then says what set it.
	cap   float64
	bound capBound
}

// capBound is what kept a cap from being higher. It is also the value of [cutHeader].
type capBound string

const (
	byLimit   capBound = "1" // this makes it a lowered cap
	byPerCall capBound = "per-call"
	byPrice   capBound = "price"
	byRequest capBound = "request"
)

// newReserve returns the reserve, not yet taken, for the job's next attempt.
func (j *job) newReserve() (*reserve, error) {
	if j.meter == nil || j.meter.Limit == 0 {
		return nil, nil
	}
	r := &reserve{meter: j.meter}
	if text := j.req.Header.Get(maxCreditsHeader); text != "" {
		own, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(own > 0) || math.IsInf(own, 0) {
			return nil, fmt.Errorf("the request's %s, %.20q, is not a positive number", maxCreditsHeader, text)
		}
		r.ownCap = own
	}
	if j.form != nil {
		r.batch = j.party
	}
	if body, ok := wire.CopyBody(j.req); ok {
		request, _ := j.origin.operationRequest(j.req, body)
		r.quote = request.Quote()
	}
	return r, nil
}

// sizeUp brings a batch's quote up to date. The meter is not locked.
func (r *reserve) sizeUp() {
	if r.batch != nil {
		r.quote.Records = r.batch.Size()
	}
}

// offer returns the cap that r can have now, or 0 if it has to wait. The meter is locked.
func (r *reserve) offer() (float64, capBound, error) {
	m := r.meter
	quote, _ := m.prices.Current(r.quote)
	wanted, bound := math.Ceil(capMargin*max(quote.Price(), 1)), byPrice
	if perCall := cmp.Or(m.PerCall, operation.MaxPrice); r.ownCap > 0 {
		wanted, bound = r.ownCap, byRequest
	} else if perCall <= wanted {
		wanted, bound = perCall, byPerCall
	}
	// A lower cap than least would only buy a refusal or a cut page. A batch shrinks instead.
	least := max(quote.Tariff.For(1), 1)
	if r.batch == nil {
		least = max(least, min(m.dearest, quote.Price()))
	}

	left := m.Limit - m.spent - m.unconfirmed - m.reserved
	switch {
	case m.closed:
	case m.next != nil && m.next != r:
		return 0, "", nil
	case left >= wanted:
		return wanted, bound, nil
	case m.reserves > 0:
		return 0, "", nil // they may cost less than they have reserved
	case math.Floor(left) >= least:
		return math.Floor(left), byLimit, nil
	}
	return 0, "", m.limitError()
}

func (r *reserve) Ask(ready bool) (ok bool, changed <-chan struct{}, err error) {
	r.sizeUp()
	m := r.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	offered, _, err := r.offer()
	if !ready {
		r.yieldTurn()
	} else if offered == 0 && m.next == nil {
		m.next = r
	}
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return offered > 0, m.changed, err
}

func (r *reserve) Take() bool {
	r.sizeUp()
	m := r.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	r.cap, r.bound, _ = r.offer() // Ask reports the error
	if r.cap > 0 {
		m.reserved += r.cap
		m.reserves++
	}
	return r.cap > 0
}

// admitted notes that r's call has its slot. Until then it keeps its turn, since a store
// can take several tries to hand one out.
func (r *reserve) admitted() {
	if r == nil {
		return
	}
	r.meter.mu.Lock()
	defer r.meter.mu.Unlock()
	r.yieldTurn()
}

// yieldTurn lets the calls that wait behind r go on. The meter is locked.
func (r *reserve) yieldTurn() {
	if m := r.meter; m.next == r {
		m.next = nil
		m.wakeWaiters()
	}
}

func (r *reserve) Return() {
	r.meter.settle(r, envelope.Bill{})
	r.cap = 0
}

// tariff is the operation's, as bills have shown it.
func (r *reserve) tariff() operation.Tariff {
	r.meter.mu.Lock()
	defer r.meter.mu.Unlock()
	quote, _ := r.meter.prices.Current(r.quote)
	return quote.Tariff
}

// applyTo puts the cap in a request's header, and returns how many records it pays for.
func (r *reserve) applyTo(header http.Header) (records int) {
	if r == nil {
		return math.MaxInt32
	}
	header.Set(maxCreditsHeader, strconv.FormatFloat(r.cap, 'f', -1, 64))
	return int(min(r.cap/max(r.tariff().Rate, 1), math.MaxInt32))
}

// mostBilled is what to hold for an attempt whose bill is lost. The meter is locked.
func (r *reserve) mostBilled() float64 {
	if quote, confirmed := r.meter.prices.Current(r.quote); confirmed {
		return min(quote.Price(), r.cap)
	}
	return r.cap
}

// mayHaveCut reports whether the cap may have kept rows out of a whole body with this bill. That
// is so if one more row would have passed the cap, unless all that were asked for have come.
func (r *reserve) mayHaveCut(body []byte, bill envelope.Bill) bool {
	if r == nil {
		return false
	}
	rows := bill.Records
	if rows <= 1 { // the bill does not show that this is a page, or how long it is
		counted, isPage := envelope.CountRows(body)
		if !isPage {
			return false
		}
		rows = max(rows, counted)
	}
	var rate float64
	switch {
	case r.quote.Known() && rows == r.quote.Records && !r.quote.OverMost:
		return false
	case bill.Lost: // the rate may be any that the margin allows for
		rate = capMargin * max(r.tariff().Rate, 1)
	case rows == 0:
		rate = r.tariff().Rate
	default:
		rate = bill.Credits / float64(rows)
	}
	return float64(rows+1)*rate > r.cap
}
