//go:build linux

package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/pool"
	"github.com/unifapi/unifapi/sqlitestore"
	"github.com/unifapi/unifapi/unifapitest"
)

// BenchmarkJobs reports what five ordinary jobs cost by the server's books, beside the least
// possible and, if it is on the PATH, beside qsv. It takes about 3 minutes, or half an hour
// with the vendor's window:
//
//	go test -run - -bench Jobs -benchtime 1x
//	go test -run - -bench Jobs -benchtime 1x -window 1m -timeout 1h
func BenchmarkJobs(b *testing.B) {
	program := buildCommand(b)
	b.Run("handles", func(b *testing.B) { benchmarkHandles(b, program) })
	b.Run("keywords", func(b *testing.B) { benchmarkKeywords(b, program) })
	b.Run("posts", func(b *testing.B) { benchmarkPosts(b, program) })
	b.Run("crawl", benchmarkCrawl)
	b.Run("threads", func(b *testing.B) { benchmarkThreads(b, program) })
}

// runJob runs a job in a new folder, against a new server.
func runJob(b *testing.B, name string, handler http.Handler, job func(d jobDir)) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			job(jobDir{b: b, path: b.TempDir(), books: openBooks(b, handler)})
		}
	})
}

func benchmarkHandles(b *testing.B, program string) {
	const path = "/x/users/by/username/{value}"
	fetch := func(d jobDir, path string) []string { return []string{"fetch", "--url-template", d.books.url + path} }
	small, large := handleLookup.sheet(300), handleLookup.sheet(10_000)
	runJob(b, "300/qsv", nil, func(d jobDir) { d.qsvAtOnce(small, fetch(d, path)...) })
	runJob(b, "300/qsv-rounds", nil, func(d jobDir) { d.qsvInRounds(small, fetch(d, path)...) })
	for _, s := range []sheet{small, large} {
		runJob(b, fmt.Sprint(len(s.rows), "/unifapi"), nil, func(d jobDir) { d.bulk(program, s, path) })
		runJob(b, fmt.Sprint(len(s.rows), "/qsv-grouped"), nil, func(d jobDir) {
			d.qsvInRounds(handleLookup.grouped(s), fetch(d, "/x/users/by?usernames={value}")...)
		})
	}
}

func benchmarkKeywords(b *testing.B, program string) {
	const path = "/seo/keywords/overview"
	fetchPost := func(d jobDir) []string {
		d.write("body.tpl", `{"keywords": {{ value | split(",") | list | tojson }}}`)
		return []string{"fetchpost", d.books.url + path, "--payload-tpl", "body.tpl"}
	}
	small, large := keywordLookup.sheet(300), keywordLookup.sheet(20_000)
	runJob(b, "300/qsv", nil, func(d jobDir) { d.qsvAtOnce(small, fetchPost(d)...) })
	runJob(b, "300/qsv-rounds", nil, func(d jobDir) { d.qsvInRounds(small, fetchPost(d)...) })
	for _, s := range []sheet{small, large} {
		runJob(b, fmt.Sprint(len(s.rows), "/unifapi"), nil, func(d jobDir) {
			d.bulk(program, s, path, "--data", `{"keywords":["{value}"]}`)
		})
		runJob(b, fmt.Sprint(len(s.rows), "/qsv-grouped"), nil, func(d jobDir) {
			d.qsvInRounds(keywordLookup.grouped(s), fetchPost(d)...)
		})
	}
}

