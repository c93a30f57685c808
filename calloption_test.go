package unifapi_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
)

func TestWithHeaderOnTheWire(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
			_, _ = io.WriteString(w, gzipped(`{"data":["`+strings.Join(r.Header["X-Unifapi-Max-Credits"], ",")+`"]}`))
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		client := unifapi.NewClient(testKey, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport), unifapi.WithPrivatePacer())
		got, err := unifapi.Post[[]string](t.Context(), client, "/a", nil, unifapi.WithHeader("Accept-Encoding", "gzip"),
			unifapi.WithHeader("X-Unifapi-Max-Credits", "9"), unifapi.WithHeader("x-unifapi-max-credits", " 30 "))
		if err != nil || got.Data[0] != "30" {
			t.Errorf("HTTP/2 %v: got %+v, %v", http2, got, err)
		}
	}
}

func TestBadHeadersAreRefusedUnsent(t *testing.T) {
	for _, header := range [][2]string{
		{"", "a"}, {"A B", "a"}, {"é", "a"}, {"Authorization: " + testKey, ""}, {"host", "a"}, {"Content-Length", "1"},
		{"A", testKey + "\r\nB: c"}, {"A", "\x00"},
	} {
		s := newScript(page("[]", false, "null"))
		_, err := unifapi.Get[[]int](t.Context(), s.client(), "/a", nil, unifapi.WithHeader(header[0], header[1]))
		if !errors.Is(err, unifapi.ErrNotSent) || len(s.sends()) > 0 || strings.Contains(err.Error(), testKey) {
			t.Errorf("%q gave %v", header, err)
		}
	}
}

func TestEachPageHasItsOwnIdempotencyKey(t *testing.T) {
	key := unifapi.WithHeader("idempotency-key", "job")
	gets := newScript(page("[1]", true, `"a"`), page("[2]", false, "null"))
	_, err1 := collect(t, unifapi.List[int](t.Context(), gets.client(), "/a", nil, key))
	_, err2 := collect(t, unifapi.Pages[int](t.Context(), gets.client(), "/a", nil, "a", key))
	posts := newScript(reply{body: `{"data":{"results":[1]}}`}, reply{body: `{"data":{"results":[]}}`})
	_, err3 := collect(t, unifapi.PostList[int](t.Context(), posts.client(), "/a", nil, key))
	_, err4 := collect(t, unifapi.PostPages[int](t.Context(), posts.client(), "/a", nil, "1", key))
	for _, s := range []*script{gets, posts} {
		_, err := unifapi.Get[any](t.Context(), s.client(), "/a", nil, key)
		if err := errors.Join(err, err1, err2, err3, err4); err != nil {
			t.Fatal(err)
		}
		var keys []string
		for _, send := range s.sends() {
			keys = append(keys, send.Header.Get("Idempotency-Key"))
		}
		first, second, resumed, single := keys[0], keys[1], keys[2], keys[3]
		if !strings.HasPrefix(first, "job-") || first == second || resumed != second || single != "job" {
			t.Errorf("sent the keys %q", keys)
		}
	}
}
