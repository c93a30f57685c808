package memstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/memstore"
	"github.com/unifapi/unifapi/unifapitest"
)

func ExampleNew() {
	api := unifapitest.NewMemoryServer(unifapitest.Config{})
	client := api.Client(unifapi.WithCache(memstore.New(64<<20), time.Hour))
	for range 3 {
		if _, err := unifapi.Get[struct{}](context.Background(), client, "/x/users/by/username/ada", nil); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("calls paid for:", api.Counts().Served)
	// Output: calls paid for: 1
}
