package unifapitest_test

import (
	"net/url"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestReplyPageServesEachRowOnce(t *testing.T) {
	for path, pages := range map[string]int{
		"/x/things": 5, "/tiktok/things": 3, "/x/things?max_results=45": 1, "/tiktok/things?limit=7": 7,
	} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: listing(45)})
		target, _ := url.Parse(path)
		next := 0
		for row, err := range unifapi.List[int](t.Context(), server.Client(), target.Path, target.Query()) {
			if err != nil || row != next {
				t.Fatalf("%s: row %d is %d, %v", path, next, row, err)
			}
			next++
		}
		if got := server.Counts(); next != 45 || got != (unifapitest.Counts{Served: pages, Charged: 45}) {
			t.Errorf("%s: got %d rows and %+v, want 45 in %d pages", path, next, got, pages)
		}
	}
}

func TestReplyPageToAPost(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: listing(3)})
	for body, want := range map[string]string{
		`{}`:                     `{"offset":0,"results":[0,1,2],"total_count":3}`,
		`{"limit":1,"offset":1}`: `{"offset":1,"results":[1],"total_count":3}`,
		`{"offset":9}`:           `{"offset":9,"results":[],"total_count":3}`,
	} {
		if got := ask(t, server, "/seo/things", body, "").Data; string(got) != want {
			t.Errorf("%s gave %s, want %s", body, got, want)
		}
	}
}

func TestReplyPageRefusesBadPaging(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: listing(3)})
	for _, c := range []struct{ path, body string }{
		{"/things?limit=0", ""}, {"/things?limit=many", ""}, {"/things?cursor=2", ""},
		{"/x/things?pagination_token=2", ""},
		{"/things", `{"offset":-1}`}, {"/things", `{"limit":-1}`}, {"/things", `[]`},
	} {
		a := ask(t, server, c.path, c.body, "")
		if a.Status != 400 || a.Error.Type != "validation_error" || server.Counts().Charged != 0 {
			t.Errorf("%v gave %+v and %+v", c, a, server.Counts())
		}
	}
}
