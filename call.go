package unifapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
	"github.com/unifapi/unifapi/internal/share"
)

// A stage is one step of a call's way to the server. Like a RoundTripper, it does
// not change req, and closes its body or hands it on.
type stage func(c *call, req *http.Request) (*http.Response, error)

// call is what the stages share about one request to the API, through all of its
// attempts. One goroutine uses it at a time.
type call struct {
	req     *http.Request // as the caller made it, but with a full URL
	key     credential
	stop    *halt.Signal // of the pool that made the call, if any
	hooks   []func(Event)
	place   gate.Place
	maxWait time.Duration
	// hasSpare is true while the call can still turn to the spare key.
	hasSpare bool

	tally
	lastSend
	sharing
}

// tally is what has become of a call so far.
type tally struct {
	sends   int
	waited  time.Duration // in queues
	credits float64
	// billable is set once the API may have charged for the call.
	billable        bool
	cached, onSpare bool
}

// lastSend is what the stages tell each other about a call's latest send.
type lastSend struct {
	// reserve is set under a spend limit. capped is true if the send cost all of it.
	reserve *reserve
	capped  bool
	// traced is true if net/http reported on it, as it does not for a mock.
	traced bool
	// backedOff is when the call began its own wait for this retry, or zero.
	backedOff time.Time
	// repeating is the error of the dropped request that it repeats, if any.
	repeating *sendError
	answer    ledger.Answer
}

// sharing is set for a call that is merged, batched or cached.
type sharing struct {
	// item is what the caller wants, cacheKey its name in the cache, and shared what came of it.
	item     *share.Item
	cacheKey share.Key
	shared   share.Result
	// flight is set, and the rest is not, if this is the call that others share.
	flight *flight
}

// caller describes to a queue a call that joins it now.
func (c *call) caller() gate.Caller {
	deadline, _ := c.req.Context().Deadline()
	return gate.Caller{
		Since: cmp.Or(c.backedOff, time.Now()), BackedOff: !c.backedOff.IsZero(),
		Deadline: deadline, MaxWait: c.maxWait, HasFallback: c.hasSpare,
	}
}
