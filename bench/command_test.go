//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// BenchmarkBulk runs the built command on files of distinct usernames, against a loopback
// server in this process whose quota does not bind. A fresh job fetches every row. A resumed
// one finds nine rows in ten in the journal of a run that ran out of credits.
//
// It fails if a run needs 200 MiB, or if a row of the large file takes twice as long as one of
// the small file. It takes a few minutes:
//
//	go test -run - -bench Bulk -benchtime 1x
func BenchmarkBulk(b *testing.B) {
	program := filepath.Join(b.TempDir(), "unifapi")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./cmd/unifapi")
	build.Dir = ".."
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	for _, start := range []string{"fresh", "resumed"} {
		var smallPerRow time.Duration
		for _, rows := range []int{10_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/rows=%d", start, rows), func(b *testing.B) {
				var cpu time.Duration
				var peakMiB float64
				for b.Loop() {
					process := runBulk(b, program, rows, start == "resumed")
					cpu += process.UserTime() + process.SystemTime()
					peakMiB = max(peakMiB, float64(process.SysUsage().(*syscall.Rusage).Maxrss)/1024)
				}
				perRow := b.Elapsed() / time.Duration(b.N*rows)
				if smallPerRow == 0 {
					smallPerRow = perRow
				}
				b.ReportMetric(perRow.Seconds()*1e6, "µs/row")
				b.ReportMetric(cpu.Seconds()*1e6/float64(b.N*rows), "cpu-µs/row")
				b.ReportMetric(peakMiB, "peak-MiB")
				if peakMiB >= 200 || perRow > 2*smallPerRow {
					b.Errorf("the peak is %.0f MiB, and a row takes %v against %v in the small file", peakMiB, perRow, smallPerRow)
				}
			})
		}
	}
}

// runBulk completes one job, with the timer on only during its last run.
func runBulk(b *testing.B, program string, rows int, resumed bool) *os.ProcessState {
	b.StopTimer()
	defer b.StartTimer()
	dir := b.TempDir()
	writeLeads(b, filepath.Join(dir, "leads.csv"), rows)
	server := unifapitest.NewServer(unifapitest.Config{Quota: 1e9, Credits: rows * 9 / 10})
	defer server.Close()
	run := func(wantStatus int) *os.ProcessState {
		cmd := exec.Command(program, "bulk", "/x/users/by/username/{username}", "leads.csv", "--out", "out.jsonl")
		cmd.Dir = dir
		cmd.Env = []string{"UNIFAPI_API_KEY=" + unifapitest.Key, "UNIFAPI_BASE_URL=" + server.URL, "UNIFAPI_STATE_DIR=" + dir}
		if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != wantStatus {
			b.Fatalf("%v\n%s", err, output)
		}
		return cmd.ProcessState
	}
	if resumed {
		run(3)
	}
	server.SetCredits(2 * rows)

	b.StartTimer()
	process := run(0)
	b.StopTimer()

	if got, charged := countResults(b, filepath.Join(dir, "out.jsonl")), server.Counts().Charged; got != rows || charged != rows {
		b.Fatalf("%d rows gave %d results for %d credits", rows, got, charged)
	}
	return process
}

// writeLeads streams its file, as Linux counts this process's memory in the peak of its children.
func writeLeads(b *testing.B, path string, rows int) {
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	w := bufio.NewWriter(file)
	fmt.Fprintln(w, "name,username,company")
	for i := range rows {
		fmt.Fprintf(w, "Person %d,user%d,Company %d\n", i, i, i%1000)
	}
	if err := errors.Join(w.Flush(), file.Close()); err != nil {
		b.Fatal(err)
	}
}

func countResults(b *testing.B, path string) (n int) {
	file, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if bytes.Contains(lines.Bytes(), []byte(`,"data":{`)) {
			n++
		}
	}
	return n
}
