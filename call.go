package unifapi

import (
	"context"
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
	req   *http.Request // as the caller made it, but with a full URL
	key   credential
	stop  *halt.Signal // of the pool that made the call, if any
	hooks []func(context.Context, Event)

	place  gate.Place
	sends  int
	answer ledger.Answer // to the last send
	// billable is set once the API may have charged for the call.
	billable bool
	// These are set for a call that shares: the item that it wants, the name of that in the
	// cache, and what came of it.
	item     *share.Item
	cacheKey share.Key
	shared   share.Result
	// flight is set if this is the call that others share.
	flight *flight

	// backedOff is when the call began its own wait for the current retry, or zero.
	backedOff time.Time
	// traced is set if net/http reported on the last send, as it does not for a mock.
	traced bool
	// repeating is the error of a dropped request while that request is being repeated, and
	// nil otherwise.
	repeating *sendError
}
