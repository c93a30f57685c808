package sqlitestore

import (
	"errors"
	"os"

	"github.com/ncruces/go-sqlite3"

	"github.com/unifapi/unifapi/internal/cache"
)

const (
	defaultMaxBytes = 1 << 30
	minMaxBytes     = 4 << 20

	// sparePages covers the pages that a write may add beside those of its value, as the
	// table and its indexes split.
	sparePages = 16
	// maxEvictions is how many entries one transaction drops, which keeps it short.
	maxEvictions = 32
)

// maxEntryBytes bounds a name and its value. 65 MiB holds the largest answer that a
// client caches.
func (s *Store) maxEntryBytes() int64 { return min(s.maxBytes/8, 65<<20) }

// logBytes is the size at which the cache empties the write-ahead log.
func (s *Store) logBytes() int64 { return min(s.maxBytes/32, 4<<20) }

// maxPages bounds the file itself. The rest of maxBytes is for the log, which may reach
// twice logBytes and then take one more transaction with its evictions.
func (s *Store) maxPages() int64 {
	return (s.maxBytes - 4*s.logBytes() - s.maxEntryBytes()) / pageSize
}

// makeRoom drops entries until w fits in the file, or up to maxEvictions of them. Even if
// w fits already, it drops two expired entries, so that those do not pile up.
func (s *Store) makeRoom(c *conn, w *swap) (fits bool, err error) {
	// A page of a long value starts with a 4-byte link, and the name is also in an index.
	needed := int64(2*len(w.name)+len(w.next))/(pageSize-4) + sparePages
	for evicted := range maxEvictions {
		const firstExpired = `SELECT id FROM entries WHERE expires <= ? ORDER BY expires LIMIT 1`
		id, err := c.number(firstExpired, w.now.UnixMicro())
		if err != nil {
			return false, err
		}
		if id == 0 || evicted >= 2 {
			if free, err := s.freePages(c); err != nil || free >= needed {
				return err == nil, err
			}
		}
		if id == 0 {
			const oldestAnswer = `SELECT id FROM entries WHERE instr(name, ?) = 1 AND name != ? ORDER BY id LIMIT 1`
			id, err = c.number(oldestAnswer, cache.Prefix, w.name)
			if err != nil {
				return false, err
			}
		}
		if id == 0 {
			return false, errors.New("the file is full of budgets, which are never dropped; raise WithMaxBytes")
		}
		if err := c.exec(`DELETE FROM entries WHERE id = ?`, id); err != nil {
			return false, err
		}
	}
	return false, nil
}

// freePages counts the file's unused pages, and those by which it may still grow.
func (s *Store) freePages(c *conn) (int64, error) {
	pages, pagesErr := c.number(`PRAGMA page_count`)
	unused, unusedErr := c.number(`PRAGMA freelist_count`)
	return unused + max(s.maxPages()-pages, 0), errors.Join(pagesErr, unusedErr)
}

// trimLog moves the write-ahead log into the file, if it has reached limit bytes. While
// another connection is using the log, the error is [sqlite3.BUSY]. SQLite's automatic
// checkpoints would let the log grow without end in that case.
func (c *conn) trimLog(limit int64) error {
	info, err := os.Stat(c.db.Filename("main").WAL())
	if err != nil || info.Size() < limit {
		return err
	}
	// The first step does nearly all the work, and does not take the write lock.
	if _, _, err := c.db.WALCheckpoint("main", sqlite3.CHECKPOINT_PASSIVE); err != nil {
		return err
	}
	_, _, err = c.db.WALCheckpoint("main", sqlite3.CHECKPOINT_TRUNCATE)
	return err
}
