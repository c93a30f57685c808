// Package summary is a small function that calls the API. Its test shows how to
// run such code against a recording.
package summary

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi"
)

// Of describes a user in one line.
func Of(ctx context.Context, client *http.Client, username string) (string, error) {
	profile := "/x/users/by/username/" + url.PathEscape(username)
	user, err := unifapi.Get[struct{ ID, Name string }](ctx, client, profile, nil)
	if err != nil {
		return "", err
	}
	posts := 0
	timeline := "/x/users/" + url.PathEscape(user.Data.ID) + "/tweets"
	for _, err := range unifapi.List[struct{}](ctx, client, timeline, url.Values{"max_results": {"20"}}) {
		if err != nil {
			return "", err
		}
		posts++
	}
	return fmt.Sprintf("%s has %d posts", user.Data.Name, posts), nil
}
