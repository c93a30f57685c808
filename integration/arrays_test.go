package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

const overviewPath, ranksPath = "/seo/keywords/overview", "/seo/backlinks/bulk-ranks"

// arrayOperations are those whose array holds independent values, which a record names in field.
var arrayOperations = map[string]struct {
	array, field  string
	most, minimum int
}{
	overviewPath:                                     {"keywords", "keyword", 700, 50},
	"/seo/keywords/history":                          {"keywords", "keyword", 700, 50},
	"/seo/keywords/difficulty":                       {"keywords", "keyword", 1000, 50},
	"/seo/keywords/intent":                           {"keywords", "keyword", 1000, 10},
	"/geo/keywords/search-volume":                    {"keywords", "keyword", 1000, 50},
	"/seo/backlinks/bulk-backlinks":                  {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-new-lost-backlinks":         {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-new-lost-referring-domains": {"targets", "target", 1000, 50},
	ranksPath:                                  {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-referring-domains":    {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-spam-score":           {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-pages-summary":        {"targets", "url", 1000, 50},
	"/seo/competitors/bulk-traffic":            {"targets", "target", 1000, 50},
	"/seo/competitors/historical-bulk-traffic": {"targets", "target", 1000, 500},
}

// arrayOfOne returns a lookup on an array operation.
func arrayOfOne(client *http.Client, path string) func(string) rig.Outcome {
	return func(value string) rig.Outcome {
		return postJSON(client, path, jsonText(object{arrayOperations[path].array: []string{value}, "location": "US"}))
	}
}

// wantAnswersAsAlone checks that each outcome's data is what v gives to a client with no batching.
func wantAnswersAsAlone(t *testing.T, v *vendor, path string, values []string, outcomes []rig.Outcome) {
	t.Helper()
	twin := unifapitest.NewMemoryServer(unifapitest.Config{Handler: &vendor{has: v.has}, Quota: 10_000})
	alone := arrayOfOne(twin.Client(), path)
	for i, value := range values {
		var got, want any
		_ = json.Unmarshal(outcomes[i].Parse().Data, &got) // no data leaves it nil
		if err := json.Unmarshal(alone(value).Parse().Data, &want); err != nil || jsonText(got) != jsonText(want) {
			t.Fatalf("%q got %+v, want the data %s", value, outcomes[i], jsonText(want))
		}
	}
}

func TestAnArrayOfOneIsALookup(t *testing.T) {
	for path, op := range arrayOperations {
		rig.Bubble(t, path, func(t *testing.T) {
			v := &vendor{has: func(s sale) []string {
				found := slices.Clone(s.values)
				slices.Reverse(found)
				return found
			}}
			values := append(numbers(0, op.most), `a "b" \ <c>`, "чай, 茶", "a.b|c#d")
			got := atOnce(values, arrayOfOne(v.client(unifapi.WithBatching()), path))
			wantInts(t, "sizes", v.sizes(), op.most, 3)
			wantInts(t, "credits shown", []int{creditsShown(got)}, op.most+op.minimum)
			wantAnswersAsAlone(t, v, path, values[op.most-100:], got[op.most-100:])
		})
	}
}

func TestWhichArraysGoTogether(t *testing.T) {
	for _, c := range []struct {
		name, path string
		bodies     []string
		sizes      []int
	}{
		{"the same members, however spelled", overviewPath, []string{
			`{"keywords":["a"],"location":"US","language":"en"}`,
			`{ "language":"e\u006e", "keywords":[ "b" ], "location":"US" }`,
			`{"location":"US","language":"en","keywords":["c"]}`,
		}, []int{3}},
		{"members that differ", overviewPath, []string{
			`{"keywords":["a"],"location":"US"}`, `{"keywords":["a"],"location":"FR"}`, `{"keywords":["a"]}`,
			`{"keywords":["b"],"location":"US","view":"full"}`, `{"keywords":["b"],"location":"US"}`,
		}, []int{1, 1, 1, 2}},
		{"one value twice", overviewPath, []string{`{"keywords":["a"]}`, `{"keywords":["a"]}`}, []int{1}},
		{"longer arrays", overviewPath, []string{
			`{"keywords":["a","b"]}`, `{"keywords":["c","d"]}`, `{"keywords":["e"]}`,
			jsonText(object{"keywords": numbers(0, 701)}),
		}, []int{1, 2, 2, 701}},
		{"joint queries", ideasPath, []string{`{"keywords":["a"]}`, `{"keywords":["b"]}`}, []int{1, 1}},
		{"arrays with no value, or no text", overviewPath, []string{
			`{"keywords":[]}`, `{"keywords":[""]}`, `{"keywords":[null]}`, `{"keywords":"a"}`, `{"keywords":["b"]}`,
		}, []int{0, 0, 1, 1, 1}},
		{"a keyword over its operation's length", "/geo/keywords/search-volume", []string{
			`{"keywords":["a"]}`, `{"keywords":["` + strings.Repeat("é", 250) + `"]}`,
			`{"keywords":["` + strings.Repeat("b", 251) + `"]}`,
		}, []int{1, 2}},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{}
			client := v.client(unifapi.WithBatching())
			got := atOnce(c.bodies, func(body string) rig.Outcome { return postJSON(client, c.path, body) })
			wantStatuses(t, got, map[int]int{200: len(c.bodies)})
			wantInts(t, "sizes", slices.Sorted(slices.Values(v.sizes())), c.sizes...)
		})
	}
	rig.Bubble(t, "two operations", func(t *testing.T) {
		v := &vendor{}
		client := v.client(unifapi.WithBatching())
		atOnce([]string{overviewPath, "/seo/keywords/history"}, func(path string) rig.Outcome {
			return arrayOfOne(client, path)(path)
		})
		wantInts(t, "sizes", v.sizes(), 1, 1)
	})
	rig.Bubble(t, "a longer array that fails is not split", func(t *testing.T) {
		v := &vendor{fails: always(502)}
		postJSON(v.client(unifapi.WithBatching()), overviewPath, `{"keywords":["a","b"]}`).Want(t, 502)
		wantInts(t, "sizes", v.sizes(), 2)
	})
}

func TestRespelledValues(t *testing.T) {
	// respelling gives each value's record once, under its new spelling. It has none for "".
	respelling := func(spell func(string) string) func(sale) []string {
		return func(s sale) []string {
			found := slices.Compact(slices.Sorted(slices.Values(eachOf(s.values, spell))))
			return slices.DeleteFunc(found, func(value string) bool { return value == "" })
		}
	}
	lower := respelling(strings.ToLower)
	spaced := respelling(func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "-", " ")) })
	without := func(gone string) func(sale) []string { return respelling(strings.NewReplacer(gone, "").Replace) }
	for _, c := range []struct {
		name, path string
		has        func(sale) []string
		values     []string
		oneCall    bool
	}{
		{"in lower case", overviewPath, lower, []string{"E-mail Tea", "rye"}, true},
		{"with spaces", overviewPath, spaced, []string{"E-mail Tea", "rye"}, true},
		{"all of a batch", overviewPath, spaced, []string{"E-mail Tea", "ČAJ"}, true},
		{"beside an exact match", overviewPath, lower, []string{"E-mail Tea", "email tea"}, true},
		{"with the same letters", overviewPath, lower, []string{"C++", "C#", "rye"}, true},
		{"two candidates", overviewPath, respelling(strings.NewReplacer("++", " ++", "#", " #").Replace),
			[]string{"C++", "C#", "rye"}, false},
		{"two values and one record", overviewPath, spaced, []string{"E-mail Tea", "E mail tea", "rye"}, false},
		{"into another caller's value", overviewPath, lower, []string{"Tea", "tea", "rye"}, false},
		{"an unknown value beside a like one", overviewPath, without("c++"), []string{"c++", "c#", "rye"}, false},
		{"paths that differ in case", ranksPath, nil, []string{"a.example/Tea", "a.example/tea"}, true},
		{"one of which is unknown", ranksPath, without("a.example/Tea"), []string{"a.example/Tea", "a.example/tea"}, false},
		{"a target in lower case", ranksPath, lower, []string{"a.example/Tea", "b.example"}, false},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{has: c.has}
			lookUp := arrayOfOne(v.client(unifapi.WithBatching()), c.path)
			wantAnswersAsAlone(t, v, c.path, c.values, atOnce(c.values, lookUp))
			if (len(v.sales) == 1) != c.oneCall {
				t.Errorf("the calls' sizes are %v", v.sizes())
			}
		})
	}
	// With no checks owed, nothing but the matching stands between a caller and a false "no results".
	for name, values := range map[string][]string{
		"two values with one record":   {"E-mail Tea", "E mail Tea", "Rye-bread", "Rye Bread"},
		"two spellings of one value":   {"Tea", "tea", "Rye", "rye"},
		"three spellings of one value": {"Tea", "TEA", "tea", "Rye", "RYE", "rye"},
	} {
		rig.Bubble(t, name+", with no checks owed", func(t *testing.T) {
			v := &vendor{has: allBut(func(_ sale, id int) bool { return id%20 == 0 })}
			lookUp := arrayOfOne(v.client(unifapi.WithBatching()), overviewPath)
			atOnce(numbers(0, 200), lookUp)
			v.has = spaced
			wantAnswersAsAlone(t, v, overviewPath, values, atOnce(values, lookUp))
		})
	}
	rig.Bubble(t, "a value whose record other callers keep taking", func(t *testing.T) {
		v := &vendor{has: allBut(func(_ sale, id int) bool { return id%20 == 0 })}
		lookUp := arrayOfOne(v.client(unifapi.WithBatching()), overviewPath)
		atOnce(numbers(0, 200), lookUp)
		v.has = lower
		values := []string{"Tea", "tea"}
		got := atOnce(values, func(value string) rig.Outcome {
			if value == "tea" {
				lookUp(value)
			}
			return lookUp(value)
		})
		wantAnswersAsAlone(t, v, overviewPath, values, got)
	})
}

