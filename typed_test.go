package unifapi_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestGetDecodesTheEnvelope(t *testing.T) {
	s := rig.NewScript(rig.Reply{Body: `{"new":[{}], "data" : {"id":9007199254740993}, "request_id":"r1",
		"pagination":{"has_more":true,"next_cursor":"c2"},
		"billing":{"credits_charged":0.5,"records_charged":2,"balance_remaining":980,"truncated_due_to_balance":false}}`})
	got, err := unifapi.Get[any](t.Context(), s.Client(), "/x", url.Values{"q": {"a&b c"}})
	if err != nil {
		t.Fatal(err)
	}
	if id := got.Data.(map[string]any)["id"]; id != json.Number("9007199254740993") || got.RequestID != "r1" ||
		got.Billing != (unifapi.Billing{CreditsCharged: 0.5, RecordsCharged: 2, BalanceRemaining: 980}) ||
		got.Pagination != (unifapi.Pagination{HasMore: true, NextCursor: "c2"}) || s.Sends()[0].URL.RawQuery != "q=a%26b+c" {
		t.Errorf("got %+v from %v", got, s.Sends()[0].URL)
	}
}

func TestPostBodies(t *testing.T) {
	for want, body := range map[string]any{"{}": nil, `{"a":1}`: map[string]int{"a": 1}, `{"b":2}`: json.RawMessage(`{"b":2}`)} {
		s := rig.NewScript(rig.Reply{Body: `{"data":{}}`})
		_, err := unifapi.Post[User](t.Context(), s.Client(), "/x", body)
		if got := s.Sends()[0]; err != nil || got.Body != want || got.Method != http.MethodPost || got.Header.Get("Content-Type") != "application/json" {
			t.Errorf("sent %q, want %s; error %v", got.Body, want, err)
		}
	}
}

func TestPostRefusesWhatJSONWouldChange(t *testing.T) {
	type private struct{ keywords []string }
	type left struct{ ID int }
	type right struct{ ID int }
	text := `{"a":1}`
	for i, body := range []any{
		text, []byte(text), func() {}, 7, json.RawMessage("null"), json.RawMessage("{\"a\":\"\xff\"}"),
		strings.NewReader(text), bytes.NewBufferString(text), io.NopCloser(strings.NewReader(text)), io.LimitReader(strings.NewReader(text), 9),
		private{keywords: []string{"tea"}}, &private{}, struct{ private }{}, struct{ Filter private }{}, errors.New("a"),
		url.Values{"a": {"1"}}, &url.Values{}, struct {
			left
			right
		}{},
		map[string]any{"a": []string{"caf\xe9"}}, map[string]int{"\xff": 1}, map[string]any{"a": []byte(text)},
		map[string]any{"a": strings.NewReader(text)}, map[string]any{"id": *big.NewInt(1)},
	} {
		s := rig.NewScript(rig.Reply{Body: `{"data":{}}`})
		if _, err := unifapi.Post[User](t.Context(), s.Client(), "/x", body); !errors.Is(err, unifapi.ErrNotSent) || len(s.Sends()) > 0 {
			t.Errorf("body %d, a %T, gave %v", i, body, err)
		}
	}
}

func TestPostSendsOrdinaryStructs(t *testing.T) {
	type common struct{ Limit, Page int }
	body := &struct {
		common
		*User
		sync.Mutex
		Page    string
		At      time.Time
		N       big.Int
		None    struct{}
		Skipped io.Reader      `json:"-"`
		Unset   strings.Reader `json:",omitzero"`
		note    string
	}{common: common{Limit: 1}, Page: "\uFFFD", Skipped: strings.NewReader(""), note: "\xff"}
	s := rig.NewScript(rig.Reply{Body: `{"data":{}}`})
	if _, err := unifapi.Post[User](t.Context(), s.Client(), "/x", body); err != nil {
		t.Fatal(err)
	}
	if got := s.Sends()[0].Body; got != `{"Limit":1,"Page":"`+"\uFFFD"+`","At":"0001-01-01T00:00:00Z","N":0,"None":{}}` {
		t.Errorf("sent %s", got)
	}
}

func TestPaths(t *testing.T) {
	for _, name := range []string{"ada#1", "a?b", "..", ".", "%2e%2E", "", "a//b", "../bob", "100%"} {
		_, err := unifapi.Get[User](t.Context(), rig.NewScript().Client(), "/x/users/by/username/"+name, nil)
		if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "url.PathEscape") || !strings.Contains(err.Error(), "query argument") {
			t.Errorf("%q gave %v", name, err)
		}
	}
	client := unifapitest.NewMemoryServer(unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unifapitest.Reply(w, r, map[string]string{"username": strings.TrimPrefix(r.URL.Path, "/x/users/by/username/")})
	})}).Client()
	for segment, want := range map[string]string{
		url.PathEscape("ada#1"): "ada#1", url.PathEscape("a?b/c%"): "a?b/c%", "a b%2Fé\n": "a b/é\n", "a,b:c[d]": "a,b:c[d]",
	} {
		got, err := unifapi.Get[struct{ Username string }](t.Context(), client, "x/users/by/username/"+segment, nil)
		if err != nil || got.Data.Username != want {
			t.Errorf("%q gave %+v, %v", segment, got, err)
		}
	}
}

