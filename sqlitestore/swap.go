package sqlitestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// SQLite has one write lock and no queue for it, so those who want it try again after a
// random pause of up to this long. Budgets try more often, to get it before the answers
// of other processes do.
const (
	budgetPause = 200 * time.Microsecond
	answerPause = 4 * time.Millisecond
	openPause   = 20 * time.Millisecond
)

// errAgain reports an attempt that got part of the way, and can be repeated at once.
var errAgain = errors.New("try again")

// swap holds the arguments and the results of one [Store.Swap].
type swap struct {
	name      string
	old, next []byte
	ttl       time.Duration

	current []byte
	now     time.Time
	// committed is set once the results are final.
	committed bool
}

func (w *swap) size() int64 { return int64(len(w.name) + len(w.next)) }

func (w *swap) onlyReads() bool { return bytes.Equal(w.old, w.next) }

// retry repeats attempt while it finds the file locked or asks to be repeated.
func (s *Store) retry(ctx context.Context, pause time.Duration, attempt func() error) error {
	for ctx.Err() == nil {
		if s.closed.Load() {
			return errClosed
		}
		switch err := attempt(); {
		case errors.Is(err, sqlite3.BUSY):
			time.Sleep(rand.N(pause))
			if ctx.Err() != nil {
				return fmt.Errorf("the file stayed locked: %w", ctx.Err())
			}
		case !errors.Is(err, errAgain):
			return err
		}
	}
	return ctx.Err()
}

// read fills in the results of w. It takes the time last, so that no value is from the future.
func (s *Store) read(c *conn, w *swap) error {
	var expires int64
	err := c.query(`SELECT expires, value FROM entries WHERE name = ?`, func(row *sqlite3.Stmt) {
		expires, w.current = row.ColumnInt64(0), row.ColumnBlob(1, nil)
	}, w.name)
	w.now = s.now()
	if expires <= w.now.UnixMicro() {
		w.current = nil
	}
	return err
}

// swapBudget lets the log grow longer than writeAnswer does, so that the cache does the
// work of emptying it. It goes ahead even if the log cannot be emptied now.
func (s *Store) swapBudget(ctx context.Context, w *swap) error {
	c := s.budgets
	return s.use(ctx, c, func() error {
		s.budgetWaiting.Store(true)
		defer s.budgetWaiting.Store(false)
		return s.retry(ctx, budgetPause, func() error {
			if w.onlyReads() {
				return s.read(c, w)
			}
			if err := c.trimLog(2 * s.logBytes()); err != nil && !errors.Is(err, sqlite3.BUSY) {
				return err
			}
			return s.commit(c, w, nil)
		})
	})
}

func (s *Store) readAnswer(ctx context.Context, w *swap) error {
	c := s.cacheReads
	return s.use(ctx, c, func() error {
		return s.retry(ctx, answerPause, func() error { return s.read(c, w) })
	})
}

// writeAnswer gives way to a budget, and waits for a full log to be emptied. As a commit
// costs more than a write, it takes other waiting answers into its transaction.
func (s *Store) writeAnswer(ctx context.Context, w *swap) error {
	c := s.cacheWrites
	s.unwritten.add(w)
	defer s.unwritten.remove(w)
	return s.use(ctx, c, func() error {
		if w.committed { // in another answer's transaction
			return nil
		}
		return s.retry(ctx, answerPause, func() error {
			if err := c.trimLog(s.logBytes()); err != nil {
				return err
			}
			if s.budgetWaiting.Load() {
				return sqlite3.BUSY
			}
			return s.commit(c, w, s.unwritten.companions(w, s.logBytes()))
		})
	})
}

// commit writes w and then others in one transaction, which it ends early if a budget wants
// the lock. If the transaction only makes some of the room that w needs, the error is errAgain.
func (s *Store) commit(c *conn, w *swap, others []*swap) error {
	var written []*swap
	err := c.transact(func() error {
		for _, w := range append([]*swap{w}, others...) {
			if done, err := s.write(c, w); err != nil || !done {
				return err
			}
			written = append(written, w)
			if s.budgetWaiting.Load() {
				break
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, w := range written {
		w.committed = true
	}
	if !w.committed {
		return errAgain
	}
	return nil
}

// write applies w within a transaction. It reports false if it has only made some of the
// room that w needs.
func (s *Store) write(c *conn, w *swap) (done bool, err error) {
	if err := s.read(c, w); err != nil || !bytes.Equal(w.current, w.old) {
		return true, err
	}
	w.current = w.next
	if len(w.next) == 0 {
		return true, c.exec(`DELETE FROM entries WHERE name = ?`, w.name)
	}
	if fits, err := s.makeRoom(c, w); !fits {
		return false, err
	}
	const replace = `REPLACE INTO entries (name, expires, value) VALUES (?, ?, ?)`
	return true, c.exec(replace, w.name, w.now.Add(w.ttl).UnixMicro(), w.next)
}
