package sqlitestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/ncruces/go-sqlite3/vfs"
)

const (
	// applicationID marks an SQLite file as a store. It is "UAPI" in ASCII.
	applicationID = 0x55415049
	// version is the stored format, which SQLite keeps as the file's user_version.
	version  = 1
	pageSize = 4096

	// schema is format 1. Ids grow with each write, and expires is in Unix microseconds.
	schema = `
		CREATE TABLE entries (
			id      INTEGER PRIMARY KEY,
			name    TEXT NOT NULL UNIQUE,
			expires INTEGER NOT NULL,
			value   BLOB NOT NULL
		);
		CREATE INDEX entries_by_expiry ON entries (expires);`
)

var errNotOurs = errors.New("the file is not a unifapi store; choose another path")

func checkFormat(fileID, fileVersion int64) error {
	switch {
	case fileID != applicationID || fileVersion < 1:
		return errNotOurs
	case fileVersion > version:
		return fmt.Errorf("the file is in format %d, and this release reads format %d; upgrade, or choose another path",
			fileVersion, version)
	}
	return nil
}

// prepareFile creates a file at path if there is none, and refuses one whose header is not a store's.
func prepareFile(path string) (os.FileInfo, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := checkHeader(f); err != nil {
		return nil, err
	}
	return f.Stat()
}

// locate returns the absolute form of a path that can name a store.
func locate(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() || os.IsPathSeparator(path[len(path)-1]) {
		return "", errors.New("the path names a folder or a device, not a file")
	}
	return filepath.Abs(path)
}

// checkHeader reads the format without SQLite, which may write to a file that it only
// opens, to finish another program's transaction. See https://sqlite.org/fileformat.html.
func checkHeader(f *os.File) error {
	const size, versionAt, applicationIDAt = 100, 60, 68
	header, err := io.ReadAll(io.LimitReader(f, size))
	switch {
	case err != nil || len(bytes.Trim(header, "\x00")) == 0: // zeros while another process creates it
		return err
	case len(header) < size || !bytes.HasPrefix(header, []byte("SQLite format 3\x00")):
		return errNotOurs
	}
	field := func(at int) int64 { return int64(binary.BigEndian.Uint32(header[at:])) }
	return checkFormat(field(applicationIDAt), field(versionAt))
}

// creating keeps a connection from locking a new file before createPrivate has closed it.
var creating sync.Mutex

// createPrivate creates a file unless it exists. It must not open one that does: on the
// BSDs, closing any descriptor of the -shm file drops all the process's locks on it.
func createPrivate(path string) error {
	creating.Lock()
	defer creating.Unlock()
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

// privateVFS is SQLite's usual access to files, except that the files it creates beside
// a store are private from the start.
type privateVFS struct{ vfs.VFSFilename }

const vfsName = "unifapi-private"

func init() { vfs.Register(vfsName, privateVFS{vfs.Find("os").(vfs.VFSFilename)}) }

// uri names the file at path, and has SQLite reach it through privateVFS.
func uri(path string) string { return "file:" + url.PathEscape(path) + "?vfs=" + vfsName }

func (v privateVFS) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	var paths []string
	switch {
	case flags&vfs.OPEN_WAL != 0:
		paths = []string{name.String(), name.Database() + "-shm"}
	case flags&vfs.OPEN_MAIN_JOURNAL != 0 && flags&vfs.OPEN_CREATE != 0:
		paths = []string{name.String()}
	}
	for _, path := range paths {
		if err := createPrivate(path); err != nil {
			return nil, flags, err
		}
	}
	return v.VFSFilename.OpenFilename(name, flags)
}
