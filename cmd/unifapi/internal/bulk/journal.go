package bulk

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// journalVersion is the journal's format: an identity on the first line, and then a record on each.
const journalVersion = 1

// identity says which job a journal belongs to.
type identity struct {
	Version  int    `json:"unifapi_journal"`
	BaseURL  string `json:"base_url"`
	Template string `json:"template"`
	Input    string `json:"input_sha256"`
}

// callID names one of a job's distinct calls.
type callID [16]byte

func (id callID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

func (id *callID) UnmarshalText(text []byte) error {
	if len(text) != 2*len(id) {
		return errors.New("the id has the wrong length")
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// record is what became of a call, or of one page of its listing.
type record struct {
	Call callID `json:"call"`
	// Data beside an Error is a page that was cut short. The call's next record replaces it.
	Data  json.RawMessage `json:"data,omitempty"`
	Error *failure        `json:"error,omitempty"`
	// Pending is true if the call has more to fetch, or an error that may be temporary. A
	// listing then goes on at Next.
	Pending bool   `json:"open,omitempty"`
	Next    string `json:"next,omitempty"`
	// Before is the offset of the call's record before this one, or 0.
	Before int64 `json:"before,omitempty"`
}

// failure is a call's error, as the output shows it.
type failure struct {
	Status  int    `json:"status"`
	Type    string `json:"type"`
	Message string `json:"message"`
	// Answer is what the API sent, if that was paid for and could not be used.
	Answer json.RawMessage `json:"answer,omitempty"`
}

// journal holds all that a job has fetched. Records are only ever added, each as soon as it is
// known. It is safe for concurrent use.
type journal struct {
	file *os.File

	mu     sync.Mutex
	size   int64
	latest map[callID]int64 // the offset of each call's last record
	err    error            // of the write that failed; none is tried after it
}

// readJournal indexes the journal in file, or starts one there. The caller holds the job's lock.
func readJournal(file *os.File, ours identity) (*journal, error) {
	j := &journal{file: file, latest: map[callID]int64{}}
	lines := bufio.NewReaderSize(file, 64<<10)
	head, err := lines.ReadBytes('\n')
	if errors.Is(err, io.EOF) && bytes.HasPrefix(encodeLine(ours), head) { // it is new, or its first line was cut off
		return j, j.write(encodeLine(ours))
	}
	var theirs identity
	_ = json.Unmarshal(head, &theirs) // anything else has no version
	if cause := ours.mismatch(theirs); cause != "" {
		return nil, exit.Usagef("%s %s; to go on with it, run its command again, "+
			"and to start anew, delete it or choose another --out", file.Name(), cause)
	}
	j.size = int64(len(head))
	for {
		text, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return j, file.Truncate(j.size) // a line that was cut off is fetched again
		} else if err != nil {
			return nil, err
		}
		// A damaged line is passed over, and so are the later pages of its listing.
		var r record
		if json.Unmarshal(text, &r) == nil && r.Before == j.latest[r.Call] {
			j.latest[r.Call] = j.size
		}
		j.size += int64(len(text))
	}
}

// mismatch says why a journal is not this job's, or is "" if it is.
func (ours identity) mismatch(theirs identity) string {
	switch {
	case theirs.Version > journalVersion:
		return fmt.Sprintf("was written by a later release, in format %d", theirs.Version)
	case theirs.Version != journalVersion:
		return "is not a journal"
	case theirs.BaseURL != ours.BaseURL:
		return fmt.Sprintf("is of a job with another base URL, %q", theirs.BaseURL)
	case theirs.Template != ours.Template:
		return fmt.Sprintf("is of a job with another template, %#q", theirs.Template)
	case theirs.Input != ours.Input:
		return "is of a job with another input: the file has changed, or this is a different one"
	}
	return ""
}

// encodeLine returns v as one line of JSON, with its text as readable as it was.
func encodeLine[T any](v T) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // it holds only text, numbers and JSON that has been decoded
	return line.Bytes()
}

// add appends a record. Only one goroutine adds to any one call.
func (j *journal) add(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	r.Before = j.latest[r.Call]
	offset := j.size
	if j.err == nil {
		j.err = j.write(encodeLine(r))
	}
	if j.err == nil {
		j.latest[r.Call] = offset
	}
	return j.err
}

func (j *journal) write(line []byte) error {
	n, err := j.file.WriteAt(line, j.size)
	j.size += int64(n)
	return err
}

// last returns a call's last record, or a pending one if it has none.
func (j *journal) last(id callID) (r record, found bool, err error) {
	j.mu.Lock()
	offset, found := j.latest[id]
	j.mu.Unlock()
	if !found {
		return record{Call: id, Pending: true}, false, nil
	}
	r, err = j.at(offset)
	return r, true, err
}

// at reads the record at an offset.
func (j *journal) at(offset int64) (r record, err error) {
	err = json.NewDecoder(io.NewSectionReader(j.file, offset, math.MaxInt64-offset)).Decode(&r)
	return r, err
}

// remove deletes a journal that has served its purpose.
func (j *journal) remove() error { return cmp.Or(j.file.Close(), os.Remove(j.file.Name())) }
