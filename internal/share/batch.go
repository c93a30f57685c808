package share

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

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
	// rejected is true if the lookups may succeed in other batches. If it is false and there
	// are no Records either, the response is a failure.
	rejected bool
	// err is why a 200 could not be read.
	err error
	operation.Reply
	part      batchPart
	truncated bool
}

// batchPart is what each response that is made from a batch takes from it.
type batchPart struct {
	header    http.Header
	requestID string
	balance   float64
	frame     operation.Frame
}

func readBatch(form *operation.BatchForm, values []string, a Attempt) batchReply {
	if status := a.Response.StatusCode; status != http.StatusOK {
		halfIsCheaper := a.OverCap && float64(len(values)) > form.Minimum
		return batchReply{rejected: halfIsCheaper || status/100 == 3 || slices.Contains(rejections, status)}
	}
	if a.Body.Err != nil && !a.Body.TooLarge() {
		return batchReply{err: &wire.NetworkError{Err: a.Body.Err}}
	}
	e, err := envelope.Decode[json.RawMessage](a.Body.Data)
	if err := cmp.Or(a.Body.Err, err); err != nil {
		return batchReply{err: err}
	}
	reply, ok := form.ReadReply(*e.Data, values)
	onlyStrays := reply.Strays && !slices.ContainsFunc(reply.Records, func(r json.RawMessage) bool { return r != nil })
	if !ok || onlyStrays {
		return batchReply{rejected: true}
	}
	part := batchPart{a.Response.Header, e.RequestID, e.Billing.BalanceRemaining, reply.Frame()}
	return batchReply{Reply: reply, part: part, truncated: e.Billing.TruncatedDueToBalance}
}

// distribute gives each of a group's items what its last attempt holds for it, or another try.
// items are in the order of the group's values, or are none if the group was disbanded.
func (b *batcher) distribute(g *Group, items []*Item, a Attempt, reply batchReply) {
	a.Batched = len(items) > 1
	if g.search != nil && !reply.rejected && (a.Err != nil || a.Divisible || a.Response.StatusCode >= 500) {
		g.search.failures++
	}
	switch {
	case len(items) <= 1:
		b.learnFromSingle(g, a)
		deliverAll(items, a)
	case reply.Records != nil:
		b.noteSuccess(g, b.form.Max)
		b.distributeRecords(items, a, reply)
	case reply.rejected:
		divide(a.Bill, items)
		b.noteRejection(g)
		b.sendApart(half, items[:len(items)/2]...)
		b.sendApart(half, items[len(items)/2:]...)
	case reply.err != nil: // part of such a body may be other callers' records
		err := fmt.Errorf("unifapi: cannot read the answer to the batch that held this lookup: %w", reply.err)
		deliverAll(items, Attempt{Err: err, Bill: a.Bill, Billable: true})
	case !a.Divisible:
		deliverAll(items, a)
	case g.search != nil:
		divide(a.Bill, items)
		g.search.keep(items, a)
	default:
		divide(a.Bill, items)
		b.searchFrom(items, a)
	}
}

// distributeRecords answers the items whose records came, and decides what follows for the others.
func (b *batcher) distributeRecords(items []*Item, a Attempt, reply batchReply) {
	var found, leftOut []*Item
	for i, it := range items {
		if reply.Records[i] != nil {
			found = append(found, it)
		} else {
			leftOut = append(leftOut, it)
		}
	}
	if a.Bill.Records > len(found) || !slices.ContainsFunc(found, (*Item).wanted) {
		divide(a.Bill, items) // the server bills for missing records too, or nobody else can pay
	} else {
		divide(a.Bill, found)
	}
	for i, it := range items {
		it.lastBatch = reply.part
		if record := reply.Records[i]; record != nil {
			b.noteFound(it)
			it.deliverData(reply.part.frame.Data(it.request.Value, record), false)
		}
	}

	tailMissing := len(leftOut) >= minTail && leftOut[0] == items[len(found)]
	for i, it := range items {
		switch {
		case reply.Records[i] != nil:
		case reply.truncated && a.CutBy == "":
			it.inferError(http.StatusPaymentRequired, "insufficient_credits",
				"The balance ran out within the batch that asked for this record.")
		case len(found) > 0 && (tailMissing || a.CutBy != ""): // the batch did not get as far as this one
			b.collect(it)
		default:
			b.noteLeftOut(it, reply.Doubtful[i] || a.CutBy != "")
		}
	}
	b.reviewAbsent()
}

// inferMissing gives an item the answer of a lookup whose record does not exist.
func (it *Item) inferMissing() {
	if data := it.lastBatch.frame.Data(it.request.Value, nil); data != nil {
		it.deliverData(data, true)
	} else {
		it.inferError(http.StatusNotFound, "not_found", "The batches that asked for this record came back without it.")
	}
}

func (it *Item) deliverData(data json.RawMessage, inferred bool) {
	it.deliverPart(http.StatusOK, envelope.Success(it.receipt(), data), inferred)
}

func (it *Item) inferError(status int, errorType, message string) {
	it.deliverPart(status, envelope.Failure{Receipt: it.receipt(), Type: errorType, Message: message}.Body(), true)
}

// deliverPart answers an item with a response of its own, which is made from its last batch.
func (it *Item) deliverPart(status int, body []byte, inferred bool) {
	it.deliver(Attempt{
		Response: &http.Response{StatusCode: status, Header: it.lastBatch.header},
		Body:     wire.Body{Data: body}, Bill: it.owed, Billable: true, Inferred: inferred,
	})
}

// receipt shows an item's portion of the bill.
func (it *Item) receipt() envelope.Receipt {
	return envelope.Receipt{RequestID: it.lastBatch.requestID, Billing: envelope.Billing{
		CreditsCharged: it.owed.Credits, RecordsCharged: envelope.Count(it.owed.Records),
		BalanceRemaining: it.lastBatch.balance,
	}}
}
