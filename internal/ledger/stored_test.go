package ledger

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"time"
)

// This entry must keep opening whole, whatever later versions write.
func TestFormatVersion1(t *testing.T) {
	entry, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	e, err := Decode(entry)
	l := e.Ledger
	if again := e.Encode(); err != nil || !bytes.Equal(again, bytes.TrimSpace(entry)) {
		t.Errorf("got %v and\n%s", err, again)
	}
	if o := l.View(l.LastStamp, Claim{}); o.Limit != 60 || o.Left != 40 || l.CanJoin("b") {
		t.Errorf("it reads as %+v", l)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for name, damage := range map[string]func(*Ledger){
		"an endless pause":        func(l *Ledger) { l.PausedUntil = l.LastStamp.Add(25 * time.Hour) },
		"a send in the future":    func(l *Ledger) { l.Round.LastSent = l.LastStamp.Add(time.Hour) },
		"an endless window":       func(l *Ledger) { l.Policy.Window = 1 << 62 },
		"a negative count":        func(l *Ledger) { l.Round.InFlight = -1 },
		"a round that never ends": func(l *Ledger) { l.Round.Phase = counting },
		"an unknown phase":        func(l *Ledger) { l.Round.Phase = 9 },
	} {
		l := Ledger{LastStamp: time.Now()}
		damage(&l)
		if _, err := Decode(Entry{Ledger: l}.Encode()); err == nil || errors.Is(err, ErrNewer) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// FuzzDecode checks that no entry can stall the key, or lead to one that is refused.
func FuzzDecode(f *testing.F) {
	entry, _ := os.ReadFile("testdata/version1.json")
	f.Add(entry, int64(0), uint8(Answered), 5)
	f.Add(Entry{}.Encode(), int64(time.Minute), uint8(Refused), 0)
	f.Fuzz(func(t *testing.T, entry []byte, elapsed int64, outcome uint8, remaining int) {
		e, err := Decode(entry)
		if err != nil {
			return
		}
		l := e.Ledger
		start := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC).Add(time.Duration(elapsed) % time.Hour)
		now := start
		for tries := 0; ; tries++ {
			if ticket, ok := l.Take(now, Claim{Process: "c", Behind: 1}); ok {
				quota := Quota{
					Limit: 60, Remaining: min(max(remaining, Unknown), 60),
					Reset: time.Minute, Window: time.Minute, Sole: true,
				}
				l.Settle(now, ticket, Answer{Outcome(outcome) % (Answered + 1), quota, time.Minute, 10 * time.Minute})
				break
			}
			v, read := l.View(now, Claim{Process: "c"}), l.NextRead(now, Claim{Process: "c"})
			if v.Recheck <= 0 || read <= 0 || v.opens > v.Recheck || v.Earliest(1000) < 0 || tries > 5 ||
				now.Add(v.Recheck).Sub(start) > 2*LongestHold+time.Hour {
				t.Fatalf("after %d tries, at %v: %+v, with a read in %v", tries, now, v, read)
			}
			now = now.Add(v.Recheck)
		}
		if _, err := Decode(Entry{Ledger: l}.Encode()); err != nil || l.View(now, Claim{}).Estimate(100) < 0 {
			t.Errorf("it became %s: %v", Entry{Ledger: l}.Encode(), err)
		}
	})
}
