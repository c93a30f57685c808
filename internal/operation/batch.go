package operation

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// BatchForm is how lookups of one record each can be made in one call. A lookup is a GET
// with its value at the end of the path, or a POST with an array of one value in its body.
type BatchForm struct {
	// Max is the most values that one batch takes.
	Max int
	// Minimum is the least that a batch costs, if that is more than one record does.
	Minimum float64
	// IgnoresCase is true if values that differ only in case mean the same record.
	IgnoresCase bool

	valid *regexp.Regexp
	// singlePath is a GET lookup's path up to the value, and params are the query parameters
	// that both it and the operation at batchPath take. They are empty for a POST lookup, whose
	// operation is its own batch form.
	singlePath, batchPath string
	params                []string
	// A batch has its values in the query under param, or else in the body under array.
	param, array string
	// records is the member of data that lists the records, or empty if data itself does.
	// field is the member of a record that holds its value, which the server may change if
	// respells is true.
	records, field string
	respells       bool
}

// Batchable returns the batch form of a lookup and the value that it looks up. rest is the
// request without that value, which the lookups in one batch have in common. The form is nil
// if there is none, or if the lookup is not plainly valid.
func (r Request) Batchable() (form *BatchForm, value string, rest Request) {
	form, rest = Lookup(r.Method, r.Path).batch, r
	query, err := url.ParseQuery(r.Query)
	if form == nil || err != nil {
		return nil, "", r
	}
	for name := range query {
		if !slices.Contains(form.params, name) {
			return nil, "", r
		}
	}
	if form.singlePath == "" {
		value, rest.Body = form.cutArray(r.Body)
	} else if len(r.Body) == 0 {
		value, rest.Path = strings.TrimPrefix(r.Path, form.singlePath), form.singlePath
	}
	if !form.valid.MatchString(value) {
		return nil, "", r
	}
	return form, value, rest
}

// cutArray returns the one value of a body's array, or "", and the body without that array.
func (f *BatchForm) cutArray(body []byte) (value string, rest []byte) {
	values := gjson.GetBytes(body, f.array)
	if !json.Valid(body) || !values.IsArray() || len(values.Array()) != 1 {
		return "", nil
	}
	value = values.Array()[0].Str
	rest, err := sjson.DeleteBytes(body, f.array)
	// A second array, or text that did not decode, would not survive the way into a batch.
	if err != nil || gjson.GetBytes(rest, f.array).Exists() || strings.ContainsRune(value, unicode.ReplacementChar) {
		return "", nil
	}
	return strings.Clone(value), rest
}

// Request returns the call that looks values up, in the manner of lookup. For one value, that
// is a lookup itself.
func (f *BatchForm) Request(lookup Request, values []string) Request {
	r := lookup
	switch {
	case f.singlePath == "":
		r.Body, _ = sjson.SetBytes(lookup.Body, f.array, values) // it is a JSON object
	case len(values) == 1:
		r.Path = f.singlePath + values[0]
	case f.param == "":
		r.Method, r.Path = http.MethodPost, f.batchPath
		r.Body, _ = json.Marshal(map[string][]string{f.array: values}) // strings always encode
	default:
		r.Path = f.batchPath
		r.Query = strings.TrimSuffix(f.param+"="+strings.Join(values, ",")+"&"+lookup.Query, "&")
	}
	return r
}

// Reply is the data of a batch's answer, taken apart.
type Reply struct {
	form *BatchForm
	// Records holds the record for each value that was asked for, or nil if there is none.
	Records []json.RawMessage
	// Strays is true if there was also a record that goes with no value.
	Strays bool
	// Doubtful marks each value that has no record, if one of the others might yet be its own:
	// there is a stray, or a record whose spelling is close to the value's.
	Doubtful []bool
	// frame is the data of a POST lookup's answer, with no record in it.
	frame []byte
}

// ReadReply matches the records in data, which is valid JSON, with the distinct values that a
// batch asked for. It reports false if data has another shape.
func (f *BatchForm) ReadReply(data []byte, values []string) (Reply, bool) {
	list := gjson.ParseBytes(data)
	if f.records != "" {
		list = list.Get(f.records)
	}
	if !list.IsArray() {
		return Reply{}, false
	}
	r := Reply{form: f, Records: make([]json.RawMessage, len(values)), Doubtful: make([]bool, len(values))}
	r.match(values, list.Array())
	if f.singlePath == "" {
		r.frame, _ = sjson.SetRawBytes(data, f.records, []byte("[]"))
		if gjson.GetBytes(r.frame, f.array).Exists() { // it repeats all the callers' values
			r.frame, _ = sjson.SetRawBytes(r.frame, f.array, []byte("[]"))
		}
	}
	return r, true
}

