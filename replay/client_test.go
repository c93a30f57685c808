package replay_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestRecordModes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.har")
	calls := 0
	counter := replay.WithUpstream(upstream(func(w http.ResponseWriter, _ *http.Request) {
		calls++
		fmt.Fprint(w, calls)
	}))
	for _, c := range []struct{ mode, key, body, failure string }{
		{"", secret, "", "UNIFAPI_RECORD=1 go test"},
		{"yes", secret, "", "use 1"},
		{"1", "", "", "UNIFAPI_API_KEY"},
		{"1", secret, "1", ""},
		{"1", "", "1", ""},
		{"all", secret, "2", ""},
		{"", "", "2", ""},
	} {
		t.Setenv("UNIFAPI_RECORD", c.mode)
		t.Setenv("UNIFAPI_API_KEY", c.key)
		var got result
		test := asTest(t, func(t testing.TB) { got = call(replay.Client(t, path, counter), "", "GET /x") })
		if got.body != c.body || test.failed != (c.failure != "") || !strings.Contains(test.messages, c.failure) {
			t.Errorf("%+v: got %+v and %q", c, got, test.messages)
		}
	}
}

func TestRecordingIsPacedWithTheProcess(t *testing.T) {
	t.Setenv("UNIFAPI_RECORD", "1")
	t.Setenv("UNIFAPI_API_KEY", "a-key-for-this-test-alone")
	synctest.Test(t, func(t *testing.T) {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1})
		for range 2 {
			path := filepath.Join(t.TempDir(), "a.har")
			call(replay.Client(t, path, replay.WithUpstream(server.Transport())), "", "GET /x")
		}
		if got := server.Counts(); got.Served != 2 || got.Refused != 0 {
			t.Errorf("the server saw %+v", got)
		}
	})
}

func TestAFailedTestLeavesTheEarlierFile(t *testing.T) {
	t.Setenv("UNIFAPI_RECORD", "all")
	t.Setenv("UNIFAPI_API_KEY", secret)
	t.Setenv("TMPDIR", t.TempDir())
	for name, end := range map[string]func(testing.TB){
		"Fatal": func(t testing.TB) { t.Fatal("no") },
		"panic": func(testing.TB) { panic("no") },
	} {
		path := write(t, "earlier")
		test := asTest(t, func(t testing.TB) {
			call(replay.Client(t, path, replay.WithUpstream(upstream(echo))), "", "GET /paid")
			end(t)
		})
		kept := regexp.MustCompile(`are in (.*)\)`).FindStringSubmatch(test.messages)
		if read(t, path) != "earlier" || kept == nil || !strings.Contains(read(t, kept[1]), "/paid") {
			t.Errorf("%s: the file holds %q, after %q", name, read(t, path), test.messages)
		}
	}
}

// recordWithRefusals records 300 calls, before which someone else spent the quota.
func recordWithRefusals(t *testing.T) (path string, took time.Duration) {
	path = filepath.Join(t.TempDir(), "a.har")
	server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: http.HandlerFunc(echo)})
	for range 60 {
		call(over(server.Transport()), unifapitest.Key, "GET "+origin)
	}
	recorder := replay.Record(path, server.Transport())
	took = makeCalls(t, server.Client(unifapi.WithTransport(recorder)))
	if err := recorder.Close(); err != nil || server.Counts().Refused == 0 {
		t.Fatalf("%v, with %+v", err, server.Counts())
	}
	return path, took
}

func makeCalls(t *testing.T, client *http.Client) time.Duration {
	start := time.Now()
	for i := range 300 {
		if got := call(client, "", fmt.Sprint("GET /", i)); got.body != fmt.Sprintf("/%d ", i) {
			t.Fatalf("call %d: %+v", i, got)
		}
	}
	return time.Since(start)
}

func TestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, live := recordWithRefusals(t)
		client := replay.Client(t, path)
		client.Timeout = time.Second
		if took := makeCalls(t, client); took != 0 {
			t.Errorf("Client waited %v", took)
		}
		paced := unifapi.NewClient("any", unifapi.WithTransport(load(t, path).Transport), unifapi.WithPrivatePacer())
		if took := makeCalls(t, paced); took != live || live < 5*time.Minute {
			t.Errorf("a paced replay took %v, and the live run %v", took, live)
		}
	})
}

func TestNoRecordingIsLostToAnother(t *testing.T) {
	t.Setenv("UNIFAPI_RECORD", "all")
	t.Setenv("UNIFAPI_API_KEY", secret)
	path := write(t, "earlier")
	test := asTest(t, func(t testing.TB) {
		replay.Client(t, path, replay.WithUpstream(upstream(echo)))
		replay.Client(t, path, replay.WithUpstream(upstream(echo)))
	})
	if !strings.Contains(test.messages, "its own file") {
		t.Errorf("two recordings of one file gave %q", test.messages)
	}
	test = asTest(t, func(t testing.TB) { replay.Client(t, path, replay.WithUpstream(upstream(echo))) })
	if test.failed || read(t, path) != "earlier" {
		t.Errorf("a test with no calls gave %q, and left %q", test.messages, read(t, path))
	}
}

func TestParallelReplaysOfOneFile(t *testing.T) {
	path := write(t, har(entry(origin, `{"status":429,"headers":[{"name":"Retry-After","value":"500"}]}`), good))
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			if got := call(replay.Client(t, path), "", "GET /"); got.status != http.StatusOK {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestARelativePathSurvivesAChangeOfDirectory(t *testing.T) {
	t.Setenv("UNIFAPI_RECORD", "1")
	t.Setenv("UNIFAPI_API_KEY", secret)
	named := t.TempDir()
	t.Chdir(named)
	recorder := replay.Record("record.har", upstream(echo))
	asTest(t, func(test testing.TB) {
		client := replay.Client(test, "client.har", replay.WithUpstream(upstream(echo)))
		t.Chdir(t.TempDir())
		call(client, "", "GET /")
	})
	must(t, recorder.Close())
	load(t, filepath.Join(named, "record.har"))
	load(t, filepath.Join(named, "client.har"))
}
