package replay_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

// expandsTo returns gzip data that expands to so many MiB.
func expandsTo(mib int) string { return strings.Repeat(gzipped(strings.Repeat("a", 1<<20)), mib) }

func TestContentsOverTheLimitAreRefused(t *testing.T) {
	thrice := func(content string) string {
		return har(slices.Repeat([]string{entry(origin, ok200(content, "Content-Encoding: gzip"))}, 3)...)
	}
	for name, text := range map[string]string{
		"compressed": thrice(`{"encoding":"base64","text":"` + inBase64(expandsTo(90)) + `"}`),
		"wire":       thrice(`{"text":"a","_unifapiWire":"` + inBase64(expandsTo(90)) + `"}`),
		"attached":   thrice(`{"_file":"huge"}`),
	} {
		path := write(t, text)
		huge := filepath.Join(filepath.Dir(path), "huge")
		must(t, os.WriteFile(huge, nil, 0o600))
		must(t, os.Truncate(huge, 256<<20))
		if _, err := replay.Load(path); !strings.Contains(fmt.Sprint(err), "256 MiB") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAFullRecorderDeliversThePaidCallAndBuysNoMore(t *testing.T) {
	body, calls, path := expandsTo(257), 0, write(t, "earlier")
	recorder := replay.Record(path, upstream(func(w http.ResponseWriter, _ *http.Request) {
		calls++
		w.Header().Set("Content-Encoding", "gzip")
		fmt.Fprint(w, body)
	}))
	if got := call(over(recorder), secret, "GET "+origin); got.err != nil || got.body != body {
		t.Errorf("got %d bytes and %v", len(got.body), got.err)
	}
	if err := call(over(recorder), secret, "GET "+origin).err; !errors.Is(err, unifapi.ErrNotSent) || calls != 1 {
		t.Errorf("got %v after %d calls", err, calls)
	}
	if err := recorder.Close(); !strings.Contains(fmt.Sprint(err), "256 MiB") || read(t, path) != "earlier" {
		t.Errorf("Close gave %v", err)
	}
}
