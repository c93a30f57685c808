package unifapitest

import (
	"encoding/json"
	"net/http"
)

// requestID is fixed, so that recordings of the stand-in are stable.
const requestID = "unif_test"

type envelope[T any] struct {
	RequestID string `json:"request_id"`
	Data      T      `json:"data"`
}

type failure struct {
	Type      string `json:"type"`
	Message   string `json:"message"`
	RequestID string `json:"request_id"`
}

func writeError(w http.ResponseWriter, status int, kind, message string) {
	writeJSON(w, status, map[string]failure{"error": {Type: kind, Message: message, RequestID: requestID}})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
