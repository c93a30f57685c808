package replay_test

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

func TestAMissIsNotRetried(t *testing.T) {
	sends := 0
	path := write(t, har(entry(origin+"/refused", `{"status":429}`)))
	client := replay.Client(&fakeTest{TB: t}, path, replay.WithClientOptions(
		unifapi.WithServerErrorRetries(), unifapi.WithHook(func(e unifapi.Event) { sends = e.Attempt })))
	if got := call(client, "", "GET /other"); !errors.Is(got.err, unifapi.ErrNotSent) || sends != 1 {
		t.Errorf("got %v after %d sends", got.err, sends)
	}
	if got := call(client, "", "GET /refused"); got.status != http.StatusTooManyRequests {
		t.Errorf("a 429 that was not retried when recorded gave %+v", got)
	}
}

func TestAMissFailsTheTest(t *testing.T) {
	path := write(t, har(good, entry(origin+"/bodiless", `{"status":200,"content":{"size":5}}`),
		entry(origin+"/refused", `{"status":429}`), entry(origin+"/refused", `{"status":429}`),
		entry(origin+"/broken", `{"status":500}`)))
	for paths, want := range map[string]string{
		"/": "", "/refused": "", "/broken": "",
		"/other": "was not recorded", "/ /": "only 1", "/bodiless": "without its whole",
		"/refused /refused": "only 2", "/broken /broken": "only 1",
	} {
		var client *http.Client
		test := asTest(t, func(t testing.TB) {
			client = replay.Client(t, path)
			for path := range strings.FieldsSeq(paths) {
				var wg sync.WaitGroup
				wg.Go(func() { call(client, "", "GET "+path) })
				wg.Wait()
			}
		})
		if err := call(client, "", "GET /late").err; !errors.Is(err, unifapi.ErrNotSent) {
			t.Errorf("a miss after the test gave %v", err)
		}
		if test.failed != (want != "") || !strings.Contains(test.messages, want) ||
			strings.Contains(test.messages, "/late") {
			t.Errorf("%s: the test was told %q, want %q", paths, test.messages, want)
		}
	}
}
