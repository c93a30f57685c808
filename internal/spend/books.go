// Package spend counts bills, and keeps them within a limit. Under a limit, each attempt takes a
// [Reserve] of the most that it may cost, and settles that in the [Books] with its bill.
package spend

import (
	"errors"
	"sync"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

// ErrLimit is the public ErrSpendLimit.
var ErrLimit = errors.New("unifapi: the spend limit is reached")

// Books is what has been spent and reserved. The zero value is ready to use, and it is safe for
// concurrent use.
type Books struct {
	mu sync.Mutex
	// unconfirmed is what is held for calls whose bill never arrived.
	spent, unconfirmed, reserved float64
	reserves                     int
	dearest                      float64
	prices                       operation.Prices
	// closed has the keys on which the vendor has refused a call under a lowered cap. That may have
	// been for the key's own balance, so it says nothing of the others.
	closed     map[string]bool
	balance    float64
	sawBalance bool
	// next is a call that waits only for room. Others wait behind it, so that small
	// reserves cannot keep a large one out for ever.
	next *Reserve
	// changed is closed, and forgotten, when a waiting call may have room.
	changed chan struct{}
}

// Spent returns the credits billed so far, for every attempt whose bill has arrived.
func (b *Books) Spent() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// Balance returns the account's balance as the last bill stated it, or false if none has.
func (b *Books) Balance() (credits float64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.balance, b.sawBalance
}

func (b *Books) wakeWaiters() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// Settle counts an attempt's bill, and ends its reserve, which may be nil.
func (b *Books) Settle(r *Reserve, bill envelope.Bill) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent, b.dearest = b.spent+bill.Credits, max(b.dearest, bill.Credits)
	if bill.HasBalance {
		b.balance, b.sawBalance = bill.Balance, true
	}
	switch {
	case r == nil:
		return
	case r.cap == 0: // it was never taken
		r.yieldTurn()
		return
	case bill.Lost:
		b.unconfirmed += r.mostBilled()
	case bill.Credits > 0 || bill.Records > 0:
		b.prices.Learn(r.Quote, bill.Credits, bill.Records)
	}
	b.reserved -= r.cap
	b.reserves--
	if b.reserves == 0 {
		b.reserved = 0 // so that rounding errors do not add up
	}
	b.wakeWaiters()
}
