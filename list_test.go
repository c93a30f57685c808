package unifapi_test

import (
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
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

func page(data string, hasMore bool, cursor string) reply {
	return reply{body: fmt.Sprintf(`{"data":%s,"pagination":{"has_more":%v,"next_cursor":%s},"billing":{"credits_charged":1}}`, data, hasMore, cursor)}
}

func TestListFollowsEachKindOfCursor(t *testing.T) {
	for _, c := range []struct {
		path        string
		query       url.Values
		rows, calls int
	}{
		{"/x/users/101/tweets", nil, 25, 3},
		{"/x/users/101/tweets", url.Values{"pagination_token": {"after-20"}}, 5, 1},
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
	wantServed(t, server, 1)
}

func TestListNeverLoopsOrEndsSilently(t *testing.T) {
	var empties []reply
	for i := range 200 {
		empties = append(empties, page("[]", true, fmt.Sprintf(`"c%d"`, i)))
	}
	cut := reply{body: `{"data":[2],"pagination":{"has_more":false},"billing":{"truncated_due_to_balance":true}}`}
	first := page("[1]", true, `"a"`)
	for name, c := range map[string]struct {
		replies []reply
		want    []int
		err     error
		calls   int
	}{
		"a cursor again":         {[]reply{first, page("[2]", true, `"b"`), page("[3]", true, `"a"`)}, []int{1, 2, 3}, unifapi.ErrBrokenPaging, 3},
		"no cursor":              {[]reply{first, page("[2]", true, "null")}, []int{1, 2}, unifapi.ErrBrokenPaging, 2},
		"the cursor is ignored":  {[]reply{first}, []int{1}, unifapi.ErrBrokenPaging, 2},
		"a page again":           {[]reply{first, page("[1]", true, `"b"`)}, []int{1}, unifapi.ErrBrokenPaging, 2},
		"endless empty pages":    {empties, nil, unifapi.ErrBrokenPaging, 100},
		"cut":                    {[]reply{first, cut}, []int{1, 2}, unifapi.ErrTruncated, 2},
		"some empty pages":       {append(empties[:3:3], page("[1]", false, `"z"`)), []int{1}, nil, 4},
		"no pagination, or rows": {[]reply{{body: `{"data":null}`}}, nil, nil, 1},
	} {
		s := newScript(c.replies...)
		if got, err := collect(t, unifapi.List[int](t.Context(), s.client(), "/a", nil)); !slices.Equal(got, c.want) || !errors.Is(err, c.err) || len(s.sends()) != c.calls {
			t.Errorf("%s: got %v and %v in %d calls", name, got, err, len(s.sends()))
		}
	}
}

func TestPagesAccountForEveryCredit(t *testing.T) {
	for _, second := range []reply{page("[1]", true, `"b"`), page(`["x"]`, true, `"b"`), {status: 502, body: `{"error":{"billing":{"credits_charged":1}}}`}} {
		var credits float64
		var next string
		var last error
		for p, err := range unifapi.Pages[int](t.Context(), newScript(page("[1]", true, `"a"`), second).client(), "/a", nil, "") {
			credits, next, last = credits+p.Billing.CreditsCharged, p.Next, err
		}
		if last == nil || credits != 2 || next != "a" {
			t.Errorf("%s: counted %v credits, and resumes at %q", second.body, credits, next)
		}
	}
}

func TestPostPagesResumeAfterACut(t *testing.T) {
	for _, path := range []string{"/seo/keywords/ideas", "/seo/keywords/suggestions"} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 130})
		client, body := server.Client(), map[string]any{"keywords": []string{"tea"}}
		var got []string
		var next string
		for range 2 {
			for p, err := range unifapi.PostPages[struct{ Keyword string }](t.Context(), client, path, body, next) {
				next, got = p.Next, append(got, fmt.Sprint(len(p.Items), p.Last, errors.Is(err, unifapi.ErrTruncated)))
			}
			server.SetCredits(1000)
		}
		if want := []string{"100 false false", "30 false false", "0 false true", "100 false false", "50 true false"}; !slices.Equal(got, want) {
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
			`{"offset":0} {"search_after_token":"a:b"}`, []int{1, 2}, nil,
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
		"nothing found": {nil, `{"total_count":0}`, `{"offset":0}`, nil, nil},
	} {
		var replies []reply
		for data := range strings.FieldsSeq(c.data) {
			replies = append(replies, reply{body: `{"data":` + data + `}`})
		}
		s := newScript(replies...)
		got, err := collect(t, unifapi.PostList[int](t.Context(), s.client(), "/a", c.body))
		var sent []string
		for _, send := range s.sends() {
			sent = append(sent, send.body)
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
	}{{[]int{1}, ""}, {map[string]any{"offset": "x"}, ""}, {map[string]any{"cursor": 1}, ""}, {nil, "after-10"}, {nil, "1:limit:2"}} {
		if _, err := collect(t, unifapi.PostPages[int](t.Context(), newScript().client(), "/a", c.body, c.from)); !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	for _, data := range []string{`{"id":1}`, `[1]`, `{"total_count":2,"items":[1,2]}`} {
		_, err := collect(t, unifapi.PostList[int](t.Context(), newScript(reply{body: `{"data":` + data + `}`}).client(), "/a", nil))
		if _, ok := errors.AsType[*unifapi.DecodeError](err); !ok {
			t.Errorf("data of %s gave %v", data, err)
		}
	}
}
