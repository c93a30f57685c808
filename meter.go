package unifapi

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/spend"
	"github.com/unifapi/unifapi/internal/wire"
)

// ErrSpendLimit is matched by the error of a call that a [Meter]'s limit kept from being
// sent, or that it cut short. A pool stops on it.
var ErrSpendLimit = spend.ErrLimit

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

	books spend.Books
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
func (m *Meter) Spent() float64 { return m.books.Spent() }

// Balance returns the account's balance as the last bill stated it, or false if none has.
func (m *Meter) Balance() (credits float64, ok bool) { return m.books.Balance() }

// newReserve returns the reserve for the job's next attempt, or nil if there is no limit.
func (j *job) newReserve() (*spend.Reserve, error) {
	if j.meter == nil || j.meter.Limit == 0 {
		return nil, nil
	}
	terms := spend.Terms{Limit: j.meter.Limit, PerCall: cmp.Or(j.meter.PerCall, operation.MaxPrice)}
	terms.Key = j.key.id.storeName()
	if j.form != nil {
		terms.BatchSize = j.party.Size
	}
	if body, ok := wire.CopyBody(j.req); ok {
		request, _ := j.origin.operationRequest(j.req, body)
		terms.Quote = request.Quote()
	}
	return j.meter.books.NewReserve(terms, j.req.Header)
}
