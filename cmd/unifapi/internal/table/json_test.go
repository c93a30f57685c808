package table

import "testing"

func TestJSONLines(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`{"data":{"id":1234567890123456789}}` + "\r\n\n" + `{"n":1,"data":{"id":"\u0032"}}`: "1234567890123456789|2",
		`{"error":{"status":404}}` + "\n" + `{"data":{"id":"1"}}`:                           "empty_cell|1",
		`{"data":[{"id":"1"},{"id":"2"}]}` + "\n" + `{"data":[]}`:                           "1|2|empty_cell",
		"\uFEFF" + `{"data.id":"1"}` + "\n" + `{"data":{"id":null}}`:                        "1|empty_cell",
	} {
		wantValues(t, "piped", text, wanting(Column{Name: "data.id", ID: true}), want)
	}
	wantValues(t, "list.txt", "[live] tea\n{milk}\n", wanting(queryColumn), "[live] tea|{milk}")
	wantValues(t, "list.txt", `{"q":1}`, Options{Columns: []Column{queryColumn}, HeaderLine: new(0)}, `{"q":1}`)
}

func TestOtherJSONIsRefused(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"[\n  {\"q\": \"tea\"}\n]\n":   "line 1: this is not JSON Lines",
		"{\n  \"q\": \"tea\"\n}\n":     "line 1: this is not JSON Lines",
		`["tea","milk"]`:               "line 1: this is not JSON Lines",
		"[1, 2]":                       "line 1: this is not JSON Lines",
		`{"q":"tea"}` + "\n" + `{"q":`: "line 2: this is not JSON Lines",
		`{"n":1,"input":{"q":"tea"}}`:  `no line has "q"; the nearest paths are ["input.q"`,
	} {
		wantRefusal(t, "piped", text, wanting(queryColumn), want)
	}
	wantRefusal(t, "a.jsonl", "\n", wanting(queryColumn), "it is empty")
}
