//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// bulkJobs each prepare a job of so many rows, and return the arguments of the run to time and the
// credits that it should cost.
var bulkJobs = []struct {
	name    string
	prepare func(d *bulkDir, rows int) (args []string, credits int)
}{
	{"fresh", func(d *bulkDir, rows int) ([]string, int) {
		d.writeLeads(rows)
		return profilesJob, rows
	}},
	{"csv", inFormat(".csv", "{username}")},
	{"xlsx", inFormat(".xlsx", "{username}")},
	{"jsonl", inFormat(".jsonl", "{input.username}")},
	{"resumed", func(d *bulkDir, rows int) ([]string, int) { // nine rows in ten are done
		d.writeLeads(rows)
		d.server.SetCredits(rows * 9 / 10)
		d.run(3, profilesJob...)
		d.server.SetCredits(rows)
		return profilesJob, rows / 10
	}},
	{"edited", func(d *bulkDir, rows int) ([]string, int) { // 20 rows are added to a finished job
		d.writeLeads(rows - 20)
		d.run(0, profilesJob...)
		d.writeLeads(rows)
		return profilesJob, 20
	}},
	{"new", func(d *bulkDir, rows int) ([]string, int) { // accounts of 100 posts, of which 7 are new
		d.writeLeads(rows / 100)
		d.serveTimelines()
		d.posts.Store(93)
		d.run(0, append(postsJob, "--all")...)
		d.posts.Store(100)
		return append(postsJob, "--new"), rows / 100 * 20
	}},
	{"new-listings", func(d *bulkDir, rows int) ([]string, int) { // each input row is an account of 2 posts
		d.writeLeads(rows)
		d.serveTimelines()
		d.posts.Store(1)
		d.run(0, append(postsJob, "--all")...)
		d.posts.Store(2)
		return append(postsJob, "--new"), rows * 2
	}},
}

// inFormat is a fresh job that reads an earlier job's output, and writes the same format.
func inFormat(extension, placeholder string) func(*bulkDir, int) ([]string, int) {
	return func(d *bulkDir, rows int) ([]string, int) {
		d.writeLeads(rows)
		d.run(0, "bulk", "/x/users/by/username/{username}", "leads.csv", "--out", "in"+extension)
		return []string{"bulk", "/x/users/by/username/" + placeholder, "in" + extension, "--out", "out" + extension}, rows
	}
}

var (
	profilesJob = []string{"bulk", "/x/users/by/username/{username}", "leads.csv", "--out", "out.jsonl"}
	postsJob    = []string{"bulk", "/x/users/{id}/tweets", "leads.csv", "--out", "out.jsonl"}
)

// BenchmarkBulk runs the built command against a loopback server in this process whose quota does
// not bind. It fails if a run needs 200 MiB (500 with workbooks), or if a row of the large job takes
// twice as long as one of the small job. It takes about 20 minutes:
//
//	go test -run - -bench Bulk -benchtime 1x -timeout 1h
func BenchmarkBulk(b *testing.B) {
	program := buildCommand(b)
	for _, job := range bulkJobs {
		var smallPerRow time.Duration
		for _, rows := range []int{10_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/rows=%d", job.name, rows), func(b *testing.B) {
				var peakMiB float64
				for b.Loop() {
					b.StopTimer()
					d := newBulkDir(b, program)
					args, credits := job.prepare(d, rows)
					before := d.server.Counts().Charged
					b.StartTimer()
					peakMiB = max(peakMiB, d.run(0, args...))
					b.StopTimer()
					if charged := d.server.Counts().Charged - before; charged != credits {
						b.Fatalf("it cost %d credits, want %d", charged, credits)
					}
					if slices.Contains(args, "out.jsonl") {
						d.wantRecords(rows)
					}
					b.StartTimer()
				}
				perRow := b.Elapsed() / time.Duration(b.N*rows)
				if smallPerRow == 0 {
					smallPerRow = perRow
				}
				b.ReportMetric(perRow.Seconds()*1e6, "µs/row")
				b.ReportMetric(peakMiB, "peak-MiB")
				if peakMiB >= 500 || peakMiB >= 200 && job.name != "xlsx" || perRow > 2*smallPerRow {
					b.Errorf("the peak is %.0f MiB, and a row takes %v against %v in the small job", peakMiB, perRow, smallPerRow)
				}
			})
		}
	}
}

