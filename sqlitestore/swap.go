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
}

// retry repeats attempt while it finds the file locked or asks to be repeated.
func (s *Store) retry(ctx context.Context, pause time.Duration, attempt func() error) error {
	for ctx.Err() == nil {
		if s.closed.Load() {
			return errClosed
		}
		switch err := attempt(); {
		case errors.Is(err, sqlite3.BUSY):
			if time.Sleep(rand.N(pause)); ctx.Err() != nil {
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
	if w.now = s.now(); expires <= w.now.UnixMicro() {
		w.current = nil
	}
	return err
}

// writeAnswer gives way to a budget, and waits for a full log to be emptied.
func (s *Store) writeAnswer(c *conn, w *swap) error {
	if err := c.trimLog(s.logBytes()); err != nil {
		return err
	}
	if s.budgetWaiting.Load() {
		return sqlite3.BUSY
	}
	return s.write(c, w)
}

// writeBudget lets the log grow longer than writeAnswer does, so that the cache does the
// work of emptying it. It goes ahead even if the log cannot be emptied now.
func (s *Store) writeBudget(c *conn, w *swap) error {
	if err := c.trimLog(2 * s.logBytes()); err != nil && !errors.Is(err, sqlite3.BUSY) {
		return err
	}
	return s.write(c, w)
}

// write does w in one transaction. If that transaction only makes some of the room that
// w needs, the error is errAgain.
func (s *Store) write(c *conn, w *swap) error {
	fits := true
	err := c.transact(func() (err error) {
		if err := s.read(c, w); err != nil || !bytes.Equal(w.current, w.old) {
			return err
		}
		if w.current = w.next; len(w.next) == 0 {
			return c.exec(`DELETE FROM entries WHERE name = ?`, w.name)
		}
		if fits, err = s.makeRoom(c, w); !fits {
			return err
		}
		return c.exec(`REPLACE INTO entries (name, expires, value) VALUES (?, ?, ?)`, w.name, w.now.Add(w.ttl).UnixMicro(), w.next)
	})
	if err == nil && !fits {
		return errAgain
	}
	return err
}
