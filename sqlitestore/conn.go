package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ncruces/go-sqlite3"
)

// maxMemory bounds what SQLite allocates for one connection. It holds the largest entry
// three times over.
const maxMemory = 256 << 20

// conn is a connection to the file. One goroutine uses it at a time.
type conn struct {
	db         *sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	inUse      chan struct{}
}

func newConn() *conn {
	return &conn{statements: map[string]*sqlite3.Stmt{}, inUse: make(chan struct{}, 1)}
}

// connect opens the file at path, and makes it a store if it is empty.
func (c *conn) connect(path string) error {
	db, err := sqlite3.OpenContext(sqlite3.WithMaxMemory(context.Background(), maxMemory), uri(path))
	if err != nil {
		return err
	}
	c.db = db
	if err := c.setUp(); err != nil {
		_, _ = db.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true) // leave the file as it is
		return errors.Join(err, c.close())
	}
	return nil
}

func (c *conn) setUp() error {
	// The schema is written before the log is turned on, so checkHeader finds the format
	// in the file itself.
	if err := c.createIfEmpty(); err != nil {
		return err
	}
	fileID, idErr := c.number(`PRAGMA application_id`)
	fileVersion, versionErr := c.number(`PRAGMA user_version`)
	if err := errors.Join(idErr, versionErr); err != nil {
		return err
	}
	if err := checkFormat(fileID, fileVersion); err != nil {
		return err
	}
	// Checkpoints are left to trimLog. On macOS, only a full sync makes one safe from a power cut.
	return c.db.Exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
		PRAGMA wal_autocheckpoint = 0; PRAGMA checkpoint_fullfsync = ON`)
}

func (c *conn) createIfEmpty() error {
	const schemaChanges = `PRAGMA schema_version`
	if n, err := c.number(schemaChanges); err != nil || n > 0 {
		return err
	}
	if err := c.db.Exec(fmt.Sprintf(`PRAGMA page_size = %d`, pageSize)); err != nil {
		return err
	}
	return c.transact(func() error {
		if n, err := c.number(schemaChanges); err != nil || n > 0 { // another process came first
			return err
		}
		// Those who still have a deleted store open keep its index alive, and it does not fit this one.
		if err := os.RemoveAll(c.db.Filename("main").Database() + "-shm"); err != nil {
			return err
		}
		format := fmt.Sprintf(`PRAGMA application_id = %d; PRAGMA user_version = %d; `, applicationID, version)
		return c.db.Exec(format + schema)
	})
}

// close does nothing if c is not connected. Afterwards, c can connect again.
func (c *conn) close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // it only repeats the statement's last error
	}
	clear(c.statements)
	return c.db.Close()
}

// use runs f once the connection is free. It returns when ctx is done, even if f is stuck
// on a slow disk. The connection stays in use until f ends.
func (c *conn) use(ctx context.Context, f func() error) error {
	select {
	case c.inUse <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		done <- f()
		<-c.inUse
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// transact runs f with the file's write lock, and commits unless it fails. If the lock is
// taken, the error is [sqlite3.BUSY].
func (c *conn) transact(f func() error) error {
	if err := c.exec(`BEGIN IMMEDIATE`); err != nil {
		return err
	}
	err := f()
	if err == nil {
		err = c.exec(`COMMIT`)
	}
	if !c.db.GetAutocommit() {
		err = errors.Join(err, c.exec(`ROLLBACK`))
	}
	return err
}

// query runs a statement, which it prepares only once, and hands read each row.
func (c *conn) query(sql string, read func(row *sqlite3.Stmt), args ...any) (err error) {
	stmt := c.statements[sql]
	if stmt == nil {
		stmt, _, err = c.db.Prepare(sql)
		if err != nil {
			return err
		}
		c.statements[sql] = stmt
	}
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			err = stmt.BindText(i+1, arg)
		case []byte:
			err = stmt.BindBlob(i+1, arg)
		default:
			err = stmt.BindInt64(i+1, arg.(int64))
		}
		if err != nil {
			return err
		}
	}
	for stmt.Step() {
		read(stmt)
	}
	_ = stmt.ClearBindings() // frees a large value, and cannot fail
	return stmt.Reset()
}

func (c *conn) exec(sql string, args ...any) error {
	return c.query(sql, func(*sqlite3.Stmt) {}, args...)
}

// number runs a statement whose result is one integer. With no result, it returns 0.
func (c *conn) number(sql string, args ...any) (n int64, err error) {
	err = c.query(sql, func(row *sqlite3.Stmt) { n = row.ColumnInt64(0) }, args...)
	return n, err
}