func TestANearlyEmptyBatchWaitsForTheRunningOnes(t *testing.T) {
	for _, c := range []struct {
		name, path string
		deadline   time.Duration
		waits      bool
	}{
		{"with a minimum", overviewPath, time.Hour, true},
		{"but not past its deadline", overviewPath, 8 * sec, false},
		{"with no minimum", "/x/users/", time.Hour, false},
	} {
		rig.Bubble(t, c.name, func(t *testing.T) {
			v := &vendor{latency: 5 * sec}
			client := v.client(unifapi.WithBatching())
			lookUp := func(value string) rig.Outcome {
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				if c.path != overviewPath {
					return rig.Get(ctx, client, c.path+value)
				}
				body := strings.NewReader(`{"keywords":["` + value + `"]}`)
				return rig.Finish(client.Do(rig.Request(ctx, http.MethodPost, c.path, body)))
			}
			lookUp("1").Want(t, 200) // shows the quota, and how long a call takes
			var others sync.WaitGroup
			others.Go(func() { withWorkers(100, numbers(100, 200), lookUp) })
			time.Sleep(100 * ms)
			lookUp("2").Want(t, 200)
			others.Wait()
			if _, singles := v.timesAsked("2"); (singles == 0) != c.waits {
				t.Errorf("the calls' sizes are %v", v.sizes())
			}
		})
	}
}

func TestWireABatchOfKeywords(t *testing.T) {
	eachProtocol(t, "keywords", func(t *testing.T, p protocol) {
		v, values := &vendor{quota: 1000}, append(numbers(0, 699), `"чай" & <tea>`)
		api := v.start()
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if (r.ProtoMajor == 2) != (p == overHTTP2) || r.ContentLength <= 0 ||
				r.Header.Get("Content-Type") != "application/json" {
				t.Errorf("a call came over %s with %d bytes of %q", r.Proto, r.ContentLength, r.Header.Get("Content-Type"))
			}
			api.ServeHTTP(w, r)
		}))
		server.EnableHTTP2 = p == overHTTP2
		server.StartTLS()
		defer server.Close()
		client := unifapi.NewClient(rig.Key, unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer(),
			unifapi.WithTransport(server.Client().Transport), unifapi.WithBatching())
		wantAnswersAsAlone(t, v, overviewPath, values, atOnce(values, arrayOfOne(client, overviewPath)))
		v.mu.Lock()
		defer v.mu.Unlock()
		if sizes := v.sizes(); slices.Max(sizes) < 2 { // how they are divided depends on the machine's speed
			t.Errorf("the calls' sizes are %v", sizes)
		}
	})
}
