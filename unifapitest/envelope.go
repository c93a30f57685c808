package unifapitest

import (
	"encoding/json"
	"net/http"
	"strconv"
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

// Reply answers with one record in the API's envelope, and bills it. If the balance does
// not cover that, it answers 402. Call it from a [Config.Handler].
func Reply[T any](w http.ResponseWriter, r *http.Request, record T) {
	if b, ok := charge(w, r, 1); ok {
		writeJSON(w, http.StatusOK, envelope[T]{RequestID: requestID, Data: record, Billing: b})
	}
}

// ReplyError answers with one of the API's errors, which is free. The API's types
// include "not_found", "validation_error" and "upstream_unavailable".
func ReplyError(w http.ResponseWriter, status int, errorType, message string) {
	writeJSON(w, status, map[string]failure{"error": {Type: errorType, Message: message, RequestID: requestID}})
}

func replyInvalid(w http.ResponseWriter, message string) {
	ReplyError(w, http.StatusBadRequest, "validation_error", message)
}

// serverKey finds the Server in the context of a request that it has let in.
type serverKey struct{}

func serverOf(r *http.Request) *Server {
	s, ok := r.Context().Value(serverKey{}).(*Server)
	if !ok {
		panic("unifapitest: only the Handler of a Server can bill a call")
	}
	return s
}

// charge pays for as many of the records as the balance and the request's cap allow. If
// that is none, charge answers 402 and reports false.
func charge(w http.ResponseWriter, r *http.Request, records int) (billing, bool) {
	s := serverOf(r)
	t := s.termsOf(r)
	s.mu.Lock()
	price, balance := t.price(records), max(s.config.Credits, 0)
	allowed := balance
	if limit, err := strconv.ParseFloat(r.Header.Get("X-Unifapi-Max-Credits"), 64); err == nil && limit < float64(price) {
		allowed = min(allowed, int(max(limit, 0)))
		if s.config.RefuseOverCap {
			allowed = 0
		}
	}
	var b billing
	covered := allowed >= t.price(min(records, 1))
	if covered {
		b.Records = records
		if allowed < price {
			b.Records, b.Truncated = allowed/t.rate, allowed == balance
		}
		b.Credits = t.price(b.Records)
	}
	s.config.Credits -= b.Credits
	s.counts.Charged += b.Credits
	b.Balance = s.config.Credits
	s.mu.Unlock()

	if !covered {
		writeJSON(w, http.StatusPaymentRequired, map[string]failure{"error": {
			Type: "insufficient_credits", Message: "The balance does not cover this call.", RequestID: requestID,
			Billing: map[string]int{"credits_required": price, "balance_remaining": b.Balance},
		}})
	}
	return b, covered
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
