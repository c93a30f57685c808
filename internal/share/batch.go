package share

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/unifapi/unifapi/internal/envelope"
	"github.com/unifapi/unifapi/internal/operation"
	"github.com/unifapi/unifapi/internal/wire"
)

// minTail is how many records at the end of a batch must be left out, with all before them
// there, for that to be taken for a cap on its size.
const minTail = 5

// rejections are the statuses that may be about the batch, and not about each lookup.
var rejections = []int{
	http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusRequestEntityTooLarge,
	http.StatusRequestURITooLong, http.StatusUnprocessableEntity, http.StatusNotImplemented,
}

// batchReply is the response to a batch, taken apart.
type batchReply struct {
	// rejected is true if the lookups may succeed in other batches. If it is false and
	// there are no records either, the response is a failure that all of them share.
	rejected bool
	// err is why a 200 could not be read.
	err error
	// records holds each record under its value, and under that value in lower case.
	records map[string]*record
	receipt envelope.Receipt
	header  http.Header
}

type record struct {
	data  json.RawMessage
	asked bool
}

func readBatch(form *operation.BatchForm, a Attempt) batchReply {
	status := a.Response.StatusCode
	e, err := envelope.Decode[json.RawMessage](a.Body.Data)
	if status != http.StatusOK {
		oddRecord := e.Failure != nil && e.Failure.Type == "response_shape_error"
		return batchReply{rejected: oddRecord || status/100 == 3 || slices.Contains(rejections, status)}
	}
	if err := cmp.Or(a.Body.Err, err); err != nil {
		return batchReply{err: err}
	}
	list, ok := form.Records(*e.Data)
	if !ok {
		return batchReply{rejected: true}
	}
	reply := batchReply{records: make(map[string]*record, len(list)), receipt: e.Receipt, header: a.Response.Header}
	for _, data := range list {
		value, r := form.ValueOf(data), &record{data: data}
		lower := strings.ToLower(value)
		reply.records[lower] = cmp.Or(reply.records[lower], r)
		reply.records[value] = r
	}
	return reply
}

// partition parts items into those whose record came and those that were left out. It also
// reports whether any record came that nobody asked for.
func (r batchReply) partition(items []*Item) (found, leftOut []*Item, strays bool) {
	for _, it := range items {
		if record := r.recordFor(it); record != nil {
			record.asked = true
			found = append(found, it)
		} else {
			leftOut = append(leftOut, it)
		}
	}
	for _, record := range r.records {
		strays = strays || !record.asked
	}
	return found, leftOut, strays
}

func (r batchReply) recordFor(it *Item) *record {
	return cmp.Or(r.records[it.request.Value], r.records[strings.ToLower(it.request.Value)])
}

// distribute gives each of a group's items what its last attempt holds for it, or another try.
func (b *batcher) distribute(g *Group, items []*Item, a Attempt, reply batchReply) {
	found, leftOut, strays := reply.partition(items)
	switch {
	case len(items) == 0:
	case g.asked == 1:
		b.learnFromSingle(g, items[0], a)
		deliverAll(items, a)
	case reply.rejected || strays && len(found) == 0:
		divide(a.Bill, items)
		b.noteRejection(g)
		b.sendApart(half, items[:len(items)/2]...)
		b.sendApart(half, items[len(items)/2:]...)
	case reply.err != nil: // part of such a body may be other callers' records
		err := fmt.Errorf("unifapi: cannot read the answer to the batch that held this lookup: %w", reply.err)
		deliverAll(items, Attempt{Err: err, Bill: a.Bill, Billable: true})
	case reply.records == nil:
		deliverAll(items, a)
	default:
		payers := found
		if a.Bill.Records > len(found) || !slices.ContainsFunc(found, (*Item).wanted) {
			payers = items // the server bills for missing records too, or nobody else can pay
		}
		divide(a.Bill, payers)
		b.noteSuccess(g, b.form.Max)
		for _, it := range found {
			b.noteFound(it)
			it.deliverPart(reply.part(), http.StatusOK, func(r envelope.Receipt) []byte {
				return envelope.Success(r, reply.recordFor(it).data)
			})
		}
		if len(leftOut) > 0 {
			b.handleLeftOut(items, leftOut, a, reply, strays)
		}
		b.reviewParked()
	}
}

// handleLeftOut decides what follows for the items that a batch came back without.
func (b *batcher) handleLeftOut(items, leftOut []*Item, a Attempt, reply batchReply, strays bool) {
	found := len(items) - len(leftOut)
	tailMissing := len(leftOut) >= minTail && leftOut[0] == items[found]
	stoppedShort := found > 0 && (tailMissing || a.Capped && a.Bill.Records < len(items))
	// A batch is expected to be empty if all its items were left out before. Such items are
	// sorted to the front, so it is enough to look at the last.
	expectedEmpty := items[len(items)-1].timesLeftOut > 0 && b.delivered >= minDeliveredForEmpty
	for _, it := range leftOut {
		it.lastBatch = reply.part()
		switch {
		case reply.receipt.Billing.TruncatedDueToBalance && !a.Capped:
			it.infer(http.StatusPaymentRequired, "insufficient_credits",
				"The balance ran out within the batch that asked for this record.")
		case stoppedShort:
			b.collect(it)
		default:
			b.noteLeftOut(it, !strays && (found > 0 || expectedEmpty))
		}
	}
}

// batchPart is what each response that is made from a batch takes from it.
type batchPart struct {
	header    http.Header
	requestID string
	balance   float64
}

func (r batchReply) part() batchPart {
	return batchPart{r.header, r.receipt.RequestID, r.receipt.Billing.BalanceRemaining}
}

// deliverPart answers an item with a response of its own, which shows its portion of the bill.
// A failure is always inferred, since a batch states none for a single record.
func (it *Item) deliverPart(from batchPart, status int, body func(envelope.Receipt) []byte) {
	billing := envelope.Billing{
		CreditsCharged: it.owed.Credits, RecordsCharged: it.owed.Records, BalanceRemaining: from.balance,
	}
	it.deliver(Attempt{
		Response: &http.Response{StatusCode: status, Header: from.header},
		Body:     wire.Body{Data: body(envelope.Receipt{RequestID: from.requestID, Billing: billing})},
		Bill:     it.owed, Billable: true, Inferred: status != http.StatusOK,
	})
}

// infer answers an item with an error that its last batch implies.
func (it *Item) infer(status int, errorType, message string) {
	it.deliverPart(it.lastBatch, status, func(r envelope.Receipt) []byte {
		return envelope.Failure{Receipt: r, Type: errorType, Message: message}.Body()
	})
}
