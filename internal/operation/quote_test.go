package operation_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/internal/operation"
)

// quote prices a request with these parameters, which are a GET's query or the members of a POST's body.
func quote(method, path, params string) operation.Quote {
	if method == "GET" {
		return operation.Request{Method: method, Path: path, Query: params}.Quote()
	}
	return operation.Request{Method: method, Path: path, Body: []byte("{" + params + "}")}.Quote()
}

func wantPrice(t *testing.T, method, paths, params string, want float64) {
	t.Helper()
	for path := range strings.FieldsSeq(paths) {
		if q := quote(method, path, params); !q.Known() || q.Price() != want {
			t.Errorf("%s %s %.40s: the price is %v (known: %v), want %v", method, path, params, q.Price(), q.Known(), want)
		}
	}
}

func TestPricesOfPages(t *testing.T) {
	for _, c := range []struct {
		method, paths, param string
		// unsized is the price with no size: that of the default, or of the most if none is stated.
		unsized, most, minimum float64
	}{
		{"GET", "/x/users/1/tweets /x/tweets/search/recent /x/communities/search", "max_results", 100, 100, 1},
		{"GET", "/tiktok/search/videos /tiktok/users/1/videos /tiktok/videos/1/comments", "limit", 20, 50, 1},
		{"POST", "/seo/keywords/ideas /seo/backlinks/anchors /seo/competitors/serp", "limit", 100, 1000, 50},
		{"POST", "/geo/mentions/search", "limit", 500, 1000, 500},
		{"POST", "/events/search /local/search /maps/search /news/search", "limit", 700, 700, 10},
		{"POST", "/seo/serp", "limit", 10, 200, 10},
	} {
		format := map[string]string{"GET": "%s=%v", "POST": "%q:%v"}[c.method]
		wantPrice(t, c.method, c.paths, "", c.unsized)
		for size, want := range map[float64]float64{1: c.minimum, c.most - 1: c.most - 1, c.most: c.most, 5000: c.most} {
			wantPrice(t, c.method, c.paths, fmt.Sprintf(format, c.param, size), want)
		}
	}
	// A size that is not plain may be read as anything.
	for _, query := range []string{"limit=x", "limit=-1", "limit=0", "limit=5&limit=50", "limit=%zz"} {
		wantPrice(t, "GET", "/tiktok/search/videos", query, 50)
	}
	for _, members := range []string{`"limit":1e3`, `"limit":1000.0`, `"limit":"1000"`, `"limit":60,"limit":1000`} {
		wantPrice(t, "POST", "/seo/keywords/ideas", members, 1000)
	}
}

func TestPricesOfRecords(t *testing.T) {
	wantPrice(t, "GET", `/x/users/1 /x/users/by/username/ada /x/users/by/username/search /x/tweets/1 /x/communities/1
		/tiktok/users/1 /tiktok/videos/1 /tiktok/hashtags/1 /tiktok/music/1 /youtube/channels/UCa-1 /youtube/videos/a_B
		/instagram/users/ada /instagram/posts/Cx1 /instagram/locations/1 /threads/users/ada
		/linkedin/users/ada /linkedin/companies/acme /linkedin/posts/1 /linkedin/jobs/1 /linkedin/groups/1 /linkedin/ads/1
		/reddit/users/ada /reddit/posts/1ab /reddit/subreddits/tea`, "", 1)
	wantPrice(t, "GET", "/x/users /x/tweets", "ids=1,2%2C3", 3)
	wantPrice(t, "GET", "/x/users/by", "usernames=a,b", 2)
	wantPrice(t, "POST", "/tiktok/videos/batch", `"ids":["1","2"]`, 2)
}

func TestPricesOfArrays(t *testing.T) {
	for _, c := range []struct {
		paths, array  string
		most, minimum int
	}{
		{"/seo/keywords/overview /seo/keywords/history", "keywords", 700, 50},
		{"/seo/keywords/difficulty /geo/keywords/search-volume", "keywords", 1000, 50},
		{"/seo/keywords/intent", "keywords", 1000, 10},
		{`/seo/backlinks/bulk-backlinks /seo/backlinks/bulk-new-lost-backlinks /seo/backlinks/bulk-ranks
			/seo/backlinks/bulk-new-lost-referring-domains /seo/backlinks/bulk-referring-domains
			/seo/backlinks/bulk-spam-score /seo/backlinks/bulk-pages-summary /seo/competitors/bulk-traffic`,
			"targets", 1000, 50},
		{"/seo/competitors/historical-bulk-traffic", "targets", 1000, 500},
	} {
		for _, n := range []int{1, c.minimum + 1, c.most} {
			members := fmt.Sprintf(`%q:[%s"a"]`, c.array, strings.Repeat(`"a",`, n-1))
			wantPrice(t, "POST", c.paths, members, float64(max(n, c.minimum)))
		}
	}
}

