package replay_test

import (
	"context"
	"fmt"
	"log"
	"net/url"
	"os"
	"path/filepath"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

func ExampleRecord() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "profile.har")
	show := func(key string, through unifapi.Option) {
		client := unifapi.NewClient(key, through, unifapi.WithPrivatePacer())
		profile := "/x/users/by/username/" + url.PathEscape("ada")
		resp, err := unifapi.Get[struct{ Name string }](context.Background(), client, profile, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(resp.Data.Name)
	}

	recorder := replay.Record(path, unifapitest.NewMemoryServer(unifapitest.Config{}).Transport())
	show("my-secret-key", unifapi.WithTransport(recorder))
	if err := recorder.Close(); err != nil {
		log.Fatal(err)
	}

	player, err := replay.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	show("any", unifapi.WithTransport(player))
	// Output:
	// ADA
	// ADA
}
