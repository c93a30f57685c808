package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func ExampleNewClient() {
	server := unifapitest.NewServer(unifapitest.Config{}) // stands in for the API
	defer server.Close()
	client := unifapi.NewClient("my-key", unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())

	resp, err := client.Get("/x/users/by/username/" + url.PathEscape("ada"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()

	quota := client.Transport.(*unifapi.Transport).Snapshot()
	fmt.Println(resp.Status, "with", quota.Remaining, "of", quota.Limit, "left")
	// Output: 200 OK with 59 of 60 left
}

func ExampleWithHook() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	client := server.Client(unifapi.WithHook(func(e unifapi.Event) {
		fmt.Println(e.Kind, e.Method, e.Path, "attempt", e.Attempt)
	}))

	resp, err := client.Get("/x/users/by/username/" + url.PathEscape("ada"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	// Output: send GET /x/users/by/username/ada attempt 1
}

// A service with short deadlines passes a silence on to its own callers.
func ExampleDeadlineError() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1}).Client()

	profile := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/x/users/by/username/"+url.PathEscape(r.FormValue("name")), nil)
		if err != nil {
			http.Error(w, "bad name", http.StatusBadRequest)
			return
		}
		resp, err := client.Do(req)
		if late, ok := errors.AsType[*unifapi.DeadlineError](err); ok {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(time.Until(late.RetryAt).Seconds()))))
			http.Error(w, "out of quota", http.StatusServiceUnavailable)
			return
		} else if err != nil {
			http.Error(w, "lookup failed", http.StatusBadGateway)
			return
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body)
	}

	for range 2 {
		w := httptest.NewRecorder()
		profile(w, httptest.NewRequest(http.MethodGet, "/profile?name=ada", nil))
		fmt.Println(w.Code, "Retry-After set:", w.Header().Get("Retry-After") != "")
	}
	// Output:
	// 200 Retry-After set: false
	// 503 Retry-After set: true
}
