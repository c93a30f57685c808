package unifapitest_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/unifapitest"
)

func TestVendorPricesAndPageSizes(t *testing.T) {
	for _, c := range []struct {
		path, param                string // a POST has no param
		rate, minimum, usual, most int
	}{
		{"/x/users/1/followers", "max_results", 1, 1, 10, 100},
		{"/tiktok/search/videos", "limit", 1, 1, 20, 50},
		{"/seo/keywords/ideas", "", 1, 50, 100, 1000},
		{"/geo/mentions/search", "", 1, 500, 100, 1000},
		{"/maps/search", "", 1, 10, 100, 700},
		{"/seo/serp", "", 1, 10, 10, 200},
		{"/hacker-news/stories/top", "limit", 0, 0, 100, 500},
		{"/hacker-news/stories/top/items", "limit", 0, 0, 20, 50},
	} {
		// page asks for the default size if size is 0.
		page := func(vendorPrices bool, size int) string {
			path, body := c.path, ""
			switch {
			case c.param == "":
				body = fmt.Sprintf(`{"limit":%d}`, size)
			case size > 0:
				path += fmt.Sprintf("?%s=%d", c.param, size)
			}
			server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: listing(2000), VendorPrices: vendorPrices})
			a := ask(t, server, path, body, "")
			return fmt.Sprint(a.Status, a.Billing.RecordsCharged, a.Billing.CreditsCharged)
		}
		for size, want := range map[int]string{
			0:          fmt.Sprint(200, c.usual, max(c.rate*c.usual, c.minimum)),
			1:          fmt.Sprint(200, 1, c.minimum),
			c.most:     fmt.Sprint(200, c.most, c.rate*c.most),
			c.most + 1: "400 0 0",
		} {
			if got := page(true, size); got != want {
				t.Errorf("%s, size %d: got status, rows and credits %s, want %s", c.path, size, got, want)
			}
		}
		for _, size := range []int{1, c.most + 1} {
			if got, want := page(false, size), fmt.Sprint(200, size, size); got != want {
				t.Errorf("%s, size %d, without VendorPrices: got %s, want %s", c.path, size, got, want)
			}
		}
	}
}

func TestArrayLimitsAndMinimums(t *testing.T) {
	for _, c := range []struct {
		prefix, names, member, field string
		most, minimum                int
	}{
		{"/seo/keywords/", "overview history", "keywords", "keyword", 700, 50},
		{"/seo/keywords/", "difficulty", "keywords", "keyword", 1000, 50},
		{"/seo/keywords/", "intent", "keywords", "keyword", 1000, 10},
		{"/geo/keywords/", "search-volume", "keywords", "keyword", 1000, 50},
		{"/seo/backlinks/bulk-", "backlinks new-lost-backlinks new-lost-referring-domains", "targets", "target", 1000, 50},
		{"/seo/backlinks/bulk-", "ranks referring-domains spam-score", "targets", "target", 1000, 50},
		{"/seo/backlinks/bulk-", "pages-summary", "targets", "url", 1000, 50},
		{"/seo/competitors/", "bulk-traffic", "targets", "target", 1000, 50},
		{"/seo/competitors/", "historical-bulk-traffic", "targets", "target", 1000, 500},
	} {
		for name := range strings.FieldsSeq(c.names) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{})
			for n, credits := range map[int]int{0: 0, 1: c.minimum, c.most: c.most, c.most + 1: 0} {
				body, _ := json.Marshal(map[string][]string{c.member: numbers(n)})
				a := ask(t, server, c.prefix+name, string(body), "")
				records := strings.Count(string(a.Data), `"`+c.field+`":`)
				if a.Billing.CreditsCharged != float64(credits) || credits == 0 && a.Status != 400 || credits > 0 && records != n {
					t.Errorf("%s with %d values: got %d, %d records and %+v", name, n, a.Status, records, a.Billing)
				}
			}
		}
	}
}

func TestArrayAnswers(t *testing.T) {
	type batches = unifapitest.Batches
	const (
		overview, volume = "/seo/keywords/overview", "/geo/keywords/search-volume"
		three            = `{"keywords":["E-mail Tea","missing1","rye"],"language":"en"}`
		echo             = `200 ["E-mail Tea" "missing1" "rye"] en `
	)
	for _, c := range []struct {
		how              batches
		path, body, want string
	}{
		{batches{}, overview, three, echo + "[{e-mail tea } {rye }]"},
		{batches{Respell: true}, overview, three, echo + "[{e mail tea } {rye }]"},
		{batches{DropFirst: 1}, overview, three, echo + "[{rye }]"},
		{batches{DropRate: 1}, overview, three, echo + "[]"},
		{batches{DropRate: 1, DropFirst: 1}, overview, `{"keywords":["rye"]}`, `200 ["rye"]  [{rye }]`},
		{batches{}, volume, three, "200 [] en [{e-mail tea } {rye }]"},
		{batches{}, volume, `{"keywords":["` + strings.Repeat("é", 251) + `"]}`, "400 []  []"},
		{batches{}, overview, `{"keywords":[1]}`, "400 []  []"},
		{batches{Respell: true}, "/seo/backlinks/bulk-ranks", `{"targets":["a.example/B"]}`, "200 []  [{ a.example/B}]"},
	} {
		a := ask(t, unifapitest.NewMemoryServer(unifapitest.Config{Batches: c.how}), c.path, c.body, "")
		var data struct {
			Keywords []string
			Language string
			Results  []struct{ Keyword, Target string }
		}
		_ = json.Unmarshal(a.Data, &data) // an error has none
		if got := fmt.Sprintf("%d %q %s %v", a.Status, data.Keywords, data.Language, data.Results); got != c.want {
			t.Errorf("%+v, %s: got %s, want %s", c.how, c.body, got, c.want)
		}
	}
}

func TestDropFirstEnds(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{Batches: unifapitest.Batches{DropFirst: 3}})
	for _, want := range []int{0, 1, 2} {
		if got := ask(t, server, "/x/users?ids=1,2", "", "").Billing.RecordsCharged; got != want {
			t.Errorf("got %d records, want %d", got, want)
		}
	}
}
