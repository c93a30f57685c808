package integration

import (
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestWholeRecordsThatUseUpTheLimitDoNotLookCut(t *testing.T) {
	meteredModes.run(t, "", func(t *testing.T, m *mode) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: 200 * ms})
		client := m.client(server, unifapi.WithMeter(&unifapi.Meter{Limit: 2}))
		var calls sync.WaitGroup
		for _, url := range []string{"/x/users/1", "/x/users/2"} {
			calls.Go(func() {
				resp, err := client.Get(url)
				got := rig.Finish(resp, err)
				got.Want(t, 200)
				if err == nil && (resp.Header.Get("X-Unifapi-Cut-By-Spend-Limit") != "" || got.Parse().Billing.TruncatedDueToBalance) {
					t.Errorf("%s looks cut: %s", url, got.Body)
				}
			})
		}
		calls.Wait()
		if server.Counts().Charged != 2 {
			t.Errorf("the server saw %+v", server.Counts())
		}
	})
}
