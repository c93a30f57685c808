package spend

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/operation"
)

const (
	// Header tells the vendor the most that a call may cost: its cap.
	Header = "X-Unifapi-Max-Credits"
	// capMargin is how many times its price a call may cost. Prices can change, and a tight
	// cap would then cut pages.
	capMargin = 10
)

// Terms is what an attempt's cap depends on.
type Terms struct {
	Limit, PerCall float64
	// Key names the key that is sent.
	Key string
	// Quote is the request's price by the table. A batch, which can shrink to fit a cap, also
	// has BatchSize, which tells how many records it asks for by now.
	Quote     operation.Quote
	BatchSize func() int
}

// Reserve is one attempt's claim on a limit, and the gate.Permit that it needs. It is taken
// only together with a slot, so a call that waits for the quota holds nothing. With no limit,
// an attempt has a nil one.
type Reserve struct {
	Terms
	books *Books
	// ownCap is the request's own cap, or 0.
	ownCap float64
	// cap is 0 until the reserve is taken. bound then says what set it.
	cap   float64
	bound Bound
}

// Bound is what kept a cap from being higher. Callers see its text in a header.
type Bound string

// A cap is bound by what is left of the limit, by PerCall, by the price, or by the request itself.
const (
	ByLimit   Bound = "limit" // this makes it a lowered cap
	ByPerCall Bound = "per-call"
	ByPrice   Bound = "price"
	ByRequest Bound = "request"
)

// NewReserve returns the reserve, not yet taken, for a request with this header.
func (b *Books) NewReserve(terms Terms, header http.Header) (*Reserve, error) {
	r := &Reserve{Terms: terms, books: b}
	if text := header.Get(Header); text != "" {
		own, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(own > 0) || math.IsInf(own, 0) {
			return nil, fmt.Errorf("the request's %s, %.20q, is not a positive number", Header, text)
		}
		r.ownCap = own
	}
	return r, nil
}

// SizeUp brings a batch's quote up to date. It must not be called with the books locked.
func (r *Reserve) SizeUp() {
	if r != nil && r.BatchSize != nil {
		r.Quote.Records = r.BatchSize()
	}
}

// offer returns the cap that r can have now, or 0 if it has to wait. The books are locked.
func (r *Reserve) offer() (float64, Bound, error) {
	b := r.books
	quote, _ := b.prices.Current(r.Quote)
	wanted, bound := math.Ceil(capMargin*max(quote.Price(), 1)), ByPrice
	if r.ownCap > 0 {
		wanted, bound = r.ownCap, ByRequest
	} else if r.PerCall <= wanted {
		wanted, bound = r.PerCall, ByPerCall
	}
	if minimum := quote.Tariff.Minimum; bound == ByPerCall && wanted < minimum {
		err := fmt.Errorf("Meter.PerCall, %v, is below the least that this operation costs, %v", wanted, minimum)
		return 0, "", &halt.Fatal{Err: err}
	}
	// A lower cap than least would only buy a refusal or a cut page. A batch shrinks instead.
	least := max(quote.Tariff.For(1), 1)
	if r.BatchSize == nil {
		least = max(least, min(b.dearest, quote.Price()))
	}

	left := r.Limit - b.spent - b.unconfirmed - b.reserved
	switch {
	case b.closed[r.Key]:
	case b.next != nil && b.next != r:
		return 0, "", nil
	case left >= wanted:
		return wanted, bound, nil
	case b.reserves > 0:
		return 0, "", nil // they may cost less than they have reserved
	case math.Floor(left) >= least:
		return math.Floor(left), ByLimit, nil
	}
	return 0, "", r.limitError()
}

// Ask implements gate.Permit.
func (r *Reserve) Ask(ready bool) (ok bool, changed <-chan struct{}, err error) {
	r.SizeUp()
	b := r.books
	b.mu.Lock()
	defer b.mu.Unlock()
	offered, _, err := r.offer()
	if !ready {
		r.yieldTurn()
	} else if offered == 0 && b.next == nil {
		b.next = r
	}
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return offered > 0, b.changed, err
}

