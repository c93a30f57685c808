package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/ledger"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms, sec = time.Millisecond, time.Second

// call is one line of a script. Times run from the script's start.
type call struct {
	at        time.Duration // when it asks for a slot
	within    time.Duration // its timeout, if any
	cancelAt  time.Duration
	stopAt    time.Duration // when its pool stops, if it does
	lane      *Lane         // nil for the script's own, which has no spacing
	operation string
	retry     bool
	place     Place
	permits   *permits // if it needs one of them
	party     *party   // if several callers share it

	takes  time.Duration // from its slot to its result
	result Result
	want   string // "sent 1s", "cancelled 1s", "denied 1s" or "late 1s, retry 1m0s"; empty for "sent" at once
}

// play runs a script in virtual time. Calls with the same start arrive in the order given.
func play(t *testing.T, name string, budget Budget, script ...call) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			g, plain, start := New(budget), lane(0, 0), time.Now()
			var calls sync.WaitGroup
			for i, c := range script {
				time.Sleep(c.at - time.Since(start))
				synctest.Wait()
				c.lane = cmp.Or(c.lane, plain)
				calls.Go(func() {
					if got, want := c.run(g, start), cmp.Or(c.want, fmt.Sprint("sent ", c.at)); got != want {
						t.Errorf("call %d: got %q, want %q", i, got, want)
					}
					c.party.check(t)
				})
			}
			calls.Wait()
			if _, queued, inFlight := g.State(); queued != 0 || inFlight != 0 {
				t.Errorf("at the end, %d calls wait and %d are in flight", queued, inFlight)
			}
		})
	})
}

// run makes the call, and tells what became of it.
func (c call) run(g *Gate, start time.Time) string {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(cmp.Or(c.cancelAt, time.Hour)-c.at, cancel).Stop()
	if c.within > 0 {
		var stop func()
		ctx, stop = context.WithTimeout(ctx, c.within)
		defer stop()
	}
	r := Request{Lane: c.lane, Place: &c.place, Operation: c.operation, Retry: c.retry, OnWait: func(time.Duration) {}}
	caller := Caller{Since: time.Now()}
	caller.Deadline, _ = ctx.Deadline()
	r.Party = caller
	if c.stopAt > 0 {
		pool, stop := context.WithDeadline(context.Background(), start.Add(c.stopAt))
		defer stop()
		r.Stop = &halt.Signal{Stop: pool, Why: pool.Err}
	}
	if c.permits != nil {
		r.Permit = c.permits.open(start)
	}
	if c.party != nil {
		r.Party = c.party.open(start)
	}
	slot, err := g.Acquire(ctx, r)
	outcome := describe(err, start)
	if err == nil {
		time.Sleep(c.takes)
		g.Release(slot, c.result)
		if r.Permit != nil {
			r.Permit.Return()
		}
	}
	return outcome
}

// describe tells how a wait has just ended, in the words of a script.
func describe(err error, start time.Time) string {
	now := time.Since(start).Round(ms)
	late, isLate := errors.AsType[*LateError](err)
	switch {
	case err == nil:
		return fmt.Sprint("sent ", now)
	case isLate && late.NoPermit:
		return fmt.Sprint("late ", now, ", no permit")
	case isLate:
		return fmt.Sprint("late ", now, ", retry ", late.RetryAt.Sub(start).Round(ms))
	case errors.Is(err, errDenied):
		return fmt.Sprint("denied ", now)
	}
	return fmt.Sprint("cancelled ", now)
}

// left is an answer that shows a quota with a window of a minute.
func left(remaining, limit int) Result {
	quota := ledger.Quota{Limit: limit, Remaining: remaining, Reset: time.Minute, Window: time.Minute, Sole: true}
	return Result{Answer: ledger.Answer{Outcome: ledger.Answered, Quota: quota, MaxHold: time.Hour}, Sign: Reachable}
}

// refused is a 429 that pauses the key.
func refused(wait time.Duration) Result {
	r := left(0, 60)
	r.Answer.Outcome, r.Answer.Wait, r.Answer.Quota.Sole = ledger.Refused, wait, false
	return r
}

// lane returns a lane whose calls are at least interval apart.
func lane(interval, maxHold time.Duration) *Lane {
	return &Lane{Spacer: &evenly{interval: interval}, Interval: interval, MaxHold: maxHold}
}

type evenly struct {
	interval time.Duration
	last     time.Time
}

func (e *evenly) Gap(ledger.View, bool) time.Duration { return e.interval }
func (e *evenly) Spend(now time.Time)                 { e.last = now }
func (e *evenly) Delay(now time.Time, gap time.Duration) time.Duration {
	return latest(now, e.last.Add(gap)).Sub(now)
}

// distant is a budget like one in a store: a slot comes a second after it is asked
// for. It wakes nobody, so whoever asks first after that gets the slot.
type distant struct {
	Unlimited
	oversleep time.Duration // is added to the wait that View reports

	mu     sync.Mutex
	ready  time.Time
	claims []ledger.Claim // those that got a slot
}

func (d *distant) Take(c ledger.Claim) (ledger.Ticket, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ready.IsZero() {
		d.ready = time.Now().Add(sec)
	}
	if time.Now().Before(d.ready) {
		return ledger.Ticket{}, false
	}
	d.ready, d.claims = time.Time{}, append(d.claims, c)
	return ledger.Ticket{}, true
}

func (d *distant) View(ledger.Claim) ledger.View {
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := max(time.Until(d.ready), 0)
	if wait == 0 {
		return ledger.View{}
	}
	return ledger.View{Recheck: wait + d.oversleep, Fetching: true}
}
