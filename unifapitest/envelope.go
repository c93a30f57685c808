package unifapitest

import (
	"encoding/json"
	"net/http"
)

// requestID is fixed, so that recordings of the stand-in are stable.
const requestID = "unif_test"

type envelope[T any] struct {
	RequestID  string      `json:"request_id"`
	Data       T           `json:"data"`
	Pagination *pagination `json:"pagination,omitempty"`
	Billing    billing     `json:"billing"`
}

type pagination struct {
	HasMore    bool    `json:"has_more"`
	NextCursor *string `json:"next_cursor"`
}

type billing struct {
	Credits   int  `json:"credits_charged"`
	Records   int  `json:"records_charged"`
	Balance   int  `json:"balance_remaining"`
	Truncated bool `json:"truncated_due_to_balance"`
}

type failure struct {
	Type      string         `json:"type"`
	Message   string         `json:"message"`
	RequestID string         `json:"request_id"`
	Billing   map[string]int `json:"billing,omitempty"`
}

// charge pays for as many of the records as the balance covers. If it covers
// none, charge answers 402 and reports false.
func (s *Server) charge(w http.ResponseWriter, records int) (billing, bool) {
	s.mu.Lock()
	paid := min(records, max(s.config.Credits, 0))
	s.config.Credits -= paid
	s.counts.Charged += paid
	b := billing{Credits: paid, Records: paid, Balance: s.config.Credits, Truncated: paid < records}
	s.mu.Unlock()

	if paid == 0 && records > 0 {
		writeJSON(w, http.StatusPaymentRequired, map[string]failure{"error": {
			Type: "insufficient_credits", Message: "The balance does not cover this call.", RequestID: requestID,
			Billing: map[string]int{"credits_required": records, "balance_remaining": b.Balance},
		}})
		return b, false
	}
	return b, true
}

func writeError(w http.ResponseWriter, status int, kind, message string) {
	writeJSON(w, status, map[string]failure{"error": {Type: kind, Message: message, RequestID: requestID}})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
