package main

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestLookUp(t *testing.T) {
	for _, c := range []struct {
		name, key string
		spent     bool
		want      string
	}{
		{"clean", unifapitest.Key, false, "served 100, refused 0, lost 0\n"},
		{"refused", unifapitest.Key, true, "served 100, refused 1, lost 0\n"},
		{"lost", "wrong", false, "served 0, refused 0, lost 100\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 50, Keys: []string{unifapitest.Key}})
			for i := 0; c.spent && i < 50; i++ {
				if resp, err := server.Client().Get("/"); err == nil {
					resp.Body.Close()
				}
			}
			var names []string
			for i := range 100 {
				names = append(names, fmt.Sprint("user", i))
			}
			var out strings.Builder
			err := lookUp(t.Context(), &out, names, c.key,
				unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Transport()), unifapi.WithPrivatePacer())
			if !strings.HasSuffix(out.String(), c.want) || (err == nil) != (c.name == "clean") {
				t.Errorf("%s: got %v and\n%s", c.name, err, &out)
			}
			if c.name == "clean" && !strings.Contains(out.String(), "quota 0/50, silent for") {
				t.Errorf("no silence was shown in\n%s", &out)
			}
		})
	}
}
