package unifapi_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

// collect returns a listing's items, and checks that an error comes last.
func collect[T any](t *testing.T, listing iter.Seq2[T, error]) (items []T, last error) {
	t.Helper()
	for item, err := range listing {
		if last != nil {
			t.Errorf("the listing went on after %v", last)
		}
		if last = err; err == nil {
			items = append(items, item)
		}
	}
	return items, last
}

func page(data string, hasMore bool, cursor string) rig.Reply {
	return rig.Reply{Body: fmt.Sprintf(`{"data":%s,"pagination":{"has_more":%v,"next_cursor":%s},"billing":{"credits_charged":1}}`, data, hasMore, cursor)}
}

func TestListFollowsEachKindOfCursor(t *testing.T) {
	for _, c := range []struct {
		path        string
		query       url.Values
		rows, calls int
	}{
		{"/x/users/101/tweets", nil, 25, 3},
		{"/x/users/101/tweets", url.Values{"pagination_token": {"after-20"}}, 5, 1},
		{"/x/users/101/tweets", url.Values{"next_token": {"after-10"}}, 15, 2},
		{"x/users/101/tweets", url.Values{"cursor": {"after-10"}}, 15, 2},
		{"/tiktok/search/videos", url.Values{"q": {"bread"}, "limit": {"50"}}, 95, 2},
	} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{})
		before := c.query.Encode()
		listing := unifapi.List[Tweet](t.Context(), server.Client(), c.path, c.query)
		for run := range 2 {
			if got, err := collect(t, listing); err != nil || len(got) != c.rows || server.Counts().Served != (run+1)*c.calls || c.query.Encode() != before {
				t.Errorf("%s %v: %d rows, %+v, error %v", c.path, c.query, len(got), server.Counts(), err)
			}
		}
	}
}

func TestListFetchesOnlyWhatIsNeeded(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	for tweet, err := range unifapi.List[Tweet](t.Context(), server.Client(), "/x/users/101/tweets", nil) {
		if err != nil || tweet.Text == "Post 9" {
			break
		}
	}
	rig.WantServed(t, server, 1)
}

func TestListNeverLoopsOrEndsSilently(t *testing.T) {
	var empties []rig.Reply
	for i := range 200 {
		empties = append(empties, page("[]", true, fmt.Sprintf(`"c%d"`, i)))
	}
	cut := rig.Reply{Body: `{"data":[2],"pagination":{"has_more":false},"billing":{"truncated_due_to_balance":true}}`}
	first := page("[1]", true, `"a"`)
	for name, c := range map[string]struct {
		replies []rig.Reply
		want    []int
		err     error
		calls   int
	}{
		"a cursor again":          {[]rig.Reply{first, page("[2]", true, `"b"`), page("[3]", true, `"a"`)}, []int{1, 2, 3}, unifapi.ErrBrokenPaging, 3},
		"no cursor":               {[]rig.Reply{first, page("[2]", true, "null")}, []int{1, 2}, unifapi.ErrBrokenPaging, 2},
		"the cursor is ignored":   {[]rig.Reply{first}, []int{1}, unifapi.ErrBrokenPaging, 2},
		"a page again":            {[]rig.Reply{first, page("[1]", true, `"b"`)}, []int{1}, unifapi.ErrBrokenPaging, 2},
		"endless empty pages":     {empties, nil, unifapi.ErrBrokenPaging, 100},
		"cut":                     {[]rig.Reply{first, cut}, []int{1, 2}, unifapi.ErrTruncated, 2},
		"some empty pages":        {append(empties[:3:3], page("[1]", false, `"z"`)), []int{1}, nil, 4},
		"no pagination, or rows":  {[]rig.Reply{{Body: `{"data":[]}`}}, nil, nil, 1},
		"pagination goes missing": {[]rig.Reply{first, {Body: `{"data":[2]}`}}, []int{1, 2}, unifapi.ErrBrokenPaging, 2},
		"pagination turns null":   {[]rig.Reply{first, {Body: `{"data":[],"pagination":null}`}}, []int{1}, unifapi.ErrBrokenPaging, 2},
		"pagination says nothing": {[]rig.Reply{{Body: `{"data":[1],"pagination":{}}`}}, []int{1}, unifapi.ErrBrokenPaging, 1},
		"a cursor without has_more": {[]rig.Reply{{Body: `{"data":[0],"pagination":{"next_cursor":"y"}}`},
			{Body: `{"data":[1],"pagination":{"has_more":null,"next_cursor":"z"}}`}, page("[2]", false, "null")}, []int{0, 1, 2}, nil, 3},
	} {
		s := rig.NewScript(c.replies...)
		if got, err := collect(t, unifapi.List[int](t.Context(), s.Client(), "/a", nil)); !slices.Equal(got, c.want) || !errors.Is(err, c.err) || len(s.Sends()) != c.calls {
			t.Errorf("%s: got %v and %v in %d calls", name, got, err, len(s.Sends()))
		}
	}
}

