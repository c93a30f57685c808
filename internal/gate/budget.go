package gate

import (
	"sync"
	"time"

	"github.com/unifapi/unifapi/internal/ledger"
)

// Budget hands out one key's slots. Its methods are safe for concurrent use, and
// never block. One that can change by itself calls [Gate.Wake] when it does.
type Budget interface {
	// Take claims a slot, if one is free now.
	Take(ledger.Claim) (ledger.Ticket, bool)
	// Settle records how a call ended; see [Gate.Release] for the channel.
	Settle(ledger.Ticket, ledger.Answer) (stored <-chan struct{})
	// View changes nothing. After a Take that failed, its Recheck is 0 only if
	// another Take is worth making at once.
	View(ledger.Claim) ledger.View
}

// Local is a [Budget] that one process has to itself. The zero value is ready to use.
type Local struct {
	mu     sync.Mutex
	ledger ledger.Ledger
}

// Take implements [Budget].
func (b *Local) Take(c ledger.Claim) (ledger.Ticket, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ledger.Take(time.Now(), c)
}

// Settle implements [Budget].
func (b *Local) Settle(t ledger.Ticket, a ledger.Answer) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledger.Settle(time.Now(), t, a)
	return nil
}

// View implements [Budget].
func (b *Local) View(c ledger.Claim) ledger.View {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ledger.View(time.Now(), c)
}

// Unlimited is a [Budget] that always has a slot, for replaying a recording.
type Unlimited struct{}

// Take implements [Budget].
func (Unlimited) Take(ledger.Claim) (ledger.Ticket, bool) { return ledger.Ticket{}, true }

// Settle implements [Budget].
func (Unlimited) Settle(ledger.Ticket, ledger.Answer) <-chan struct{} { return nil }

// View implements [Budget].
func (Unlimited) View(ledger.Claim) ledger.View { return ledger.View{} }
