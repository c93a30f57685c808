package share

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
)

const (
	// Being left out of two batches is taken to mean that a record does not exist only
	// after checksNeeded such records were missing when asked for alone too, and after
	// batches have delivered minDelivered records with no sign of dropping any.
	checksNeeded, minDelivered = 3, 100
	// minDeliveredForEmpty is the same for a second batch that had no records at all.
	minDeliveredForEmpty = 1000
	// minCutOff is how many records at the end of a batch must be left out, with all
	// before them there, for that to be taken for a cap on its size.
	minCutOff = 5
)

// rejections are the statuses that may be about the batch, and not about each lookup.
var rejections = []int{
	http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusRequestEntityTooLarge,
	http.StatusRequestURITooLong, http.StatusUnprocessableEntity, http.StatusNotImplemented,
}

// batchAnswer is a batch's answer, taken apart.
type batchAnswer struct {
	// rejected is true if the lookups may succeed in other batches. If it is false and
	// there are no records either, the answer is a failure that all of them share.
	rejected bool
	// records holds each record under its value, and under that value in lower case.
	records map[string]*record
	// err is why a 200 could not be read.
	err error
}

type record struct {
	data  json.RawMessage
	asked bool
}

func readBatch(form *operation.BatchForm, a Answer) (b batchAnswer) {
	if a.Status != http.StatusOK {
		e, _ := envelope.Decode[json.RawMessage](a.Body)
		oddRecord := e.Failure != nil && e.Failure.Type == "response_shape_error"
		return batchAnswer{rejected: oddRecord || a.Status/100 == 3 || slices.Contains(rejections, a.Status)}
	}
	e, err := envelope.Decode[json.RawMessage](a.Body)
	if err = cmp.Or(a.BodyErr, err); err != nil {
		return batchAnswer{err: err}
	}
	list, ok := form.Records(*e.Data)
	if !ok {
		return batchAnswer{rejected: true}
	}
	b.records = make(map[string]*record, len(list))
	for _, data := range list {
		value, r := form.ValueOf(data), &record{data: data}
		lower := strings.ToLower(value)
		b.records[lower] = cmp.Or(b.records[lower], r)
		b.records[value] = r
	}
	return b
}

// partition parts items into those whose record came and the others. It also reports whether
// any record came that nobody asked for.
func (b batchAnswer) partition(items []*Item) (found, absent []*Item, strays bool) {
	for _, it := range items {
		if r := b.recordFor(it); r != nil {
			r.asked, found = true, append(found, it)
		} else {
			absent = append(absent, it)
		}
	}
	for _, r := range b.records {
		strays = strays || !r.asked
	}
	return found, absent, strays
}

func (b batchAnswer) recordFor(it *Item) *record {
	return cmp.Or(b.records[it.Value], b.records[strings.ToLower(it.Value)])
}

// deal gives each item of a batch what the answer holds for it, or another try.
func (k *kind) deal(f *Flight, items []*Item, a Answer, receipt envelope.Receipt, b batchAnswer) {
	bill := receipt.Billing
	found, absent, strays := b.partition(items)
	switch {
	case b.rejected || strays && len(found) == 0:
		split(bill, items)
		k.rejected(f)
		k.relaunch(half, items[:len(items)/2])
		k.relaunch(half, items[len(items)/2:])
		return
	case b.records == nil:
		if a.Status == http.StatusOK { // part of such a body may be other callers' records
			a = Answer{Err: fmt.Errorf("unifapi: cannot read the answer to the batch that held this lookup: %w", b.err)}
		}
		answerAll(items, a, bill)
		return
	case bill.RecordsCharged > len(found) || !slices.ContainsFunc(found, wanted):
		split(bill, items) // the server bills for absent records too
	default:
		split(bill, found)
	}

	for _, it := range found {
		k.distrusted = k.distrusted || it.absent > 0
		own := envelope.Billing{CreditsCharged: it.result.Credits, RecordsCharged: it.records, BalanceRemaining: bill.BalanceRemaining}
		it.answer(Answer{Status: a.Status, Header: a.Header, Body: envelope.Success(envelope.Receipt{RequestID: receipt.RequestID, Billing: own}, b.recordFor(it).data)}, own)
	}
	k.succeeded(f, k.form.Max)
	cutOff := len(found) > 0 && len(absent) >= minCutOff && absent[0] == items[len(found)]
	k.delivered += len(found)
	expectedEmpty := items[len(items)-1].absent > 0 && k.delivered >= minDeliveredForEmpty // the absent go first
	for _, it := range absent {
		it.lastBatch = inference{a.Header, receipt.RequestID, bill.BalanceRemaining}
		switch {
		case bill.TruncatedDueToBalance && !a.Capped:
			it.infer(http.StatusPaymentRequired, "insufficient_credits", "The balance ran out within the batch that asked for this record.")
		case len(found) > 0 && (cutOff || a.Capped && bill.RecordsCharged < f.sent): // the batch did not get as far as this one
			k.retry(it)
		default:
			k.noteAbsent(it, !strays && (len(found) > 0 || expectedEmpty))
		}
	}
	k.resolveParked()
}

