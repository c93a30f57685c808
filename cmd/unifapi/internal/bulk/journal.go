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
	"time"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// journalVersion is the journal's format: an identity on the first line, and then an entry on each.
// Format 1 has only records, and fewer of their fields.
const journalVersion = 2

// journalStart is the text before the version, with which every journal starts.
const journalStart = `{"unifapi_journal":`

// identity says which job a journal belongs to.
type identity struct {
	Version  int    `json:"unifapi_journal"`
	BaseURL  string `json:"base_url"`
	Template string `json:"template"`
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

// entry is one line of a journal: a record, or else one of the other three.
type entry struct {
	record
	Run      *goal       `json:"run,omitempty"` // a run began
	Output   *outputFile `json:"output,omitempty"`
	Finished *finish     `json:"finished,omitempty"`
}

// record is what became of a call, or of one page of its listing.
type record struct {
	Call callID `json:"call,omitzero"`
	// Data beside an Error is a page that was cut short. The call's next page replaces it.
	Data  json.RawMessage `json:"data,omitempty"`
	Error *failure        `json:"error,omitempty"`
	// Pending is true if the call has more pages, or an error that may be temporary. A listing
	// then goes on at Next.
	Pending bool   `json:"open,omitempty"`
	Next    string `json:"next,omitempty"`
	// Before is the offset of the call's record before this one, or 0.
	Before int64 `json:"before,omitempty"`
	// Pass numbers the listing's pass that the page belongs to.
	Pass int `json:"pass,omitempty"`
	// Strikes counts the runs in which the call has had one of lastingErrors.
	Strikes int     `json:"strikes,omitempty"`
	Credits float64 `json:"credits,omitempty"`
	At      int64   `json:"at,omitempty"` // when the line was written, in Unix time

	offset int64 // where the line starts
}

// failure is a call's error, as the output shows it.
type failure struct {
	Status  int    `json:"status"`
	Type    string `json:"type"`
	Message string `json:"message"`
	// Answer is what the API sent, if that was paid for and could not be used.
	Answer json.RawMessage `json:"answer,omitempty"`
}

// journal holds all that a job has fetched. Entries are only ever added, each as soon as it is
// known. It is safe for concurrent use.
type journal struct {
	file *os.File // nil if a dry run found none

	mu sync.Mutex
	history
	size int64
	// unsaved is the journal's end, until a run has something worth saving. So a run that is refused, or
	// gets no answer, leaves the file as it was.
	unsaved []byte
	saving  bool
	// replacesPaid is true if the file holds what an earlier job paid for. A failure is then not worth saving.
	replacesPaid bool
	err          error // of the write that failed; none is tried after it
}

// readJournal indexes the journal in file, which may be empty or nil. It changes nothing.
func readJournal(file *os.File) (*journal, error) {
	j := &journal{file: file, history: newHistory(identity{})}
	if file == nil {
		return j, nil
	}
	lines := bufio.NewReaderSize(file, 64<<10)
	head, err := lines.ReadBytes('\n')
	cutOff := bytes.HasPrefix([]byte(journalStart), head) || bytes.HasPrefix(head, []byte(journalStart))
	if errors.Is(err, io.EOF) && cutOff {
		return j, nil
	}
	_ = json.Unmarshal(head, &j.identity) // anything else has no version
	switch {
	case j.Version > journalVersion:
		return nil, exit.Usagef("%s was written by a later release, in format %d", file.Name(), j.Version)
	case j.Version < 1 || !bytes.HasPrefix(head, []byte(journalStart)):
		return nil, exit.Usagef("%s is not a journal; move it away, or choose another name", file.Name())
	}
	j.size = int64(len(head))
	for {
		text, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) { // a line that was cut off is fetched again
			return j, j.endReading(file)
		} else if err != nil {
			return nil, err
		}
		e := entry{record: record{offset: j.size}}
		if json.Unmarshal(text, &e) == nil { // a damaged line is passed over
			j.note(e)
		}
		j.size += int64(len(text))
	}
}

// startAnew forgets all that the journal holds. The file keeps it until an entry is worth saving.
func (j *journal) startAnew(id identity) {
	j.replacesPaid, j.history, j.size = j.paid, newHistory(id), 0
	j.write(encodeLine(id))
}

// add appends an entry, and returns its record as it would be read. Only one goroutine adds to any one call.
func (j *journal) add(e entry) (record, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.append(e)
	if !j.saving && (j.paid || !j.replacesPaid || e.Error == nil) {
		j.startSaving()
	}
	return r, j.err
}

// append adds an entry, but does not make the journal start saving.
func (j *journal) append(e entry) record {
	e.Before, e.At, e.offset = j.latest[e.Call], time.Now().Unix(), j.size
	j.write(encodeLine(e))
	if j.err == nil {
		j.note(e)
	}
	return e.record
}

func (j *journal) startSaving() {
	start := j.size - int64(len(j.unsaved))
	j.saving, j.err = true, j.file.Truncate(start)
	if j.err == nil {
		_, j.err = j.file.WriteAt(j.unsaved, start)
	}
	if j.err == nil { // records refer to each other by offset, so format 1 becomes format 2 in place
		_, j.err = j.file.WriteAt(fmt.Append(nil, journalVersion), int64(len(journalStart)))
	}
	if j.err == nil {
		j.unsaved = nil
	}
}

func (j *journal) write(lines []byte) {
	switch {
	case j.err != nil:
		return
	case j.saving:
		_, j.err = j.file.WriteAt(lines, j.size)
	default:
		j.unsaved = append(j.unsaved, lines...)
	}
	j.size += int64(len(lines))
}

// last returns a call's last record, or a pending one with offset 0 if it has none.
func (j *journal) last(id callID) (record, error) {
	j.mu.Lock()
	offset, found := j.latest[id]
	j.mu.Unlock()
	if !found {
		return record{Pending: true}, nil
	}
	return j.at(offset)
}

// at reads the record at an offset.
func (j *journal) at(offset int64) (record, error) {
	var from io.Reader = io.NewSectionReader(j.file, offset, math.MaxInt64-offset)
	j.mu.Lock()
	if start := j.size - int64(len(j.unsaved)); j.unsaved != nil && offset >= start {
		from = bytes.NewReader(j.unsaved[offset-start:])
	}
	j.mu.Unlock()
	r := record{offset: offset}
	err := json.NewDecoder(from).Decode(&r)
	return r, err
}

// remove deletes a journal that has served its purpose.
func (j *journal) remove() error { return cmp.Or(j.file.Close(), os.Remove(j.file.Name())) }

// encodeLine returns v as one line of JSON, with its text as readable as it was.
func encodeLine[T any](v T) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // it holds only text, numbers and JSON that has been decoded
	return line.Bytes()
}

// encode is encodeLine without the line's end.
func encode[T any](v T) []byte { return bytes.TrimSpace(encodeLine(v)) }
