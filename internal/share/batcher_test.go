package share

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
)

// lookUp starts a caller for each of n ids that begin with prefix, and returns their waits.
func (w *world) lookUp(prefix string, n int, a ask) (waits []func() string) {
	for i := range n {
		a.id = fmt.Sprint(prefix, i)
		waits = append(waits, w.call(a))
	}
	return waits
}

func waitAll(waits []func() string) (results []string) {
	for _, wait := range waits {
		results = append(results, wait())
	}
	return results
}

func (w *world) sizes() (sizes []int) {
	w.logMu.Lock()
	defer w.logMu.Unlock()
	for _, values := range w.asked {
		sizes = append(sizes, strings.Count(values, ",")+1)
	}
	return sizes
}

func TestCollecting(t *testing.T) {
	inWorld(t, "ends after a quiet time", func(t *testing.T, w *world) {
		first := w.call(ask{id: "1"})
		time.Sleep(15 * ms)
		w.call(ask{id: "2"})
		want(t, first, "1.035s "+paid)
		w.wantAsked(t, "1,2")
	})
	inWorld(t, "or sooner, for a caller who is due", func(t *testing.T, w *world) {
		want(t, w.call(ask{id: "1", maxWait: 100 * ms}), "1.005s "+paid)
	})
	inWorld(t, "or once the batch is full", func(t *testing.T, w *world) {
		waits := w.lookUp("1", 101, ask{})
		want(t, waits[0], "1s "+paid)
		want(t, waits[100], "2s "+paid) // it waits its longest, as a batch is under way
	})
	inWorld(t, "goes on in the queue, where a caller may also leave", func(t *testing.T, w *world) {
		w.queue = time.Minute
		w.call(ask{id: "1", cancelAfter: 40 * sec})
		time.Sleep(30 * sec)
		waitAll(w.lookUp("2", 2, ask{}))
		w.wantAsked(t, "20,21")
	})
}

func TestARejectedBatchIsSearchedInHalves(t *testing.T) {
	inWorld(t, "for its one bad value", func(t *testing.T, w *world) {
		w.reply = func(values []string) Attempt {
			if slices.Contains(values, "13") {
				return response(400, "")
			}
			return records(values)
		}
		for i, got := range waitAll(w.lookUp("1", 8, ask{})) {
			if strings.Contains(got, " 400, ") != (i == 3) {
				t.Errorf("lookup %d got %s", i, got)
			}
		}
		if sizes := w.sizes(); !slices.Equal(sizes, []int{8, 4, 4, 2, 2, 1, 1}) {
			t.Errorf("the sizes were %v", sizes)
		}
	})
}

func TestRecordsThatBatchesLeaveOut(t *testing.T) {
	for name, c := range map[string]struct {
		ask
		singles int
	}{
		"are checked three times, and then inferred": {ask{}, 3},
		"also for callers who are due much later":    {ask{maxWait: time.Hour}, 3},
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			waitAll(w.lookUp("1", 1000, ask{}))
			for _, got := range waitAll(slices.Concat(w.lookUp("404", 10, c.ask), w.lookUp("2", 1, ask{})))[:10] {
				if !strings.Contains(got, " 404, ") {
					t.Errorf("got %s", got)
				}
			}
			if sizes := w.sizes()[10:]; !slices.Equal(sizes, append([]int{11, 10}, slices.Repeat([]int{1}, c.singles)...)) {
				t.Errorf("the sizes were %v", sizes)
			}
		})
	}
	inWorld(t, "are asked for alone at once when time is short", func(t *testing.T, w *world) {
		waitAll(slices.Concat(w.lookUp("404", 2, ask{within: 4 * sec}), w.lookUp("1", 1, ask{})))
		if sizes := w.sizes(); !slices.Equal(sizes, []int{3, 1, 1}) {
			t.Errorf("the sizes were %v", sizes)
		}
	})
}

func TestABillIsDividedAmongThoseWhoWait(t *testing.T) {
	waiting := []*member{nil}
	items := []*Item{{members: waiting}, {}, {members: waiting}, {members: waiting}}
	divide(envelope.Bill{Credits: 10.5, Records: 4}, items)
	var got []string
	for _, it := range items {
		got = append(got, fmt.Sprint(it.owed.Credits, "/", it.owed.Records))
	}
	if !slices.Equal(got, []string{"3/1", "0/0", "3/1", "4.5/2"}) {
		t.Errorf("got %v", got)
	}
}