// benchmarkPosts gets four weeks of posts, and then the fifth.
func benchmarkPosts(b *testing.B, program string) {
	const path, firstWeek = "/x/users/{value}/tweets", 200
	t := &timelines{}
	since := func(d jobDir) {
		t.weeks.Store(firstWeek + 4)
		d.bulk(program, t.sheet(firstWeek, math.MaxInt), path, "--since", startOfWeek(firstWeek).Format(time.DateOnly))
	}
	runJob(b, "since/unifapi", t, since)
	runJob(b, "new/unifapi", t, func(d jobDir) {
		since(d)
		d.books.nextJob()
		t.weeks.Add(1)
		all := t.sheet(firstWeek, math.MaxInt)
		all.least = t.sheet(firstWeek+4, math.MaxInt).least
		d.bulk(program, all, path, "--new")
	})

	// qsv follows no cursor, so it is given the smallest page that holds the busiest account's posts.
	fetch := func(d jobDir, from, to int) {
		t.weeks.Store(int64(to))
		template := fmt.Sprint(d.books.url, path, "?max_results=", (to-from)*mostPostsAWeek)
		filter := fmt.Sprintf("[.data[] | select(.created_at >= %q)]", startOfWeek(from).Format(time.DateOnly))
		d.qsvInRounds(t.sheet(from, math.MaxInt), "fetch", "--url-template", template, "--jaq", filter)
	}
	runJob(b, "since/qsv-rounds", t, func(d jobDir) { fetch(d, firstWeek, firstWeek+4) })
	runJob(b, "new/qsv-rounds", t, func(d jobDir) { fetch(d, firstWeek+4, firstWeek+5) })
}

const crawlRows = 150

// benchmarkCrawl is stopped by a limit of half its cost, and at once run again with enough.
func benchmarkCrawl(b *testing.B) {
	t := &timelines{}
	t.weeks.Store(200)
	s := t.sheet(0, crawlRows)
	runJob(b, "unifapi", t, func(d jobDir) {
		half := s.least.credits / 2
		_, err := d.crawl(s, half)
		if spent := d.books.bill().credits; !errors.Is(err, unifapi.ErrSpendLimit) || spent > half {
			d.b.Fatalf("under a limit of %d it spent %d, and ended with %v", half, spent, err)
		}
		answers, err := d.crawl(s, s.least.credits)
		must(err)
		s.judge(d.b, d.books.bill(), answers)
	})
}

// crawl shares nothing with an earlier run but the store's file.
func (d jobDir) crawl(s sheet, limit int) (answers []string, err error) {
	store, err := sqlitestore.Open(filepath.Join(d.path, "state.db"))
	must(err)
	defer store.Close()
	transport := unifapi.NewTransport(unifapitest.Key, unifapi.WithBaseURL(d.books.url), unifapi.WithPrivatePacer(),
		unifapi.WithStore(store), unifapi.WithCache(store, time.Hour),
		unifapi.WithMeter(&unifapi.Meter{Limit: float64(limit)}))
	client := &http.Client{Transport: transport}
	list := func(ctx context.Context, row sheetRow) (answer string, err error) {
		path := "/x/users/" + row.cell + "/tweets"
		for post, err := range unifapi.List[json.RawMessage](ctx, client, path, nil, unifapi.WithMaxRows(crawlRows)) {
			if err != nil {
				return "", err
			}
			answer += string(post)
		}
		return answer, nil
	}
	answers = make([]string, len(s.rows))
	for result := range pool.Map(d.b.Context(), slices.Values(s.rows), list) {
		answers[result.Index], err = result.Value, errors.Join(err, result.Err)
	}
	return answers, errors.Join(err, transport.Drain(d.b.Context()))
}

// benchmarkThreads looks up one handle at a time on each thread, with a client that knows only HTTP.
func benchmarkThreads(b *testing.B, program string) {
	s := handleLookup.sheet(10_000)
	for _, threads := range []int{64, 1000} {
		runJob(b, fmt.Sprint(threads, "/unifapi"), nil, func(d jobDir) {
			proxyURL := d.proxy(program)
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: threads}}
			defer client.CloseIdleConnections()
			answers := make([]string, len(s.rows))
			var group errgroup.Group
			group.SetLimit(threads)
			for i, row := range s.rows {
				group.Go(func() (err error) {
					answers[i], err = plainGet(d.b.Context(), client, proxyURL+"/x/users/by/username/"+row.cell)
					return err
				})
			}
			must(group.Wait())
			s.judge(d.b, d.books.bill(), answers)
		})
	}
}

