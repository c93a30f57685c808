package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// visit plays the service's visitors. They spend both keys' quotas of 60, and ask for more.
func visit(ctx context.Context, out io.Writer, serviceURL string) error {
	client := &http.Client{Transport: new(http.Transport)}
	defer client.CloseIdleConnections()
	for _, step := range []struct {
		what        string
		first, last int
		want        int
	}{
		{"new names, on the service's key", 1, 60, http.StatusOK},
		{"new names, on the spare key", 61, 120, http.StatusOK},
		{"new names, while both keys are silent", 121, 125, http.StatusServiceUnavailable},
		{"known names, from the cache", 1, 120, http.StatusOK},
	} {
		var outcome string
		for i := step.first; i <= step.last; i++ {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint(serviceURL, "/users/user", i), nil)
			if err != nil {
				return err
			}
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is reused
			resp.Body.Close()
			if resp.StatusCode != step.want {
				return fmt.Errorf("%s: user%d got %s, want %d", step.what, i, resp.Status, step.want)
			}
			outcome = resp.Status
			if wait := resp.Header.Get("Retry-After"); wait != "" {
				outcome += ", Retry-After: " + wait
			}
		}
		fmt.Fprintf(out, "%3d %s: %s\n", step.last-step.first+1, step.what, outcome)
	}
	return nil
}
