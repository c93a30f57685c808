package replay_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

func TestRepeatsAndConcurrentPosts(t *testing.T) {
	lines := []string{"GET " + origin + "/x?a=1&b=2", "GET " + origin + "/x?a=1&b=2"}
	for i := range 20 {
		lines = append(lines, fmt.Sprintf(`POST %s/p {"n":%d}`, origin, i))
	}
	refused := false
	path, _ := record(t, upstream(func(w http.ResponseWriter, r *http.Request) {
		if !refused {
			refused = true
			w.WriteHeader(http.StatusTooManyRequests)
		}
		echo(w, r)
	}), lines)

	client := load(t, path)
	for _, want := range []int{429, 200} {
		if got := call(client, "", "GET /x?b=2&a=1"); got.status != want {
			t.Errorf("got %+v, want %d", got, want)
		}
	}
	if err := call(client, "", lines[0]).err; !errors.Is(err, unifapi.ErrNotSent) || !strings.Contains(err.Error(), "only 2 were recorded") {
		t.Errorf("one too many gave %v", err)
	}
	var wg sync.WaitGroup
	for i, line := range lines[2:] {
		wg.Go(func() {
			if got := call(client, "", line); got.body != fmt.Sprintf(`/p {"n":%d}`, i) {
				t.Errorf("%s got %+v", line, got)
			}
		})
	}
	wg.Wait()
}

func TestMatching(t *testing.T) {
	const body = ` {"id":9007199254740993,"n":[1.5,10],"s":"é"}`
	path, _ := record(t, upstream(echo), []string{"GET " + origin + "/far/away", "POST " + origin + "/a%2Fb/c?q=a+b&e" + body})
	for line, want := range map[string]string{
		"POST https://elsewhere/a%2fb/%63?e=&%71=a%20b#top" + body:                              "",
		`POST /a%2Fb/c?q=a+b&e { "s":"\u00e9", "n":[1.50, 1e1], "id":9007199254740993 }`:        "",
		`POST /a%2Fb/c?q=a+b&e {"id":9007199254740992,"n":[1.5,10],"s":"é"}`:                    "its body is `{\"id\":9007199254740993",
		`POST /a%2Fb/c?q=a+b&e {"id":9007199254740993,"n":[10,1.5],"s":"é","z":1e999999999999}`: "its body",
		"POST /a/b/c?q=a+b&e" + body:  "its path is `/a%2Fb/c`, not `/a/b/c`",
		"POST /a%2Fb/c?q=a+b" + body:  "entry 2, POST http://unifapi.test/a%2Fb/c?e=&q=a+b: its query is `e=&q=a+b`, not `q=a+b`",
		"PUT /a%2Fb/c?q=a+b&e" + body: "its method",
		"GET /far/away?page=2":        "its query is ``",
	} {
		if err := call(load(t, path), "", line).err; (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestTheOriginCountsWhenThereAreSeveral(t *testing.T) {
	client := load(t, write(t, har(entry("https://a.test/x", `{"status":200}`), entry("https://b.test/x", `{"status":201}`))))
	for url, want := range map[string]int{"https://B.test:443/x": 201, "https://a.test/x": 200, "https://c.test/x": 0} {
		if got := call(client, "", "GET "+url); got.status != want {
			t.Errorf("%s: got %+v", url, got)
		}
	}
}

func TestACancelledCallUsesNoEntry(t *testing.T) {
	player, _ := replay.Load(write(t, har(entry(origin, `{"status":200}`))))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, origin, nil)
	if _, err := player.RoundTrip(req); !errors.Is(err, context.Canceled) || call(over(player), "", "GET /").status != 200 {
		t.Errorf("got %v", err)
	}
}

func TestTheValuesOfOneNameKeepTheirOrder(t *testing.T) {
	queries := []string{"/?sort=date&sort=views", "/?sort=views&sort=date"}
	both, _ := record(t, upstream(echo), []string{"GET " + origin + queries[0], "GET " + origin + queries[1]})
	one, _ := record(t, upstream(echo), []string{"GET " + origin + queries[0]})
	for _, path := range []string{both, asFormat1(t, both)} {
		expect(t, "both orders", call(load(t, path), "", "GET "+queries[1]), queries[1]+" ")
	}
	expect(t, "one order", call(load(t, one), "", "GET "+queries[1]), "!was not recorded")
	expect(t, "one order, in format 1", call(load(t, asFormat1(t, one)), "", "GET "+queries[1]), queries[0]+" ")
}

func asFormat1(t *testing.T, path string) string {
	return write(t, strings.Replace(read(t, path), `"version": "2"`, `"version": "1"`, 1))
}

func TestARecordedBodyIsNotConvertedToItsCharset(t *testing.T) {
	body := strings.Repeat("é\"日", 20_000) // long enough to be written in pieces
	path, _ := record(t, upstream(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=iso-8859-1")
		fmt.Fprint(w, body)
	}), []string{"GET " + origin})
	for _, path := range []string{path, asFormat1(t, path)} {
		if got := call(load(t, path), "", "GET /"); got.body != body {
			t.Errorf("got %.20q and %v", got.body, got.err)
		}
	}
}
