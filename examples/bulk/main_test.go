package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestLookUp(t *testing.T) {
	rig.Long(t)
	for _, c := range []struct {
		name    string
		handler http.Handler
		spent   bool
		want    string
	}{
		{"clean", nil, false, "100 calls, 10000 credits, 2 rounds of the quota\n" +
			"one by one:    10000 calls, 10000 credits, 200 rounds\nserved 10000, refused 0, lost 0\n"},
		{"refused", nil, true, "served 10000, refused 1, lost 0\n"},
		{"lost", http.NotFoundHandler(), false, "served 0, refused 0, lost 10000\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 50, Handler: c.handler})
			for i := 0; c.spent && i < 50; i++ {
				if resp, err := server.Client().Get("/"); err == nil {
					resp.Body.Close()
				}
			}
			var out strings.Builder
			err := lookUp(t.Context(), &out, io.Discard, madeUpNames(10_000), unifapitest.Key, inMemory(server)...)
			if !strings.HasSuffix(out.String(), c.want) || (err == nil) != (c.name == "clean") {
				t.Errorf("%s: got %v and\n%s", c.name, err, &out)
			}
			if c.name == "clean" && !strings.Contains(out.String(), "quota 0/50, silent for") {
				t.Errorf("no silence was shown in\n%s", &out)
			}
		})
	}
}

func TestOneByOneCountsEachNameOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{})
		var out strings.Builder
		err := lookUp(t.Context(), &out, io.Discard, []string{"ada", "bob", "ada"}, unifapitest.Key, inMemory(server)...)
		if err != nil || !strings.Contains(out.String(), "one by one:    2 calls, 2 credits") {
			t.Errorf("got %v and\n%s", err, &out)
		}
	})
}

func inMemory(server *unifapitest.Server) []unifapi.Option {
	return []unifapi.Option{
		unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Transport()), unifapi.WithPrivatePacer(),
	}
}

func TestTimeToFinish(t *testing.T) {
	rig.Long(t)
	for _, latency := range []time.Duration{250 * time.Millisecond, 2 * time.Second, 10 * time.Second} {
		t.Run(latency.String(), func(t *testing.T) { checkTimeToFinish(t, latency) })
	}
}

func checkTimeToFinish(t *testing.T, latency time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		// The extra microsecond keeps answers from arriving in the very instant in which a line
		// is drawn, when some would have been counted and others not.
		server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: latency + time.Microsecond})
		var out strings.Builder
		start := time.Now()
		names := madeUpNames(27_000)
		if err := lookUp(t.Context(), &out, io.Discard, names, unifapitest.Key, inMemory(server)...); err != nil {
			t.Fatal(err)
		}
		// There is a line a second, and each is rounded to a second.
		shown := 0
		for i, line := range strings.Split(out.String(), "\n") {
			if text, ok := strings.CutSuffix(line, " to go"); ok {
				shown++
				got, _ := time.ParseDuration(text[strings.LastIndex(text, " ")+1:])
				want := time.Since(start) - time.Duration(i+1)*time.Second
				if (got - want).Abs() > max(want/10, time.Second+latency) {
					t.Errorf("at a latency of %v, with %v to go, it showed %v", latency, want, got)
				}
			}
		}
		if shown < 200 {
			t.Errorf("only %d lines showed a time", shown)
		}
	})
}

func TestNoKeyStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{})
		var out strings.Builder
		err := lookUp(t.Context(), &out, io.Discard, madeUpNames(30_000), "", inMemory(server)...)
		if err == nil || !strings.Contains(err.Error(), "no API key") || !strings.Contains(out.String(), "stopped with") {
			t.Errorf("got %v and\n%s", err, &out)
		}
	})
}
