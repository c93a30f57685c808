package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// line is what one run got of one user. A user's last line is Done; an earlier
// one holds what had been paid for when a run stopped. Error says why
// a user is Done without being complete.
type line struct {
	Username string            `json:"username"`
	ID       string            `json:"id,omitempty"`
	Profile  json.RawMessage   `json:"profile,omitempty"`
	Posts    []json.RawMessage `json:"posts,omitempty"`
	Credits  float64           `json:"credits"`
	Next     string            `json:"next,omitempty"`
	Done     bool              `json:"done"`
	Error    string            `json:"error,omitempty"`
}

const lineStart = `{"username"`

// progress is where earlier runs left one user.
type progress struct {
	ID, Next string
	Done     bool
	posts    map[string]bool // by id, while not Done
}

// openOutput opens the output for appending, and reads what it holds.
func openOutput(path string) (*os.File, map[string]progress, error) {
	data, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		return nil, nil, err
	}
	written := map[string]progress{}
	whole, number := 0, 0
	for text := range bytes.Lines(data) {
		number++
		var l line
		if err := json.Unmarshal(text, &l); err != nil || l.Username == "" {
			if !bytes.HasSuffix(text, []byte("\n")) && strings.HasPrefix(lineStart, string(text[:min(len(text), len(lineStart))])) {
				break // a crash tore the last line, so it is fetched again
			}
			if len(bytes.TrimSpace(text)) > 0 {
				return nil, nil, fmt.Errorf("%s:%d: this is not a line that export wrote", path, number)
			}
		}
		p := progress{ID: l.ID, Next: l.Next, Done: l.Done}
		if !l.Done {
			if p.posts = written[l.Username].posts; p.posts == nil {
				p.posts = map[string]bool{}
			}
			for _, post := range l.Posts {
				p.posts[idOf(post)] = idOf(post) != ""
			}
		}
		written[l.Username] = p
		whole += len(text)
	}

	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil && whole < len(data) {
		err = os.Truncate(path, int64(whole))
	}
	if err == nil && whole > 0 && data[whole-1] != '\n' {
		_, err = file.WriteString("\n")
	}
	return file, written, err
}

// readNames reads usernames, with or without @, and drops repeats: X ignores case.
func readNames(path string) ([]string, error) {
	in := os.Stdin
	if path != "-" {
		var err error
		if in, err = os.Open(path); err != nil {
			return nil, err
		}
		defer in.Close()
	}
	text, err := io.ReadAll(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	var names []string
	seen := map[string]bool{"": true}
	for i, row := range strings.Split(strings.ReplaceAll(strings.ReplaceAll(string(text), "\r\n", "\n"), "\r", "\n"), "\n") {
		name := strings.TrimPrefix(strings.ToLower(strings.Trim(strings.TrimSpace(row), `",;`)), "@")
		if !username.MatchString(name) {
			return nil, fmt.Errorf("%s:%d: %q is not a username; write one a line", path, i+1, row)
		}
		if !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	return names, err
}

var username = regexp.MustCompile(`^\w*$`)
