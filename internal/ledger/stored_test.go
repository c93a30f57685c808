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
