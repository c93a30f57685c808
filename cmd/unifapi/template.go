package main

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	// placeholder matches {column}. A JSON object does not match, as it is empty or has quotes.
	placeholder = regexp.MustCompile(`\{\s*([^\s{}"][^{}"]*?)\s*\}`)
	// usernamePlace matches the name of a column, or the text before a placeholder, that
	// calls for a username.
	usernamePlace = regexp.MustCompile(`(?i)(user[ _-]?name|screen[ _-]?name|handle)[/=":\[ ]*$`)
	jsonNumber    = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
)

// template is a request with placeholders for the cells of a row.
type template struct {
	// columns are the placeholders' names. Each row has a value for each, in this order.
	columns []column
	path    pattern
	fields  []struct{ name, value pattern }
	body    pattern // nil for a GET
}

type column struct {
	name string
	// username is true if an @ before a value is to be dropped.
	username bool
	// id is true if the values are ids, which have no separators or decimals.
	id bool
}

// pattern is a text in parts, each of which is literal text and then maybe a placeholder.
type pattern []part

type part struct {
	text   string
	column int
	escape func(string) string // nil if no placeholder follows the text
}

func newTemplate(path string, fields []field, body []byte) (*template, error) {
	t := new(template)
	t.path = t.parse("", path, func(string) func(string) string { return url.PathEscape })
	for i := range t.columns {
		t.columns[i].id = true // as is anything in a path
	}
	asText := func(string) func(string) string { return func(value string) string { return value } }
	for _, f := range fields {
		t.fields = append(t.fields, struct{ name, value pattern }{t.parse("", f.name, asText), t.parse(f.name, f.value, asText)})
	}
	if body != nil {
		t.body = t.parse("", string(body), jsonEscape)
	}
	if len(t.columns) == 0 {
		return nil, usagef("there is no {column} in the path, the fields or --data, so every row would make the same call")
	}
	if _, err := t.fill(slices.Repeat([]string{"1"}, len(t.columns))).inspect(); err != nil {
		return nil, usagef("with 1 for each {column}, %w", err)
	}
	return t, nil
}

// parse cuts text at its placeholders. Each gets the escape that suits the text before it.
func (t *template) parse(label, text string, escapeAfter func(before string) func(string) string) (p pattern) {
	done := 0
	for _, at := range placeholder.FindAllStringSubmatchIndex(text, -1) {
		name, before := text[at[2]:at[3]], text[:at[0]]
		i := slices.IndexFunc(t.columns, func(c column) bool { return sameName(c.name, name) })
		if i < 0 {
			i, t.columns = len(t.columns), append(t.columns, column{name: name, id: idName.MatchString(name)})
		}
		t.columns[i].username = t.columns[i].username || usernamePlace.MatchString(name) || usernamePlace.MatchString(label+before)
		p, done = append(p, part{text[done:at[0]], i, escapeAfter(before)}), at[1]
	}
	return append(p, part{text: text[done:]})
}

// jsonEscape writes a value as the inside of a string if before leaves one open. Anywhere
// else a number is written as a number, and any other value as a string.
func jsonEscape(before string) func(string) string {
	inString := strings.Count(strings.NewReplacer(`\\`, "", `\"`, "").Replace(before), `"`)%2 == 1
	return func(value string) string {
		quoted, _ := json.Marshal(value) // a string always encodes
		switch {
		case inString:
			return string(quoted[1 : len(quoted)-1])
		case jsonNumber.MatchString(value):
			return value
		}
		return string(quoted)
	}
}

func (p pattern) fill(values []string) string {
	var b strings.Builder
	for _, part := range p {
		if b.WriteString(part.text); part.escape != nil {
			b.WriteString(part.escape(values[part.column]))
		}
	}
	return b.String()
}

// fill returns the request for a row's values.
func (t *template) fill(values []string) request {
	r := request{path: t.path.fill(values)}
	if len(t.fields) > 0 {
		r.query = url.Values{}
	}
	for _, f := range t.fields {
		r.query.Add(f.name.fill(values), f.value.fill(values))
	}
	if t.body != nil {
		r.body = []byte(t.body.fill(values))
	}
	return r
}
