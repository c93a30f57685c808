package sqlitestore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

// The second run of a job finds the answer that the first one paid for.
func ExampleOpen() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	api := unifapitest.NewMemoryServer(unifapitest.Config{})

	job := func() error {
		store, err := sqlitestore.Open(filepath.Join(folder, "unifapi.db"))
		if err != nil {
			return err
		}
		defer store.Close()
		client := api.Client(unifapi.WithStore(store), unifapi.WithCache(store, 24*time.Hour))
		_, err = unifapi.Get[struct{}](context.Background(), client, "/x/users/by/username/ada", nil)
		return err
	}
	for range 2 {
		if err := job(); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("calls paid for:", api.Counts().Served)
	// Output: calls paid for: 1
}
