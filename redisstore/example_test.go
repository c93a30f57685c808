package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"net/url"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/redisstore"
	"github.com/unifapi/unifapi/unifapitest"
)

func ExampleNew() {
	embedded, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer embedded.Close()
	rdb := redis.NewClient(&redis.Options{Addr: embedded.Addr()})
	defer rdb.Close()

	api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 2})
	for process := range 3 {
		client := api.Client(unifapi.WithStore(redisstore.New(rdb)))
		client.Timeout = 30 * time.Second
		_, err := unifapi.Get[struct{}](context.Background(), client, "/x/users/by/username/"+url.PathEscape("ada"), nil)
		_, mustWait := unifapi.RetryAfter(err)
		fmt.Println("process", process, "must wait:", mustWait)
	}
	fmt.Println("refused:", api.Counts().Refused)
	// Output:
	// process 0 must wait: false
	// process 1 must wait: false
	// process 2 must wait: true
	// refused: 0
}
