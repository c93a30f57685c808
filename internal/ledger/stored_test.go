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
	l, err := Decode(entry)
	if again := l.Encode("a-7"); err != nil || !bytes.Equal(again, bytes.TrimSpace(entry)) {
		t.Errorf("got %v and\n%s", err, again)
	}
	if o := l.Outlook(l.Clock); o.Limit != 60 || o.Room != 40 || !l.InLine("b") {
		t.Errorf("it reads as %+v", l)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for name, damage := range map[string]func(*Ledger){
		"an endless pause":        func(l *Ledger) { l.Pause = l.Clock.Add(25 * time.Hour) },
		"a send in the future":    func(l *Ledger) { l.Round.Last = l.Clock.Add(time.Hour) },
		"an endless window":       func(l *Ledger) { l.Policy.Window = 1 << 62 },
		"a negative count":        func(l *Ledger) { l.Round.Out = -1 },
		"a round that never ends": func(l *Ledger) { l.Round.Phase = Counting },
		"an unknown phase":        func(l *Ledger) { l.Round.Phase = 9 },
	} {
		l := Ledger{Clock: time.Now()}
		damage(&l)
		if _, err := Decode(l.Encode("")); err == nil || errors.Is(err, ErrNewer) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// FuzzDecode checks that no entry can stall the key, or lead to one that is refused.
func FuzzDecode(f *testing.F) {
	entry, _ := os.ReadFile("testdata/version1.json")
	f.Add(entry, int64(0), uint8(Answered), 5)
	f.Add(new(Ledger).Encode(""), int64(time.Minute), uint8(Refused), 0)
	f.Fuzz(func(t *testing.T, entry []byte, elapsed int64, outcome uint8, remaining int) {
		l, err := Decode(entry)
		if err != nil {
			return
		}
		start := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC).Add(time.Duration(elapsed) % time.Hour)
		now := start
		for tries := 0; ; tries++ {
			if ticket, ok := l.Take(now, Claim{Process: "c", Behind: 1}); ok {
				quota := Quota{Limit: 60, Remaining: min(max(remaining, Unknown), 60), Reset: time.Minute, Window: time.Minute, Sole: true}
				l.Settle(now, ticket, Answer{Outcome(outcome) % (Answered + 1), quota, time.Minute, 10 * time.Minute})
				break
			}
			turn, recheck := l.Next(now, "c"), l.Recheck(now, "c")
			if !turn.Ask.After(now) || !recheck.After(now) || turn.Opens.After(turn.Ask) || tries > 5 || turn.Ask.Sub(start) > 2*LongestHold+time.Hour {
				t.Fatalf("after %d tries, at %v: %+v, with a recheck at %v", tries, now, turn, recheck)
			}
			now = turn.Ask
		}
		if _, err := Decode(l.Encode("")); err != nil || l.Outlook(now).Time(100) < 0 {
			t.Errorf("it became %s: %v", l.Encode(""), err)
		}
	})
}
