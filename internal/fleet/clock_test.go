package fleet

import (
	"testing"
	"time"
)

func TestClock(t *testing.T) {
	var c clock
	for _, step := range []struct {
		name                         string
		sent, theirs, received, skew int64
	}{
		{"the first reading is taken to be from the end of its trip", 10, 112, 12, 100},
		{"a slow answer that fits moves nothing", 20, 121, 30, 100},
		{"a later time moves it forward, as little as it must", 40, 145, 42, 103},
		{"an earlier time moves it back, as little as it must", 50, 151, 52, 101},
	} {
		c.correct(time.Unix(step.sent, 0), time.Unix(step.theirs, 0), time.Unix(step.received, 0))
		ahead, back := c.fromLocal(time.Unix(0, 0)).Unix(), c.toLocal(time.Unix(0, 0)).Unix()
		if ahead != step.skew || back != -step.skew {
			t.Errorf("%s: the shifts are %d and %d s, want ±%d", step.name, ahead, back, step.skew)
		}
	}
	if !c.fromLocal(time.Time{}).IsZero() {
		t.Error("the zero time was shifted")
	}
}
