package ledger

import "time"

// A 429 shows that somebody else spends the key, outside this ledger. The ledger
// then turns wary for a few rounds: it keeps fewer calls in flight, trusts only the
// server's counts, and stays silent a little longer. If it waits as it was told and
// is refused again, it also takes steps to get out of the other spender's way.

const (
	// minPause is the shortest pause after a refusal.
	minPause = time.Second
	// waryRounds is how long a refusal is remembered.
	waryRounds = 3
)

// refused pauses the key after a 429. What the round knew has proved wrong, so the
// next one learns afresh.
func (l *Ledger) refused(now, sent time.Time, a Answer) {
	wait := max(a.Wait, minPause) + margin
	// again: we waited as an earlier 429 said, and were refused before any answer showed a count.
	again := l.WaryRounds > 0 && l.Round.Reset.IsZero() && sent.After(l.Round.Began)
	switch {
	case l.Policy.Refills && a.Wait >= l.window():
		// On a strict window each refusal restarts the silence, and the other
		// spender's may come just after ours.
		wait += a.Wait / 100
		if again {
			wait = l.stepAside(now, wait)
		}
	case l.Policy.Refills && again && a.Wait < l.window()/4:
		l.RefusedAgain = waryRounds
	}
	l.WaryRounds = waryRounds
	l.pause(now, min(wait, a.MaxHold))
	l.beginRound(now)
}

// stepAside lengthens the wait of a ledger that kept a whole silence and was still
// refused. Two processes can break each other's silences for ever. One more second
// settles a near miss. If that fails, each waits for the next multiple of two
// windows on the clock, which puts them in step.
func (l *Ledger) stepAside(now time.Time, wait time.Duration) time.Duration {
	triedBefore := l.RefusedAgain > 0
	l.RefusedAgain = 2
	if period := 2 * l.window(); triedBefore {
		return now.Add(wait).Truncate(period).Add(period).Sub(now)
	}
	return wait + time.Second
}

// waryUntil is when a wary ledger may add a call to those in flight, or zero. Other
// spenders may have calls in flight that it cannot see. So it keeps at most an eighth of
// the remaining budget in flight, or one nth if it knows of n > 8 processes. It allows one
// more call each second, in case answers are slow.
func (l *Ledger) waryUntil() time.Time {
	excess := l.Round.InFlight - max(l.Round.MinLeft/max(8, l.peers), 1)
	if l.WaryRounds == 0 || excess < 0 {
		return time.Time{}
	}
	return l.Round.Opened.Add(time.Duration(excess+1) * time.Second)
}

// noticeOthers stays wary while counts fall faster than our own calls explain.
func (l *Ledger) noticeOthers(remaining int) {
	if l.WaryRounds > 0 && remaining < l.Round.MaxLeft {
		l.WaryRounds = waryRounds
	}
}

// allowForOthers is how long to wait for a reset that is stated to be delay away.
func (l *Ledger) allowForOthers(delay time.Duration, remaining int) time.Duration {
	wait := delay + margin
	if l.WaryRounds > 0 {
		wait += delay / 50 // the other spender's last call may come after ours
	}
	if l.RefusedAgain > 0 && remaining == 0 {
		// Where slots come back one by one, spenders that all grab for each would
		// be refused most of the time. Let some build up.
		wait = max(wait, l.window()/4)
	}
	return wait
}

// forgetOthers is called as each round ends.
func (l *Ledger) forgetOthers() {
	l.WaryRounds, l.RefusedAgain, l.peers = max(l.WaryRounds-1, 0), max(l.RefusedAgain-1, 0), max(l.peers-1, 0)
}

// GoAlone readies the last known copy of a shared ledger for a process that has
// lost its store. The other processes become unseen spenders.
func (l *Ledger) GoAlone() {
	l.Line, l.WaryRounds, l.peers = nil, waryRounds, max(l.peers, len(l.Line))
}

// Resync readies a shared ledger that has missed some calls, because the store was down
// or lost the entry. own is the view of the process's own copy. The key stays paused until
// neither copy is closed, and then the ledger learns the budget afresh.
func (l *Ledger) Resync(now time.Time, own View) {
	l.advance(now, 0)
	var wait time.Duration
	for _, v := range []View{own, l.View(now, Claim{})} {
		if v.Closed {
			wait = max(wait, v.Recheck)
		}
	}
	l.pause(now, min(wait, LongestHold))
	l.WaryRounds = waryRounds
	l.beginRound(now)
}
