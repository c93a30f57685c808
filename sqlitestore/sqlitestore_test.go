package sqlitestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/unifapi/unifapi/internal/rig"
	"github.com/unifapi/unifapi/unifapitest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

func open(t *testing.T, path string, opts ...Option) *Store {
	t.Helper()
	s, err := Open(path, opts...)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func put(t *testing.T, s *Store, name, value string, ttl time.Duration) {
	t.Helper()
	got, _, err := s.Swap(t.Context(), name, []byte(get(t, s, name)), []byte(value), ttl)
	if err != nil || string(got) != value {
		t.Fatalf("writing %s: %.20q, %v", name, got, err)
	}
}

func get(t *testing.T, s *Store, name string) string {
	t.Helper()
	got, _, err := s.Swap(t.Context(), name, nil, nil, 0)
	check(t, err)
	return string(got)
}

// outsider runs sql on the file as another program would, and keeps it open.
func outsider(t *testing.T, path, sql string) *sqlite3.Conn {
	t.Helper()
	db, err := sqlite3.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	check(t, db.Exec(sql))
	return db
}

// diskUse is the size of the file at path and of those beside it.
func diskUse(path string) (size int64) {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if info, err := os.Stat(path + suffix); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { check(t, unifapitest.CheckStore(t.Context(), open(t, newPath(t)))) })
}

func TestAnyNameAndValue(t *testing.T) {
	s := open(t, newPath(t))
	names := []string{"", "a", "A", "a\x00b", "\xff", "1", "1.0", "'; --", "cache:", "cache:é"}
	for _, name := range names {
		put(t, s, name, "\x00"+name, math.MaxInt64)
	}
	for _, name := range names {
		if got := get(t, s, name); got != "\x00"+name {
			t.Errorf("%q holds %q", name, got)
		}
		put(t, s, name, "", time.Hour)
		if get(t, s, name) != "" {
			t.Errorf("%q was not emptied", name)
		}
	}
}

func TestAnyPathGivesPrivateFiles(t *testing.T) {
	paths := []string{"plain", "new/folders/a b.db", "a#b%41&é.db", "touched"}
	if runtime.GOOS != "windows" {
		paths = append(paths, "a?mode=ro", ":memory:", "file:a.db")
	}
	for _, path := range paths {
		t.Chdir(t.TempDir())
		check(t, os.WriteFile("touched", nil, 0o644))
		s := open(t, path)
		put(t, s, "a", "value", time.Hour)
		for _, suffix := range []string{"", "-wal", "-shm"} {
			info, err := os.Stat(path + suffix)
			check(t, err)
			if info.Mode() != 0o600 && runtime.GOOS != "windows" {
				t.Errorf("%s has the mode %v", path+suffix, info.Mode())
			}
		}
		check(t, s.Close())
		s = open(t, path)
		t.Chdir(t.TempDir())
		put(t, s, "b", "value", time.Hour)
		if get(t, s, "a") != "value" {
			t.Errorf("%s lost its value", path)
		}
	}
}

func TestOpenNamesTheMistake(t *testing.T) {
	for _, c := range []struct {
		path   string
		option Option
		want   string
	}{
		{"", WithMaxBytes(1 << 30), "the path is empty"},
		{t.TempDir(), WithMaxBytes(1 << 30), "names a folder"},
		{newPath(t) + "/", WithMaxBytes(1 << 30), "names a folder"},
		{newPath(t), nil, "an option is nil"},
		{newPath(t), WithMaxBytes(1000), "WithMaxBytes: 1000"},
	} {
		_, err := Open(c.path, c.option)
		wantError(t, err, c.want)
	}
	for _, s := range []*Store{nil, {}} {
		_, _, err := s.Swap(t.Context(), "a", nil, nil, 0)
		wantError(t, err, "make one with Open")
		check(t, s.Close())
	}
}

func TestLeavesOtherFilesUntouched(t *testing.T) {
	// crash closes db as a killed program would, with its changes still in the log.
	crash := func(db *sqlite3.Conn) {
		_, err := db.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true)
		check(t, errors.Join(err, db.Close()))
	}
	upgrade := func(path string) *sqlite3.Conn {
		check(t, open(t, path).Close())
		return outsider(t, path, `PRAGMA user_version = 2`)
	}
	for _, c := range []struct {
		want   string
		create func(path string)
	}{
		{"not a unifapi store", func(path string) { check(t, os.WriteFile(path, []byte("\n"), 0o644)) }},
		{"not a unifapi store", func(path string) {
			check(t, os.WriteFile(path, bytes.Repeat([]byte("notes"), 999), 0o644))
		}},
		{"not a database", func(path string) { // as a disk image starts
			check(t, os.WriteFile(path, append(make([]byte, 2*pageSize), "notes"...), 0o644))
		}},
		{"not a unifapi store", func(path string) {
			crash(outsider(t, path, `PRAGMA user_version = 1; CREATE TABLE entries (a)`))
		}},
		{"not a unifapi store", func(path string) {
			crash(outsider(t, path, `PRAGMA journal_mode = WAL; CREATE TABLE t (a)`))
		}},
		{"in format 2", func(path string) { check(t, upgrade(path).Close()) }},
		{"in format 2", func(path string) { crash(upgrade(path)) }},
	} {
		path := newPath(t)
		c.create(path)
		state := func() string {
			file, _ := os.ReadFile(path)
			log, _ := os.ReadFile(path + "-wal")
			info, _ := os.Stat(path)
			folder, _ := os.ReadDir(filepath.Dir(path))
			return fmt.Sprint(string(file), string(log), info.Mode(), folder)
		}
		before := state()
		_, err := Open(path)
		wantError(t, err, c.want)
		if state() != before {
			t.Errorf("the file was changed: %v", err)
		}
	}
}

