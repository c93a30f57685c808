package operation

// maxLearned bounds how many operations' bills are remembered.
const maxLearned = 1000

// Prices is the table's prices, raised where bills have shown higher ones. The zero value is
// ready to use. It is not safe for concurrent use.
type Prices struct{ learned map[string]learned }

type learned struct {
	Tariff
	// confirmed is set once a bill has shown that a record costs no more than Rate.
	confirmed bool
	// raisedBy is the bill that last raised Rate.
	raisedBy float64
	// leastBill is the lowest bill since the last raise. The vendor's minimum may be as high as
	// that, without any bill having shown it.
	leastBill float64
}

// Current returns q with its operation's present tariff, and whether a bill has confirmed that rate.
func (p *Prices) Current(q Quote) (_ Quote, confirmed bool) {
	l, ok := p.learned[q.Operation]
	if ok {
		q.Tariff = l.Tariff
	}
	return q, l.confirmed
}

// MostBilled is the most that a request can have cost, if bills have shown that.
func (p *Prices) MostBilled(q Quote) (credits float64, known bool) {
	current, confirmed := p.Current(q)
	return max(current.Price(), p.learned[q.Operation].leastBill), confirmed
}

// Learn notes that a request with the table's quote q was billed credits for so many records.
func (p *Prices) Learn(q Quote, credits float64, records int) {
	l, seen := p.learned[q.Operation]
	if !q.Known() || !seen && len(p.learned) >= maxLearned {
		return
	}
	if !seen {
		l.Tariff = q.Tariff
	}
	if !seen || credits < l.leastBill || credits > l.For(records) {
		l.leastBill = credits
	}
	each := credits / float64(max(records, 1))
	switch {
	case credits <= l.For(records):
		// A bill of 120 for 60 records raised the rate to 2. If 120 records then cost 120 too,
		// it was the minimum that had risen.
		if records > 0 && each < l.Rate && l.raisedBy > 0 && credits >= l.raisedBy {
			l.Rate, l.Minimum = max(each, q.Tariff.Rate), max(l.Minimum, l.raisedBy)
		}
	case records == 0 || q.Records == 0 || l.Rate*float64(records) < l.Minimum: // so few records cost the minimum
		l.Minimum, l.confirmed = credits, false
	default:
		l.Rate, l.raisedBy = each, credits
	}
	l.confirmed = l.confirmed || records > 0 && each <= l.Rate
	if p.learned == nil {
		p.learned = map[string]learned{}
	}
	p.learned[q.Operation] = l
}