func buildCommand(b *testing.B) (program string) {
	program = filepath.Join(b.TempDir(), "unifapi")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./cmd/unifapi")
	build.Dir = ".."
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	return program
}

// bulkDir is a folder in which the command runs against a server of its own.
type bulkDir struct {
	b             *testing.B
	program, path string
	server        *unifapitest.Server
	posts         atomic.Int64 // of each account, for serveTimelines
}

func newBulkDir(b *testing.B, program string) *bulkDir {
	d := &bulkDir{b: b, program: program, path: b.TempDir()}
	d.server = unifapitest.NewServer(unifapitest.Config{Quota: 1e9, Credits: 1e9})
	b.Cleanup(d.server.Close)
	return d
}

// serveTimelines replaces the server with one that has d.posts daily posts for each account.
func (d *bulkDir) serveTimelines() {
	timeline := func(w http.ResponseWriter, r *http.Request) {
		var posts []map[string]string
		for i := int(d.posts.Load()); i > 0; i-- {
			date := time.Date(2026, 1, i, 0, 0, 0, 0, time.UTC).Format(time.RFC3339)
			posts = append(posts, map[string]string{"id": fmt.Sprint(i), "text": "A post of " + r.URL.Path, "created_at": date})
		}
		unifapitest.ReplyPage(w, r, posts)
	}
	d.server = unifapitest.NewServer(unifapitest.Config{Quota: 1e9, Credits: 1e9, Handler: http.HandlerFunc(timeline)})
	d.b.Cleanup(d.server.Close)
}

// run runs the command, and returns its peak memory.
func (d *bulkDir) run(wantStatus int, args ...string) (peakMiB float64) {
	cmd := exec.Command(d.program, args...)
	cmd.Dir = d.path
	cmd.Env = []string{"UNIFAPI_API_KEY=" + unifapitest.Key, "UNIFAPI_BASE_URL=" + d.server.URL, "UNIFAPI_STATE_DIR=" + d.path}
	if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != wantStatus {
		d.b.Fatalf("%v\n%s", err, output)
	}
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// writeLeads streams its file, as Linux counts this process's memory in the peak of its children.
func (d *bulkDir) writeLeads(rows int) {
	file, err := os.Create(filepath.Join(d.path, "leads.csv"))
	if err != nil {
		d.b.Fatal(err)
	}
	w := bufio.NewWriter(file)
	fmt.Fprintln(w, "id,name,username,company")
	for i := range rows {
		fmt.Fprintf(w, "%d,Person %d,user%d,Company %d\n", i+1, i, i, i%1000)
	}
	if err := errors.Join(w.Flush(), file.Close()); err != nil {
		d.b.Fatal(err)
	}
}

// wantRecords checks that the output has at least so many profiles or posts, and no error.
func (d *bulkDir) wantRecords(want int) {
	file, err := os.Open(filepath.Join(d.path, "out.jsonl"))
	if err != nil {
		d.b.Fatal(err)
	}
	defer file.Close()
	records, failures := 0, 0
	for lines := bufio.NewScanner(file); lines.Scan(); {
		records += bytes.Count(lines.Bytes(), []byte(`"followers_count"`)) + bytes.Count(lines.Bytes(), []byte(`"created_at"`))
		failures += bytes.Count(lines.Bytes(), []byte(`"error"`))
	}
	if records < want || failures > 0 {
		d.b.Fatalf("the output has %d records and %d errors, want %d records", records, failures, want)
	}
}