func TestPagesAccountForEveryCredit(t *testing.T) {
	for _, second := range []rig.Reply{page("[1]", true, `"b"`), page(`["x"]`, true, `"b"`), {Status: 502, Body: `{"error":{"billing":{"credits_charged":1}}}`}} {
		var credits float64
		var next string
		var last error
		for p, err := range unifapi.Pages[int](t.Context(), rig.NewScript(page("[1]", true, `"a"`), second).Client(), "/a", nil, "") {
			credits, next, last = credits+p.Billing.CreditsCharged, p.Next, err
		}
		if last == nil || credits != 2 || next != "a" {
			t.Errorf("%s: counted %v credits, and resumes at %q", second.Body, credits, next)
		}
	}
}

func TestPostPagesResumeAfterACut(t *testing.T) {
	for _, path := range []string{"/seo/keywords/ideas", "/seo/keywords/suggestions"} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 160})
		client, body := server.Client(), map[string]any{"keywords": []string{"tea"}}
		var got []string
		var next string
		for range 2 {
			for p, err := range unifapi.PostPages[struct{ Keyword string }](t.Context(), client, path, body, next) {
				next, got = p.Next, append(got, fmt.Sprint(len(p.Items), p.Last, errors.Is(err, unifapi.ErrTruncated)))
			}
			server.SetCredits(1000)
		}
		if want := []string{"100 false false", "60 false false", "0 false true", "100 false false", "50 true false"}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q", path, got)
		}
	}
}

