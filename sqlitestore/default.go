package sqlitestore

import (
	"fmt"
	"os"
	"path/filepath"
)

// DefaultPath returns the file in which the unifapi command keeps its budgets and its
// cache: state.db in UNIFAPI_STATE_DIR, or else in a folder unifapi in the user's cache
// folder. A program that opens it shares each key's quota with the command.
func DefaultPath() (string, error) {
	if dir := os.Getenv("UNIFAPI_STATE_DIR"); dir != "" {
		return filepath.Join(dir, "state.db"), nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("sqlitestore: there is no cache folder, so set UNIFAPI_STATE_DIR: %w", err)
	}
	return filepath.Join(dir, "unifapi", "state.db"), nil
}
