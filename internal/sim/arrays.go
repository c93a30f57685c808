package sim

import (
	"context"
	"fmt"
	"net/http"

	"github.com/unifapi/unifapi"
)

// Array is an operation that takes an array of independent values.
type Array struct{ path, member string }

// Keywords and Domains have a minimum of 50 credits a call, and take 700 and 1,000 values.
var (
	Keywords = Array{"/seo/keywords/overview", "keywords"}
	Domains  = Array{"/seo/backlinks/bulk-ranks", "targets"}
)

// InOneCall sends the values that it is given as one array, and takes a record that is left
// out as missing. Keywords must be in lower case.
func (a Array) InOneCall(client *http.Client) LookUp {
	type data struct {
		Results []struct{ Keyword, Target string }
	}
	return func(ctx context.Context, values []string) ([]string, float64, error) {
		resp, err := unifapi.Post[data](ctx, client, a.path, map[string][]string{a.member: values})
		if err != nil {
			return nil, 0, err
		}
		found, places := make([]string, len(values)), make(map[string]int, len(values))
		for i, value := range values {
			places[value] = i
		}
		for _, record := range resp.Data.Results {
			value := record.Keyword + record.Target
			i, asked := places[value]
			if !asked {
				return nil, resp.Billing.CreditsCharged, fmt.Errorf("got a record for %q, which was not asked for", value)
			}
			found[i] = value
		}
		return found, resp.Billing.CreditsCharged, nil
	}
}