func TestPostList(t *testing.T) {
	for name, c := range map[string]struct {
		body       map[string]any
		data, sent string // one per call
		want       []int
		err        error
	}{
		"to an empty page": {
			map[string]any{"id": int64(1<<53 + 1), "offset": 5}, `{"results":[1,2]} {"results":[3]} {"results":null}`,
			`{"id":9007199254740993,"offset":5} {"id":9007199254740993,"offset":7} {"id":9007199254740993,"offset":8}`, []int{1, 2, 3}, nil,
		},
		"by token": {
			nil, `{"results":[1],"search_after_token":"a:b"} {"results":[2],"search_after_token":null}`,
			`{"offset":0} {"offset":0,"search_after_token":"a:b"}`, []int{1, 2}, nil,
		},
		"search_after_token keeps the offset that it came from": {
			map[string]any{"offset": 100}, `{"results":[1]} {"results":[2],"search_after_token":"a"} {"results":[3],"search_after_token":"b"} {"results":[]}`,
			`{"offset":100} {"offset":101} {"offset":101,"search_after_token":"a"} {"offset":101,"search_after_token":"b"}`, []int{1, 2, 3}, nil,
		},
		"offset_token replaces the offset": {
			map[string]any{"offset": 100}, `{"results":[1],"offset_token":"a"} {"results":[],"offset_token":"a"}`,
			`{"offset":100} {"offset_token":"a"}`, []int{1}, nil,
		},
		"the caller's token keeps the caller's offset": {
			map[string]any{"offset": 7, "search_after_token": "a"}, `{"results":[1],"search_after_token":"b","cursor":"c"} {"results":[2]}`,
			`{"offset":7,"search_after_token":"a"} {"offset":7,"search_after_token":"b"}`, []int{1, 2}, nil,
		},
		"the caller's token comes back": {
			map[string]any{"cursor": "a"}, `{"results":[1],"cursor":"a"}`, `{"cursor":"a"}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"an empty page with a fresh token": {
			nil, `{"results":[],"cursor":"a"} {"results":[1]}`, `{"offset":0} {"cursor":"a"}`, []int{1}, nil,
		},
		"an empty page before the total": {
			nil, `{"results":[1],"total_count":3} {"results":[]}`, `{"offset":0} {"offset":1}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"null results before the total": {
			nil, `{"results":null,"total_count":3}`, `{"offset":0}`, nil, unifapi.ErrBrokenPaging,
		},
		"more rows than the total": {
			nil, `{"results":[1,2],"total_count":0} {"results":[3],"total_count":0} {"results":[],"total_count":0}`,
			`{"offset":0} {"offset":2} {"offset":3}`, []int{1, 2, 3}, nil,
		},
		"the total is reached beside a token": {
			nil, `{"results":[1],"total_count":1,"offset_token":"a"}`, `{"offset":0}`, []int{1}, nil,
		},
		"has_more outweighs the total": {
			nil, `{"results":[1],"total_count":1},"pagination":{"has_more":true} {"results":[2],"total_count":2}`,
			`{"offset":0} {"offset":1}`, []int{1, 2}, nil,
		},
		"has_more on an empty page": {
			nil, `{"results":[]},"pagination":{"has_more":true}`, `{"offset":0}`, nil, unifapi.ErrBrokenPaging,
		},
		"rows are skipped": {
			nil, `{"offset":0,"results":[1]} {"offset":5,"results":[6]}`, `{"offset":0} {"offset":1}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"tokens end before the total": {
			nil, `{"results":[1],"cursor":"a","total_count":3} {"results":[2],"total_count":3} {"results":[3],"total_count":3}`,
			`{"offset":0} {"cursor":"a"} {"offset":2}`, []int{1, 2, 3}, nil,
		},
		"from the caller's token": {
			map[string]any{"cursor": "a"}, `{"results":[8],"cursor":"b","total_count":9} {"results":[9],"total_count":9}`,
			`{"cursor":"a"} {"cursor":"b"}`, []int{8, 9}, nil,
		},
		"a page again": {
			nil, `{"offset":0,"results":[1]} {"offset":1,"results":[1]}`, `{"offset":0} {"offset":1}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"the offset is ignored": {
			nil, `{"offset":0,"results":[1]} {"offset":0,"results":[2]}`, `{"offset":0} {"offset":1}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"a token again": {
			nil, `{"cursor":"a","results":[1]} {"cursor":"a","results":[2]}`, `{"offset":0} {"cursor":"a"}`, []int{1, 2}, unifapi.ErrBrokenPaging,
		},
		"the total comes once, and a token outlasts an empty page": {
			nil, `{"total_count":3,"cursor":"a","results":[1]} {"cursor":"b","results":[]} {"results":[2]} {"results":[3]}`,
			`{"offset":0} {"cursor":"a"} {"cursor":"b"} {"offset":2}`, []int{1, 2, 3}, nil,
		},
		"the total falls to 0": {
			nil, `{"total_count":250,"results":[1,2]} {"total_count":0,"results":null}`, `{"offset":0} {"offset":2}`, []int{1, 2}, unifapi.ErrBrokenPaging,
		},
		"the total falls to the rows so far": {
			nil, `{"total_count":3,"results":[1]} {"total_count":2,"results":[2]} {"total_count":1,"results":[3]}`,
			`{"offset":0} {"offset":1} {"offset":2}`, []int{1, 2, 3}, nil,
		},
		"an empty page with a fresh token and a total of 0": {
			nil, `{"total_count":0,"results":[],"cursor":"a"} {"results":[1]}`, `{"offset":0} {"cursor":"a"}`, []int{1}, nil,
		},
		"from the caller's token, the offset is short of the total": {
			map[string]any{"cursor": "a"}, `{"total_count":500,"offset":100,"results":[1,2]}`, `{"cursor":"a"}`, []int{1, 2}, unifapi.ErrBrokenPaging,
		},
		"from the caller's token, the offset comes once": {
			map[string]any{"cursor": "a"}, `{"total_count":500,"offset":100,"results":[1],"cursor":"b"} {"results":[]}`,
			`{"cursor":"a"} {"cursor":"b"}`, []int{1}, unifapi.ErrBrokenPaging,
		},
		"from the caller's token to the total": {
			map[string]any{"cursor": "a"}, `{"total_count":102,"offset":100,"results":[1],"cursor":"b"} {"results":[2]}`,
			`{"cursor":"a"} {"cursor":"b"}`, []int{1, 2}, nil,
		},
		"nothing found": {nil, `{"total_count":0}`, `{"offset":0}`, nil, nil},
	} {
		var replies []rig.Reply
		for data := range strings.FieldsSeq(c.data) {
			replies = append(replies, rig.Reply{Body: `{"data":` + data + `}`})
		}
		s := rig.NewScript(replies...)
		got, err := collect(t, unifapi.PostList[int](t.Context(), s.Client(), "/a", c.body))
		var sent []string
		for _, send := range s.Sends() {
			sent = append(sent, send.Body)
		}
		if !slices.Equal(got, c.want) || !errors.Is(err, c.err) || strings.Join(sent, " ") != c.sent {
			t.Errorf("%s: got %v and %v for %s", name, got, err, sent)
		}
	}
}

func TestPostListRefusesBadInput(t *testing.T) {
	for _, c := range []struct {
		body any
		from string
	}{
		{[]int{1}, ""}, {map[string]any{"offset": "x"}, ""}, {map[string]any{"cursor": 1}, ""}, {nil, "after-10"}, {nil, "1:limit:2"},
		{nil, "-1"}, {nil, "1:cursor:"}, {nil, "1@x:search_after_token:a"}, {strings.NewReader("{}"), ""},
		{map[string]any{"cursor": "a", "offset_token": "b"}, ""},
	} {
		if _, err := collect(t, unifapi.PostPages[int](t.Context(), rig.NewScript().Client(), "/a", c.body, c.from)); !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	for _, data := range []string{`null`, `{"total_count":2,"results":null}`, `{"id":1}`, `[1]`, `{"total_count":2,"items":[1,2]}`} {
		_, err := collect(t, unifapi.PostList[int](t.Context(), rig.NewScript(rig.Reply{Body: `{"data":` + data + `}`}).Client(), "/a", nil))
		if _, ok := errors.AsType[*unifapi.DecodeError](err); !ok {
			t.Errorf("data of %s gave %v", data, err)
		}
	}
}

func TestListSendsOnlyTheNewToken(t *testing.T) {
	s := rig.NewScript(page("[1]", true, `"new"`), page("[2]", false, "null"))
	_, err := collect(t, unifapi.List[int](t.Context(), s.Client(), "/x/a", url.Values{"next_token": {"old"}}))
	if err != nil || s.Sends()[0].URL.RawQuery != "pagination_token=old" || s.Sends()[1].URL.RawQuery != "pagination_token=new" {
		t.Errorf("sent %v and %v; error %v", s.Sends()[0].URL, s.Sends()[1].URL, err)
	}
}

// freshPages answers each call with format, filled in with the number of earlier
// calls. It fails after 20,000.
func freshPages(format string, calls *int) *http.Client {
	return &http.Client{Transport: sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		body := fmt.Sprintf(format, *calls)
		if *calls++; *calls > 20_000 {
			return nil, errors.New("the listing does not end")
		}
		return &http.Response{StatusCode: http.StatusOK, Request: req, Body: io.NopCloser(strings.NewReader(body))}, nil
	})}
}

func TestNoListingBuysPagesWithoutEnd(t *testing.T) {
	for _, c := range []struct {
		post   bool
		format string
		calls  int
		next   string
	}{
		{false, `{"data":[%[1]d],"pagination":{"has_more":true,"next_cursor":"c%[1]d"}}`, 10_000, "c9999"},
		{true, `{"data":{"results":[%[1]d],"cursor":"c%[1]d"}}`, 10_000, "10000:cursor:c9999"},
		{true, `{"data":{"results":[%[1]d],"offset":%[1]d}}`, 10_000, "10000"},
		{true, `{"data":{"results":[%[1]d],"total_count":9%[1]d}}`, 10_000, "10000"},
		{true, `{"data":{"results":[%d]}}`, 100, "100"},
		{true, `{"data":{"results":[%d],"total_count":0}}`, 100, "100"},
		{true, `{"data":{"results":[],"cursor":"c%d"}}`, 100, "0:cursor:c99"},
	} {
		var calls int
		listing := unifapi.Pages[int](t.Context(), freshPages(c.format, &calls), "/a", nil, "")
		if c.post {
			listing = unifapi.PostPages[int](t.Context(), freshPages(c.format, &calls), "/a", nil, "")
		}
		var next string
		var last error
		for p, err := range listing {
			next, last = p.Next, err
		}
		if !errors.Is(last, unifapi.ErrBrokenPaging) || calls != c.calls || next != c.next {
			t.Errorf("%s: %v after %d calls, and resumes at %q", c.format, last, calls, next)
		}
	}
}

func TestPostListCallsAnUnpagedOperationOnce(t *testing.T) {
	const body = `{"q":"tea","limit":1}`
	for _, path := range []string{"/news/search", "seo/serp", "/seo/backlinks/bulk-ranks", "/geo/mentions/top-pages"} {
		for data, want := range map[string]error{`{"results":[1]}`: nil, `{"results":[1],"total_count":2}`: unifapi.ErrBrokenPaging} {
			s := rig.NewScript(rig.Reply{Body: `{"data":` + data + `}`})
			got, err := collect(t, unifapi.PostList[int](t.Context(), s.Client(), path, json.RawMessage(body)))
			if sends := s.Sends(); len(got) != 1 || !errors.Is(err, want) || len(sends) != 1 || sends[0].Body != body {
				t.Errorf("%s %s: got %v and %v in %d calls, the first with %s", path, data, got, err, len(sends), sends[0].Body)
			}
		}
	}
}

// Users store Next, so each form that was ever handed out must keep its meaning.
func TestStoredPositionsResume(t *testing.T) {
	for _, c := range []struct{ path, from, sent string }{
		{"/a", "200", `{"offset":200}`},
		{"/a", "200:offset_token:a:b", `{"offset_token":"a:b"}`},
		{"/a", "200:cursor:a@b", `{"cursor":"a@b"}`},
		{"/a", "-1:cursor:a", `{"cursor":"a","offset":5}`},
		{"/a", "200:search_after_token:a", `{"offset":5,"search_after_token":"a"}`},
		{"/a", "200@100:search_after_token:a", `{"offset":100,"search_after_token":"a"}`},
		{"/seo/a", "30000@100/960:search_after_token:a", `{"offset":100,"search_after_token":"a","limit":960}`},
		{"/news/search", "10", ""},
		{"/news/search", "10:cursor:a", `{"cursor":"a"}`},
	} {
		s := rig.NewScript(rig.Reply{Body: `{"data":{"results":[]}}`})
		pages, err := collect(t, unifapi.PostPages[int](t.Context(), s.Client(), c.path, map[string]int{"offset": 5}, c.from))
		var sent string
		for _, send := range s.Sends() {
			sent += send.Body
		}
		if err != nil || len(pages) != 1 || !pages[0].Last || sent != c.sent {
			t.Errorf("%s from %s: sent %s, and got %+v, %v", c.path, c.from, sent, pages, err)
		}
	}
}

func ExampleWithMaxRows() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})

	ctx, path := context.Background(), "/x/users/101/tweets"
	var tweets []Tweet
	for tweet, err := range unifapi.List[Tweet](ctx, server.Client(), path, nil, unifapi.WithMaxRows(13)) {
		if err != nil {
			log.Fatal(err)
		}
		tweets = append(tweets, tweet)
	}
	fmt.Printf("%d posts, %d call, %d credits\n", len(tweets), server.Counts().Served, server.Counts().Charged)
	// Output: 13 posts, 1 call, 13 credits
}

// counting returns the numbers from start up to end.
func counting(start, end int) (rows []int) {
	for i := start; i < end; i++ {
		rows = append(rows, i)
	}
	return rows
}

// pass returns the rows of one pass over a listing, and its final page.
func pass(t *testing.T, pages iter.Seq2[unifapi.Page[int], error]) (rows []int, final unifapi.Page[int]) {
	t.Helper()
	for page, err := range pages {
		if err != nil {
			t.Fatal(err)
		}
		rows, final = append(rows, page.Items...), page
	}
	return rows, final
}

func TestMaxRowsTakesTheFewestCallsAndCredits(t *testing.T) {
	const total = 3000
	for _, c := range []struct {
		path, param          string // a path with no param is a POST
		own, n, calls, spent int
	}{
		{"/x/users/1/tweets", "max_results", 0, 250, 3, 250},
		{"/x/users/1/tweets", "max_results", 30, 70, 3, 70},
		{"/x/users/1/tweets", "max_results", 500, 101, 2, 101},
		{"/tiktok/search/videos", "limit", 0, 51, 2, 51},
		{"/seo/keywords/ideas", "", 0, 7, 1, 50},
		{"/seo/keywords/ideas", "", 0, 1010, 2, 1010},
		{"/seo/keywords/ideas", "", 0, 2001, 3, 2001},
		{"/seo/keywords/ideas", "", 60, 155, 3, 155},
		{"/seo/keywords/ideas", "", 60, 130, 3, 150},
		{"/seo/keywords/ideas", "", 20, 45, 3, 150},
		{"/seo/keywords/ideas", "", 0, total, 3, total},
		{"/seo/keywords/ideas", "", 0, math.MaxInt, 3, total},
		{"/geo/mentions/search", "", 0, 1010, 2, 1010},
	} {
		serve := func(w http.ResponseWriter, r *http.Request) { unifapitest.ReplyPage(w, r, counting(0, total)) }
		server := unifapitest.NewMemoryServer(unifapitest.Config{VendorPrices: true, Handler: http.HandlerFunc(serve)})
		query, body := url.Values{}, map[string]int{}
		if c.own > 0 {
			query[c.param], body["limit"] = []string{fmt.Sprint(c.own)}, c.own
		}
		from := func(next string, n int) iter.Seq2[unifapi.Page[int], error] {
			if c.param == "" {
				return unifapi.PostPages[int](t.Context(), server.Client(), c.path, body, next, unifapi.WithMaxRows(n))
			}
			return unifapi.Pages[int](t.Context(), server.Client(), c.path, query, next, unifapi.WithMaxRows(n))
		}
		listing := from("", c.n)
		for passes := 1; passes <= 2; passes++ {
			rows, final := pass(t, listing)
			if got := server.Counts(); !slices.Equal(rows, counting(0, min(c.n, total))) ||
				final.Last != (c.n >= total) || got.Served != passes*c.calls || got.Charged != passes*c.spent {
				t.Errorf("%+v: %d rows, Last is %v, and the API saw %+v", c, len(rows), final.Last, got)
			}
		}
		if _, final := pass(t, listing); !final.Last {
			if rows, _ := pass(t, from(final.Next, 1)); !slices.Equal(rows, []int{c.n}) {
				t.Errorf("%+v: it resumes with %v", c, rows)
			}
		}
	}
}

func TestMaxRowsNeverSkipsARowOrFailsAtTheLimit(t *testing.T) {
	first := page("[1,2]", true, `"a"`)
	cut := rig.Reply{Body: `{"data":[3],"billing":{"truncated_due_to_balance":true}}`}
	for name, c := range map[string]struct {
		second rig.Reply
		next   string
		last   bool
	}{
		"a page that fits":          {page("[3]", true, `"b"`), "b", false},
		"a last page that fits":     {page("[3]", false, "null"), "", true},
		"a page that is too long":   {page("[3,4]", true, `"b"`), "a", false},
		"a last page that is so":    {page("[3,4]", false, "null"), "a", false},
		"no way to the next page":   {page("[3]", true, "null"), "a", false},
		"a page that was cut short": {cut, "a", false},
	} {
		s := rig.NewScript(first, c.second)
		rows, final := pass(t, unifapi.Pages[int](t.Context(), s.Client(), "/reddit/a", nil, "", unifapi.WithMaxRows(3)))
		if sends := s.Sends(); !slices.Equal(rows, []int{1, 2, 3}) || final.Next != c.next || final.Last != c.last ||
			len(sends) != 2 || sends[1].URL.RawQuery != "cursor=a" {
			t.Errorf("%s: got %v in %d calls, and ended with %+v", name, rows, len(sends), final)
		}
	}
	listing := unifapi.List[int](t.Context(), rig.NewScript(first, cut).Client(), "/a", nil, unifapi.WithMaxRows(4))
	if rows, err := collect(t, listing); len(rows) != 3 || !errors.Is(err, unifapi.ErrTruncated) {
		t.Errorf("a cut below the limit gave %v and %v", rows, err)
	}
}

func TestMaxRowsOnAnOperationWithOneAnswer(t *testing.T) {
	for _, c := range []struct {
		path, body, sent string
		n, served        int
		last             bool
	}{
		{"/news/search", `{}`, `{"limit":3}`, 3, 3, false},
		{"/news/search", `{}`, `{"limit":3}`, 3, 2, true},
		{"/news/search", `{}`, `{"limit":700}`, 705, 700, true},
		{"/news/search", `{"limit":3}`, `{"limit":3}`, 5, 3, true},
		{"/seo/serp", `{"q":"a","limit":50}`, `{"q":"a","limit":3}`, 3, 3, false},
		{"/hotels/search", `{}`, `{}`, 3, 5, false},
	} {
		results, _ := json.Marshal(counting(0, c.served))
		s := rig.NewScript(rig.Reply{Body: fmt.Sprintf(`{"data":{"results":%s}}`, results)})
		body := json.RawMessage(c.body)
		rows, final := pass(t, unifapi.PostPages[int](t.Context(), s.Client(), c.path, body, "", unifapi.WithMaxRows(c.n)))
		if sends := s.Sends(); len(rows) != min(c.n, c.served) || final.Last != c.last || final.Next != "" ||
			len(sends) != 1 || sends[0].Body != c.sent {
			t.Errorf("%+v: sent %s, and got %d rows, Last %v and Next %q", c, sends[0].Body, len(rows), final.Last, final.Next)
		}
	}
}

// searchAfterAPI serves endless rows, and counts them. Its token holds the parameters that
// must come with it, and it refuses an offset that reaches past 20,000 rows.
func searchAfterAPI(t *testing.T, served *int) *http.Client {
	return &http.Client{Transport: sim.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		var in struct {
			Offset, Limit int
			Token         string `json:"search_after_token"`
		}
		_ = json.NewDecoder(req.Body).Decode(&in)
		start, size, params := in.Offset, cmp.Or(in.Limit, 100), fmt.Sprintf("%d,%d", in.Offset, in.Limit)
		if in.Token != "" {
			var pinned string
			if _, _ = fmt.Sscan(in.Token, &start, &pinned); pinned != params {
				t.Errorf("the token %q came with %s", in.Token, params)
			}
		} else if start+size > 20_000 {
			t.Errorf("%s is past the reach of an offset", params)
		}
		*served += size
		body, _ := json.Marshal(map[string]any{"data": map[string]any{
			"results": counting(start, start+size), "search_after_token": fmt.Sprint(start+size, " ", params),
		}})
		return &http.Response{StatusCode: http.StatusOK, Request: req, Body: io.NopCloser(strings.NewReader(string(body)))}, nil
	})}
}

func TestMaxRowsChangesNothingBesideASearchAfterToken(t *testing.T) {
	for _, c := range []struct {
		from             string
		start, n, bought int
		resumesAt        int
	}{
		{"", 0, 1010, 1010, 1010},
		{"", 0, 2500, 2500, 2500},
		{"", 0, 21_000, 21_000, 21_000},
		{"", 0, 21_010, 22_000, 21_000},
		{"100@0:search_after_token:100 0,0", 100, 70, 70, 170},
		{"30000@0:search_after_token:30000 0,0", 30_000, 170, 200, 30_100},
	} {
		var bought int
		client := searchAfterAPI(t, &bought)
		from := func(next string, opts ...unifapi.CallOption) iter.Seq2[unifapi.Page[int], error] {
			return unifapi.PostPages[int](t.Context(), client, "/seo/backlinks/list", nil, next, opts...)
		}
		rows, final := pass(t, from(c.from, unifapi.WithMaxRows(c.n)))
		if !slices.Equal(rows, counting(c.start, c.start+c.n)) || bought != c.bought || final.Last {
			t.Errorf("%+v: got %d rows of the %d bought, and Last is %v", c, len(rows), bought, final.Last)
		}
		for _, opts := range [][]unifapi.CallOption{nil, {unifapi.WithMaxRows(5)}} {
			for p, err := range from(final.Next, opts...) {
				if err != nil || p.Items[0] != c.resumesAt {
					t.Errorf("%+v: from %q came %v and %v", c, final.Next, p.Items[:min(len(p.Items), 1)], err)
				}
				break
			}
		}
	}
}

func TestMaxRowsRefusesBadInput(t *testing.T) {
	s := rig.NewScript(page("[1]", false, "null"))
	ctx, client, five := t.Context(), s.Client(), unifapi.WithMaxRows(5)
	errs := map[string]error{}
	_, errs["is for listings"] = unifapi.Get[[]int](ctx, client, "/x/a", nil, five)
	_, errs["in place of Get or Post"] = unifapi.Post[[]int](ctx, client, "/seo/a", nil, five)
	_, errs["0 is below 1"] = collect(t, unifapi.List[int](ctx, client, "/x/a", nil, unifapi.WithMaxRows(0)))
	_, errs["-1 is below 1"] = collect(t, unifapi.PostList[int](ctx, client, "/seo/a", nil, unifapi.WithMaxRows(-1)))
	_, errs["max_results, ten,"] = collect(t, unifapi.List[int](ctx, client, "/x/a", url.Values{"max_results": {"ten"}}, five))
	_, errs["limit, 0,"] = collect(t, unifapi.PostList[int](ctx, client, "/seo/a", map[string]int{"limit": 0}, five))
	for want, err := range errs {
		if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), want) || len(s.Sends()) > 0 {
			t.Errorf("got %v after %d calls, want %q", err, len(s.Sends()), want)
		}
	}
}

func TestPageSizesAreAskedForBeforeEachPage(t *testing.T) {
	const total = 250
	for _, c := range []struct {
		path    string
		query   url.Values
		maxRows int
		// The last of wanted stands for all later pages.
		wanted, sizes []int
	}{
		{"/x/users/1/tweets", nil, 0, []int{math.MaxInt}, []int{100, 100, 50}},
		{"/x/users/1/tweets", nil, 0, []int{20, 40, 80, 160}, []int{20, 40, 80, 100, 10}},
		{"/x/users/1/tweets", nil, 0, []int{0, -1, 500}, []int{10, 10, 100, 100, 30}},
		{"/x/users/1/tweets", url.Values{"max_results": {"90"}}, 0, []int{5, 500}, []int{5, 90, 90, 65}},
		{"/x/users/1/tweets", nil, 70, []int{30}, []int{30, 30, 10}},
		{"/linkedin/users/1/posts", url.Values{"limit": {"125"}}, 0, []int{5}, []int{125, 125}},
		{"/seo/keywords/ideas", nil, 0, []int{60, math.MaxInt}, []int{60, 190}},
	} {
		serve := func(w http.ResponseWriter, r *http.Request) { unifapitest.ReplyPage(w, r, counting(0, total)) }
		config := unifapitest.Config{VendorPrices: true, Handler: http.HandlerFunc(serve)}
		client := unifapitest.NewMemoryServer(config).Client()
		var rows, sizes []int
		wanted := func() int { return c.wanted[min(len(sizes), len(c.wanted)-1)] }
		opts := []unifapi.CallOption{unifapi.WithPageSizes(wanted)}
		if c.maxRows > 0 {
			opts = append(opts, unifapi.WithMaxRows(c.maxRows))
		}
		pages := unifapi.Pages[int](t.Context(), client, c.path, c.query, "", opts...)
		if strings.HasPrefix(c.path, "/seo/") {
			pages = unifapi.PostPages[int](t.Context(), client, c.path, map[string]int{}, "", opts...)
		}
		for page, err := range pages {
			if err != nil {
				t.Fatal(err)
			}
			rows, sizes = append(rows, page.Items...), append(sizes, len(page.Items))
		}
		if !slices.Equal(sizes, c.sizes) || !slices.Equal(rows, counting(0, cmp.Or(c.maxRows, total))) {
			t.Errorf("%+v: %d rows in pages of %v", c, len(rows), sizes)
		}
	}
}

func TestPageSizesAreOnlyForListings(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	sizes := unifapi.WithPageSizes(func() int { return 1 })
	_, err := unifapi.Get[any](t.Context(), server.Client(), "/x/users/1", nil, sizes)
	if err == nil || !strings.Contains(err.Error(), "WithPageSizes is for listings") || server.Counts().Served > 0 {
		t.Errorf("got %v, and the API saw %+v", err, server.Counts())
	}
}
