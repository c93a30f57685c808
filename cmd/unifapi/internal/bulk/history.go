package bulk

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"time"

	"github.com/tidwall/gjson"
)

// history is what a journal's entries add up to.
type history struct {
	identity
	latest map[callID]int64 // the offset of each call's last record
	// paid is true if it holds an answer, and credits is what its answers were billed.
	paid    bool
	credits float64

	lastRun   *goal   // nil if no run has written in format 2
	lastEnd   *finish // nil unless the last run tried every row and wrote the output
	lastWrite time.Time
	// answered is when the job got its last answer, before it was first finished. So neither failures
	// nor later additions make its answers seem newer.
	answered time.Time
	// outputs holds the hashes of the files that the job may replace, and whether it wrote them
	// itself.
	outputs map[string]bool
	// updates holds the offset at which each update began, in order.
	updates []int64
	// goals holds, by the output's name, the goal of the last run that finished it.
	goals map[string]goal
}

// outputFile is a file that a job is about to write or, if it has no Name, one that the job has
// found in its output's place and replaces once it is finished.
type outputFile struct {
	Name string `json:"name,omitempty"`
	Hash string `json:"sha256"`
}

// finish says that a run has tried every row and written the output.
type finish struct {
	Name string `json:"name,omitempty"` // the output's
	Left int    `json:"left"`           // the rows to try again
	// MostLeft is true if those are most of the rows, so that the job is not finished after all.
	MostLeft bool `json:"most_left,omitempty"`
}

func (h *history) finished() bool { return h.lastEnd != nil && !h.lastEnd.MostLeft }

// awaitsRetry reports whether the last run left rows to try again, and did so just now.
func (h *history) awaitsRetry() bool {
	return h.lastEnd != nil && h.lastEnd.Left > 0 && time.Since(h.lastWrite) < retryWindow
}

func newHistory(id identity) history {
	return history{identity: id, latest: map[callID]int64{}, outputs: map[string]bool{}, goals: map[string]goal{}}
}

func (h *history) note(e entry) {
	if e.At > 0 {
		h.lastWrite = time.Unix(e.At, 0)
	}
	switch {
	case e.Run != nil:
		h.renumberSamples()
		h.lastRun, h.lastEnd = e.Run, nil
		if e.Run.UpdateFrom > 0 && !slices.Contains(h.updates, e.Run.UpdateFrom) {
			h.updates = append(h.updates, e.Run.UpdateFrom)
		}
	case e.Output != nil:
		h.outputs[e.Output.Hash] = e.Output.Name != ""
	case e.Finished != nil:
		h.lastEnd = e.Finished
		if h.finished() && h.lastRun != nil {
			h.goals[e.Finished.Name] = *h.lastRun
		}
	case e.Before == h.latest[e.Call]: // else it follows a damaged line of its listing
		h.latest[e.Call] = e.offset
		h.paid = h.paid || e.Data != nil || e.Error != nil && e.Error.Answer != nil
		h.credits += e.Credits
		if e.Data != nil && len(h.goals) == 0 {
			h.answered = h.lastWrite
		}
		if e.At == 0 && e.Data != nil { // format 1 has no bills, but each record cost a credit
			h.credits += float64(max(gjson.GetBytes(e.Data, "#").Int(), 1))
		}
	}
}

// endReading completes a history whose entries have all been read from file.
func (h *history) endReading(file *os.File) error {
	h.renumberSamples()
	if h.lastRun == nil {
		h.lastRun = &goal{}
	}
	info, err := file.Stat()
	// A copy makes the file's time later, and format 1 has no other.
	if err == nil && (h.lastWrite.IsZero() || info.ModTime().Before(h.lastWrite)) {
		h.lastWrite = info.ModTime()
	}
	if h.answered.IsZero() || h.lastWrite.Before(h.answered) {
		h.answered = h.lastWrite
	}
	return err
}

// sampleID names the nth sample of a request, from 0.
func sampleID(request callID, n int) callID {
	binary.BigEndian.PutUint64(request[8:], uint64(n))
	return request
}

// renumberSamples gives the samples of format 1 their ids of format 2. Format 1 numbers a sample
// by its row, and format 2 by how many rows before it make the same request.
func (h *history) renumberSamples() {
	if h.lastRun != nil {
		return
	}
	var ids []callID
	for id := range h.latest {
		if binary.BigEndian.Uint64(id[8:]) < 1<<26 { // one hash in 2^38 looks so
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b callID) int { return bytes.Compare(a[:], b[:]) })
	counts := map[callID]int{}
	for _, id := range ids {
		request, offset := sampleID(id, 0), h.latest[id]
		delete(h.latest, id)
		h.latest[sampleID(id, counts[request])] = offset
		counts[request]++
	}
}
