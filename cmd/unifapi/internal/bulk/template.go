package bulk

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

var (
	// placeholder matches {column}, and {{column}} as Postman writes it. A JSON object does not match,
	// as it is empty or has quotes.
	placeholder = regexp.MustCompile(`\{\{\s*[^\s{}"][^{}"]*\}\}|\{\s*[^\s{}"][^{}"]*\}`)
	// wantsUsername matches a column's name, or the text before a placeholder, that calls for a username.
	wantsUsername = regexp.MustCompile(`(?i)(user[ _-]?name|screen[ _-]?name|handle)[/=":\[ ]*$`)
	idName        = regexp.MustCompile(`(?i:(^|[ _.-])(id|pk))$|[a-z](Id|ID)$`)
	jsonNumber    = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
)

// xValues tells what comes after each start of a path.
var xValues = map[string]*table.XValue{
	"x/users/by/username/": table.XUsername, "x/users/": table.XUserID, "x/tweets/": table.XPostID,
}

// Template is a request with placeholders for the cells of a row.
type Template struct {
	// Columns are those that the placeholders name, each once.
	Columns []table.Column

	all    bool   // each request's listing is followed to its end
	text   string // how a journal names the template
	path   pattern
	fields []struct{ name, value pattern }
	body   pattern // nil for a GET
}

// pattern is a text that has been cut after each placeholder.
type pattern []part

// part is literal text, and then a placeholder for a column unless escape is nil.
type part struct {
	text   string
	column int
	escape escaper
}

// escaper turns a value into the text that takes its placeholder's place.
type escaper func(value string) string

// NewTemplate finds the placeholders in r. With all, a job follows each request's listing.
func NewTemplate(r request.Request, all bool) (*Template, error) {
	t := &Template{all: all, text: r.Path}
	t.path = t.parse("", r.Path, func(string) escaper { return url.PathEscape })
	for i := range t.Columns {
		t.Columns[i].ID = true // whatever stands in a path is an id
	}
	if p := t.path; len(p) > 1 && (strings.HasPrefix(p[1].text, "/") || len(p) == 2 && p[1].text == "") {
		t.Columns[0].X = xValues[strings.TrimPrefix(p[0].text, "/")]
	}
	asText := func(string) escaper { return func(value string) string { return value } }
	for _, f := range r.Fields {
		name, value := t.parse("", f.Name, asText), t.parse(f.Name, f.Value, asText)
		t.fields = append(t.fields, struct{ name, value pattern }{name, value})
		t.text += " " + strconv.Quote(f.Name+"="+f.Value)
	}
	if r.Body != nil {
		t.body = t.parse("", string(r.Body), jsonEscaper)
		t.text += " --data " + string(r.Body)
	}
	if all {
		t.text += " --all"
	}
	if len(t.Columns) == 0 {
		return nil, exit.Usagef(
			"there is no {column} in the path, the fields or --data, so every row would make the same call")
	}
	if _, err := t.fill(slices.Repeat([]string{"1"}, len(t.Columns))).Inspect(); err != nil {
		return nil, exit.Usagef("with 1 for each {column}, %w", err)
	}
	return t, nil
}

// parse cuts text at its placeholders, and adds their columns to t. If text is a field's value,
// fieldName is that field's name.
func (t *Template) parse(fieldName, text string, escaperAfter func(before string) escaper) (p pattern) {
	done := 0
	for _, at := range placeholder.FindAllStringIndex(text, -1) {
		name, before := strings.TrimSpace(strings.Trim(text[at[0]:at[1]], "{}")), text[:at[0]]
		i := slices.IndexFunc(t.Columns, func(c table.Column) bool { return table.SameName(c.Name, name) })
		if i < 0 {
			i, t.Columns = len(t.Columns), append(t.Columns, table.Column{Name: name, ID: idName.MatchString(name)})
		}
		if wantsUsername.MatchString(name) || wantsUsername.MatchString(fieldName+before) {
			t.Columns[i].Username = true
		}
		p, done = append(p, part{text[done:at[0]], i, escaperAfter(before)}), at[1]
	}
	return append(p, part{text: text[done:]})
}

// jsonEscaper writes a value as the inside of a string if before leaves one open. Anywhere
// else a number is written as a number, and any other value as a string.
func jsonEscaper(before string) escaper {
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
		b.WriteString(part.text)
		if part.escape != nil {
			b.WriteString(part.escape(values[part.column]))
		}
	}
	return b.String()
}

// fill returns the request for a row's values.
func (t *Template) fill(values []string) request.Request {
	r := request.Request{Path: t.path.fill(values)}
	for _, f := range t.fields {
		r.Fields = append(r.Fields, request.Field{Name: f.name.fill(values), Value: f.value.fill(values)})
	}
	if t.body != nil {
		r.Body = []byte(t.body.fill(values))
	}
	return r
}