var undecodable = []string{
	``, `null`, `[]`, `{}`, `<html>`, `{"data":`, `{"data":{}`, `{"data":{}} x`, "{\"data\":{}}\f",
	"{\"data\":{}}\u00a0", `{"data":{}}{}`, `{"data":[]}`, `{"data":{},"pagination":1}`,
	`{"data":null}`, `{"data":{},"data":null}`, `{"error":{"type":"a"}}`, `{"data":{},"error":{"message":"a"}}`, `{"data":{},"error":"a"}`,
}

func TestDecodeErrorKeepsWhatWasPaidFor(t *testing.T) {
	for _, body := range undecodable {
		got, err := unifapi.Get[User](t.Context(), rig.NewScript(rig.Reply{Body: body}).Client(), "/x", nil)
		if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || string(e.Body) != body || got != nil {
			t.Errorf("%q gave %+v, %v", body, got, err)
		}
	}
	_, err := unifapi.Get[User](t.Context(), rig.NewScript(rig.Reply{Body: `{"data":{"id":1},"request_id":"r","billing":{"credits_charged":3}}`}).Client(), "/x", nil)
	if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || e.RequestID != "r" || e.Billing.CreditsCharged != 3 || !strings.Contains(err.Error(), "User.id") {
		t.Errorf("got %#v", err)
	}
}

func TestDecodeErrorFindsTheReceipt(t *testing.T) {
	const receipt = `"request_id":"r","billing":{"credits_charged":3}`
	for body, cause := range map[string]string{
		`{"data":"soon",` + receipt + `}`:                             "parsing time",
		`{` + receipt + `,"data":"20`:                                 "unexpected end",
		`{"data":null,` + receipt + `}`:                               "null",
		`{"error":{"type":"a","message":"it broke",` + receipt + `}}`: "it broke",
	} {
		_, err := unifapi.Get[time.Time](t.Context(), rig.NewScript(rig.Reply{Body: body}).Client(), "/x", nil)
		if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || e.RequestID != "r" || e.Billing.CreditsCharged != 3 || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v", body, err)
		}
	}
}

func TestNumbersStayExactAtAnyDepth(t *testing.T) {
	type extra struct{ Values map[string][]any }
	type node struct {
		Next *node
		extra
	}
	body := `{"data":{"next":{"values":{"a":[9007199254740993]}}}}`
	got, err := unifapi.Get[node](t.Context(), rig.NewScript(rig.Reply{Body: body}).Client(), "/x", nil)
	if err != nil || got.Data.Next.Values["a"][0] != json.Number("9007199254740993") {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := unifapi.Get[node](t.Context(), rig.NewScript(rig.Reply{Body: body + "{}"}).Client(), "/x", nil); err == nil {
		t.Error("text after the envelope was accepted")
	}
}

func TestTypedErrorsHideTheKey(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err == nil {
			t.Error("there is no error")
		}
		for ; err != nil; err = errors.Unwrap(err) {
			text := err.Error()
			if e, ok := errors.AsType[*unifapi.DecodeError](err); ok {
				text += string(e.Body) + e.RequestID
			}
			if strings.Contains(text, "0123456789") {
				t.Errorf("the key is in %s", text)
			}
		}
	}
	for _, key := range []string{rig.Key, strings.ReplaceAll(rig.Key, "-", `\u002d`)} {
		for _, body := range []string{`<p>KEY`, `{"request_id":"KEY"}`, `{"data":"KEY"}`, `{"error":{"message":"KEY","request_id":"KEY"}}`} {
			_, err := unifapi.Get[time.Time](t.Context(), rig.NewScript(rig.Reply{Body: strings.ReplaceAll(body, "KEY", key)}).Client(), "/x", nil)
			check(err)
		}
		cursor := `"` + key + `"`
		for _, second := range []rig.Reply{page("[2]", true, cursor), {Err: errors.New("dropped")}} {
			_, err := collect(t, unifapi.List[int](t.Context(), rig.NewScript(page("[1]", true, cursor), second).Client(), "/a", nil))
			check(err)
		}
	}
}

