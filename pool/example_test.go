package pool_test

import (
	"context"
	"fmt"
	"log"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/unifapitest"
)

type User struct{ Name string }

func ExampleMap() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()
	names := []string{"ada", "missing", "grace"}

	profile := func(ctx context.Context, name string) (*unifapi.Response[User], error) {
		return unifapi.Get[User](ctx, client, "/x/users/by/username/"+url.PathEscape(name), nil)
	}
	for result := range pool.Map(context.Background(), slices.Values(names), profile) {
		if result.Err != nil {
			fmt.Println(result.Index, result.Input, "failed")
			continue
		}
		fmt.Println(result.Index, result.Value.Data.Name)
	}
	// Unordered output:
	// 0 ADA
	// 1 missing failed
	// 2 GRACE
}

// A pool that you already have needs no change: the client does the pacing.
func Example_errgroup() {
	client := unifapitest.NewMemoryServer(unifapitest.Config{}).Client()
	names := []string{"ada", "grace"}

	users := make([]User, len(names))
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(64)
	for i, name := range names {
		group.Go(func() error {
			resp, err := unifapi.Get[User](ctx, client, "/x/users/by/username/"+url.PathEscape(name), nil)
			if err == nil {
				users[i] = resp.Data
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(users)
	// Output: [{ADA} {GRACE}]
}
