package unifapi

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

// ErrSpendLimit is matched by the error of a call that a [Meter]'s limit kept from being
// sent, or that it cut short. A pool stops on it.
var ErrSpendLimit = errors.New("unifapi: the spend limit is reached")

// Meter counts the credits that the vendor bills, and can limit them. Give it to one or
// more clients with [WithMeter]. The zero value only counts. Set the fields before its
// first use; after that it is safe for concurrent use, and must not be copied.
//
// With a Limit, each attempt first reserves a cap of ten times its price, and tells the vendor
// so in X-Unifapi-Max-Credits. It waits while the reserves of other calls leave no room for
// its own. So the limit holds if the vendor honours that header, or if no call costs more
// than its cap. A call that was sent runs on to its bill even if its caller leaves; see
// [WithRunToAnswer].
type Meter struct {
	// Limit is the most that may be spent, in credits, or 0 for no limit.
	Limit float64
	// PerCall is an upper bound on the cap of a request that has no X-Unifapi-Max-Credits of
	// its own. There is seldom a need to set it. The default is 1,000, the most that any
	// documented call costs.
	PerCall float64

	mu sync.Mutex
	// unconfirmed is what is held for calls whose bill never arrived.
	spent, unconfirmed, reserved float64
	reserves                     int
	dearest                      float64
	prices                       operation.Prices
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

func (m *Meter) wakeWaiters() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

func (m *Meter) limitError() error {
	err := fmt.Errorf("%w: %.10g of %.10g credits are spent", ErrSpendLimit, m.spent, m.Limit)
	if m.unconfirmed > 0 {
		return fmt.Errorf("%w, and %.10g are unconfirmed, held for calls whose bill never arrived", err, m.unconfirmed)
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
		m.unconfirmed += r.mostBilled()
	case b.Credits > 0 || b.Records > 0:
		m.prices.Learn(r.quote, b.Credits, b.Records)
	}
	m.reserved -= r.cap
	m.reserves--
	if m.reserves == 0 {
		m.reserved = 0 // so that rounding errors do not add up
	}
	m.wakeWaiters()
}
