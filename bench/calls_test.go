package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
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

// The base fetches through the same client, reads the body, and decodes it once.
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
		base := repeat(func() {
			resp, err := client.Get("/x/users/101/tweets")
			must(err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			must(err)
			var envelope struct {
				RequestID  string `json:"request_id"`
				Data       []post
				Pagination unifapi.Pagination
				Billing    unifapi.Billing
			}
			must(json.Unmarshal(body, &envelope))
		})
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
	}
}
