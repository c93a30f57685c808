package unifapitest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func replyHello(w http.ResponseWriter, r *http.Request) { unifapitest.Reply(w, r, []string{"hello"}) }

func TestReplyBillsUntilTheBalanceIsGone(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 2, Handler: http.HandlerFunc(replyHello)})
	for _, left := range []float64{1, 0} {
		want := unifapi.Billing{CreditsCharged: 1, RecordsCharged: 1, BalanceRemaining: left}
		if a := ask(t, server, "/any", "", ""); a.Status != 200 || string(a.Data) != `["hello"]` || a.Billing != want {
			t.Errorf("got %+v, want the record and %+v", a, want)
		}
	}
	a := ask(t, server, "/any", "", "")
	if a.Status != 402 || a.Error.Type != "insufficient_credits" || a.Data != nil || server.Counts().Charged != 2 {
		t.Errorf("with no balance, got %+v and %+v", a, server.Counts())
	}
}

func TestReplyOutsideAServerPanics(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "Handler of a Server") {
			t.Errorf("got %s", got)
		}
	}()
	replyHello(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
}

func TestReplyErrorIsFree(t *testing.T) {
	const message = `No "such" <user>.`
	server := unifapitest.NewMemoryServer(unifapitest.Config{MinCredits: 10,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			unifapitest.ReplyError(w, http.StatusNotFound, "not_found", message)
		})})
	a := ask(t, server, "/any", "", "")
	if a.Status != 404 || a.Error.Type != "not_found" || a.Error.Message != message ||
		server.Counts() != (unifapitest.Counts{Served: 1}) {
		t.Errorf("got %+v and %+v", a, server.Counts())
	}
}

func TestBilling(t *testing.T) {
	type config = unifapitest.Config
	for name, c := range map[string]struct {
		config
		listed                int
		maxCredits            string
		status, rows, credits int
		truncated             bool
	}{
		"a credit a record":           {config{}, 20, "", 200, 20, 20, false},
		"an empty page":               {config{}, 0, "", 200, 0, 0, false},
		"a low balance":               {config{Credits: 7}, 20, "", 200, 7, 7, true},
		"under the minimum":           {config{MinCredits: 50}, 20, "", 200, 20, 50, false},
		"over the minimum":            {config{MinCredits: 10}, 20, "", 200, 20, 20, false},
		"an empty page and a minimum": {config{MinCredits: 10}, 0, "", 200, 0, 10, false},
		"a balance under the minimum": {config{MinCredits: 50, Credits: 49}, 20, "", 402, 0, 0, false},
		"a cap that is met":           {config{RefuseOverCap: true}, 20, "20", 200, 20, 20, false},
		"a cap cuts with no sign":     {config{}, 20, "5", 200, 5, 5, false},
		"a cap with a fraction":       {config{}, 20, "5.9", 200, 5, 5, false},
		"a cap refuses":               {config{RefuseOverCap: true}, 20, "19", 402, 0, 0, false},
		"a cap of 0":                  {config{}, 20, "0", 402, 0, 0, false},
		"a cap under the minimum":     {config{MinCredits: 50}, 20, "49", 402, 0, 0, false},
		"a balance under the cap":     {config{Credits: 3}, 20, "5", 200, 3, 3, true},
		"dearer records":              {config{PriceFactor: 3}, 20, "", 200, 20, 60, false},
		"a dearer minimum":            {config{PriceFactor: 3, MinCredits: 50}, 20, "", 200, 20, 150, false},
		"a cap cuts dearer records":   {config{PriceFactor: 3}, 20, "20", 200, 6, 18, false},
		"a cap refuses them":          {config{PriceFactor: 3, RefuseOverCap: true}, 20, "59", 402, 0, 0, false},
		"a balance cuts them":         {config{PriceFactor: 3, Credits: 20}, 20, "", 200, 6, 18, true},
	} {
		t.Run(name, func(t *testing.T) {
			c.Handler = listing(c.listed)
			server := unifapitest.NewMemoryServer(c.config)
			a := ask(t, server, "/any", "", c.maxCredits)
			var rows []int
			_ = json.Unmarshal(a.Data, &rows) // an error has none
			if b := a.Billing; a.Status != c.status || len(rows) != c.rows || b.RecordsCharged != c.rows ||
				b.TruncatedDueToBalance != c.truncated ||
				b.CreditsCharged != float64(c.credits) || server.Counts().Charged != c.credits {
				t.Errorf("got status %d, %d rows, %+v and %+v", a.Status, len(rows), b, server.Counts())
			}
		})
	}
}

func TestCallThatIsCutOffIsBilled(t *testing.T) {
	// cutOff makes a call, and cancels it once arrived returns.
	cutOff := func(t *testing.T, server *unifapitest.Server, arrived func()) {
		ctx, cancel := context.WithCancel(t.Context())
		go func() { arrived(); cancel() }()
		_, err := unifapi.Get[struct{}](ctx, server.Client(), "/x/users/101", nil)
		server.Close() // which waits for the handler
		got := server.Counts()
		if !errors.Is(err, context.Canceled) || got != (unifapitest.Counts{Served: 1, Charged: 1}) {
			t.Errorf("got %v and %+v", err, got)
		}
	}
	config := unifapitest.Config{Latency: time.Minute}
	t.Run("in memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			cutOff(t, unifapitest.NewMemoryServer(config), func() { time.Sleep(time.Second) })
		})
	})
	t.Run("on loopback", func(t *testing.T) {
		server := unifapitest.NewServer(config)
		cutOff(t, server, func() {
			for server.Counts().Served == 0 && t.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
		})
	})
}
