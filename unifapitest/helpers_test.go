package unifapitest_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

// answer is a response, taken apart.
type answer struct {
	Status     int
	Data       json.RawMessage
	Pagination unifapi.Pagination
	Billing    unifapi.Billing
	Error      struct{ Type, Message string }
}

// ask makes one unpaced call: a POST if it has a body, and with a cap if one is given.
func ask(t *testing.T, server *unifapitest.Server, path, body, maxCredits string) (a answer) {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, _ := http.NewRequestWithContext(t.Context(), method, server.URL+path, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+unifapitest.Key)
	if maxCredits != "" {
		req.Header.Set("X-Unifapi-Max-Credits", maxCredits)
	}
	resp, err := server.Transport().RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&a); err != nil {
		t.Fatal(err)
	}
	a.Status = resp.StatusCode
	return a
}

// listing is a handler that pages through the numbers from 0 to n-1.
func listing(n int) http.HandlerFunc {
	rows := make([]int, n)
	for i := range rows {
		rows[i] = i
	}
	return func(w http.ResponseWriter, r *http.Request) { unifapitest.ReplyPage(w, r, rows) }
}
