package unifapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/ledger"
)

// WithSpareKey keeps a service available while its key is silent. A call on the client's
// own key that would fail for its deadline goes out on the spare key, which is paced like
// any other, and kept as secret. Its answer is cached under the client's own key.
//
// A call with no deadline never uses the spare. For more throughput, ask the vendor to
// raise the key's quota.
func WithSpareKey(key string) Option {
	return func(c *config) error {
		c.spareKey = func() string { return key }
		return nil
	}
}

// spareCredential checks the spare key, once the origin is known.
func spareCredential(c *config, own credential) (credential, error) {
	spare, err := clientCredential(&c.origin, c.spareKey())
	switch {
	case errors.Is(err, errNoKey):
		return spare, errors.New("WithSpareKey: the key is empty")
	case err != nil:
		return spare, fmt.Errorf("WithSpareKey: %w", err)
	case spare.id == own.id:
		return spare, errors.New("WithSpareKey: the key is the client's own")
	}
	return spare, nil
}

// spareStage makes a call again on the spare key, if the own key has no slot in time.
type spareStage struct {
	own   keyID
	spare credential
	next  stage
}

func (s spareStage) do(c *call, req *http.Request) (*http.Response, error) {
	deadline, ok := req.Context().Deadline()
	if !ok || c.key.id != s.own {
		return s.next(c, req)
	}
	req, err := rewindable(req)
	if err != nil {
		return nil, err
	}
	c.hasSpare = canRewind(req)
	resp, err := s.next(c, req)
	late, tooLate := errors.AsType[*DeadlineError](err)
	if !c.hasSpare || tooLate && late.byMeter || c.stop.Interrupted(req.Context()) != nil || !tooLate && !refusedPast(resp, deadline) {
		return resp, err
	}
	if resp != nil {
		resp = detach(req.Context(), resp, time.Until(deadline)/4)
		c.billable = c.billable || !responseError(resp).free()
	}
	again, rewindErr := rewound(req)
	if rewindErr != nil {
		return resp, err
	}

	c.key, c.place, c.hasSpare, c.onSpare, c.lastSend = s.spare, 0, false, true, lastSend{}
	spareResp, spareErr := s.next(c, again)
	// If neither key has a slot, tell the caller of the one that will have it first.
	if spareLate, ok := errors.AsType[*DeadlineError](spareErr); ok && (resp != nil || late.RetryAt.Before(spareLate.RetryAt)) {
		return resp, err
	}
	return spareResp, spareErr
}

// refusedPast reports a 429 for the key's limit whose wait does not fit before deadline.
func refusedPast(resp *http.Response, deadline time.Time) bool {
	if resp == nil || resp.StatusCode != http.StatusTooManyRequests {
		return false
	}
	a := readAnswer(resp, time.Now())
	return a.Outcome == ledger.Refused && time.Until(deadline) < a.Wait+gate.MinTimeLeft
}
