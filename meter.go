package unifapi

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"math"
	"sync"
)

// defaultPerCall is the most that any documented call costs.
const defaultPerCall = 1000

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
// than its reserve.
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
	waiting    list.List // of *reserve, first in, first out
}

// WithMeter counts the client's spending on m, and holds it to m's limit. To find each
// bill, responses are read into memory, up to 64 MiB, before they are returned.
func WithMeter(m *Meter) Option {
	return func(c *config) error {
		switch c.meter = m; {
		case m == nil:
			return errors.New("WithMeter: the meter is nil")
		case !(m.Limit >= 0):
			return fmt.Errorf("WithMeter: Meter.Limit, %v, is not 0 or more", m.Limit)
		}
		return require(m.PerCall >= 0 && m.PerCall <= math.MaxFloat64, "WithMeter: Meter.PerCall, %v, is not a finite number of 0 or more", m.PerCall)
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

// reserve is one attempt's claim on a meter's limit.
type reserve struct {
	wanted float64
	// divisible is true for a batch, which can shrink to fit any cap.
	divisible bool

	element *list.Element // while it waits
	decided chan struct{}
	// Once it is decided, it has a cap or an error. A cap below wanted is a lowered one.
	cap float64
	err error
}

func (r *reserve) lowered() bool { return r.cap < r.wanted }

// request joins the queue for a reserve. With wanted at 0, it asks for PerCall.
func (m *Meter) request(wanted float64, divisible bool) *reserve {
	r := &reserve{wanted: cmp.Or(wanted, m.PerCall, defaultPerCall), divisible: divisible, decided: make(chan struct{})}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.element = m.waiting.PushBack(r)
	m.decide()
	return r
}

// decide grants or refuses the waiting reserves in order, until one has to wait.
func (m *Meter) decide() {
	for m.waiting.Len() > 0 {
		r := m.waiting.Front().Value.(*reserve)
		left := m.Limit - m.spent - m.unconfirmed - m.reserved
		least := max(m.dearest, 1)
		if r.divisible {
			least = 1
		}
		switch {
		case m.closed:
			r.err = m.limitError()
		case left >= r.wanted:
			r.cap = r.wanted
		case m.reserves > 0:
			return // they may cost less than they have reserved
		case math.Floor(left) >= least:
			r.cap = math.Floor(left)
		default:
			r.err = m.limitError()
		}
		if r.err == nil {
			m.reserved += r.cap
			m.reserves++
		}
		m.waiting.Remove(r.element)
		r.element = nil
		close(r.decided)
	}
}

func (m *Meter) limitError() error {
	err := fmt.Errorf("%w: %.10g of %.10g credits are spent", ErrSpendLimit, m.spent, m.Limit)
	if m.unconfirmed > 0 {
		return fmt.Errorf("%w, and %.10g are unconfirmed, held for calls whose bill never arrived (a lower PerCall holds less)", err, m.unconfirmed)
	}
	return err
}

// bill is what became of one attempt.
type bill struct {
	credits float64
	// missing is true if the attempt may have been billed, but no bill arrived.
	missing bool
	balance *float64
	// refused is true for a 402.
	refused bool
}

// settle ends a reserve, whether or not it has been decided, and counts its bill. r is
// nil if there is no limit. It returns an error if the bill has closed the meter.
func (m *Meter) settle(r *reserve, b bill) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.decide()
	m.spent, m.dearest = m.spent+b.credits, max(m.dearest, b.credits)
	if b.balance != nil {
		m.balance, m.sawBalance = *b.balance, true
	}
	switch {
	case r == nil || r.err != nil:
		return nil
	case r.element != nil:
		m.waiting.Remove(r.element)
		return nil
	}
	if m.reserved, m.reserves = m.reserved-r.cap, m.reserves-1; m.reserves == 0 {
		m.reserved = 0 // so that rounding errors do not add up
	}
	if b.missing {
		m.unconfirmed += r.cap
	}
	if b.refused && r.lowered() {
		m.closed = true
		return m.limitError()
	}
	return nil
}
