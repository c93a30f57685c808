package unifapi_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

// A job stops at its limit, however much work it has left.
func ExampleMeter() {
	server := unifapitest.NewMemoryServer(unifapitest.Config{}) // a lookup costs one credit
	meter := &unifapi.Meter{Limit: 25}
	client := server.Client(unifapi.WithMeter(meter))

	for id := range 1000 {
		_, err := unifapi.Get[User](context.Background(), client, fmt.Sprint("/x/users/", id+1), nil)
		if errors.Is(err, unifapi.ErrSpendLimit) {
			fmt.Println("stopped after", id, "lookups")
			break
		} else if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("spent", meter.Spent(), "credits")
	// Output:
	// stopped after 25 lookups
	// spent 25 credits
}
