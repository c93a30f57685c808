package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/unifapitest"
)

type User struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type Tweet struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

func ExampleNewClient() {
	server := unifapitest.NewServer(unifapitest.Config{}) // stands in for the API
	defer server.Close()
	client := unifapi.NewClient("my-key", unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())

	resp, err := client.Get("/x/users/by/username/" + url.PathEscape("ada"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleTransport_Snapshot() {
	server := unifapitest.NewServer(unifapitest.Config{})
	defer server.Close()
	transport := unifapi.NewTransport("my-key", unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())
	client := &http.Client{Transport: transport}

	if _, err := unifapi.Get[User](context.Background(), client, "/x/users/by/username/ada", nil); err != nil {
		log.Fatal(err)
	}
	quota := transport.Snapshot()
	fmt.Println(quota.Remaining, "of", quota.Limit, "left")
	// Output: 59 of 60 left
}

// The code makes single lookups, and the client sends those that wait together as batches.
func ExampleWithBatching() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	client := server.Client(unifapi.WithBatching())

	var lookups errgroup.Group
	for id := 1; id <= 300; id++ {
		lookups.Go(func() error {
			_, err := unifapi.Get[User](context.Background(), client, "/x/users/"+strconv.Itoa(id), nil)
			return err
		})
	}
	if err := lookups.Wait(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.Counts().Charged, "records, within one round:", server.Counts().Served <= 60)
	// Output: 300 records, within one round: true
}

func ExampleWithCache() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	client := server.Client(unifapi.WithCache(memstore.New(64<<20), 24*time.Hour))

	for range 2 {
		resp, err := unifapi.Get[User](context.Background(), client, "/x/users/by/username/ada", nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(resp.Data.Name, "cost", resp.Billing.CreditsCharged)
	}
	// Output:
	// ADA cost 1
	// ADA cost 0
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
	// Output:
	// send GET /x/users/by/username/ada attempt 1
	// done GET /x/users/by/username/ada attempt 1
}

// A service with short deadlines passes a silence on to its own callers.
func ExampleRetryAfter() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1}).Client()

	profile := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		resp, err := unifapi.Get[User](ctx, client, "/x/users/by/username/"+url.PathEscape(r.FormValue("name")), nil)
		if wait, ok := unifapi.RetryAfter(err); ok {
			w.Header().Set("Retry-After", strconv.Itoa(int(wait.Seconds())+1))
			http.Error(w, "out of quota", http.StatusServiceUnavailable)
			return
		} else if err != nil {
			http.Error(w, "lookup failed", http.StatusBadGateway)
			return
		}
		fmt.Fprintln(w, resp.Data.ID)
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

func ExampleGet() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()

	for _, name := range []string{"ada", "missing"} {
		resp, err := unifapi.Get[User](context.Background(), client, "/x/users/by/username/"+url.PathEscape(name), nil)
		if e, ok := errors.AsType[*unifapi.Error](err); ok {
			fmt.Println(name, "gave", e.StatusCode, e.Type)
			continue
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println(resp.Data.Name, "cost", resp.Billing.CreditsCharged)
	}
	// Output:
	// ADA cost 1
	// missing gave 404 not_found
}

func ExampleList() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()

	path := "/x/users/" + url.PathEscape("101") + "/tweets"
	for tweet, err := range unifapi.List[Tweet](context.Background(), client, path, url.Values{"max_results": {"2"}}) {
		if err != nil {
			log.Fatal(err)
		}
		if fmt.Println(tweet.Text); tweet.Text == "Post 2" {
			break // no third page is fetched
		}
	}
	// Output:
	// Post 0
	// Post 1
	// Post 2
}

// A job that keeps each page's Next can resume after any failure.
func ExamplePages() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 20})
	client := server.Client()

	var next string
	for range 2 {
		for page, err := range unifapi.Pages[Tweet](context.Background(), client, "/x/users/101/tweets", nil, next) {
			next = page.Next
			fmt.Println(len(page.Items), "posts, last:", page.Last, "failed:", err != nil)
		}
		server.SetCredits(100)
	}
	// Output:
	// 10 posts, last: false failed: false
	// 10 posts, last: false failed: false
	// 0 posts, last: false failed: true
	// 5 posts, last: true failed: false
}

func ExamplePostList() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()

	type idea struct{ Keyword string }
	body := map[string]any{"keywords": []string{"tea"}, "limit": 100}
	count := 0
	for _, err := range unifapi.PostList[idea](context.Background(), client, "/seo/keywords/ideas", body) {
		if err != nil {
			log.Fatal(err)
		}
		count++
	}
	fmt.Println(count)
	// Output: 250
}

func ExampleWithHeader() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()

	resp, err := unifapi.Get[[]Tweet](context.Background(), client, "/x/users/101/tweets", nil,
		unifapi.WithHeader("X-Unifapi-Max-Credits", "30"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resp.Billing.CreditsCharged)
	// Output: 10
}

// A job stops at its limit, however much work it has left.
func ExampleMeter() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{}) // a lookup costs one credit
	meter := &unifapi.Meter{Limit: 25}
	client := server.Client(unifapi.WithMeter(meter))

	for id := range 1000 {
		_, err := unifapi.Get[User](context.Background(), client, fmt.Sprint("/x/users/", id+1), nil)
		if errors.Is(err, unifapi.ErrSpendLimit) {
			fmt.Println("stopped after", id, "lookups")
			break
		} else if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("spent", meter.Spent(), "credits")
	// Output:
	// stopped after 25 lookups
	// spent 25 credits
}
