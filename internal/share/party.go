// Package share keeps track of who waits for a job, and lets callers share one.
//
// A job gets one answer from the API, in one or more attempts. The root package makes it, and
// sees its callers as a [Party]. There are two kinds of party:
//
//   - A [Lone] is one caller, who runs the job on its own goroutine.
//   - A [Group] is any number of callers, whose job has a goroutine and a context of its own.
//     So no caller's leaving affects the others, and the job can outlive them all.
//
// A [Table] forms the groups. Callers who want the same thing wait for one [Item], and a
// group is made for one item, or for a batch of items that are lookups of one kind.
package share

import (
	"net/http"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/gate"
	"github.com/unifapi/unifapi/internal/halt"
	"github.com/unifapi/unifapi/internal/wire"
)

// Party is the callers of one job. The job calls Sending before each attempt, and Retrying
// after each that it wants to follow with another.
type Party interface {
	gate.Party
	// Sending notes that x is about to be sent. For lookups, it returns the values to ask
	// for, and at most so many. It fails if every caller has left.
	Sending(x *wire.Exchange, most int) (values []string, err error)
	// Retrying notes a failed attempt, and reports whether anybody stays for the retry. A
	// caller who cannot wait for that gets the failed attempt as its result.
	Retrying(failed Attempt, r Retry) bool
	// Size is how many distinct requests the callers have.
	Size() int
	// FirstDeadline is the earliest of the callers' deadlines, or zero if none has one.
	FirstDeadline() time.Time
}

// Attempt is what came of sending a request once.
type Attempt struct {
	// Response is nil if there is an Err.
	Response *http.Response
	Err      error
	// Body is the response's body, if the job held it in memory.
	Body wire.Body
	Bill envelope.Bill
	// Billable is true if making the call again could mean paying twice.
	Billable bool
	// CutBy is set if the attempt's cap may have kept rows out, and says what set that cap.
	CutBy string
	// OverCap is true if the API refused it for costing more than that cap.
	OverCap bool
	// Divisible marks a failure that one record of a batch may have caused, so that others
	// may succeed without it. They should not be sent before NotBefore.
	Divisible bool
	NotBefore time.Time
	// Inferred marks a response that the server did not send, but that its batches imply.
	Inferred bool
	// Batched is true if the attempt asked for other callers' records too.
	Batched bool
}

// Retry describes the attempt that is to follow a failed one.
type Retry struct {
	// At is the soonest that it can be sent, and Needs how long a caller must then have left.
	At    time.Time
	Needs time.Duration
	// Backoff is true if the job waits until At by itself, and not in the queue.
	Backoff bool
}

// Caller is somebody who wants a call made.
type Caller struct {
	gate.Caller
	Stop *halt.Signal // of the caller's pool, if any
}

// Result is what became of one caller.
type Result struct {
	// Last is the caller's answer, if Cause is nil. Otherwise it is the failure that was to
	// be retried, or zero.
	Last Attempt
	// Cause is why the caller got no attempt after Last.
	Cause error
	Tally
}

// Tally adds up the attempts that were made for one caller.
type Tally struct {
	Sends int
	// Waited is all the time in which none of them was in flight.
	Waited time.Duration
	// Credits is the caller's portion of their bills.
	Credits  float64
	Billable bool
	// Batched is true if one of them was a batch, and Merged if another caller who wanted the
	// same thing got the bill.
	Batched, Merged bool
}

// Plus returns the sum of two tallies.
func (t Tally) Plus(u Tally) Tally {
	return Tally{
		Sends: t.Sends + u.Sends, Waited: t.Waited + u.Waited, Credits: t.Credits + u.Credits,
		Billable: t.Billable || u.Billable, Batched: t.Batched || u.Batched, Merged: t.Merged || u.Merged,
	}
}

// account follows one caller through its job's attempts, in either kind of party.
type account struct {
	Caller
	result   Result
	inFlight bool
	turned   time.Time     // when the present wait or attempt began
	lastTook time.Duration // how long its last attempt was in flight
}

func newAccount(c Caller) account { return account{Caller: c, turned: c.Since} }

// noteSend ends a wait.
func (a *account) noteSend(now time.Time) {
	a.result.Sends++
	a.result.Waited += now.Sub(a.turned)
	a.inFlight, a.turned = true, now
}

// noteReturn begins a wait, if an attempt was in flight. Time in flight does not count
// toward SendBy.
func (a *account) noteReturn(now time.Time, billable bool) {
	if !a.inFlight {
		return
	}
	a.lastTook = now.Sub(a.turned)
	if !a.SendBy.IsZero() {
		a.SendBy = a.SendBy.Add(a.lastTook)
	}
	a.inFlight, a.turned = false, now
	a.result.Billable = a.result.Billable || billable
}

// noteRetry keeps a failed attempt, and reports whether the caller can wait for its retry.
func (a *account) noteRetry(now time.Time, failed Attempt, r Retry) bool {
	a.noteReturn(now, failed.Billable)
	a.result.Last, a.Since, a.BackedOff = failed, now, r.Backoff
	return !a.TooLate(r.At, r.Needs)
}

// close ends the caller's wait, for a cause or with its answer.
func (a *account) close(now time.Time, cause error) {
	if !a.inFlight {
		a.result.Waited += now.Sub(a.turned)
	}
	a.result.Cause = cause
}

// Lone is a [Party] of one caller, who runs the job itself.
type Lone struct{ account }

// NewLone returns the party of c alone.
func NewLone(c Caller) *Lone { return &Lone{newAccount(c)} }

// Sending implements [Party].
func (l *Lone) Sending(*wire.Exchange, int) ([]string, error) {
	l.noteSend(time.Now())
	return nil, nil
}

// Retrying implements [Party].
func (l *Lone) Retrying(failed Attempt, r Retry) bool {
	l.result.Credits += failed.Bill.Credits
	return l.noteRetry(time.Now(), failed, r)
}

// Size implements [Party].
func (*Lone) Size() int { return 1 }

// FirstDeadline implements [Party].
func (l *Lone) FirstDeadline() time.Time { return l.Deadline }

// Finish returns the caller's result. The job ended with its last attempt, or else for a cause.
func (l *Lone) Finish(last Attempt, cause error) Result {
	if l.inFlight && cause == nil {
		l.result.Last = last
		l.result.Credits += last.Bill.Credits
		l.result.Billable = l.result.Billable || last.Billable
	} else {
		l.close(time.Now(), cause)
	}
	return l.result
}