// match gives each value the record that names it exactly. If the server respells values, those
// that are left over are matched again without case, and then by their letters and digits alone.
func (r *Reply) match(values []string, records []gjson.Result) {
	places := make(map[string]int, len(values))
	for i, value := range values {
		places[r.form.Fold(value)] = i
	}
	var spare []gjson.Result
	for _, record := range records {
		if i, asked := places[r.form.Fold(r.form.valueOf(record))]; asked && r.Records[i] == nil {
			r.Records[i] = json.RawMessage(record.Raw)
		} else {
			spare = append(spare, record)
		}
	}
	loosest := r.form.Fold
	if r.form.respells {
		spare = r.matchLeftOver(values, spare, strings.ToLower)
		spare = r.matchLeftOver(values, spare, roughly)
		loosest = roughly
	}

	asked, came := map[string]bool{}, map[string]bool{}
	for i, value := range values {
		asked[loosest(value)] = true
		came[loosest(value)] = came[loosest(value)] || r.Records[i] != nil
	}
	for _, record := range spare {
		spelling := loosest(r.form.valueOf(record))
		came[spelling], r.Strays = true, r.Strays || !asked[spelling]
	}
	for i, value := range values {
		r.Doubtful[i] = r.Records[i] == nil && (r.Strays || came[loosest(value)])
	}
}

// matchLeftOver gives a value that has no record the spare one that is spelled the same by spell,
// unless either has a rival. It returns the records that are still spare.
func (r *Reply) matchLeftOver(values []string, spare []gjson.Result, spell func(string) string) []gjson.Result {
	places, rivals := map[string][]int{}, map[string]int{}
	for i, value := range values {
		if r.Records[i] == nil {
			places[spell(value)] = append(places[spell(value)], i)
		}
	}
	for _, record := range spare {
		rivals[spell(r.form.valueOf(record))]++
	}
	return slices.DeleteFunc(spare, func(record gjson.Result) bool {
		spelling := spell(r.form.valueOf(record))
		sole := spelling != "" && rivals[spelling] == 1 && len(places[spelling]) == 1
		if sole {
			r.Records[places[spelling][0]] = json.RawMessage(record.Raw)
		}
		return sole
	})
}

func (f *BatchForm) valueOf(record gjson.Result) string {
	value := record.Get(f.field)
	if value.Type == gjson.Number { // as a few ids are
		return value.Raw
	}
	return value.Str
}

// Fold returns the one spelling of all the values that mean the same record as value.
func (f *BatchForm) Fold(value string) string {
	if f.IgnoresCase {
		return strings.ToLower(value)
	}
	return value
}

// roughly keeps only a value's letters and digits, in lower case.
func roughly(value string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, value)
}

// Frame is what a lookup's answer takes from its batch besides its record.
type Frame struct {
	form *BatchForm
	data []byte
}

// Frame returns r without its records.
func (r Reply) Frame() Frame { return Frame{r.form, r.frame} }

// Data returns the data that a lookup of value would have got alone, if the API has this
// record for it. With a nil record it returns nil for a lookup that would have got a 404.
func (f Frame) Data(value string, record json.RawMessage) json.RawMessage {
	if f.form.singlePath != "" {
		return record
	}
	data := f.data
	if gjson.GetBytes(data, f.form.array).Exists() {
		data, _ = sjson.SetBytes(data, f.form.array, []string{value}) // it is a JSON object
	}
	data, _ = sjson.SetRawBytes(data, f.form.records, slices.Concat([]byte("["), record, []byte("]")))
	return data
}

// Exists tells what the answer to a lookup shows about its record. known is false if that is nothing.
func (f *BatchForm) Exists(status int, body []byte) (exists, known bool) {
	switch {
	case status != http.StatusOK:
		return false, status == http.StatusNotFound
	case f.singlePath != "":
		return true, true
	}
	results := gjson.GetBytes(body, "data."+f.records)
	return len(results.Array()) > 0, results.IsArray()
}
