package canonical

import (
	"strings"
	"testing"
)

// The requests of one group mean the same, and those of two groups do not.
func TestOneSpellingForEachMeaning(t *testing.T) {
	urls := [][]string{
		{"/?s=a&s=b&t", "/?t=&s=a&%73=b"}, {"/?s=b&s=a&t"}, {"/?q=%"}, {"/?q=%25"},
		{"/a%2Fb/é", "/a%2fb/%C3%A9"}, {"/a/b/é"}, {"x:a"}, {"x:b"},
	}
	large := strings.Repeat("a", maxRespelled+1)
	bodies := [][]string{
		{large}, {large + "b"}, {SpellBody([]byte(large))},
		{`{"a":2}`, ` {"\u0061": 2.0}`}, {`{"a":1,"a":2}`}, {`{"a":3,"\u0061":2}`}, {`[{"a":2}]`}, {`[{"a":1,"a":2}]`},
		{`{"a":":\"","b":1}`, `{"b":1,"a":"\u003a\""}`},
		{`"\ufffd"`, "\"\uFFFD\""}, {`"\ud800"`}, {`"\udc00"`}, {`"\ud800\u0041"`}, {`"\ufffdA"`},
		{"\"\xff\""}, {"\"\xfe\""},
		{`"\ud83d\ude00"`, `"😀"`}, {`"\\ud800"`, ` "\\ud800"`},
		{"0", "0.0", "0e5"}, {"-0"}, {"100", "1E+2", "1000e-1"}, {"-100"}, {"0.015", "15e-3"}, {"1.5", "0.150e1"},
		{"1e9999", "10e9998"}, {"1e99999999999"}, {"1e99999999998"}, {"9007199254740993"}, {"9007199254740992"},
	}
	check := func(groups [][]string, spell func(string) (Request, error)) {
		seen := map[Request]string{}
		for _, group := range groups {
			first, _ := spell(group[0])
			if other, taken := seen[first]; taken {
				t.Errorf("%q is spelled as %q is", group[0], other)
			}
			seen[first] = group[0]
			for _, text := range group {
				if id, err := spell(text); id != first || err != nil {
					t.Errorf("%q gave %q and %v, want %q", text, id[:], err, first[:])
				}
			}
		}
	}
	check(urls, func(url string) (Request, error) { return Spell("GET", url, nil) })
	check(bodies, func(body string) (Request, error) { return Spell("POST", "/", []byte(body)) })
}
