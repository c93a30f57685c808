package unifapi

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/unifapi/unifapi/internal/envelope"
)

const (
	// defaultPerCall is the most that any documented call costs.
	defaultPerCall = 1000
	// maxCreditsHeader tells the vendor the most that a call may cost: its cap.
	maxCreditsHeader = "X-Unifapi-Max-Credits"
	// cutHeader marks a response whose page may have been cut by a lowered cap.
	cutHeader = "X-Unifapi-Cut-By-Spend-Limit"
)

// ErrSpendLimit is matched by the error of a call that a [Meter]'s limit kept from being
// sent, or that it cut short. A pool stops on it.
var ErrSpendLimit = errors.New("unifapi: the spend limit is reached")

// Meter counts the credits that the vendor bills, and can limit them. Give it to one or
// more clients with [WithMeter]. The zero value only counts. Set the fields before its
// first use; after that it is safe for concurrent use, and must not be copied.
//
// With a Limit, each attempt first reserves the most that it may cost, and tells the vendor
// so in X-Unifapi-Max-Credits. It waits while the reserves of other calls leave no room for
// its own. So the limit holds if the vendor honours that header, or if no call costs more
// than its reserve. A call that was sent runs on to its bill even if its caller leaves; see
// [WithRunToAnswer].
type Meter struct {
	// Limit is the most that may be spent, in credits, or 0 for no limit.
	Limit float64
	// PerCall is the reserve of a request that has no X-Unifapi-Max-Credits of its own. The
	// default is 1,000. At most Limit ÷ PerCall calls can be under way at once.
	PerCall float64

	mu sync.Mutex
	// unconfirmed is the reserves of calls whose bill never arrived.
	spent, unconfirmed, reserved float64
	reserves                     int
	dearest                      float64
	// closed is set once the vendor has refused a call under a lowered cap.
	closed     bool
	balance    float64
	sawBalance bool
	// next is a call that waits only for room. Others wait behind it, so that small
	// reserves cannot keep a large one out for ever.
	next *reserve
	// changed is closed, and forgotten, when a waiting call may have room.
	changed chan struct{}
}

// WithMeter counts the client's spending on m, and holds it to m's limit. To find each
// bill, responses are read into memory, up to 64 MiB, before they are returned.
func WithMeter(m *Meter) Option {
	return func(c *config) error {
		c.meter = m
		switch {
		case m == nil:
			return errors.New("WithMeter: the meter is nil")
		case !(m.Limit >= 0):
			return fmt.Errorf("WithMeter: Meter.Limit, %v, is not 0 or more", m.Limit)
		}
		finite := m.PerCall >= 0 && m.PerCall <= math.MaxFloat64
		return require(finite, "WithMeter: Meter.PerCall, %v, is not a finite number of 0 or more", m.PerCall)
	}
}

// Spent returns the credits billed so far, for every attempt whose bill has arrived.
func (m *Meter) Spent() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spent
}

// Balance returns the account's balance as the last bill stated it, or false if none has.
func (m *Meter) Balance() (credits float64, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.balance, m.sawBalance
}

// reserve is one attempt's claim on a meter's limit, and the gate.Permit that it needs. It is
// taken only together with a slot, so a call that waits for the quota holds nothing. With no
// limit, an attempt has a nil one.
type reserve struct {
	meter  *Meter
	wanted float64
	// divisible is true for a batch, which can shrink to fit any cap.
	divisible bool
	// cap is 0 until the reserve is taken. A cap below wanted is a lowered one.
	cap float64
}

// reserveFor returns the reserve, not yet taken, for a request with this header. m may be nil.
func (m *Meter) reserveFor(header http.Header, divisible bool) (*reserve, error) {
	if m == nil || m.Limit == 0 {
		return nil, nil
	}
	r := &reserve{meter: m, wanted: cmp.Or(m.PerCall, defaultPerCall), divisible: divisible}
	if text := header.Get(maxCreditsHeader); text != "" {
		own, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(own > 0) || math.IsInf(own, 0) {
			return nil, fmt.Errorf("the request's %s, %.20q, is not a positive number", maxCreditsHeader, text)
		}
		r.wanted = own
	}
	return r, nil
}

func (r *reserve) lowered() bool { return r != nil && r.cap < r.wanted }

func (r *reserve) usedUp(b envelope.Bill) bool { return r != nil && b.Credits >= r.cap }

// offer returns the cap that r can have now, or 0 if it has to wait.
func (r *reserve) offer() (float64, error) {
	m := r.meter
	left, least := m.Limit-m.spent-m.unconfirmed-m.reserved, max(m.dearest, 1)
	if r.divisible {
		least = 1
	}
	switch {
	case m.closed:
	case m.next != nil && m.next != r:
		return 0, nil
	case left >= r.wanted:
		return r.wanted, nil
	case m.reserves > 0:
		return 0, nil // they may cost less than they have reserved
	case math.Floor(left) >= least:
		return math.Floor(left), nil
	}
	return 0, m.limitError()
}

func (r *reserve) Ask(ready bool) (ok bool, changed <-chan struct{}, err error) {
	m := r.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	offered, err := r.offer()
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
	m := r.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	r.cap, _ = r.offer() // Ask reports the error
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

func (m *Meter) wakeWaiters() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

func (r *reserve) Return() {
	r.meter.settle(r, envelope.Bill{})
	r.cap = 0
}

func (m *Meter) limitError() error {
	err := fmt.Errorf("%w: %.10g of %.10g credits are spent", ErrSpendLimit, m.spent, m.Limit)
	if m.unconfirmed > 0 {
		return fmt.Errorf("%w, and %.10g are unconfirmed, held for calls whose bill never arrived "+
			"(a lower PerCall holds less)", err, m.unconfirmed)
	}
	return err
}

// close fails all calls from now on, and returns their error.
func (m *Meter) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	return m.limitError()
}

// settle counts an attempt's bill, and ends its reserve. m may be nil.
func (m *Meter) settle(r *reserve, b envelope.Bill) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent, m.dearest = m.spent+b.Credits, max(m.dearest, b.Credits)
	if b.HasBalance {
		m.balance, m.sawBalance = b.Balance, true
	}
	switch {
	case r == nil:
		return
	case r.cap == 0: // it was never taken
		r.yieldTurn()
		return
	case b.Lost:
		m.unconfirmed += r.cap
	}
	m.reserved -= r.cap
	m.reserves--
	if m.reserves == 0 {
		m.reserved = 0 // so that rounding errors do not add up
	}
	m.wakeWaiters()
}