func TestCompressedAnswers(t *testing.T) {
	name := strings.Repeat("abc", 1<<20) // several chunks long
	s := rig.NewScript(
		rig.Reply{Header: "Content-Encoding: gzip", Body: rig.Compressed("gzip", `{"data":{"name":"`+name+`"}}`)},
		rig.Reply{Header: "Content-Encoding: gzip", Body: rig.Compressed("gzip", `{"request_id":"r","data":`) + strings.Repeat(rig.Compressed("gzip", strings.Repeat(" ", 1<<20)), 65)},
	)
	if got, err := unifapi.Get[User](t.Context(), s.Client(), "/x", nil); err != nil || got.Data.Name != name {
		t.Errorf("a gzipped answer gave another name, or the error %v", err)
	}
	_, err := unifapi.Get[User](t.Context(), s.Client(), "/x", nil)
	if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || !strings.Contains(err.Error(), "64 MiB") || len(e.Body) != 1<<20 || e.RequestID != "r" {
		t.Errorf("an answer that expands past the limit gave %v", err)
	}
}

func TestResponseSizeLimit(t *testing.T) {
	for _, length := range []int64{-1, 64<<20 + 1} {
		client := rig.NewScript().Client(unifapi.WithTransport(sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: length, Body: io.NopCloser(rig.Endless{})}, nil
		})))
		if _, err := unifapi.Get[User](t.Context(), client, "/x", nil); err == nil || !strings.Contains(err.Error(), "64 MiB") {
			t.Errorf("length %d gave %v", length, err)
		}
	}
}

func TestACutPageComesWithAnError(t *testing.T) {
	client := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 4}).Client()
	got, err := unifapi.Get[[]Tweet](t.Context(), client, "/x/users/101/tweets", nil)
	if !errors.Is(err, unifapi.ErrTruncated) || len(got.Data) != 4 {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err = unifapi.Get[[]Tweet](t.Context(), client, "/x/users/101/tweets", nil)
	if e, ok := errors.AsType[*unifapi.Error](err); !ok || e.Type != "insufficient_credits" || e.Billing.CreditsRequired != 10 {
		t.Errorf("got %#v", err)
	}
}

// FuzzEnvelope holds Get to what encoding/json makes of the same body.
func FuzzEnvelope(f *testing.F) {
	for _, body := range append(undecodable, page(`[1,{"a":2e99}]`, true, `"a"`).Body, `{"data":{"results":[1],"total_count":9,"cursor":"a"}}`, `{"error":{"type":"a","issues":[1]}}`) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		client := rig.NewScript(rig.Reply{Body: body}).Client()
		got, err := unifapi.Get[json.RawMessage](t.Context(), client, "/a", nil)
		var want struct{ Data json.RawMessage }
		valid := json.Unmarshal([]byte(body), &want) == nil
		if e, ok := errors.AsType[*unifapi.DecodeError](err); ok == (got != nil) || ok && string(e.Body) != body {
			t.Errorf("got %+v and %v", got, err)
		} else if !ok && (!valid || string(got.Data) != string(want.Data)) {
			t.Errorf("got the data %q, where encoding/json has %q", got.Data, want.Data)
		}

		if _, err := unifapi.Get[int](t.Context(), rig.NewScript(rig.Reply{Body: `{"data":1}`}).Client(), "/a", nil); err != nil {
			t.Errorf("the next response gave %v", err)
		}

		// A server that says the same for ever must not keep a listing going.
		_, _ = collect(t, unifapi.List[any](t.Context(), client, "/a", nil))
		_, _ = collect(t, unifapi.PostList[any](t.Context(), client, "/a", nil))
		if _, err := unifapi.Get[any](t.Context(), rig.NewScript(rig.Reply{Status: 400, Body: body}).Client(), "/a", nil); strings.ContainsAny(err.Error(), "\r\n") {
			t.Errorf("the error has several lines: %q", err)
		}
	})
}

func TestWithHeaderOnTheWire(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
			_, _ = io.WriteString(w, rig.Compressed("gzip", `{"data":["`+strings.Join(r.Header["X-Unifapi-Max-Credits"], ",")+`"]}`))
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		client := unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Client().Transport), unifapi.WithPrivatePacer())
		got, err := unifapi.Post[[]string](t.Context(), client, "/a", nil, unifapi.WithHeader("Accept-Encoding", "gzip"),
			unifapi.WithHeader("X-Unifapi-Max-Credits", "9"), unifapi.WithHeader("x-unifapi-max-credits", " 30 "))
		if err != nil || got.Data[0] != "30" {
			t.Errorf("HTTP/2 %v: got %+v, %v", http2, got, err)
		}
	}
}

