package bench

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/unifapi/unifapi/unifapitest"
)

// The base is the same calls, straight to unifapitest on loopback, under a quota that does
// not bind. Ours go through the built program, with its SQLite store. A lookup can be
// batched, and a listing cannot. The times are per call, as one caller sees them.
func BenchmarkProxy(b *testing.B) {
	const each = 25
	server := unifapitest.NewServer(unifapitest.Config{Quota: 1e9, Credits: 1e9})
	defer server.Close()
	proxyURL := startProxy(b, server.URL)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	defer client.CloseIdleConnections()

	var id atomic.Int64 // no two calls are equal, so none is merged
	for _, kind := range []struct{ name, path string }{{"lookup", "/x/users/1%d"}, {"listing", "/x/users/1%d/tweets"}} {
		for _, callers := range []int{1, 32} {
			calls := func(baseURL, authorization string) func() {
				return func() {
					var wg sync.WaitGroup
					for range callers {
						wg.Go(func() {
							for range each {
								call(b.Context(), client, baseURL+fmt.Sprintf(kind.path, id.Add(1)), authorization)
							}
						})
					}
					wg.Wait()
				}
			}
			b.Run(fmt.Sprint(kind.name, "/", callers, "-callers"), func(b *testing.B) {
				compare(b, each, calls(proxyURL, "Bearer ours"), calls(server.URL, "Bearer bare"))
			})
		}
	}
}

// startProxy builds the program, runs its proxy until the benchmark ends, and returns its URL.
func startProxy(b *testing.B, baseURL string) string {
	dir := b.TempDir()
	program := filepath.Join(dir, "unifapi.exe") // Windows needs the suffix
	if out, err := exec.CommandContext(b.Context(), "go", "-C", "..", "build", "-o", program, "./cmd/unifapi").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	cmd := exec.CommandContext(b.Context(), program, "proxy", "--log", "off", "--listen", "127.0.0.1:0")
	cmd.Env = append(os.Environ(), "UNIFAPI_BASE_URL="+baseURL, "UNIFAPI_STATE_DIR="+dir)
	stderr, err := cmd.StderrPipe()
	must(err)
	must(cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() }) // the context has ended it
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	found := regexp.MustCompile(`listening on (\S+),`).FindStringSubmatch(line)
	if found == nil {
		b.Fatalf("the proxy said %q", line)
	}
	return found[1]
}
