package share

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

const paid = "200, 1 sent, 1 credits, billable"

func TestMembersOfOneItem(t *testing.T) {
	inWorld(t, "one pays, and the other's body shows no charge", func(t *testing.T, w *world) {
		results := make(chan Result)
		for range 2 {
			go func() { results <- w.await(ask{}) }()
		}
		for i, r := range []Result{<-results, <-results} {
			shown := strings.Contains(string(r.Last.Body.Data), `"credits_charged":1`)
			if shown == r.Merged || (r.Credits == 1) == r.Merged {
				t.Errorf("result %d is %s, with %s", i, describe(r), r.Last.Body.Data)
			}
		}
		w.wantAsked(t, "")
	})
	inWorld(t, "the first may leave", func(t *testing.T, w *world) {
		w.queue = 2 * sec
		first, second := w.call(ask{stopAfter: sec}), w.call(ask{})
		want(t, first, "1s stopped, 0 sent, 0 credits")
		want(t, second, "3s "+paid)
	})
	inWorld(t, "one who comes during a backoff, and cannot wait it out, is told at once", func(t *testing.T, w *world) {
		w.refuseFirst(1)
		first := w.call(ask{})
		time.Sleep(2 * sec)
		want(t, w.call(ask{maxWait: 5 * sec}), "2s the deadline is too near, 0 sent, 0 credits")
		want(t, first, "12s 200, 2 sent, 1 credits, billable")
	})
	inWorld(t, "a panic reaches all of them as an error", func(t *testing.T, w *world) {
		w.reply = func([]string) Attempt { panic("boom") }
		for _, wait := range []func() string{w.call(ask{}), w.call(ask{})} {
			want(t, wait, "1s unifapi: panic on the call's goroutine: boom, 1 sent, 0 credits, billable")
		}
	})
	inWorld(t, "one who comes while the answer is stored gets it", func(t *testing.T, w *world) {
		first := w.call(ask{store: true})
		time.Sleep(1500 * ms)
		want(t, w.call(ask{store: true}), "2s 200, 0 sent, 0 credits, billable, merged")
		want(t, first, "2s "+paid)
	})
	inWorld(t, "a slow store gets half of the time that is left", func(t *testing.T, w *world) {
		want(t, w.call(ask{store: true, within: 1400 * ms}), "1.2s "+paid)
	})
}

func TestAnAbandonedJob(t *testing.T) {
	abandon := func(w *world, id string) {
		w.RunToAnswer = true
		w.call(ask{id: id, cancelAfter: 100 * ms, store: true})()
	}
	inWorld(t, "stores its answer, and Drain waits for that", func(t *testing.T, w *world) {
		abandon(w, "")
		err := w.Drain(t.Context())
		if err != nil || time.Since(w.start) != 2*sec || len(w.stored) != 1 || !strings.Contains(w.stored[0], `"credits_charged":0`) {
			t.Errorf("got %v after %v, with %q stored", err, time.Since(w.start), w.stored)
		}
	})
	inWorld(t, "stores each record of a batch", func(t *testing.T, w *world) {
		w.RunToAnswer = true
		for _, id := range []string{"1", "2", "404"} {
			w.call(ask{id: id, cancelAfter: 100 * ms, store: true})
		}
		time.Sleep(time.Minute)
		w.wantAsked(t, "1,2,404")
		if err := w.Drain(t.Context()); err != nil || len(w.stored) != 2 {
			t.Errorf("got %v, with %q stored", err, w.stored)
		}
	})
	inWorld(t, "is joined by the next caller", func(t *testing.T, w *world) {
		abandon(w, "")
		next := w.call(ask{})
		if err := w.Drain(t.Context()); err != nil || time.Since(w.start) != 100*ms {
			t.Errorf("Drain gave %v after %v, for a job that has a caller", err, time.Since(w.start))
		}
		want(t, next, "2s "+paid)
		w.wantAsked(t, "")
	})
	inWorld(t, "but not by one that wants a fresh answer", func(t *testing.T, w *world) {
		abandon(w, "")
		want(t, w.call(ask{fresh: true}), "1.1s "+paid)
		w.wantAsked(t, "", "")
	})
	inWorld(t, "of a private item is taken over by one caller, and only under its hash", func(t *testing.T, w *world) {
		w.RunToAnswer = true
		w.call(ask{solo: true, soloHash: Hash{1}, cancelAfter: 100 * ms})()
		other := w.call(ask{solo: true, soloHash: Hash{2}})
		first, second := w.call(ask{solo: true, soloHash: Hash{1}}), w.call(ask{solo: true, soloHash: Hash{1}})
		want(t, other, "1.1s "+paid)
		want(t, first, "1s "+paid)
		want(t, second, "1.1s "+paid)
	})
	inWorld(t, "makes no retry", func(t *testing.T, w *world) {
		w.refuseFirst(1)
		abandon(w, "")
		time.Sleep(time.Minute)
		w.wantAsked(t, "")
	})
	inWorld(t, "unless somebody has joined it", func(t *testing.T, w *world) {
		w.refuseFirst(1)
		abandon(w, "")
		want(t, w.call(ask{}), "13s 200, 2 sent, 1 credits, billable")
	})
	inWorld(t, "is cut off by a Drain that cannot wait", func(t *testing.T, w *world) {
		abandon(w, "")
		ctx, cancel := context.WithTimeout(t.Context(), 100*ms)
		defer cancel()
		if err := w.Drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if w.HasAbandoned() {
			t.Error("Drain returned before the job had ended")
		}
		want(t, w.call(ask{}), "1.2s "+paid) // it does not join the job that was cut off
		if err := w.Drain(t.Context()); err != nil || len(w.stored) > 0 {
			t.Errorf("got %v, with %q stored", err, w.stored)
		}
	})
	inWorld(t, "is one of a limited number", func(t *testing.T, w *world) {
		w.RunToAnswer = true
		for _, a := range slices.Repeat([]ask{{solo: true, cancelAfter: 100 * ms, store: true}}, maxAbandoned+5) {
			go w.await(a)
		}
		time.Sleep(200 * ms)
		if err := w.Drain(t.Context()); err != nil || len(w.stored) != maxAbandoned {
			t.Errorf("got %v, with %d stored", err, len(w.stored))
		}
	})
}