func TestBadHeadersAreRefusedUnsent(t *testing.T) {
	for _, header := range [][2]string{
		{"", "a"}, {"A B", "a"}, {"é", "a"}, {"Authorization: " + rig.Key, ""}, {"host", "a"}, {"Content-Length", "1"},
		{"A", rig.Key + "\r\nB: c"}, {"A", "\x00"},
	} {
		s := rig.NewScript(page("[]", false, "null"))
		_, err := unifapi.Get[[]int](t.Context(), s.Client(), "/a", nil, unifapi.WithHeader(header[0], header[1]))
		if !errors.Is(err, unifapi.ErrNotSent) || len(s.Sends()) > 0 || strings.Contains(err.Error(), rig.Key) {
			t.Errorf("%q gave %v", header, err)
		}
	}
}

func TestEachPageHasItsOwnIdempotencyKey(t *testing.T) {
	key := unifapi.WithHeader("idempotency-key", "job")
	gets := rig.NewScript(page("[1]", true, `"a"`), page("[2]", false, "null"))
	_, err1 := collect(t, unifapi.List[int](t.Context(), gets.Client(), "/a", nil, key))
	_, err2 := collect(t, unifapi.Pages[int](t.Context(), gets.Client(), "/a", nil, "a", key))
	posts := rig.NewScript(rig.Reply{Body: `{"data":{"results":[1]}}`}, rig.Reply{Body: `{"data":{"results":[]}}`})
	_, err3 := collect(t, unifapi.PostList[int](t.Context(), posts.Client(), "/a", nil, key))
	_, err4 := collect(t, unifapi.PostPages[int](t.Context(), posts.Client(), "/a", nil, "1", key))
	for _, s := range []*rig.Script{gets, posts} {
		_, err := unifapi.Get[any](t.Context(), s.Client(), "/a", nil, key)
		if err := errors.Join(err, err1, err2, err3, err4); err != nil {
			t.Fatal(err)
		}
		var keys []string
		for _, send := range s.Sends() {
			keys = append(keys, send.Header.Get("Idempotency-Key"))
		}
		first, second, resumed, single := keys[0], keys[1], keys[2], keys[3]
		if !strings.HasPrefix(first, "job-") || first == second || resumed != second || single != "job" {
			t.Errorf("sent the keys %q", keys)
		}
	}
}

func TestARedirectNeverTurnsAPostIntoAGet(t *testing.T) {
	for status, followed := range map[int]bool{301: false, 302: false, 303: false, 307: true, 308: true} {
		s := rig.NewScript(redirect("/b").As(status), rig.Reply{Body: `{"data":{}}`})
		_, err := unifapi.Post[User](t.Context(), s.Client(), "/a", map[string]int{"q": 1})
		e, failed := errors.AsType[*unifapi.Error](err)
		switch sends := s.Sends(); {
		case followed && (err != nil || len(sends) != 2 || sends[1].Body != `{"q":1}`),
			!followed && (!failed || e.StatusCode != status || len(sends) != 1):
			t.Errorf("%d: got %v in %d calls", status, err, len(sends))
		}
	}
}

func TestTypedCallsKeepTheClientsJarAndRedirectPolicy(t *testing.T) {
	s := rig.NewScript(redirect("/b\nSet-Cookie: a=1"), rig.Reply{Body: `{"data":{}}`}, redirect("/c"))
	client := s.Client()
	client.Jar, _ = cookiejar.New(nil)
	if _, err := unifapi.Get[User](t.Context(), client, "/a", nil); err != nil || s.Sends()[1].Header.Get("Cookie") != "a=1" {
		t.Errorf("got %v, and sent %v", err, s.Sends())
	}
	forbidden := errors.New("no redirects")
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return forbidden }
	if _, err := unifapi.Get[User](t.Context(), client, "/a", nil); !errors.Is(err, forbidden) {
		t.Errorf("got %v", err)
	}
}

func TestAKeyInALocationIsHidden(t *testing.T) {
	away := redirect("https://cdn.example/" + rig.Key)
	for name, c := range map[string]struct {
		replies []rig.Reply
		calls   int
	}{
		"a loop":               {[]rig.Reply{redirect("/login?token=" + rig.Key)}, 10},
		"not a URL":            {[]rig.Reply{redirect("http://%zz/" + rig.Key)}, 1},
		"another origin fails": {[]rig.Reply{away, {Err: errors.New("down")}}, 2},
	} {
		s := rig.NewScript(c.replies...)
		_, err := unifapi.Get[User](t.Context(), s.Client(), "/a", nil)
		if err == nil || strings.Contains(err.Error(), rig.Key) || !strings.Contains(err.Error(), "REDACTED") || len(s.Sends()) != c.calls {
			t.Errorf("%s: got %v in %d calls", name, err, len(s.Sends()))
		}
	}
}
