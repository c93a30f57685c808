// Package limiter counts calls as a server does. It shares nothing with the
// client's ledger, so that it can catch the ledger's mistakes.
package limiter

import "time"

// Rule is a way of counting. Package unifapitest documents each one.
type Rule int

// The rules.
const (
	Anchored Rule = iota
	Strict
	Fixed
	Sliding
	Bucket
)

// Limiter counts the calls of one key. Quota may change between calls.
type Limiter struct {
	Rule   Rule
	Quota  int
	Window time.Duration

	used   int
	anchor time.Time   // the last call, the window's start, or when the bucket is full
	calls  []time.Time // those still in a sliding window
}

// Verdict is the answer to one call.
type Verdict struct {
	Allowed   bool
	Remaining int
	// Reset is how long until more calls are allowed than Remaining.
	Reset time.Duration
}

// Call counts a call that arrives at now.
func (l *Limiter) Call(now time.Time) Verdict {
	switch l.Rule {
	case Sliding:
		return l.sliding(now)
	case Bucket:
		return l.bucket(now)
	case Fixed:
		if now.Sub(l.anchor) >= l.Window {
			l.used, l.anchor = 0, now
		}
	default:
		if now.Sub(l.anchor) > l.Window {
			l.used = 0
		}
		if l.used < l.Quota || l.Rule == Strict {
			l.anchor = now
		}
	}
	allowed := l.used < l.Quota
	if allowed {
		l.used++
	}
	return Verdict{allowed, max(l.Quota-l.used, 0), l.anchor.Add(l.Window).Sub(now)}
}

func (l *Limiter) sliding(now time.Time) Verdict {
	for len(l.calls) > 0 && now.Sub(l.calls[0]) >= l.Window {
		l.calls = l.calls[1:]
	}
	allowed := len(l.calls) < l.Quota
	if allowed {
		l.calls = append(l.calls, now)
	}
	blocking := l.calls[max(len(l.calls)-l.Quota, 0)]
	return Verdict{allowed, max(l.Quota-len(l.calls), 0), blocking.Add(l.Window).Sub(now)}
}

func (l *Limiter) bucket(now time.Time) Verdict {
	perToken := max(l.Window/time.Duration(l.Quota), 1)
	level := perToken*time.Duration(l.Quota) - max(l.anchor.Sub(now), 0)
	allowed := level >= perToken
	if allowed {
		level -= perToken
		l.anchor = now.Add(perToken*time.Duration(l.Quota) - level)
	}
	return Verdict{allowed, int(level / perToken), perToken - level%perToken}
}
