package unifapi_test

import (
	"errors"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
)

func TestARedirectNeverTurnsAPostIntoAGet(t *testing.T) {
	for status, followed := range map[int]bool{301: false, 302: false, 303: false, 307: true, 308: true} {
		s := newScript(redirect("/b").as(status), reply{body: `{"data":{}}`})
		_, err := unifapi.Post[User](t.Context(), s.client(), "/a", map[string]int{"q": 1})
		e, failed := errors.AsType[*unifapi.Error](err)
		switch sends := s.sends(); {
		case followed && (err != nil || len(sends) != 2 || sends[1].body != `{"q":1}`),
			!followed && (!failed || e.StatusCode != status || len(sends) != 1):
			t.Errorf("%d: got %v in %d calls", status, err, len(sends))
		}
	}
}

func TestTypedCallsKeepTheClientsJarAndRedirectPolicy(t *testing.T) {
	s := newScript(redirect("/b\nSet-Cookie: a=1"), reply{body: `{"data":{}}`}, redirect("/c"))
	client := s.client()
	client.Jar, _ = cookiejar.New(nil)
	if _, err := unifapi.Get[User](t.Context(), client, "/a", nil); err != nil || s.sends()[1].Header.Get("Cookie") != "a=1" {
		t.Errorf("got %v, and sent %v", err, s.sends())
	}
	forbidden := errors.New("no redirects")
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return forbidden }
	if _, err := unifapi.Get[User](t.Context(), client, "/a", nil); !errors.Is(err, forbidden) {
		t.Errorf("got %v", err)
	}
}

func TestAKeyInALocationIsHidden(t *testing.T) {
	away := redirect("https://cdn.example/" + testKey)
	for name, c := range map[string]struct {
		replies []reply
		calls   int
	}{
		"a loop":                   {[]reply{redirect("/login?token=" + testKey)}, 10},
		"not a URL":                {[]reply{redirect("http://%zz/" + testKey)}, 1},
		"another origin fails":     {[]reply{away, {err: errors.New("down")}}, 2},
		"another origin quotes it": {[]reply{away, {status: 404, body: "no /" + testKey}}, 2},
	} {
		s := newScript(c.replies...)
		_, err := unifapi.Get[User](t.Context(), s.client(), "/a", nil)
		if err == nil || strings.Contains(err.Error(), testKey) || !strings.Contains(err.Error(), "REDACTED") || len(s.sends()) != c.calls {
			t.Errorf("%s: got %v in %d calls", name, err, len(s.sends()))
		}
	}
}
