package unifapi_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/sim"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestGetDecodesTheEnvelope(t *testing.T) {
	s := newScript(reply{body: `{"new":[{}], "data" : {"id":9007199254740993}, "request_id":"r1",
		"pagination":{"has_more":true,"next_cursor":"c2"},
		"billing":{"credits_charged":0.5,"records_charged":2,"balance_remaining":980,"truncated_due_to_balance":false}}`})
	got, err := unifapi.Get[any](t.Context(), s.client(), "/x", url.Values{"q": {"a&b c"}})
	if err != nil {
		t.Fatal(err)
	}
	if id := got.Data.(map[string]any)["id"]; id != json.Number("9007199254740993") || got.RequestID != "r1" ||
		got.Billing != (unifapi.Billing{CreditsCharged: 0.5, RecordsCharged: 2, BalanceRemaining: 980}) ||
		got.Pagination != (unifapi.Pagination{HasMore: true, NextCursor: "c2"}) || s.sends()[0].URL.RawQuery != "q=a%26b+c" {
		t.Errorf("got %+v from %v", got, s.sends()[0].URL)
	}
}

func TestPostBodies(t *testing.T) {
	for want, body := range map[string]any{"{}": nil, `{"a":1}`: map[string]int{"a": 1}, `{"b":2}`: json.RawMessage(`{"b":2}`)} {
		s := newScript(reply{body: `{"data":{}}`})
		_, err := unifapi.Post[User](t.Context(), s.client(), "/x", body)
		if got := s.sends()[0]; err != nil || got.body != want || got.Method != http.MethodPost || got.Header.Get("Content-Type") != "application/json" {
			t.Errorf("sent %q, want %s; error %v", got.body, want, err)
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
		s := newScript(reply{body: `{"data":{}}`})
		if _, err := unifapi.Post[User](t.Context(), s.client(), "/x", body); !errors.Is(err, unifapi.ErrNotSent) || len(s.sends()) > 0 {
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
	s := newScript(reply{body: `{"data":{}}`})
	if _, err := unifapi.Post[User](t.Context(), s.client(), "/x", body); err != nil {
		t.Fatal(err)
	}
	if got := s.sends()[0].body; got != `{"Limit":1,"Page":"`+"\uFFFD"+`","At":"0001-01-01T00:00:00Z","N":0,"None":{}}` {
		t.Errorf("sent %s", got)
	}
}

func TestPaths(t *testing.T) {
	for _, name := range []string{"ada#1", "a?b", "..", ".", "%2e%2E", "", "a//b", "../bob", "100%"} {
		_, err := unifapi.Get[User](t.Context(), newScript().client(), "/x/users/by/username/"+name, nil)
		if !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "url.PathEscape") || !strings.Contains(err.Error(), "query argument") {
			t.Errorf("%q gave %v", name, err)
		}
	}
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()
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
		got, err := unifapi.Get[User](t.Context(), newScript(reply{body: body}).client(), "/x", nil)
		if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || string(e.Body) != body || got != nil {
			t.Errorf("%q gave %+v, %v", body, got, err)
		}
	}
	_, err := unifapi.Get[User](t.Context(), newScript(reply{body: `{"data":{"id":1},"request_id":"r","billing":{"credits_charged":3}}`}).client(), "/x", nil)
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
		_, err := unifapi.Get[time.Time](t.Context(), newScript(reply{body: body}).client(), "/x", nil)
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
	got, err := unifapi.Get[node](t.Context(), newScript(reply{body: body}).client(), "/x", nil)
	if err != nil || got.Data.Next.Values["a"][0] != json.Number("9007199254740993") {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := unifapi.Get[node](t.Context(), newScript(reply{body: body + "{}"}).client(), "/x", nil); err == nil {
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
	for _, key := range []string{testKey, strings.ReplaceAll(testKey, "-", `\u002d`)} {
		for _, body := range []string{`<p>KEY`, `{"request_id":"KEY"}`, `{"data":"KEY"}`, `{"error":{"message":"KEY","request_id":"KEY"}}`} {
			_, err := unifapi.Get[time.Time](t.Context(), newScript(reply{body: strings.ReplaceAll(body, "KEY", key)}).client(), "/x", nil)
			check(err)
		}
		cursor := `"` + key + `"`
		for _, second := range []reply{page("[2]", true, cursor), {err: errors.New("dropped")}} {
			_, err := collect(t, unifapi.List[int](t.Context(), newScript(page("[1]", true, cursor), second).client(), "/a", nil))
			check(err)
		}
	}
}

func gzipped(text string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return b.String()
}

func TestCompressedAnswers(t *testing.T) {
	name := strings.Repeat("abc", 1<<20) // several chunks long
	s := newScript(
		reply{header: "Content-Encoding: gzip", body: gzipped(`{"data":{"name":"` + name + `"}}`)},
		reply{header: "Content-Encoding: gzip", body: gzipped(`{"request_id":"r","data":`) + strings.Repeat(gzipped(strings.Repeat(" ", 1<<20)), 65)},
	)
	if got, err := unifapi.Get[User](t.Context(), s.client(), "/x", nil); err != nil || got.Data.Name != name {
		t.Errorf("a gzipped answer gave another name, or the error %v", err)
	}
	_, err := unifapi.Get[User](t.Context(), s.client(), "/x", nil)
	if e, ok := errors.AsType[*unifapi.DecodeError](err); !ok || !strings.Contains(err.Error(), "64 MiB") || len(e.Body) != 1<<20 || e.RequestID != "r" {
		t.Errorf("an answer that expands past the limit gave %v", err)
	}
}

func TestResponseSizeLimit(t *testing.T) {
	for _, length := range []int64{-1, 64<<20 + 1} {
		client := newScript().client(unifapi.WithTransport(sim.RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: length, Body: io.NopCloser(endless{})}, nil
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
	for _, body := range append(undecodable, page(`[1,{"a":2e99}]`, true, `"a"`).body, `{"data":{"results":[1],"total_count":9,"cursor":"a"}}`, `{"error":{"type":"a","issues":[1]}}`) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		client := newScript(reply{body: body}).client()
		got, err := unifapi.Get[json.RawMessage](t.Context(), client, "/a", nil)
		var want struct{ Data json.RawMessage }
		valid := json.Unmarshal([]byte(body), &want) == nil
		if e, ok := errors.AsType[*unifapi.DecodeError](err); ok == (got != nil) || ok && string(e.Body) != body {
			t.Errorf("got %+v and %v", got, err)
		} else if !ok && (!valid || string(got.Data) != string(want.Data)) {
			t.Errorf("got the data %q, where encoding/json has %q", got.Data, want.Data)
		}

		if _, err := unifapi.Get[int](t.Context(), newScript(reply{body: `{"data":1}`}).client(), "/a", nil); err != nil {
			t.Errorf("the next response gave %v", err)
		}

		// A server that says the same for ever must not keep a listing going.
		_, _ = collect(t, unifapi.List[any](t.Context(), client, "/a", nil))
		_, _ = collect(t, unifapi.PostList[any](t.Context(), client, "/a", nil))
		if _, err := unifapi.Get[any](t.Context(), newScript(reply{status: 400, body: body}).client(), "/a", nil); strings.ContainsAny(err.Error(), "\r\n") {
			t.Errorf("the error has several lines: %q", err)
		}
	})
}
