package bulk

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// files are a job's output and journal.
type files struct {
	out, journal string // out is "" for standard output
	// found is the hash of the file that the run found at out, or "" if there was none.
	found string
	locks []*flock.Flock
}

func newFiles(o Options, id identity, inputHash string) *files {
	f := &files{out: o.Out}
	if target, err := filepath.EvalSymlinks(o.Out); err == nil && o.Out != "" {
		f.out = target
	}
	usual := f.out + ".journal"
	if o.Out == "" { // it is named by the first line that it has in format 1
		id.Version = 1
		name := sha256.Sum256(encodeLine(struct {
			identity
			Input string `json:"input_sha256"`
		}{id, inputHash}))
		usual = filepath.Join(o.StateDir, fmt.Sprintf("job-%.8x.journal", name))
	}
	f.journal = cmp.Or(o.Journal, usual)
	return f
}

// name is what the journal calls the output: its path from the journal's folder, or "-" for standard output.
func (f *files) name() string {
	if f.out == "" {
		return "-"
	}
	out, _ := filepath.Abs(f.out)
	dir, _ := filepath.Abs(filepath.Dir(f.journal))
	name, _ := filepath.Rel(dir, out)
	return cmp.Or(name, out)
}

// open locks the files against other runs, looks at the output, and opens the journal.
func (f *files) open(o Options) (*os.File, error) {
	if o.DryRun {
		if err := f.inspectOutput(o.Input); err != nil {
			return nil, err
		}
		return os.Open(f.journal)
	}
	guarded := []string{f.journal}
	if f.out != "" {
		guarded = append(guarded, f.out+".journal")
	} else if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		return nil, err
	}
	for _, path := range guarded {
		if err := f.lock(path + ".lock"); err != nil {
			return nil, err
		}
	}
	if err := f.inspectOutput(o.Input); err != nil {
		return nil, err
	}
	return os.OpenFile(f.journal, os.O_RDWR|os.O_CREATE, 0o600)
}

func (f *files) lock(path string) error {
	isAtPath := func(lock *flock.Flock) bool {
		held, err := lock.Stat()
		return err == nil && sameFile(held, path)
	}
	if slices.ContainsFunc(f.locks, isAtPath) {
		return nil
	}
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err != nil {
		return exit.Usagef("cannot write beside %s: %w", cmp.Or(f.out, f.journal), err)
	}
	if !locked || !isAtPath(lock) { // a run that ended just now has removed the file
		_ = lock.Close()
		return exit.Usagef("another run is at work on %s", cmp.Or(f.out, "this job"))
	}
	f.locks = append(f.locks, lock)
	return nil
}

func (f *files) unlock() {
	for _, lock := range f.locks {
		_ = os.Remove(lock.Path()) // Windows refuses, and keeps the file for the next run
		_ = lock.Close()
	}
}

func sameFile(info fs.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && os.SameFile(info, other)
}

// inspectOutput sets found, and refuses a file that can never be the output.
func (f *files) inspectOutput(input string) error {
	if f.out == "" {
		return nil
	}
	out, _ := filepath.Abs(f.out)
	journal, _ := filepath.Abs(f.journal)
	switch info, err := os.Stat(f.out); {
	case out == journal || err == nil && sameFile(info, f.journal):
		return exit.Usagef("--out and --journal are the same file")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return exit.Usagef("--out must be a regular file; leave it out to write to standard output")
	case sameFile(info, input):
		return exit.Usagef("--out is the input file")
	}
	file, err := os.Open(f.out)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	f.found = fmt.Sprintf("%x", hash.Sum(nil))
	return err
}

// replace calls fill to write a draft of the output, and then approve with the draft's hash. If
// neither fails, the draft takes the place and the mode of any file that is there.
func (f *files) replace(fill func(*bufio.Writer) error, approve func(hash string) error) error {
	draft, err := os.Create(f.out + ".journal.out")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if old, err := os.Stat(f.out); err == nil {
		_ = draft.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	hash := sha256.New()
	if err := cmp.Or(writeBuffered(io.MultiWriter(draft, hash), fill), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := approve(fmt.Sprintf("%x", hash.Sum(nil))); err != nil {
		return err
	}
	return os.Rename(draft.Name(), f.out)
}

func writeBuffered(to io.Writer, fill func(*bufio.Writer) error) error {
	w := bufio.NewWriterSize(to, 64<<10)
	return cmp.Or(fill(w), w.Flush())
}