// A file can have its length before its first page, while another process creates it.
func TestAHeaderOfZerosIsLeftForSQLiteToJudge(t *testing.T) {
	path := newPath(t)
	check(t, os.WriteFile(path, make([]byte, pageSize), 0o600))
	_, err := prepareFile(path)
	check(t, err)

	check(t, os.WriteFile(path, append(make([]byte, 99), 1), 0o600))
	_, err = prepareFile(path)
	wantError(t, err, "not a unifapi store")
}

// The file was written by format 1, and must never be made again.
func TestReadsFormat1(t *testing.T) {
	pinned, err := os.ReadFile("testdata/format1.db")
	check(t, err)
	path := newPath(t)
	check(t, os.WriteFile(path, pinned, 0o600))
	s, written := open(t, path), time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	for age, want := range map[time.Duration]string{
		59 * time.Second: "budget|\x00\xffanswer", time.Minute: "|\x00\xffanswer", time.Hour: "|",
	} {
		s.now = func() time.Time { return written.Add(age) }
		if got := get(t, s, "budget") + "|" + get(t, s, "cache:answer"); got != want {
			t.Errorf("after %v it holds %q, want %q", age, got, want)
		}
	}
	put(t, s, "budget", "new", time.Minute)
}

func TestStaysWithinItsBoundAndKeepsItsBudgets(t *testing.T) {
	path := newPath(t)
	s := open(t, path, WithMaxBytes(minMaxBytes))
	put(t, s, "budget", "first", time.Minute)
	largest := int(s.maxEntryBytes()) - 20
	for i := range 700 {
		name, size := fmt.Sprint("cache:", i), 5000
		switch {
		case i > 600 && i%20 == 0:
			size = largest
		case i%100 == 99:
			name = fmt.Sprint("budget", i)
		}
		value := strings.Repeat("x", size)
		put(t, s, name, value, 24*time.Hour-time.Duration(i)*time.Minute)
		if get(t, s, name) != value {
			t.Fatalf("%s was not kept", name)
		}
		if used := diskUse(path); used > minMaxBytes {
			t.Fatalf("it takes %d bytes after %s", used, name)
		}
	}
	if get(t, s, "budget") != "first" || get(t, s, "budget99") == "" || get(t, s, "cache:0") != "" ||
		get(t, s, "cache:690") == "" {
		t.Error("it did not drop the oldest answers, and only those")
	}
	_, _, err := s.Swap(t.Context(), "cache:large", nil, make([]byte, largest+20), time.Hour)
	wantError(t, err, "too large")

	for i := 0; err == nil || i == 0; i++ {
		_, _, err = s.Swap(t.Context(), fmt.Sprint("large", i), nil, make([]byte, largest), time.Hour)
	}
	wantError(t, err, "full of budgets")
	if get(t, s, "budget") != "first" {
		t.Error("it dropped a budget")
	}
}

// Answers that wait together share transactions, here while the file is full.
func TestConcurrentAnswersAreEachSwappedOnce(t *testing.T) {
	const writers, each, maxBytes = 16, 10, 16 << 20
	path := newPath(t)
	s := open(t, path, WithMaxBytes(maxBytes))
	for i := range 13 {
		put(t, s, fmt.Sprint("cache:filler", i), strings.Repeat("x", 1<<20), time.Hour)
	}
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() {
			var seen []byte
			for done := 0; done < each; {
				next := append(bytes.Clone(seen), byte(writer))
				var err, ownErr error
				seen, _, err = s.Swap(t.Context(), "cache:shared", seen, next, time.Hour)
				if bytes.Equal(seen, next) {
					done++
					_, _, ownErr = s.Swap(t.Context(), fmt.Sprint("cache:", writer, "/", done), nil,
						make([]byte, 30_000), time.Hour)
				}
				if used := diskUse(path); err != nil || ownErr != nil || used > maxBytes {
					t.Errorf("with %d bytes on disk: %v, %v", used, err, ownErr)
					return
				}
			}
		})
	}
	wg.Wait()
	for writer := range writers {
		n := strings.Count(get(t, s, "cache:shared"), string(rune(writer)))
		if n != each || len(get(t, s, fmt.Sprint("cache:", writer, "/1"))) != 30_000 {
			t.Errorf("writer %d counted %d of %d times, or lost an answer", writer, n, each)
		}
	}
}

