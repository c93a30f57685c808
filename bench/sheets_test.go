//go:build linux

package bench

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// lookupKind is a sample operation that has a batch form.
type lookupKind struct {
	field         string
	modulus       uint32 // the field holds a checksum of the value, modulo this
	most, minimum int    // values and credits, of a batch
}

var (
	handleLookup  = lookupKind{field: "followers_count", modulus: 1000, most: 100, minimum: 1}
	keywordLookup = lookupKind{field: "search_volume", modulus: 100_000, most: 700, minimum: 50}
)

// sheet has n rows, of which 2% are missing and 5% repeat an earlier one.
func (l lookupKind) sheet(n int) sheet {
	s := sheet{field: l.field}
	for i := range n {
		switch {
		case i%50 == 7:
			s.rows = append(s.rows, sheetRow{cell: fmt.Sprint("missing", i)})
		case i%20 == 19:
			s.rows = append(s.rows, s.rows[i/40*20])
		default:
			name := fmt.Sprint("name", i)
			s.rows = append(s.rows, sheetRow{name, []string{fmt.Sprint(crc32.ChecksumIEEE([]byte(name)) % l.modulus)}})
		}
	}
	batches := l.grouped(s).rows
	credits := 0
	for _, batch := range batches {
		credits += max(len(batch.want), l.minimum)
	}
	s.least = leastBill(len(batches), credits)
	return s
}

// grouped drops the repeats in s, and joins the rest into rows that each hold a full batch.
func (l lookupKind) grouped(s sheet) sheet {
	seen := map[string]bool{}
	var distinct []sheetRow
	for _, row := range s.rows {
		if !seen[row.cell] {
			seen[row.cell] = true
			distinct = append(distinct, row)
		}
	}
	s.rows = nil
	for batch := range slices.Chunk(distinct, l.most) {
		var cells, want []string
		for _, row := range batch {
			cells, want = append(cells, row.cell), append(want, row.want...)
		}
		s.rows = append(s.rows, sheetRow{strings.Join(cells, ","), want})
	}
	return s
}

const (
	accounts       = 100
	mostPostsAWeek = 21
)

// timelines serves the posts of accounts that each write from 1 to mostPostsAWeek a week.
type timelines struct {
	weeks atomic.Int64 // that have passed
}

// startOfWeek counts from long ago, since --new trusts no date in the future.
func startOfWeek(week int) time.Time { return time.Date(2022, 1, 3+7*week, 0, 0, 0, 0, time.UTC) }

type datedPost struct {
	ID      string    `json:"id"`
	Text    string    `json:"text"`
	Created time.Time `json:"created_at"`
}

// posts returns those of an account from the start of a week on, newest first.
func (t *timelines) posts(account, fromWeek int) (posts []datedPost) {
	each := 1 + account%mostPostsAWeek
	for n := int(t.weeks.Load())*each - 1; n >= fromWeek*each; n-- {
		created := startOfWeek(n / each).Add(time.Duration(1+n%each) * 7 * time.Hour)
		id := fmt.Sprint(account*100_000 + n)
		posts = append(posts, datedPost{id, "Post " + id, created})
	}
	return posts
}

func (t *timelines) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	account, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/x/users/"), "/tweets"))
	must(err)
	unifapitest.ReplyPage(w, r, t.posts(account, 0))
}

// sheet wants each account's posts from the start of a week on, but no more than limit. The least
// bill is that of a client that knows beforehand how many there are.
func (t *timelines) sheet(fromWeek, limit int) sheet {
	s := sheet{field: "text"}
	calls, credits := 0, 0
	for account := 1; account <= accounts; account++ {
		row := sheetRow{cell: strconv.Itoa(account)}
		posts := t.posts(account, fromWeek)
		for _, post := range posts[:min(len(posts), limit)] {
			row.want = append(row.want, post.Text)
		}
		s.rows = append(s.rows, row)
		calls += (len(row.want) + 99) / 100
		credits += len(row.want)
	}
	s.least = leastBill(calls, credits)
	return s
}