// plainGet returns the body of a 200 or a 404.
func plainGet(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(err)
	req.Header.Set("Authorization", "Bearer "+unifapitest.Key)
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		return "", errors.New(resp.Status)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// jobDir is a folder in which programs run against a server that keeps their bill.
type jobDir struct {
	b     *testing.B
	path  string
	books *books
}

func (d jobDir) write(name, text string) {
	must(os.WriteFile(filepath.Join(d.path, name), []byte(text), 0o600))
}

func (d jobDir) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(d.b.Context(), program, args...)
	cmd.Dir = d.path
	cmd.Env = []string{
		"UNIFAPI_API_KEY=" + unifapitest.Key, "UNIFAPI_BASE_URL=" + d.books.url, "UNIFAPI_STATE_DIR=" + d.path,
		"HOME=" + d.path, "QSV_NO_UPDATE=1",
	}
	return cmd
}

// answer runs a program that reads rows from in.csv, and returns the lines that it writes to out.jsonl.
func (d jobDir) answer(rows []sheetRow, program string, args ...string) ([]string, error) {
	input := []string{"value"}
	for _, row := range rows {
		input = append(input, `"`+row.cell+`"`)
	}
	d.write("in.csv", strings.Join(input, "\n")+"\n")
	messages, err := d.command(program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, messages)
	}
	output, readErr := os.ReadFile(filepath.Join(d.path, "out.jsonl"))
	return slices.Collect(strings.Lines(string(output))), errors.Join(err, readErr)
}

func (d jobDir) bulk(program string, s sheet, args ...string) {
	args = slices.Concat([]string{"bulk"}, args, []string{"in.csv", "--out", "out.jsonl"})
	answers, err := d.answer(s.rows, program, args...)
	must(err)
	s.judge(d.b, d.books.bill(), answers)
}

// qsv keeps a line for a row that fails. Its timeout is scaled with the window, from the default
// of 30 s, because qsv waits for a reset only if that comes within the timeout.
func (d jobDir) qsv(rows []sheetRow, args ...string) ([]string, error) {
	program, err := exec.LookPath("qsv")
	if err != nil {
		d.b.Skip(err)
	}
	return d.answer(rows, program, slices.Concat(args, []string{
		"-H", "Authorization: Bearer " + unifapitest.Key, "--timeout", fmt.Sprint(int(jobWindow.Seconds()) / 2),
		"--store-error", "in.csv", "-o", "out.jsonl",
	})...)
}

// qsvAtOnce gives qsv the whole sheet, on which it may give up.
func (d jobDir) qsvAtOnce(s sheet, args ...string) {
	answers, err := d.qsv(s.rows, args...)
	if d.books.bill().calls == 0 {
		d.b.Fatalf("qsv made no call: %v", err)
	}
	s.report(d.b, d.books.bill(), answers)
}

// qsvInRounds gives qsv a quota of rows at a time, with a cache on disk and a window between runs.
func (d jobDir) qsvInRounds(s sheet, args ...string) {
	var answers []string
	for round := range slices.Chunk(s.rows, jobQuota) {
		if len(answers) > 0 {
			time.Sleep(*jobWindow)
		}
		lines, err := d.qsv(round, slices.Concat(args, []string{"--disk-cache", "--disk-cache-dir", d.path})...)
		must(err)
		answers = append(answers, lines...)
	}
	s.report(d.b, d.books.bill(), answers)
}

// proxy runs the proxy, with a cache, until the benchmark ends, and returns its URL.
func (d jobDir) proxy(program string) string {
	cmd := d.command(program, "proxy", "--listen", "127.0.0.1:0", "--cache", "1h")
	stderr, err := cmd.StderrPipe()
	must(err)
	must(cmd.Start())
	d.b.Cleanup(func() { _ = cmd.Wait() }) // the context has ended it
	log := bufio.NewReader(stderr)
	line, _ := log.ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, log) }() // a full pipe would stall the proxy
	found := regexp.MustCompile(`http://[\d.:]+`).FindString(line)
	if found == "" || found == d.books.url {
		d.b.Fatalf("the proxy said %q", line)
	}
	return found
}
