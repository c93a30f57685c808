package replay

import (
	"fmt"
	"strings"

	"github.com/unifapi/unifapi/internal/canonical"
)

// identity is what two requests share if they match.
type identity canonical.Request

const (
	methodPart = canonical.Method
	originPart = canonical.Origin
	pathPart   = canonical.Path
	queryPart  = canonical.Query
	bodyPart   = canonical.Body
)

var partNames = [...]string{"method", "origin", "path", "query", "body"}

func identify(method, rawURL string, body []byte) (identity, error) {
	id, err := canonical.Spell(method, rawURL, body)
	return identity(id), err
}

func (id identity) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s%s?%s", id[methodPart], id[originPart], id[pathPart], id[queryPart]), "?")
}
