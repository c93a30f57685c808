package unifapitest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

// Your handler supplies the data. The server adds the envelope, paging, billing and the quota.
func Example_ownHandler() {
	type video struct {
		Title string `json:"title"`
	}
	videos := []video{{"Rye"}, {"Spelt"}, {"Barley"}}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /tiktok/search/videos", func(w http.ResponseWriter, r *http.Request) {
		unifapitest.ReplyPage(w, r, videos)
	})
	mux.HandleFunc("GET /tiktok/videos/{id}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("id") != "7300" {
			unifapitest.ReplyError(w, http.StatusNotFound, "not_found", "There is no such video.")
			return
		}
		unifapitest.Reply(w, r, videos[0])
	})
	server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: mux})
	ctx, client := context.Background(), server.Client()

	query := url.Values{"q": {"bread"}, "limit": {"2"}}
	for v, err := range unifapi.List[video](ctx, client, "/tiktok/search/videos", query) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("listed", v.Title)
	}
	for _, id := range []string{"7300", "7301"} {
		resp, err := unifapi.Get[video](ctx, client, "/tiktok/videos/"+id, nil)
		if apiErr, ok := errors.AsType[*unifapi.Error](err); ok {
			fmt.Println(id, apiErr.Type)
		} else if err == nil {
			fmt.Println(id, resp.Data.Title)
		}
	}
	fmt.Println(server.Counts().Served, "calls,", server.Counts().Charged, "credits")
	// Output:
	// listed Rye
	// listed Spelt
	// listed Barley
	// 7300 Rye
	// 7301 not_found
	// 4 calls, 4 credits
}
