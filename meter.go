package unifapi

import (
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

// reserve is one send's claim on a meter's limit, and the gate.Permit that it needs. It is
// taken only together with a slot, so a call that waits for the quota holds nothing.
type reserve struct {
	meter  *Meter
	wanted float64
	// divisible is true for a batch, which can shrink to fit any cap.
	divisible bool
	// cap is 0 until the reserve is taken. A cap below wanted is a lowered one.
	cap float64
}

func (r *reserve) lowered() bool { return r.cap > 0 && r.cap < r.wanted }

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
	if r.cap, _ = r.offer(); r.cap > 0 { // Ask reports the error
		m.reserved += r.cap
		m.reserves++
	}
	return r.cap > 0
}

// admitted notes that r's call has its slot. Until then it keeps its turn, since a store
// can take several tries to hand one out.
func (r *reserve) admitted() {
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
	_ = r.meter.settle(r, bill{}) // nothing was sent, so nothing can close the meter
	r.cap = 0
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

// settle counts a bill, and ends its reserve if that was taken. It returns an error if the
// bill has closed the meter.
func (m *Meter) settle(r *reserve, b bill) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent, m.dearest = m.spent+b.credits, max(m.dearest, b.credits)
	if b.balance != nil {
		m.balance, m.sawBalance = *b.balance, true
	}
	if r.cap == 0 {
		r.yieldTurn()
		return nil
	}
	m.wakeWaiters()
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
