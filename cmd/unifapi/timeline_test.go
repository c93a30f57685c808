package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// ampleQuota is never used up, so that no run waits.
const ampleQuota = 1_000_000

// post is a row of a timeline.
type post struct {
	ID        string `json:"id"`
	CreatedAt string `json:"created_at"`
}

// day returns the date of each account's nth post.
func day(n int) string {
	return time.Date(2024, time.January, n, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
}

// posts returns an account's posts from the newest number down to the oldest.
func posts(account string, newest, oldest int) []post {
	rows := []post{}
	for n := newest; n >= oldest; n-- {
		rows = append(rows, post{fmt.Sprint(account, "-", n), day(n) + "T12:00:00Z"})
	}
	return rows
}

// timelines serves /PLATFORM/users/ACCOUNT/…, where each account has posted once a day.
type timelines struct {
	days atomic.Int64
	// arrange changes a listing that runs newest first.
	arrange func([]post) []post
	// resize changes the number of rows that a page of X's was asked for.
	resize func(int) int
}

var nextCursor = regexp.MustCompile(`"after-\d+"`)

// ServeHTTP gives cursors that count the rows still to come, so that new posts do not move them.
func (tl *timelines) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rows := posts(accountOf(r), int(tl.days.Load()), 1)
	if tl.arrange != nil {
		rows = tl.arrange(rows)
	}
	query := r.URL.Query()
	if left, err := strconv.Atoi(cmp.Or(query.Get("pagination_token"), query.Get("cursor"))); err == nil {
		rows = rows[len(rows)-left:]
	}
	query.Del("pagination_token")
	query.Del("cursor")
	if size, err := strconv.Atoi(query.Get("max_results")); err == nil && tl.resize != nil {
		query.Set("max_results", strconv.Itoa(tl.resize(size)))
	}
	r.URL.RawQuery = query.Encode()
	page := httptest.NewRecorder()
	unifapitest.ReplyPage(page, r, rows)
	body := page.Body.String()
	w.WriteHeader(page.Code)
	fmt.Fprint(w, nextCursor.ReplaceAllString(body, fmt.Sprintf(`"%d"`, len(rows)-strings.Count(body, `"id":`))))
}

func accountOf(r *http.Request) string { return strings.Split(r.URL.Path, "/")[3] }

// newTimelines returns a shell in which ids.txt lists the accounts.
func newTimelines(t *testing.T, tl *timelines, days int, accounts ...string) *shell {
	tl.days.Store(int64(days))
	s := newShell(t, unifapitest.Config{Quota: ampleQuota, Handler: tl})
	s.list(accounts...)
	return s
}

// list writes ids.txt.
func (s *shell) list(values ...string) { s.write("ids.txt", strings.Join(values, "\n")+"\n") }

// tweets returns the arguments of a job that writes the posts of ids.txt to out.jsonl.
func tweets(flags ...string) []string {
	return append([]string{"bulk", "/x/users/{id}/tweets", "ids.txt", "--out", "out.jsonl"}, flags...)
}

// with returns args and more, and leaves args as it was.
func with(args []string, more ...string) []string { return slices.Concat(args, more) }

// postLines returns the output for accounts that each have the same numbers of posts.
func postLines(newest, oldest int, accounts ...string) (output string) {
	for _, account := range accounts {
		data, _ := json.Marshal(posts(account, newest, oldest))
		output += fmt.Sprintf(`{"input":{"id":%q},"data":%s}`+"\n", account, data)
	}
	return output
}

// bill is what the API served and charged during a run.
type bill struct{ calls, credits int }

// billed is like run, and also returns the run's bill.
func (s *shell) billed(wantStatus int, args ...string) (*process, bill) {
	s.t.Helper()
	before := s.api.Counts()
	p := s.run(wantStatus, args...)
	after := s.api.Counts()
	return p, bill{after.Served - before.Served, after.Charged - before.Charged}
}

// buy makes a run that must succeed, with exactly that bill.
func (s *shell) buy(want bill, args ...string) *process {
	s.t.Helper()
	p, got := s.billed(0, args...)
	if got != want {
		s.t.Errorf("%q took %+v, want %+v", args, got, want)
	}
	return p
}
