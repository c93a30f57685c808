package sqlitestore

import (
	"context"
	"errors"
	"os"
)

// errGone reports that the store's files are not open, or are no longer at their paths.
var errGone = errors.New("the file is gone")

// use runs f on c, as [conn.use] does. SQLite would go on with a deleted file, which no new
// process can share, so use first connects again if the files are gone.
func (s *Store) use(ctx context.Context, c *conn, f func() error) error {
	for {
		err := c.use(ctx, func() error {
			if !s.filesInPlace() {
				return errGone
			}
			return f()
		})
		if !errors.Is(err, errGone) {
			return err
		}
		if err := s.useAll(ctx, func() error { return s.connect(ctx) }); err != nil {
			return err
		}
	}
}

// useAll runs f once all the connections are free. It holds them until f ends, even if it
// returns earlier because ctx is done.
func (s *Store) useAll(ctx context.Context, f func() error) error {
	return s.budgets.use(ctx, func() error {
		return s.cacheReads.use(context.Background(), func() error {
			return s.cacheWrites.use(context.Background(), f)
		})
	})
}

func (s *Store) filesInPlace() bool {
	for path, opened := range s.files {
		if current, err := os.Stat(path); err != nil || !os.SameFile(opened, current) {
			return false
		}
	}
	return s.files != nil
}

// connect has the connections open the file that is now at the store's path, unless they
// have it open. The caller holds them all.
func (s *Store) connect(ctx context.Context) error {
	if s.closed.Load() {
		return errClosed
	}
	if s.filesInPlace() { // another swap came first
		return nil
	}
	if err := s.disconnect(); err != nil {
		return err
	}
	info, err := prepareFile(s.absolute)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	for _, c := range []*conn{s.budgets, s.cacheReads, s.cacheWrites} {
		if err := s.retry(ctx, openPause, func() error { return c.connect(s.absolute) }); err != nil {
			return err
		}
	}
	if err := os.Chmod(s.absolute, 0o600); err != nil { // only now is it known to be a store
		return err
	}
	files := map[string]os.FileInfo{s.absolute: info}
	name := s.budgets.db.Filename("main")
	for _, path := range []string{name.WAL(), name.Database() + "-shm"} {
		files[path], err = os.Stat(path)
		if err != nil {
			return err
		}
	}
	s.files = files
	return nil
}

// disconnect closes the connections. The caller holds them all.
func (s *Store) disconnect() error {
	s.files = nil
	return errors.Join(s.cacheWrites.close(), s.cacheReads.close(), s.budgets.close())
}
