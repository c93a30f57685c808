package replay_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestMatching(t *testing.T) {
	const body = ` {"id":9007199254740993,"n":[1.5,10],"s":"é"}`
	lines := []string{"GET " + origin + "/far/away", "POST " + origin + "/a%2Fb/c?q=a+b&e" + body}
	path, _ := record(t, upstream(echo), lines)
	for line, want := range map[string]string{
		"POST https://elsewhere/a%2fb/%63?e=&%71=a%20b#top" + body:                       "",
		`POST /a%2Fb/c?q=a+b&e { "s":"\u00e9", "n":[1.50, 1e1], "id":9007199254740993 }`: "",
		`POST /a%2Fb/c?q=a+b&e {"id":9007199254740992,"n":[1.5,10],"s":"é"}`: "its body is " +
			"`{\"id\":9007199254740993",
		`POST /a%2Fb/c?q=a+b&e {"id":9007199254740993,"n":[10,1.5],"s":"é","z":1e999999999999}`: "its body",
		"POST /a/b/c?q=a+b&e" + body: "its path is `/a%2Fb/c`, not `/a/b/c`",
		"POST /a%2Fb/c?q=a+b" + body: "entry 2, POST http://unifapi.test/a%2Fb/c?e=&q=a+b: " +
			"its query is `e=&q=a+b`, not `q=a+b`",
		"PUT /a%2Fb/c?q=a+b&e" + body: "its method",
		"GET /far/away?page=2":        "its query is ``",
	} {
		err := call(load(t, path), "", line).err
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestTheOriginCountsWhenThereAreSeveral(t *testing.T) {
	export := har(entry("https://a.test/x", `{"status":200}`), entry("https://b.test/x", `{"status":201}`))
	client := load(t, write(t, export))
	for url, want := range map[string]int{"https://B.test:443/x": 201, "https://a.test/x": 200, "https://c.test/x": 0} {
		if got := call(client, "", "GET "+url); got.status != want {
			t.Errorf("%s: got %+v", url, got)
		}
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
