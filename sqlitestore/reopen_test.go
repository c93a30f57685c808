//go:build unix

package sqlitestore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestADeletedFileIsOpenedAnew(t *testing.T) {
	for _, deleted := range []string{"state", "state/a.db", "state/a.db-wal", "state/a.db-shm"} {
		t.Run(deleted, func(t *testing.T) {
			t.Chdir(t.TempDir())
			s := open(t, "state/a.db")
			folder, err := os.Getwd()
			check(t, err)
			t.Chdir(t.TempDir())
			put(t, s, "cache:old", "x", time.Hour)
			check(t, os.RemoveAll(filepath.Join(folder, deleted)))

			put(t, s, "cache:new", "x", time.Hour)
			check(t, count(s, 1))
			path := filepath.Join(folder, "state/a.db")
			check(t, prepare(t, "count", path, "2").begin().Wait())
			if n := counted(t, path); n != 3 || get(t, open(t, path), "cache:new") != "x" {
				t.Errorf("the processes share %d of 3 swaps, or the answer is lost", n)
			}
			if kept := get(t, s, "cache:old") != ""; kept != strings.Contains(deleted, "-") {
				t.Errorf("the old answer is kept: %v", kept)
			}
		})
	}
}

// Letting go of the old file must not harm the new one, whose log has the same name.
func TestAnotherProcessMakesTheNewFileFirst(t *testing.T) {
	for _, deleted := range []string{"", "store.db"} {
		path := newPath(t)
		s, idle := open(t, path), open(t, path)
		check(t, count(s, 5))
		check(t, os.RemoveAll(filepath.Join(filepath.Dir(path), deleted)))
		check(t, prepare(t, "count", path, "2").begin().Wait())
		check(t, count(s, 1))
		check(t, idle.Close())
		if n := counted(t, path); n != 3 {
			t.Errorf("the new file has %d of 3 swaps", n)
		}
	}
}

func TestSwapsFailUntilTheFileCanBeOpenedAgain(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	check(t, os.Remove(path))
	check(t, os.WriteFile(path, []byte("notes"), 0o600))
	for _, name := range []string{"budget", "cache:a"} {
		_, _, err := s.Swap(t.Context(), name, nil, []byte("x"), time.Hour)
		wantError(t, err, "not a unifapi store")
	}
	check(t, os.Remove(path))
	put(t, s, "budget", "x", time.Hour)

	check(t, s.Close())
	check(t, os.Remove(path))
	_, _, err := s.Swap(t.Context(), "budget", nil, nil, 0)
	wantError(t, err, "closed")
	if diskUse(path) > 0 {
		t.Error("a closed store made the file again")
	}
}

func TestTheFolderGoesAmidSwaps(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "state", "store.db")
	s := open(t, path)
	var swaps sync.WaitGroup
	for _, name := range []string{"a", "b", "cache:a", "cache:b"} {
		swaps.Go(func() {
			for i := range 100 { // one that is under way at that moment may fail
				_, _, _ = s.Swap(t.Context(), fmt.Sprint(name, i), nil, []byte(name[:i%2]), time.Hour)
				if i == 50 {
					_ = os.Rename(filepath.Dir(path), filepath.Join(folder, name)) // another may have just taken it
				}
			}
		})
	}
	swaps.Wait()
	check(t, count(s, 1))
	if n := counted(t, path); n != 1 {
		t.Errorf("the file has %d of 1 swaps", n)
	}
}