func TestFreeOperations(t *testing.T) {
	wantPrice(t, "GET", "/hacker-news/stories/top /hacker-news/stories/new/items /hacker-news/items/1", "limit=40", 0)
	wantPrice(t, "POST", "/email/verify", "", 0)
	for path, want := range map[string]operation.PageSize{
		"/hacker-news/stories/top":       {Param: "limit", Default: 100, Most: 500},
		"/hacker-news/stories/top/items": {Param: "limit", Default: 20, Most: 50},
	} {
		if got := operation.Lookup("GET", path).Page; got != want {
			t.Errorf("%s: got %+v, want %+v", path, got, want)
		}
	}
}

func TestPricesThatAreNotKnown(t *testing.T) {
	for method, paths := range map[string]string{
		"GET": `/linkedin/users/ada/posts /linkedin/jobs/search /instagram/users/ada/posts /instagram/users/search
			/reddit/subreddits/tea/posts /threads/users/ada/posts /youtube/videos/a/comments /youtube/search
			/facebook/pages/1 /seo/keywords/ideas /xing/users/1 /`,
		"POST": `/hotels/search /geo/serp /geo/answers /geo/mentions/top-pages /browser/render /x/users/1
			/seo/keywords/autocomplete /seo/competitors/domain-rank-overview /seo/competitors/historical-serps
			/seo/competitors/historical-rank-overview /seo/backlinks/bulk-other`,
	} {
		for path := range strings.FieldsSeq(paths) {
			if q := quote(method, path, ""); q.Known() || q.Price() != 1000 {
				t.Errorf("%s %s: got %+v, with a price of %v", method, path, q, q.Price())
			}
		}
	}
}

func TestLearn(t *testing.T) {
	type bill struct {
		credits float64
		records int
	}
	// The table has one credit a record, and a minimum of 50.
	for _, c := range []struct {
		name          string
		bills         []bill
		rate, minimum float64
		confirmed     bool
	}{
		{"no bill", nil, 1, 50, false},
		{"the table's rate", []bill{{100, 100}}, 1, 50, true},
		{"the minimum hides the rate", []bill{{50, 3}, {50, 0}}, 1, 50, false},
		{"a lower price changes nothing", []bill{{40, 100}}, 1, 50, true},
		{"a higher rate", []bill{{300, 100}}, 3, 50, true},
		{"a higher rate after the table's", []bill{{100, 100}, {200, 100}}, 2, 50, true},
		{"a higher minimum", []bill{{80, 3}}, 1, 80, false},
		{"a higher minimum on an empty page", []bill{{80, 0}}, 1, 80, false},
		{"a higher minimum puts the rate in doubt", []bill{{100, 100}, {120, 40}}, 1, 120, false},
		{"both", []bill{{100, 1}, {2000, 1000}}, 2, 100, true},
		{"a raised minimum lasts", []bill{{80, 3}, {50, 3}}, 1, 80, false},
		{"a higher minimum that looked like a rate", []bill{{120, 60}, {120, 120}}, 1, 120, true},
		{"a cheaper call lowers no raised rate", []bill{{300, 100}, {100, 100}}, 3, 50, true},
	} {
		var prices operation.Prices
		q := quote("POST", "/seo/keywords/ideas", `"limit":1000`)
		for _, b := range c.bills {
			prices.Learn(q, b.credits, b.records)
		}
		got, confirmed := prices.Current(q)
		if got.Tariff != (operation.Tariff{Rate: c.rate, Minimum: c.minimum}) || confirmed != c.confirmed {
			t.Errorf("%s: got %+v, confirmed: %v", c.name, got.Tariff, confirmed)
		}
	}
}

func TestABillForAFreeOperationRaisesItsPrice(t *testing.T) {
	var prices operation.Prices
	q := quote("GET", "/hacker-news/items/1", "")
	prices.Learn(q, 3, 1)
	if got, _ := prices.Current(q); got.Price() != 3 {
		t.Errorf("the price is %v, want 3", got.Price())
	}
}

func TestWhichRequestsABillSpeaksFor(t *testing.T) {
	for _, c := range []struct {
		billed, other string
		price         float64
		confirmed     bool
	}{
		{"/x/users/1", "/x/users/2", 3, true},
		{"/x/users/by/username/ada", "/x/users/by/username/bob", 3, true},
		{"/reddit/users/ada", "/reddit/users/bob", 3, true},
		{"/x/users/1/tweets", "/x/users/2/tweets", 300, true},
		{"/x/users/1/tweets", "/x/users/1/followers", 100, false},
		{"/x/users/1", "/x/tweets/1", 1, false},
		{"/linkedin/users/ada/posts", "/linkedin/users/ada/posts", 1000, false},
	} {
		var prices operation.Prices
		prices.Learn(quote("GET", c.billed, ""), 3, 1)
		if got, confirmed := prices.Current(quote("GET", c.other, "")); got.Price() != c.price || confirmed != c.confirmed {
			t.Errorf("%+v: got %v, confirmed: %v", c, got.Price(), confirmed)
		}
	}
}
