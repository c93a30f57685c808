package bench

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
)

type post struct {
	ID       string `json:"id"`
	Text     string `json:"text"`
	AuthorID string `json:"author_id"`
	Likes    int    `json:"likes"`
}

// pageOf returns a last page of about size bytes.
func pageOf(size int) []byte {
	var b bytes.Buffer
	b.WriteString(`{"request_id":"unif_0a1b","data":[`)
	for i := 0; b.Len() < size-200; i++ {
		fmt.Fprintf(&b, `{"id":"90000%d","text":"A post of an ordinary length, number %d.","author_id":"101","likes":%d},`, i, i, i)
	}
	b.Truncate(b.Len() - 1)
	b.WriteString(`],"pagination":{"has_more":false,"next_cursor":null},` +
		`"billing":{"credits_charged":20,"records_charged":20,"balance_remaining":980,"truncated_due_to_balance":false}}`)
	return b.Bytes()
}

// readAndDecode is the base: it reads the body, and decodes it once.
func readAndDecode[T any](client *http.Client) {
	resp, err := client.Get("/x/users/101/tweets")
	must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(err)
	var envelope struct {
		RequestID  string `json:"request_id"`
		Data       T
		Pagination unifapi.Pagination
		Billing    unifapi.Billing
	}
	must(json.Unmarshal(body, &envelope))
}

// "Pages" is a page that more pages follow, which is hashed to detect a repeat.
func BenchmarkTyped(b *testing.B) {
	for _, page := range []struct {
		name        string
		size, calls int
	}{{"1KiB", 1 << 10, 500}, {"10MiB", 10 << 20, 1}} {
		client := clientOver(canned(http.Header{}, pageOf(page.size)))
		repeat := func(f func()) func() {
			return func() {
				for range page.calls {
					f()
				}
			}
		}
		base := repeat(func() { readAndDecode[[]post](client) })
		b.Run("Get/"+page.name, func(b *testing.B) {
			compare(b, page.calls, repeat(func() {
				_, err := unifapi.Get[[]post](b.Context(), client, "/x/users/101/tweets", nil)
				must(err)
			}), base)
		})
		b.Run("List/"+page.name, func(b *testing.B) {
			compare(b, page.calls, repeat(func() {
				for _, err := range unifapi.List[post](b.Context(), client, "/x/users/101/tweets", nil) {
					must(err)
				}
			}), base)
		})
		more := bytes.Replace(pageOf(page.size), []byte(`false,"next_cursor":null`), []byte(`true,"next_cursor":"c2"`), 1)
		pagedClient := clientOver(canned(http.Header{}, more))
		b.Run("Pages/"+page.name, func(b *testing.B) {
			compare(b, page.calls, repeat(func() {
				for _, err := range unifapi.Pages[post](b.Context(), pagedClient, "/x/users/101/tweets", nil, "") {
					must(err)
					break
				}
			}), base)
		})
	}
}

// allocatedMiB returns all that one run of f allocates, which bounds its peak.
func allocatedMiB(b *testing.B, f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range b.N {
		f()
	}
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / float64(b.N) / (1 << 20)
}

// serving returns a client of a loopback server that always answers with body.
func serving(b *testing.B, header http.Header, body []byte) *http.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), header)
		_, _ = w.Write(body)
	}))
	b.Cleanup(server.Close)
	return unifapi.NewClient("key-for-benchmarks", unifapi.WithBaseURL(server.URL), unifapi.WithPrivatePacer())
}

func comparePageMemory[T any](client *http.Client) func(*testing.B) {
	return func(b *testing.B) {
		ours := allocatedMiB(b, func() {
			_, err := unifapi.Get[T](b.Context(), client, "/x/users/101/tweets", nil)
			must(err)
		})
		b.ReportMetric(ours, "MiB/call")
		b.ReportMetric(ours/allocatedMiB(b, func() { readAndDecode[T](client) }), "x-base")
	}
}

// BenchmarkResponseMemory measures a page just under the size limit, and a gzip
// body that expands to 800 MiB. Run it with -benchtime 1x.
func BenchmarkResponseMemory(b *testing.B) {
	page := pageOf(63 << 20)
	sized := serving(b, http.Header{"Content-Length": {strconv.Itoa(len(page))}}, page)
	b.Run("63MiB/structs", comparePageMemory[[]post](sized))
	b.Run("63MiB/any", comparePageMemory[any](sized))
	b.Run("63MiB/raw", comparePageMemory[json.RawMessage](sized))
	b.Run("63MiB/raw-chunked", comparePageMemory[json.RawMessage](serving(b, nil, page)))

	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, err := w.Write(bytes.Repeat([]byte(" "), 1<<20))
	must(errors.Join(err, w.Close()))
	bomb := serving(b, http.Header{"Content-Encoding": {"gzip"}}, bytes.Repeat(member.Bytes(), 800))
	b.Run("gzip-bomb", func(b *testing.B) {
		b.ReportMetric(allocatedMiB(b, func() {
			_, err := unifapi.Get[[]post](b.Context(), bomb, "/x/users/101/tweets", nil)
			if err == nil || !strings.Contains(err.Error(), "64 MiB") {
				b.Fatalf("got %v, want the size limit", err)
			}
		}), "MiB/call")
	})
}
