package bulk

import (
	"slices"
	"testing"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/request"
	"github.com/unifapi/unifapi/cmd/unifapi/internal/table"
)

func TestTemplateTellsWhatItsColumnsHold(t *testing.T) {
	for target, want := range map[string][]table.Column{
		"/x/tweets/{tweet}":           {{Name: "tweet", ID: true, X: table.XPostID}}, // any column in a path holds ids
		"/a/{id}/{username}":          {{Name: "id", ID: true}, {Name: "username", ID: true, Username: true}},
		"/x/users/by/username/{who}":  {{Name: "who", ID: true, Username: true, X: table.XUsername}},
		"/a?q={topic}&of={author_id}": {{Name: "topic"}, {Name: "author_id", ID: true}},
		"/a?q={who}&handle={ WHO }":   {{Name: "who", Username: true}},
	} {
		r, err := request.Parse(target, nil)
		if err != nil {
			t.Fatal(err)
		}
		template, err := NewTemplate(r, false)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(template.Columns, want) {
			t.Errorf("%s: got %+v, want %+v", target, template.Columns, want)
		}
	}
}