func wanted(it *Item) bool { return len(it.members) > 0 }

// relaunch sends those of items that are still wanted, in a flight that no others join.
func (k *kind) relaunch(r role, items []*Item) {
	for _, it := range items {
		it.dismissWhere(stopped)
	}
	if items = slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return !wanted(it) }); len(items) > 0 {
		if r == check {
			k.checksOut++
		}
		k.table.newFlight(k, r, items...).launch()
	}
}

// retry has an item join the next batch, if it is still wanted.
func (k *kind) retry(it *Item) {
	if it.dismissWhere(stopped); wanted(it) {
		k.collect(it)
	}
}

// absences is what is known about the records that a kind's batches leave out. The
// vendor does not say that these are the ones that do not exist.
type absences struct {
	// distrusted is set for good once such a record has turned up after all.
	distrusted                         bool
	delivered, checksPassed, checksOut int
	// parked were left out twice, and wait for the checks.
	parked []*Item
}

// noteAbsent handles a record that a batch left out. The batch is telling if it had no
// record that nobody asked for, and either had others or was expected to have none.
func (k *kind) noteAbsent(it *Item, telling bool) {
	it.absent++
	it.doubtful = it.doubtful || !telling
	switch {
	case it.absent == 1 && !it.pressed():
		k.retry(it)
	case it.absent == 1 || it.doubtful || k.delivered < minDelivered:
		k.relaunch(ordinary, []*Item{it})
	default:
		it.parked, k.parked = true, append(k.parked, it)
	}
}

// pressed reports whether a member lacks the time for two more calls like the last.
func (it *Item) pressed() bool {
	needs := 3 * time.Since(it.result.SentAt)
	return slices.ContainsFunc(it.members, func(m *member) bool { return !m.Deadline.IsZero() && time.Until(m.Deadline) < needs })
}

// resolveParked answers or asks for the parked items, as far as the checks allow.
func (k *kind) resolveParked() {
	k.parked = slices.DeleteFunc(k.parked, func(it *Item) bool {
		it.parked = false
		switch {
		case !wanted(it):
		case k.distrusted:
			k.relaunch(ordinary, []*Item{it})
		case k.checksPassed >= checksNeeded:
			it.infer(http.StatusNotFound, "not_found", "Two batches that asked for this record came back without it.")
		case k.checksPassed+k.checksOut < checksNeeded:
			k.relaunch(check, []*Item{it})
		default:
			it.dismissWhere(stopped)
			it.parked = true
		}
		return !it.parked
	})
}

// learnFromSingle learns from a record that was asked for alone.
func (k *kind) learnFromSingle(f *Flight, it *Item, a Answer) {
	k.distrusted = k.distrusted || it.absent > 0 && a.Status == http.StatusOK
	if f.role == check && a.Status == http.StatusNotFound {
		k.checksPassed++
	}
}

// inference is what an inferred answer takes from the last batch that asked for an item.
type inference struct {
	header    http.Header
	requestID string
	balance   float64
}

// infer ends an item with an error that the server did not send for it.
func (it *Item) infer(status int, kind, message string) {
	own := envelope.Billing{CreditsCharged: it.result.Credits, RecordsCharged: it.records, BalanceRemaining: it.lastBatch.balance}
	failure := envelope.Failure{Receipt: envelope.Receipt{RequestID: it.lastBatch.requestID, Billing: own}, Type: kind, Message: message}
	it.answer(Answer{Status: status, Header: it.lastBatch.header, Body: failure.Body(), Inferred: true}, own)
}
