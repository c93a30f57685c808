package operation

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// BatchForm is a lookup of one record that the API also offers for many at once.
type BatchForm struct {
	// Max is the most values that one batch takes.
	Max int
	// Field is the member of a record that holds the value it was looked up by.
	Field string

	single string // the path, up to the value
	valid  *regexp.Regexp
	params []string // the query parameters that both forms take
	batch  string
	// param carries the values of a GET. If it is empty, the batch is a POST of
	// {"ids":[…]}, and its records are in data.items.
	param string
}

var (
	plainID       = regexp.MustCompile(`^[1-9][0-9]{0,23}$`)
	plainUsername = regexp.MustCompile(`^\w{1,15}$`)
	xParams       = []string{"expansions", "tweet.fields", "user.fields", "media.fields", "place.fields", "poll.fields"}

	batchForms = []*BatchForm{
		{100, "id", "/x/users/", plainID, xParams, "/x/users", "ids"},
		{100, "username", "/x/users/by/username/", plainUsername, xParams, "/x/users/by", "usernames"},
		{100, "id", "/x/tweets/", plainID, xParams, "/x/tweets", "ids"},
		{20, "id", "/tiktok/videos/", plainID, nil, "/tiktok/videos/batch", ""},
	}
)

// Batchable returns the batch form of a single lookup, and the value that it looks
// up. The form is nil if there is none, or if the lookup is not plainly valid.
func Batchable(method, path, query string) (*BatchForm, string) {
	for _, f := range batchForms {
		value, ok := strings.CutPrefix(path, f.single)
		if !ok || method != http.MethodGet || !f.valid.MatchString(value) {
			continue
		}
		params, err := url.ParseQuery(query)
		for name := range params {
			ok = ok && slices.Contains(f.params, name)
		}
		if ok && err == nil {
			return f, value
		}
	}
	return nil, ""
}

// Request returns the call that looks values up: the single one if there is one value.
func (f *BatchForm) Request(values []string, query string) (method, path, fullQuery string, body []byte) {
	switch {
	case len(values) == 1:
		return http.MethodGet, f.single + values[0], query, nil
	case f.param == "":
		body, _ = json.Marshal(map[string][]string{"ids": values}) // strings always encode
		return http.MethodPost, f.batch, query, body
	}
	return http.MethodGet, f.batch, strings.TrimSuffix(f.param+"="+strings.Join(values, ",")+"&"+query, "&"), nil
}

// Records returns the records in the data of a batch's answer, or false if the data
// has another shape.
func (f *BatchForm) Records(data json.RawMessage) (records []json.RawMessage, ok bool) {
	if f.param == "" {
		var list struct{ Items []json.RawMessage }
		err := json.Unmarshal(data, &list)
		return list.Items, err == nil && list.Items != nil
	}
	err := json.Unmarshal(data, &records)
	return records, err == nil
}

// ValueOf returns the value that a record is looked up by, or "".
func (f *BatchForm) ValueOf(record json.RawMessage) string {
	value := gjson.GetBytes(record, f.Field)
	if value.Type == gjson.Number { // as a few ids are
		return value.Raw
	}
	return value.Str
}
