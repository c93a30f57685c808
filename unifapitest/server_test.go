package unifapitest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// call makes one unpaced call, and returns its response with the body read.
func call(t *testing.T, server *unifapitest.Server, key string) (resp *http.Response, body []byte) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/x/users/by/username/ada", nil)
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := server.Transport().RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ = io.ReadAll(resp.Body)
	return resp, body
}

func TestRules(t *testing.T) {
	// Each answer is status/remaining/reset, under a quota of 2 per 10 s.
	seconds := []int{0, 4, 9, 10, 14, 15, 26}
	for rule, want := range map[unifapitest.Rule]string{
		unifapitest.Anchored: "200/1/10 200/0/10 429/0/5 429/0/4 429/0/0 200/1/10 200/1/10",
		unifapitest.Strict:   "200/1/10 200/0/10 429/0/10 429/0/10 429/0/10 429/0/10 200/1/10",
		unifapitest.Fixed:    "200/1/10 200/0/6 429/0/1 200/1/10 200/0/6 429/0/5 200/1/10",
		unifapitest.Sliding:  "200/1/10 200/0/6 429/0/1 200/0/4 200/0/6 429/0/5 200/1/10",
		unifapitest.Bucket:   "200/1/5 200/0/1 200/0/1 200/0/5 429/0/1 200/0/5 200/1/5",
	} {
		synctest.Test(t, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Rule: rule, Quota: 2, Window: 10 * time.Second})
			start := time.Now()
			var got []string
			for _, second := range seconds {
				time.Sleep(time.Duration(second)*time.Second - time.Since(start))
				resp, _ := call(t, server, "k")
				got = append(got, fmt.Sprintf("%d/%s/%s", resp.StatusCode, resp.Header.Get("RateLimit-Remaining"),
					resp.Header.Get("RateLimit-Reset")))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%v: got %v, want %s", rule, got, want)
			}
		})
	}
}

func TestWireOnLoopback(t *testing.T) {
	server := unifapitest.NewServer(unifapitest.Config{Rule: unifapitest.Strict, Quota: 1, Keys: []string{"a", "b"}})
	defer server.Close()
	for _, c := range []struct {
		key, kind, policy, quota string
		status                   int
	}{
		{"a", "", `"api-key";q=1;w=60`, `"api-key";r=0;t=60`, 200},
		{"a", "rate_limited", `"api-key";q=1;w=60`, `"api-key";r=0;t=60`, 429},
		{"b", "", `"api-key";q=1;w=60`, `"api-key";r=0;t=60`, 200},
		{"c", "unauthorized", `"api-key";q=60;w=60`, `"api-key";r=60;t=60`, 401},
	} {
		resp, body := call(t, server, c.key)
		var envelope struct{ Error struct{ Type string } }
		err := json.Unmarshal(body, &envelope)
		h := resp.Header
		if err != nil || resp.StatusCode != c.status || envelope.Error.Type != c.kind ||
			h.Get("RateLimit-Policy") != c.policy || h.Get("RateLimit") != c.quota {
			t.Errorf("want %+v, got %d %v %s", c, resp.StatusCode, h, body)
		}
		for _, name := range []string{
			"RateLimit-Policy", "RateLimit", "RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset",
		} {
			if resp.Header.Get(name) == "" ||
				!strings.Contains(resp.Header.Get("Access-Control-Expose-Headers"), name+",") {
				t.Errorf("%s is missing or not exposed", name)
			}
		}
	}
	got, want := server.Counts(), (unifapitest.Counts{Served: 2, Refused: 1, Unauthorized: 1, Charged: 2})
	if got != want {
		t.Errorf("counted %+v, want %+v", got, want)
	}
}

func TestHandlerDropsConnectionInMemory(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	})
	if _, err := server.Client().Get("/x"); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

func TestBadConfigPanics(t *testing.T) {
	for want, config := range map[string]unifapitest.Config{
		"quota": {Quota: -1}, "window": {Window: time.Millisecond}, "rule": {Rule: 9},
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("a bad %s gave %s", want, got)
				}
			}()
			unifapitest.NewMemoryServer(config)
		}()
	}
}

func TestCallsNeverLeaveTheStandIn(t *testing.T) {
	other := unifapitest.NewServer(unifapitest.Config{})
	defer other.Close()
	for _, server := range []*unifapitest.Server{
		unifapitest.NewServer(unifapitest.Config{}), unifapitest.NewMemoryServer(unifapitest.Config{}),
	} {
		client := server.Client(unifapi.WithBaseURL("https://api.unifapi.com"))
		if _, err := client.Get(other.URL); !errors.Is(err, unifapi.ErrNotSent) ||
			other.Counts() != (unifapitest.Counts{}) {
			t.Fatalf("a call to another host gave %v", err)
		}
		if _, err := unifapi.Get[struct{}](t.Context(), client, "/x/users/by/username/ada", nil); err != nil ||
			server.Counts().Served != 1 {
			t.Errorf("a call to the vendor's URL gave %v", err)
		}
		server.Close()
	}
}