func TestHoldsTheLargestAnswer(t *testing.T) {
	rig.Long(t)
	s, value := open(t, newPath(t)), strings.Repeat("x", 64<<20)
	put(t, s, "cache:a", value, time.Hour)
	put(t, s, "cache:a", value+"y", time.Hour)
	if get(t, s, "cache:a") != value+"y" {
		t.Error("it was not kept")
	}
}

func TestExpiredEntriesDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		for i := range 100 {
			put(t, s, fmt.Sprint("cache:", i), "x", time.Second)
		}
		time.Sleep(time.Second)
		for i := range 50 {
			put(t, s, "budget", fmt.Sprint(i), time.Second)
		}
		if n, err := s.cacheReads.number(`SELECT count(*) FROM entries`); n != 1 {
			t.Errorf("%d entries are left: %v", n, err)
		}
	})
}

func TestAReaderThatPinsTheLogStopsOnlyCacheWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := open(t, path, WithMaxBytes(minMaxBytes))
		reader := outsider(t, path, `BEGIN; SELECT * FROM entries`)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		var err error
		for i := 0; err == nil && diskUse(path) < minMaxBytes; i++ {
			_, _, err = s.Swap(ctx, fmt.Sprint("cache:", i), nil, make([]byte, 5000), time.Hour)
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with %d bytes on disk: %v", diskUse(path), err)
		}
		for i := range 30 {
			put(t, s, "budget", fmt.Sprint(i), time.Hour)
		}
		check(t, reader.Exec(`COMMIT`))
		put(t, s, "cache:after", "x", time.Hour)
	})
}

func TestALockedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := open(t, path)
		put(t, s, "cache:hit", "x", time.Hour)
		writer := outsider(t, path, `BEGIN IMMEDIATE`)

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		began := time.Now()
		if _, _, err := s.Swap(ctx, "late", nil, []byte("x"), time.Hour); !errors.Is(err, context.DeadlineExceeded) ||
			time.Since(began) != 10*time.Millisecond {
			t.Errorf("after %v: %v", time.Since(began), err)
		}

		var swaps sync.WaitGroup
		for _, name := range []string{"cache:1", "cache:2", "cache:3", "budget"} {
			swaps.Go(func() {
				if _, _, err := s.Swap(t.Context(), name, nil, []byte("x"), time.Hour); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(time.Millisecond)
		}
		if get(t, s, "cache:hit") != "x" || get(t, open(t, path), "cache:hit") != "x" {
			t.Error("a hit was lost")
		}
		check(t, writer.Exec(`COMMIT`))
		swaps.Wait()
		if place, err := s.cacheReads.number(`SELECT id FROM entries WHERE name = 'budget'`); place != 2 {
			t.Errorf("the budget was write %d, so it did not go ahead of the answers that waited: %v", place, err)
		}

		check(t, writer.Exec(`BEGIN IMMEDIATE`))
		for _, name := range []string{"a", "b", "cache:a", "cache:b"} {
			swaps.Go(func() {
				_, _, err := s.Swap(t.Context(), name, nil, []byte("x"), time.Hour)
				wantError(t, err, "closed")
			})
		}
		synctest.Wait()
		check(t, s.Close())
		swaps.Wait()
		_, _, err := s.Swap(t.Context(), "cache:hit", nil, nil, 0)
		wantError(t, err, "closed")
	})
}

func TestOpenGivesUpOnALockedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		outsider(t, path, `BEGIN EXCLUSIVE`)
		_, err := Open(path)
		wantError(t, err, "locked")
	})
}

func TestCheckpointsReachTheDisk(t *testing.T) {
	s := open(t, newPath(t))
	for _, c := range []*conn{s.budgets, s.cacheWrites} {
		if on, err := c.number(`PRAGMA checkpoint_fullfsync`); on != 1 {
			t.Errorf("checkpoint_fullfsync is %d: %v", on, err)
		}
	}
}

func TestADamagedFileSaysWhatToDelete(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	put(t, s, "name", "value", time.Hour)
	check(t, s.Close())
	content, err := os.ReadFile(path)
	check(t, err)
	clear(content[len(content)/2:])
	check(t, os.WriteFile(path, content, 0o600))
	s, err = Open(path)
	if err == nil {
		defer s.Close()
		_, _, err = s.Swap(t.Context(), "name", nil, nil, 0)
	}
	wantError(t, err, "delete it with its -wal and -shm files")
}