// Take implements gate.Permit.
func (r *Reserve) Take() bool {
	r.SizeUp()
	b := r.books
	b.mu.Lock()
	defer b.mu.Unlock()
	r.cap, r.bound, _ = r.offer() // Ask reports the error
	if r.cap > 0 {
		b.reserved += r.cap
		b.reserves++
	}
	return r.cap > 0
}

// Admitted notes that r's call has its slot. Until then it keeps its turn, since a store
// can take several tries to hand one out.
func (r *Reserve) Admitted() {
	if r == nil {
		return
	}
	r.books.mu.Lock()
	defer r.books.mu.Unlock()
	r.yieldTurn()
}

// yieldTurn lets the calls that wait behind r go on. The books are locked.
func (r *Reserve) yieldTurn() {
	if b := r.books; b.next == r {
		b.next = nil
		b.wakeWaiters()
	}
}

// Return implements gate.Permit.
func (r *Reserve) Return() {
	r.books.Settle(r, envelope.Bill{})
	r.cap = 0
}

// tariff is the operation's, as bills have shown it.
func (r *Reserve) tariff() operation.Tariff {
	r.books.mu.Lock()
	defer r.books.mu.Unlock()
	quote, _ := r.books.prices.Current(r.Quote)
	return quote.Tariff
}

// ApplyTo puts the cap in a request's header, and returns how many records it pays for.
func (r *Reserve) ApplyTo(header http.Header) (records int) {
	if r == nil {
		return math.MaxInt32
	}
	header.Set(Header, strconv.FormatFloat(r.cap, 'f', -1, 64))
	return int(min(r.cap/max(r.tariff().Rate, 1), math.MaxInt32))
}

// mostBilled is what to hold for an attempt whose bill is lost. The books are locked.
func (r *Reserve) mostBilled() float64 {
	if credits, known := r.books.prices.MostBilled(r.Quote); known {
		return min(credits, r.cap)
	}
	return r.cap
}

// MayHaveCut reports whether the cap may have kept rows out of a whole body with this bill. That
// is so if one more row would have passed the cap, unless all that were asked for have come.
func (r *Reserve) MayHaveCut(body []byte, bill envelope.Bill) bool {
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
	case r.Quote.Known() && rows == r.Quote.Records && !r.Quote.OverMost:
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

// Bound tells what set the cap, or is empty for a nil reserve.
func (r *Reserve) Bound() Bound {
	if r == nil {
		return ""
	}
	return r.bound
}

// CausedRefusal reports whether a 402 with this body was for the cap, and not for the balance.
func (r *Reserve) CausedRefusal(body []byte) bool {
	if r == nil {
		return false
	}
	b := envelope.FindReceipt(body).Billing
	return b.CreditsRequired > r.cap && b.BalanceRemaining >= b.CreditsRequired
}

// MayHaveRunOut reports whether a 402 with this body may have been for a lowered cap. It was not
// if the body shows a balance too low for the call.
func (r *Reserve) MayHaveRunOut(body []byte, bill envelope.Bill) bool {
	short := bill.HasBalance && bill.Balance < max(envelope.FindReceipt(body).Billing.CreditsRequired, 1)
	return r.Bound() == ByLimit && !short
}

// CloseBooks fails all attempts on r's key from now on, and returns their error.
func (r *Reserve) CloseBooks() error {
	r.books.mu.Lock()
	defer r.books.mu.Unlock()
	if r.books.closed == nil {
		r.books.closed = map[string]bool{}
	}
	r.books.closed[r.Key] = true
	return r.limitError()
}

func (r *Reserve) limitError() error {
	b := r.books
	err := fmt.Errorf("%w: %.10g of %.10g credits are spent", ErrLimit, b.spent, r.Limit)
	if b.unconfirmed > 0 {
		return fmt.Errorf("%w, and %.10g are unconfirmed, held for calls whose bill never arrived", err, b.unconfirmed)
	}
	return err
}
